from datetime import timedelta

import pytest
from sqlalchemy import update

from isobooth import InvalidRequest, LoadError, PluginError
from isobooth.bundling import list_shipped_plugins
from isobooth.registry import Conflict, NotFound, Shipped, StaleReview, Upload, tables
from tests.support.platform import (
    API_KEY,
    HOST,
    KEY,
    add_provider,
    build_plugin_text,
    create_response_handler,
    install_plugin,
    list_sent_keys,
    on_both_databases,
)

WIDER_EGRESS = (HOST, "more.vendor.test")


def get_main_provider(registry):
    return registry.account().providers.get("main")


def build_url_setting_fields(default):
    return {
        "egress": (HOST, {"setting": "baseUrl"}),
        "settings": (API_KEY, {"key": "baseUrl", "type": "url", "default": default}),
    }


@on_both_databases
def test_installed_shipped_plugin_is_listed_in_kinds(registry):
    review = registry.plugins.review("openai-voice")
    assert registry.plugins.kinds() == []
    assert registry.plugins.install(review.sha256).status == "installed"

    (kind,) = registry.plugins.kinds()
    assert kind.label == "OpenAI Voice · from plugin"
    assert [(setting.key, setting.type) for setting in kind.settings] == [("apiKey", "secret")]
    assert registry.plugins.get("openai-voice").permissions.hosts == ("api.openai.com",)
    assert registry.plugins.install(registry.plugins.review("openai-voice").sha256).status == "unchanged"


@pytest.mark.parametrize("name", list_shipped_plugins())
def test_shipped_manifest_round_trips_through_database(registry, name):
    first_review = registry.plugins.review(name)
    assert registry.plugins.review(name) == first_review
    assert first_review.warnings == []


async def test_reviewed_bundle_runs_after_source_file_changes(registry, source, calls):
    source.write_text(build_plugin_text())
    review = registry.plugins.review(source)
    source.write_text(build_plugin_text(extra="modelProvider.voices = () => ({voices: []});"))
    registry.plugins.install(review.sha256)
    add_provider(registry)
    assert [voice.id for voice in (await calls.voices("main")).voices] == ["ann"]


def test_install_rejects_unreviewed_hash(registry):
    with pytest.raises(NotFound, match="review it first"):
        registry.plugins.install("0" * 64)


@on_both_databases
async def test_non_widening_upgrade_applies_immediately_and_keeps_keys(populated_registry, source, calls):
    await calls.voices("main")
    assert (
        install_plugin(populated_registry, source, extra="modelProvider.voices = () => ({voices: []});").status
        == "upgraded"
    )
    assert not (await calls.voices("main")).voices
    assert get_main_provider(populated_registry).secrets_set == ["apiKey"]


@on_both_databases
@pytest.mark.parametrize(
    ("changes", "widening"),
    [({"egress": WIDER_EGRESS}, "more.vendor.test"), ({"settings": [API_KEY | {"headers": ["x-debug"]}]}, "x-debug")],
)
def test_widening_upgrade_requires_approval(populated_registry, source, changes, widening):
    old_sha256 = populated_registry.plugins.get("acme").sha256
    installation = install_plugin(populated_registry, source, **changes)
    pending = installation.plugin.pending
    assert (installation.status, installation.plugin.sha256) == ("pending", old_sha256)
    assert widening in " ".join(pending.widenings)

    approved = populated_registry.plugins.approve("acme", pending.sha256)
    assert (approved.sha256, approved.pending) == (pending.sha256, None)
    assert get_main_provider(populated_registry).secrets_set == ["apiKey"]


def test_approve_rejects_superseded_bundle(populated_registry, source):
    reviewed = install_plugin(populated_registry, source, egress=WIDER_EGRESS).plugin.pending
    install_plugin(populated_registry, source, egress=(*WIDER_EGRESS, "other.test"))
    with pytest.raises(Conflict, match="review it again"):
        populated_registry.plugins.approve("acme", reviewed.sha256)


def test_rejected_bundle_cannot_be_approved(populated_registry, source):
    pending = install_plugin(populated_registry, source, egress=WIDER_EGRESS).plugin.pending
    populated_registry.plugins.reject("acme")
    with pytest.raises(Conflict, match="no pending bundle"):
        populated_registry.plugins.approve("acme", pending.sha256)


