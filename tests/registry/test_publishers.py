import pytest

from isobooth import InvalidRequest, LoadError
from isobooth.registry import Conflict, NotFound, StaleReview, Upload
from tests.registry.helpers import speak_text
from tests.support.command import isobooth
from tests.support.platform import HOST, add_provider, build_plugin_text, on_both_databases
from tests.support.signing import OTHER_PRIVATE_KEY, OTHER_PUBLIC_KEY, PRIVATE_KEY, PUBLIC_KEY, sign_text


def build_release(private_key=PRIVATE_KEY, day=2, **plugin_options):
    text = build_plugin_text(**{"extra": f"// release {day}"} | plugin_options)
    return sign_text(text, private_key, day) if private_key else text


def review_upload(registry, text):
    return registry.plugins.review(Upload({"acme.js": text}))


def review_file(registry, path, text):
    path.write_text(text)
    return registry.plugins.review(path)


@pytest.fixture
def signed_registry(registry, source):
    """A registry that trusts `acme`, with its release of day 2 and a provider."""
    registry.publishers.trust("acme", PUBLIC_KEY)
    registry.plugins.install(review_file(registry, source, build_release()).sha256)
    add_provider(registry)
    return registry


@on_both_databases
def test_upload_from_same_trusted_publisher_is_an_upgrade(signed_registry):
    for day in (3, 4):
        review = review_upload(signed_registry, build_release(day=day))
        assert (review.takeover, review.warnings) == (False, [])
        installation = signed_registry.plugins.install(review.sha256)
        publisher = installation.plugin.publisher
        assert installation.status == "upgraded"
        assert (publisher.public_key, publisher.name, publisher.signed_at.day) == (PUBLIC_KEY, "acme", day)
    assert signed_registry.account().providers.get("main").secrets_set == ["apiKey"]


def test_signed_upgrade_that_widens_needs_approval(signed_registry):
    review = review_upload(signed_registry, build_release(day=3, egress=[HOST, "other.vendor.test"]))
    assert (review.takeover, signed_registry.plugins.install(review.sha256).status) == (False, "pending")


@pytest.mark.parametrize(
    ("private_key", "day", "expected_takeover", "expected_warning"),
    [
        (None, 3, True, "It is unsigned"),
        (OTHER_PRIVATE_KEY, 3, True, f"signed by {OTHER_PUBLIC_KEY} (trusted as other)"),
        (PRIVATE_KEY, 1, False, "may be a downgrade"),
        (PRIVATE_KEY, 2, False, "may be a downgrade"),
    ],
    ids=["unsigned", "other-publisher", "older", "same-time"],
)
def test_bundle_at_same_path_stays_pending(
    signed_registry, source, private_key, day, expected_takeover, expected_warning
):
    signed_registry.publishers.trust("other", OTHER_PUBLIC_KEY)
    review = review_file(signed_registry, source, build_release(private_key, day, extra="// changed"))
    assert review.takeover is expected_takeover
    assert expected_warning in review.warnings[0]
    assert signed_registry.plugins.install(review.sha256).status == "pending"
    plugin = signed_registry.plugins.approve("acme", review.sha256, keys="keep")
    assert plugin.publisher == review.publisher


def test_first_signature_is_a_takeover(populated_registry, source):
    populated_registry.publishers.trust("acme", PUBLIC_KEY)
    review = review_file(populated_registry, source, build_release())
    assert review.takeover
    assert "installed bundle is unsigned" in review.warnings[0]


def test_untrusted_publisher_gets_no_automatic_upgrade(signed_registry, source):
    earlier_review = review_upload(signed_registry, build_release(day=3))
    signed_registry.publishers.remove("acme")
    with pytest.raises(StaleReview):
        signed_registry.plugins.install(earlier_review.sha256, review_id=earlier_review.review_id)
    assert review_upload(signed_registry, build_release(day=3)).takeover
    review = review_file(signed_registry, source, build_release(day=4))
    assert (review.takeover, review.needs_approval, review.publisher.trusted) == (False, True, False)
    assert review.warnings == [f"Its publisher {PUBLIC_KEY} is not trusted."]


