import asyncio
import json
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import update

from isobooth import InvalidRequest, ProviderError
from isobooth.audio.wav import encode_wav
from isobooth.registry import AccountLimits, QuotaExceeded, RequestRateExceeded, quotas, tables
from tests.registry.helpers import list_usage_fields, read_stream, speak_text
from tests.support.platform import PCM, add_provider, create_response_handler, install_plugin, on_both_databases

LIVE_METHOD = """modelProvider.transcribeStream = async (request, tools) => {
  let count = 0;
  for await (const audio of request.audio) if (count++ % 8 === 0) await postToVendor("/listen", { body: audio }, tools);
  await tools.emit({ text: "heard", isFinal: true });
};"""


def set_limits(registry, **limits):
    registry.accounts.set_limits("default", AccountLimits(**limits))


async def run_on_replicas(replicas, count):
    """Returns the errors of `count` concurrent calls of 5 characters on each of `replicas`."""
    results = await asyncio.gather(*(speak_text(calls) for calls in replicas * count), return_exceptions=True)
    return [result for result in results if isinstance(result, Exception)]


@on_both_databases
async def test_character_quota_holds_across_concurrent_replicas(
    populated_registry, calls, replica_calls, working_vendor
):
    set_limits(populated_registry, monthly_characters=32)
    errors = await run_on_replicas([calls, replica_calls], 8)
    assert ([error.quota for error in errors], len(working_vendor.requests)) == (["characters"] * 10, 6)
    assert "monthly_characters=32, remaining=2" in str(errors[-1])
    await speak_text(calls, "Hi")
    assert populated_registry.account().usage.get_quota().characters == 32


@on_both_databases
async def test_request_rate_holds_across_concurrent_replicas(populated_registry, calls, replica_calls, working_vendor):
    set_limits(populated_registry, requests_per_minute=5)
    errors = await run_on_replicas([calls, replica_calls], 8)
    assert ([type(error) for error in errors], len(working_vendor.requests)) == ([RequestRateExceeded] * 11, 5)
    assert 0 < errors[0].retry_after_seconds <= 60
    with populated_registry.database.begin_write() as connection:
        connection.execute(update(tables.usage).values(started_at=tables.get_current_time() - timedelta(seconds=61)))
    await speak_text(calls)


async def test_quota_is_per_account_and_per_month_and_survives_pruning(populated_registry, calls, working_vendor):
    set_limits(populated_registry, monthly_characters=5)
    populated_registry.accounts.add("team")
    add_provider(populated_registry, account="team")
    await speak_text(calls, "Much more than five", account="team")
    await speak_text(calls)
    assert populated_registry.prune_usage(tables.get_current_time()) == 2
    with pytest.raises(QuotaExceeded, match="remaining=0"):
        await speak_text(calls)
    await calls.voices("main")
    with populated_registry.database.begin_write() as connection:
        connection.execute(update(tables.monthly_usage).values(month="2020-01"))
    await speak_text(calls)


async def test_rejected_request_releases_its_reservation(populated_registry, calls, vendor):
    set_limits(populated_registry, monthly_characters=5)
    vendor.add_handler("POST", "/speak", create_response_handler(b"no", 400))
    with pytest.raises(ProviderError):
        await speak_text(calls)
    assert populated_registry.account().usage.get_quota().characters == 0


@on_both_databases
async def test_recording_over_quota_is_rejected_before_any_request(populated_registry, calls, working_vendor):
    set_limits(populated_registry, monthly_audio_seconds=3)
    await calls.transcribe("main/stt", encode_wav(PCM * 2))
    with pytest.raises(QuotaExceeded, match="monthly_audio_seconds=3, remaining=1"):
        await calls.transcribe("main/stt", encode_wav(PCM * 2))
    await calls.transcribe("main/stt", encode_wav(PCM))
    assert (len(working_vendor.requests), list_usage_fields(populated_registry, "audio_seconds")) == (2, [(2,), (1,)])


@on_both_databases
async def test_incremental_speech_ends_at_the_quota(populated_registry, calls, working_vendor):
    set_limits(populated_registry, monthly_characters=300)
    with pytest.raises(QuotaExceeded, match="monthly_characters=300"):
        await read_stream(calls.speak_stream("main/tts", ["This is one sentence. "] * 100, voice="ann"))
    sent_length = sum(len(json.loads(request.body)["text"]) for request in working_vendor.requests)
    assert 250 < sent_length <= 300
    assert list_usage_fields(populated_registry, "outcome", "characters") == [("quotaExceeded", sent_length)]


async def test_live_transcription_is_metered_and_ends_at_the_quota(populated_registry, source, calls, working_vendor):
    install_plugin(populated_registry, source, extra=LIVE_METHOD)
    set_limits(populated_registry, monthly_audio_seconds=9)
    frames = [PCM[: len(PCM) // 4]] * 4
    assert [event.text for event in await read_stream(calls.transcribe_stream("stt", frames, sample_rate=24000))] == [
        "heard"
    ]
    async with calls.transcribe_stream("stt", [PCM * 60], sample_rate=24000) as stream:
        assert (await anext(stream)).text == "heard"
        with pytest.raises(QuotaExceeded, match="monthly_audio_seconds=9"):
            await anext(stream)
    # The frames that were already buffered are sent too.
    assert list_usage_fields(populated_registry, "outcome", "audio_seconds") == [
        ("ok", 1),
        ("quotaExceeded", pytest.approx(8.5, abs=1)),
    ]


@pytest.mark.parametrize(
    "limits", [{"monthly_characters": -1}, {"monthly_audio_seconds": float("nan")}, {"requests_per_minute": 0}]
)
def test_invalid_limit_is_rejected(registry, limits):
    with pytest.raises(InvalidRequest, match=f"{next(iter(limits))} must be from"):
        set_limits(registry, **limits)


@pytest.mark.parametrize(
    ("date", "expected"), [((2027, 1, 31), (2027, 2, 1)), ((2027, 2, 28), (2027, 3, 1)), ((2027, 12, 1), (2028, 1, 1))]
)
def test_quota_resets_at_start_of_next_month(date, expected):
    assert quotas.get_reset_time(datetime(*date, 23, tzinfo=UTC)) == datetime(*expected, tzinfo=UTC)