@pytest.mark.parametrize(("keys", "expected_secrets"), [("keep", ["apiKey"]), ("clear", [])])
def test_takeover_requires_explicit_key_choice(populated_registry, tmp_path, keys, expected_secrets):
    installation = install_plugin(populated_registry, tmp_path / "other_source.js", extra="// same hosts, other code")
    pending = installation.plugin.pending
    assert (installation.status, pending.takeover, pending.widenings) == ("pending", True, [])
    assert "with stored keys: 1" in pending.warnings[0]
    with pytest.raises(Conflict, match="keep or clear"):
        populated_registry.plugins.approve("acme", pending.sha256)

    populated_registry.plugins.approve("acme", pending.sha256, keys=keys)
    assert get_main_provider(populated_registry).secrets_set == expected_secrets


def test_second_upload_is_a_takeover(registry):
    registry.plugins.install(registry.plugins.review(Upload({"a.js": build_plugin_text()})).sha256)
    assert registry.plugins.review(Upload({"a.js": build_plugin_text(extra="// 2")})).takeover


def test_review_warns_about_shipped_kind_id(registry, source):
    source.write_text(build_plugin_text(kind="openai-voice"))
    assert "not the openai-voice plugin that ships" in registry.plugins.review(source).warnings[0]


@on_both_databases
def test_reinstalled_kind_inherits_no_keys(populated_registry, tmp_path):
    with pytest.raises(Conflict, match="still has providers"):
        populated_registry.plugins.remove("acme")
    populated_registry.plugins.remove("acme", with_providers=True)
    install_plugin(populated_registry, tmp_path / "other_source.js", extra="// other code")
    assert populated_registry.account().providers.all() == []


async def test_secret_retyped_as_text_is_cleared(populated_registry, source, calls):
    read_setting_code = (
        "modelProvider.voices = async () => ({voices: [{id: 'x', name: `${await host.settings.get('apiKey')}`}]});"
    )
    pending = install_plugin(
        populated_registry, source, settings=[{"key": "apiKey", "type": "text"}], extra=read_setting_code
    ).plugin.pending
    assert "would clear: 1" in pending.warnings[0]
    populated_registry.plugins.approve("acme", pending.sha256)
    assert (await calls.voices("main")).voices[0].name == "null"
    assert (get_main_provider(populated_registry).settings, get_main_provider(populated_registry).secrets_set) == (
        {},
        [],
    )


def test_changed_url_default_does_not_affect_provider(registry, source):
    install_plugin(registry, source, **build_url_setting_fields("https://one.vendor.test"))
    add_provider(registry)
    registry.plugins.approve(
        "acme", install_plugin(registry, source, **build_url_setting_fields("https://two.test")).plugin.pending.sha256
    )
    provider = get_main_provider(registry)
    assert (provider.settings, provider.secrets_set) == ({"baseUrl": "https://one.vendor.test"}, ["apiKey"])


def test_added_url_setting_clears_keys(populated_registry, source):
    populated_registry.plugins.approve(
        "acme",
        install_plugin(
            populated_registry, source, **build_url_setting_fields("https://two.test")
        ).plugin.pending.sha256,
    )
    assert get_main_provider(populated_registry).secrets_set == []
    assert "apiKey is required" in get_main_provider(populated_registry).problem


def test_review_rejects_nondeterministic_manifest(registry, source):
    source.write_text(build_plugin_text(extra="manifest.egress.push(`h${Date.now()}.other.test`);"))
    registry.plugins.review(source)
    with pytest.raises(LoadError, match="must be deterministic"):
        registry.plugins.review(source)


async def test_call_rejects_manifest_changed_after_approval(registry, source, calls):
    install_plugin(registry, source, extra="manifest.egress.push(`h${Date.now()}.other.test`);")
    add_provider(registry)
    with pytest.raises(LoadError, match="must be deterministic"):
        await calls.voices("main")


async def test_modified_stored_bundle_is_not_loaded(populated_registry, calls):
    with populated_registry.database.begin_write() as connection:
        connection.execute(update(tables.bundles).values(content=build_plugin_text(extra="// altered").encode()))
    with pytest.raises(LoadError, match="approved hash"):
        await calls.voices("main")


