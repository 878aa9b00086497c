"""Aliases, bare model names and the speech cache."""

import asyncio
import json

import pytest

from isobooth import InvalidRequest, ProviderError
from isobooth.providers.fallback import FAILURES_BEFORE_SKIP
from isobooth.registry import AccountLimits, AliasTarget, Calls, NotFound, QuotaExceeded
from tests.registry.helpers import list_usage_fields, read_stream, speak_text
from tests.support.platform import (
    API_KEY,
    KEY,
    NEW_KEY,
    PCM,
    add_provider,
    create_response_handler,
    install_plugin,
    list_sent_keys,
    on_both_databases,
)

TARGETS = [AliasTarget(model="main/tts"), AliasTarget(model="backup/tts", voices={"ann": "bob"})]


@pytest.fixture
def account(populated_registry):
    add_provider(populated_registry, "backup", key=NEW_KEY)
    populated_registry.account().aliases.set("tts-1", TARGETS)
    return populated_registry.account()


def fail_main_provider(vendor, status, delay_seconds=0):
    async def handle_request(request):
        if KEY not in request.headers["Authorization"]:
            return await create_response_handler()(request)
        await asyncio.sleep(delay_seconds)
        return await create_response_handler(b"no", status)(request)

    vendor.add_handler("POST", "/speak", handle_request)


@on_both_databases
async def test_each_attempt_has_its_own_record_and_banner(account, registry, calls, vendor):
    registry.accounts.set_limits("default", AccountLimits(requests_per_minute=1))
    fail_main_provider(vendor, 402)
    assert (await speak_text(calls, model="tts-1")).pcm == PCM
    assert [json.loads(request.body)["voiceId"] for request in vendor.requests] == ["ann", "bob"]
    assert list_usage_fields(registry, "alias", "attempt", "provider", "model", "outcome", "characters") == [
        ("tts-1", 1, "main", "tts", "noCredit", 0),
        ("tts-1", 2, "backup", "tts", "ok", 5),
    ]
    assert [provider.banner and provider.banner.kind for provider in account.providers.all()] == [None, "noCredit"]


async def test_failure_state_outlives_calls_and_banners(account, calls, vendor):
    fail_main_provider(vendor, 401)
    for _ in range(FAILURES_BEFORE_SKIP + 2):
        await speak_text(calls, model="tts-1")
    assert list_sent_keys(vendor) == [KEY, NEW_KEY] * FAILURES_BEFORE_SKIP + [NEW_KEY] * 2


async def test_alias_timeout_ends_silent_attempt_of_a_stream(account, registry, calls, vendor):
    account.aliases.set("tts-1", TARGETS, timeout=1)
    await calls.prewarm("tts-1")
    fail_main_provider(vendor, 400, delay_seconds=3)
    assert b"".join(await read_stream(calls.speak_stream("tts-1", ["Hel", "lo"], voice="ann"))) == PCM
    assert list_usage_fields(registry, "outcome") == [("unavailable",), ("ok",)]


async def test_misconfigured_or_removed_target_is_skipped(account, registry, source, calls, working_vendor):
    account.providers.remove("main")
    assert "main/tts no longer exists" in account.aliases.get("tts-1").problem
    await speak_text(calls, model="tts-1")
    settings = [API_KEY, {"key": "region", "type": "text", "required": True}]
    registry.plugins.approve("acme", install_plugin(registry, source, settings=settings).plugin.pending.sha256)
    with pytest.raises(ProviderError, match="provider backup has invalid settings"):
        await speak_text(calls, model="tts-1")


async def test_exhausted_quota_causes_no_failover(account, registry, calls, vendor):
    registry.accounts.set_limits("default", AccountLimits(monthly_characters=0))
    with pytest.raises(QuotaExceeded) as exc_info:
        await speak_text(calls, model="tts-1")
    receipt = exc_info.value.receipt
    assert (receipt.outcome, len(receipt.attempts), vendor.requests) == ("quotaExceeded", 1, [])


