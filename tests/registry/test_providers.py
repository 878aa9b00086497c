import pytest

from isobooth import InvalidRequest
from isobooth.registry import Conflict, NotFound
from tests.support.platform import (
    API_KEY,
    KEY,
    NEW_KEY,
    add_provider,
    create_response_handler,
    install_plugin,
    list_sent_keys,
    on_both_databases,
)

PRIVATE_ORIGIN = "http://127.0.0.1:8880"


@pytest.fixture
def providers(registry, source):
    """The account's providers, including `main`, which sends its key to its `baseUrl` setting."""
    settings = [API_KEY, {"key": "baseUrl", "type": "url", "required": True}, {"key": "note", "type": "text"}]
    install_plugin(registry, source, egress=[{"setting": "baseUrl"}], settings=settings)
    providers = registry.account().providers
    providers.add("main", kind="acme", settings={"apiKey": KEY, "baseUrl": "https://one.vendor.test/v1"})
    return providers


@on_both_databases
def test_provider_and_models_are_added_and_removed(populated_registry):
    account = populated_registry.account()
    account.models.add("main", "maker/large:v2", type="stt")
    assert [model.id for model in account.providers.get("main").models] == [
        "main/maker/large:v2",
        "main/stt",
        "main/tts",
    ]
    assert account.providers.all() == [account.providers.get("main")]
    account.models.remove("main", "stt")
    assert [model.name for model in account.models.all()] == ["maker/large:v2", "tts"]
    account.providers.remove("main")
    assert (account.providers.all(), account.models.all()) == ([], [])


@on_both_databases
def test_duplicate_names_conflict(populated_registry):
    with pytest.raises(Conflict):
        add_provider(populated_registry)
    with pytest.raises(Conflict):
        populated_registry.account().models.add("main", "tts", type="tts")


def test_provider_and_model_counts_are_limited(populated_registry, monkeypatch):
    monkeypatch.setattr("isobooth.registry.providers.MAX_PROVIDERS", 2)
    monkeypatch.setattr("isobooth.registry.models.MAX_MODELS", 2)
    add_provider(populated_registry, "second")
    with pytest.raises(Conflict, match="at most 2 providers"):
        add_provider(populated_registry, "third")
    with pytest.raises(Conflict, match="at most 2 models"):
        populated_registry.account().models.add("main", "third", type="tts")


@on_both_databases
@pytest.mark.parametrize("name", ["", "a/b", "a\0b", "\ud800", "main\n", "x" * 65])
def test_invalid_name_is_rejected_and_not_found(populated_registry, name):
    with pytest.raises(InvalidRequest, match="letters, digits"):
        add_provider(populated_registry, name)
    with pytest.raises(NotFound):
        populated_registry.account().providers.get(name)


@pytest.mark.parametrize("settings", [{}, {"apiKey": " \n"}, {"apiKey": None}, {"apiKey": f"{KEY}\n{KEY}"}, {KEY: "x"}])
def test_invalid_settings_error_names_setting_and_omits_secret(populated_registry, settings):
    with pytest.raises(InvalidRequest, match="apiKey") as exc_info:
        populated_registry.account().providers.add("second", kind="acme", settings=settings)
    assert KEY not in str(exc_info.value)


async def test_key_is_stripped_of_bom_and_line_break(populated_registry, calls, vendor):
    vendor.add_handler("POST", "/speak", create_response_handler())
    populated_registry.account().providers.change("main", settings={"apiKey": f"\ufeff{NEW_KEY}\r\n"})
    await calls.speak("main/tts", "Hi", voice="ann")
    assert list_sent_keys(vendor) == [NEW_KEY]


def test_model_type_requires_plugin_method(registry, source):
    install_plugin(registry, source, extra="delete modelProvider.transcribe;")
    with pytest.raises(InvalidRequest, match="can't transcribe"):
        add_provider(registry)


@pytest.mark.parametrize(
    ("changes", "expected_secrets"),
    [
        ({"note": "hello"}, ["apiKey"]),
        ({"baseUrl": "https://ONE.vendor.test/v1/"}, ["apiKey"]),
        ({"baseUrl": "https://one.vendor.test/v2"}, []),
        ({"baseUrl": "https://two.vendor.test/v1"}, []),
        ({"baseUrl": "https://two.vendor.test/v1", "apiKey": NEW_KEY}, ["apiKey"]),
    ],
)
def test_url_change_clears_key_unless_key_is_supplied(providers, changes, expected_secrets):
    provider = providers.change("main", settings=changes)
    assert (provider.secrets_set, provider.problem is None) == (expected_secrets, bool(expected_secrets))


async def test_call_reports_cleared_key(providers, calls):
    providers.change("main", settings={"baseUrl": "https://two.vendor.test"})
    with pytest.raises(InvalidRequest, match=r"main has invalid settings: .*apiKey"):
        await calls.voices("main")


def test_rejected_change_preserves_settings(providers):
    before = providers.get("main")
    with pytest.raises(InvalidRequest):
        providers.change("main", settings={"baseUrl": "https://two.vendor.test", "apiKey": ""})
    assert providers.get("main") == before


def test_private_origin_permission_is_required_and_expires_when_unused(providers):
    private_settings = {"baseUrl": f"{PRIVATE_ORIGIN}/v1", "apiKey": KEY}
    with pytest.raises(InvalidRequest, match="private or plain HTTP"):
        providers.change("main", settings=private_settings)
    assert providers.change("main", settings=private_settings, private_origins=[PRIVATE_ORIGIN]).private_origins == [
        PRIVATE_ORIGIN
    ]
    assert providers.change("main", settings={"apiKey": NEW_KEY}).private_origins == [PRIVATE_ORIGIN]
    assert providers.change("main", settings={"baseUrl": "https://one.vendor.test"}).private_origins == []


def test_private_origins_accepts_public_name_and_rejects_unused_origin(providers):
    origins = ["https://one.vendor.test"]
    assert providers.change("main", settings={}, private_origins=origins).private_origins == origins
    with pytest.raises(InvalidRequest, match="origin of one of"):
        providers.change("main", settings={}, private_origins=[PRIVATE_ORIGIN])