async def test_reveal_applies_only_to_approved_code(registry, source, calls, tmp_path):
    read_secret_code = """modelProvider.voices = async () =>
        ({voices: [{id: 'x', name: (await host.settings.getSecret('apiKey')).slice(0, 3)}]});"""
    install_plugin(registry, source, extra=read_secret_code)
    add_provider(registry)
    assert (await calls.voices("main")).voices[0].name != KEY[:3]
    registry.plugins.reveal("acme", ["apiKey"])
    assert (await calls.voices("main")).voices[0].name == KEY[:3]

    assert install_plugin(registry, source, extra=f"{read_secret_code} // 2").status == "pending"
    takeover_review = install_plugin(
        registry, tmp_path / "other_source.js", extra=f"{read_secret_code} // 3"
    ).plugin.pending
    assert registry.plugins.approve("acme", takeover_review.sha256, keys="keep").reveal == []


async def test_installed_bundle_serves_while_upgrade_is_pending(populated_registry, source, calls, vendor):
    vendor.add_handler("POST", "/speak", create_response_handler())
    install_plugin(populated_registry, source, egress=WIDER_EGRESS, extra="modelProvider.speak = () => { throw 1; };")
    await calls.speak("main/tts", "Hi", voice="ann")
    assert list_sent_keys(vendor) == [KEY]


@on_both_databases
def test_expired_reviews_are_deleted_and_installed_bundles_remain(populated_registry, source):
    source.write_text(build_plugin_text(kind="other"))
    unused_sha256 = populated_registry.plugins.review(source).sha256
    with populated_registry.database.begin_write() as connection:
        connection.execute(update(tables.bundles).values(reviewed_at=tables.get_current_time() - timedelta(days=2)))
    populated_registry.plugins.review("openai-voice")
    with pytest.raises(NotFound):
        populated_registry.plugins.install(unused_sha256)
    assert populated_registry.plugins.get("acme").size > 0


def test_uploaded_directory_is_bundled_with_imports(registry):
    files = {"index.ts": 'import "./lib/all";', "lib/all.ts": build_plugin_text()}
    review = registry.plugins.review(Upload(files))
    assert (review.kind, review.source) == ("acme", "upload")
    assert registry.plugins.review(Upload(files)).sha256 == review.sha256


@pytest.mark.parametrize("name", ["../index.ts", "/index.ts", "a//b.ts", "a/./b.ts", "a\0.ts", "", "é" * 200 + ".ts"])
def test_upload_rejects_invalid_paths(registry, name):
    with pytest.raises(InvalidRequest, match="not a relative path"):
        registry.plugins.review(Upload({name: build_plugin_text()}))


def test_shipped_name_is_never_read_as_path(registry, source):
    source.write_text(build_plugin_text())
    with pytest.raises(NotFound, match="ships with isobooth"):
        registry.plugins.review(Shipped(str(source)))


def test_upload_build_error_omits_temporary_directory(registry):
    with pytest.raises(LoadError, match=r"index\.ts") as exc_info:
        registry.plugins.review(Upload({"index.ts": "let = = 1"}))
    assert "isobooth-upload" not in str(exc_info.value)


@pytest.mark.parametrize("has_review_id", [True, False])
def test_review_is_stale_after_another_version_is_installed(registry, source, has_review_id):
    install_plugin(registry, source, egress=WIDER_EGRESS)
    source.write_text(build_plugin_text(egress=(*WIDER_EGRESS, "listed.test")))
    review = registry.plugins.review(source)
    assert install_plugin(registry, source).status == "upgraded"
    with pytest.raises(StaleReview, match="review it again"):
        registry.plugins.install(review.sha256, review_id=review.review_id if has_review_id else None)
    assert registry.plugins.get("acme").pending is None


def test_approve_rejects_review_that_lacks_a_widening(populated_registry, source):
    plugins = populated_registry.plugins
    review = install_plugin(populated_registry, source, egress=WIDER_EGRESS).plugin.pending
    current = plugins.reveal("acme", ["apiKey"]).pending
    with pytest.raises(StaleReview, match="review it again"):
        plugins.approve("acme", review.sha256, review_id=review.review_id)
    assert plugins.approve("acme", review.sha256, review_id=current.review_id).sha256 == review.sha256


def test_keep_is_honored_when_upgrade_adds_url_setting(populated_registry, source):
    review = install_plugin(populated_registry, source, **build_url_setting_fields("https://two.test")).plugin.pending
    assert review.key_choices == ["keep", "clear"]
    populated_registry.plugins.approve("acme", review.sha256, keys="keep")
    assert get_main_provider(populated_registry).secrets_set == ["apiKey"]