def test_converted_file_is_the_installed_bundle(signed_registry):
    review = review_upload(signed_registry, "\ufeff" + build_release().replace("\n", "\r\n") + "\r\n")
    assert signed_registry.plugins.install(review.sha256).status == "unchanged"


def test_requirement_is_checked_before_top_level_code_runs(signed_registry):
    signed_registry.publishers.set_policy(require_signature=True)
    for private_key, expected_message in (
        (PRIVATE_KEY, "code ran"),
        (None, "not signed"),
        (OTHER_PRIVATE_KEY, "not trusted"),
    ):
        with pytest.raises(LoadError, match=expected_message):
            review_upload(signed_registry, build_release(private_key, extra='throw new Error("code ran");'))
    assert signed_registry.plugins.install(signed_registry.plugins.review("openai").sha256).status == "installed"


def test_requirement_applies_to_earlier_reviews(signed_registry):
    new_kind = review_upload(signed_registry, build_release(None, kind="other"))
    pending = review_upload(signed_registry, build_release(None))
    signed_registry.plugins.install(pending.sha256)
    signed_registry.publishers.set_policy(require_signature=True)
    with pytest.raises(Conflict, match="is not signed"):
        signed_registry.plugins.install(new_kind.sha256)
    with pytest.raises(Conflict, match="is not signed"):
        signed_registry.plugins.approve("acme", pending.sha256, keys="clear")


@on_both_databases
def test_requirement_is_rejected_if_it_would_block_a_plugin(populated_registry):
    with pytest.raises(Conflict, match="without a trusted signature: acme"):
        populated_registry.publishers.set_policy(require_signature=True)
    assert not populated_registry.publishers.get_policy().require_signature


@on_both_databases
async def test_removing_required_publisher_blocks_calls_on_replica(signed_registry, replica_calls, working_vendor):
    signed_registry.publishers.set_policy(require_signature=True)
    await speak_text(replica_calls)
    assert signed_registry.publishers.remove("acme").blocked_kinds == ["acme"]
    with pytest.raises(LoadError, match=f"{PUBLIC_KEY} is not trusted"):
        await speak_text(replica_calls)
    signed_registry.publishers.trust("acme", PUBLIC_KEY)
    await speak_text(replica_calls)
    assert len(working_vendor.requests) == 2


def test_name_and_key_are_unique(registry):
    publisher = registry.publishers.trust("acme", PUBLIC_KEY)
    assert registry.publishers.trust("acme", PUBLIC_KEY.upper()) == publisher
    for name, public_key in (("acme", OTHER_PUBLIC_KEY), ("other", PUBLIC_KEY)):
        with pytest.raises(Conflict, match="acme is already trusted"):
            registry.publishers.trust(name, public_key)
    with pytest.raises(InvalidRequest, match="publisher name"):
        registry.publishers.trust("\x1b[2J", OTHER_PUBLIC_KEY)
    with pytest.raises(NotFound, match="no publisher named 'other'"):
        registry.publishers.remove("other")
    assert registry.publishers.all() == [publisher]


def test_commands_trust_require_and_show_publisher(source):
    source.write_text(build_release())
    assert isobooth("publisher", "require", "on").out == "A trusted signature is required.\n"
    assert "is not trusted" in isobooth("install", source, "--yes").get_error_line(3)
    isobooth("publisher", "trust", "acme", PUBLIC_KEY)
    assert PUBLIC_KEY in isobooth("publisher", "list").out
    expected_line = f"Signed   by {PUBLIC_KEY} (trusted as acme) at 2027-01-02T00:00:00Z"
    assert expected_line in isobooth("install", source, "--yes").out
    assert "Blocked: calls to acme fail" in isobooth("publisher", "remove", "acme").out
    assert isobooth("publisher", "require", "off", "--json").json == {"require_signature": False, "blocked_kinds": []}