async def test_alias_changes_apply_at_once_and_only_to_its_account(account, registry, calls, working_vendor):
    await speak_text(calls, model="tts-1")
    account.aliases.set("tts-1", TARGETS[::-1])
    await speak_text(calls, model="tts-1")
    assert list_sent_keys(working_vendor) == [KEY, NEW_KEY]
    assert (await calls.list_model_voices("tts-1")).voices[0].id == "ann"
    registry.accounts.add("team")
    with pytest.raises(NotFound, match="no model 'tts-1'"):
        await speak_text(calls, model="tts-1", account="team")
    account.aliases.remove("tts-1")
    with pytest.raises(NotFound, match="no model 'tts-1'"):
        await speak_text(calls, model="tts-1")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "a/b"}, "alias name must be"),
        ({"targets": []}, "1 to 8 models"),
        ({"targets": TARGETS[:1] * 2}, "twice"),
        ({"targets": [AliasTarget(model="tts-1")]}, "a target is PROVIDER/MODEL"),
        ({"targets": [TARGETS[0], AliasTarget(model="main/stt")]}, "has type stt, but main/tts has type tts"),
        ({"targets": [AliasTarget(model="main/stt", voices={"a": "b"})]}, "takes no voices"),
        ({"targets": [AliasTarget(model="main/tts", voices={"a": "\0"})]}, "printable characters"),
        ({"timeout": float("nan")}, "timeout must be above 0"),
    ],
)
def test_invalid_alias_is_rejected(account, changes, message):
    with pytest.raises(InvalidRequest, match=message):
        account.aliases.set(**{"name": "new", "targets": TARGETS} | changes)


@on_both_databases
async def test_bare_model_name_must_be_unambiguous(account, calls, working_vendor):
    account.models.add("backup", "org/large", type="tts")
    await speak_text(calls, model="org/large")
    assert json.loads(working_vendor.requests[0].body)["model"] == "org/large"
    with pytest.raises(InvalidRequest, match="ambiguous: use one of backup/tts, main/tts"):
        await speak_text(calls, model="tts")
    with pytest.raises(NotFound):
        await calls.voices("org", model="large")
    account.aliases.set("tts", TARGETS)
    assert account.models.resolve("tts").targets == TARGETS


@pytest.fixture
async def cached_calls(populated_registry, async_runner, working_vendor):
    """Its cache holds three results."""
    populated_registry.accounts.add("team")
    add_provider(populated_registry, account="team")
    async with Calls(populated_registry, async_runner, cache_bytes=len(PCM) * 7 // 2) as instance:
        yield instance


async def is_cache_hit(calls, *arguments, **options):
    return (await speak_text(calls, *arguments, **options)).receipt.cache_hit


async def test_cache_is_off_by_default(populated_registry, calls, working_vendor):
    assert [await is_cache_hit(calls) for _ in range(2)] == [False, False]


@on_both_databases
async def test_cache_hit_is_recorded_and_bills_nothing(registry, cached_calls, vendor):
    assert [(await speak_text(cached_calls)).pcm for _ in range(2)] == [PCM, PCM]
    assert list_usage_fields(registry, "cache_hit", "characters", "audio_seconds") == [
        (False, 5, pytest.approx(1)),
        (True, 0, 0),
    ]
    usage = registry.account().usage
    assert (len(vendor.requests), usage.totals()[0].cache_hits, usage.get_quota().characters) == (1, 1, 5)


async def test_cache_is_separate_by_account_settings_and_bundle(registry, source, cached_calls):
    await speak_text(cached_calls)
    assert not await is_cache_hit(cached_calls, account="team")
    registry.account().providers.change("main", settings={"apiKey": NEW_KEY})
    assert not await is_cache_hit(cached_calls)
    install_plugin(registry, source, extra="// 2")
    assert [await is_cache_hit(cached_calls) for _ in range(2)] == [False, True]


async def test_full_cache_evicts_from_the_largest_account(cached_calls):
    await speak_text(cached_calls, account="team")
    for number in range(6):
        await speak_text(cached_calls, f"Text {number}")
    assert await is_cache_hit(cached_calls, account="team")
    assert [await is_cache_hit(cached_calls, f"Text {number}") for number in (5, 4, 3)] == [True, True, False]