def test_keep_is_not_offered_when_upgrade_removes_the_secret(populated_registry, source):
    review = install_plugin(populated_registry, source, settings=[API_KEY | {"key": "token"}]).plugin.pending
    assert review.key_choices == ["clear"]
    with pytest.raises(Conflict, match="keys='keep' is not possible"):
        populated_registry.plugins.approve("acme", review.sha256, keys="keep")


def test_review_counts_providers_broken_by_required_setting(populated_registry, source):
    add_provider(populated_registry, "second")
    settings = [API_KEY, {"key": "region", "type": "text", "required": True}]
    review = install_plugin(populated_registry, source, settings=settings).plugin.pending
    assert (review.broken_providers, review.broken_models) == (2, 4)
    populated_registry.plugins.approve("acme", review.sha256)
    assert "region is required" in get_main_provider(populated_registry).problem


def test_review_counts_models_broken_by_removed_method(populated_registry, source):
    review = install_plugin(populated_registry, source, extra="delete modelProvider.transcribe;").plugin.pending
    assert (review.broken_providers, review.broken_models, review.warnings) == (
        0,
        1,
        ["Models that would stop working: 1."],
    )
    populated_registry.plugins.approve("acme", review.sha256)
    stt_model, tts_model = get_main_provider(populated_registry).models
    assert ("can't transcribe" in stt_model.problem, tts_model.problem) == (True, None)


@on_both_databases
def test_removal_names_dependent_accounts(populated_registry):
    populated_registry.accounts.add("team")
    for name in ("one", "two"):
        add_provider(populated_registry, name, account="team")
    assert [
        tuple(dependent.model_dump().values()) for dependent in populated_registry.plugins.list_dependents("acme")
    ] == [
        ("default", 1, 1, 2),
        ("team", 2, 2, 4),
    ]
    with pytest.raises(Conflict, match=r"account team \(providers=2, keys=2, models=4\)"):
        populated_registry.plugins.remove("acme")


FILES_ENDPOINT = "GET api.openai.com/v1/files"


def build_endpoint_fields(*endpoints):
    code = """modelProvider.voices = async () => {
      const headers = { Authorization: `Bearer ${await host.settings.getSecret("apiKey")}` };
      const response = await host.fetch({ url: "https://api.openai.com/v1/files", headers });
      return { voices: [{ id: response.body, name: "" }] };
    };"""
    return {"egress": ["api.openai.com"], "settings": [API_KEY | {"endpoints": endpoints}], "extra": code}


@on_both_databases
async def test_new_plugin_needs_approval_of_extra_endpoints(registry, source, calls, vendor):
    source.write_text(build_plugin_text(**build_endpoint_fields("GET /v1/files")))
    review = registry.plugins.review(source)
    assert review.unapproved_endpoints == [FILES_ENDPOINT]
    with pytest.raises(Conflict, match=f"list '{FILES_ENDPOINT}' in allow_endpoints"):
        registry.plugins.install(review.sha256, allow_endpoints=["GET api.openai.com/v1/other"])
    registry.plugins.install(review.sha256, allow_endpoints=[FILES_ENDPOINT])
    add_provider(registry)
    vendor.add_response("GET", "/v1/files", b"listed")
    assert (await calls.voices("main")).voices[0].id == "listed"


async def test_upgrade_with_extra_endpoint_is_pending_until_approved(registry, source, calls, vendor):
    install_plugin(registry, source, **build_endpoint_fields("POST /v1/audio/speech"))
    add_provider(registry)
    review = install_plugin(registry, source, **build_endpoint_fields("GET /v1/files")).plugin.pending
    with pytest.raises(PluginError) as exc_info:
        await calls.voices("main")
    assert exc_info.value.reason == "egressDenied"
    registry.plugins.approve("acme", review.sha256)
    vendor.add_response("GET", "/v1/files", b"listed")
    assert (await calls.voices("main")).voices[0].id == "listed"


@on_both_databases
async def test_number_and_boolean_settings_reach_the_plugin(registry, source, calls):
    settings = [{"key": "pitch", "type": "number", "max": 2}, {"key": "isFast", "type": "boolean", "default": False}]
    code = """modelProvider.voices = async () => {
      const values = [await host.settings.get("pitch"), await host.settings.get("isFast")];
      return { voices: [{ id: JSON.stringify(values), name: "" }] };
    };"""
    install_plugin(registry, source, settings=settings, extra=code)
    registry.account().providers.add("main", kind="acme", settings={"pitch": 1.5})
    assert (await calls.voices("main")).voices[0].id == "[1.5,false]"
    assert registry.plugins.kinds()[0].settings[0].max == 2
