import asyncio
import gc
import json
import weakref
from datetime import datetime, timedelta

import pytest

from isobooth import InvalidRequest, PluginError, ProviderError
from isobooth.audio.wav import encode_wav
from isobooth.calls.speak import SpeakCall
from isobooth.errors import create_overload_error
from isobooth.registry import NotFound, tables, usage
from tests.registry.helpers import BlockedCall, list_usage_fields, read_stream, speak_text
from tests.support.platform import (
    KEY,
    NEW_KEY,
    PCM,
    add_provider,
    create_response_handler,
    install_plugin,
    list_sent_keys,
    on_both_databases,
)
from tests.support.polling import wait_until_async


def get_banner_kind(registry):
    banner = registry.account().providers.get("main").banner
    return banner and banner.kind


async def run_failing_call(calls, vendor, status):
    vendor.add_handler("POST", "/speak", create_response_handler(b"no", status))
    with pytest.raises(ProviderError):
        await calls.speak("main/tts", "Hi", voice="ann")


@pytest.mark.parametrize(
    ("status", "expected_banner"), [(401, "keyRejected"), (402, "noCredit"), (429, None), (500, None), (400, None)]
)
async def test_only_rejected_key_or_no_credit_sets_banner(populated_registry, calls, vendor, status, expected_banner):
    await run_failing_call(calls, vendor, status)
    assert get_banner_kind(populated_registry) == expected_banner


async def test_plugin_error_sets_no_banner(populated_registry, calls):
    with pytest.raises(PluginError):
        await calls.speak("main/tts", "keyRejected", voice="throw")
    assert (get_banner_kind(populated_registry), populated_registry.account().usage.recent()[0].outcome) == (
        None,
        "threw",
    )


@on_both_databases
async def test_only_success_with_vendor_request_clears_banner(populated_registry, calls, vendor):
    await run_failing_call(calls, vendor, 401)
    await calls.voices("main")
    await calls.speak("main/tts", "[happy]", voice="ann")
    await calls.transcribe("main/stt", encode_wav(b""))
    await run_failing_call(calls, vendor, 500)
    assert get_banner_kind(populated_registry) == "keyRejected"

    vendor.add_handler("POST", "/speak", create_response_handler())
    await calls.speak("main/tts", "Hi", voice="ann")
    assert get_banner_kind(populated_registry) is None


@on_both_databases
async def test_new_key_clears_banner_and_is_used_by_next_call(populated_registry, calls, vendor):
    await run_failing_call(calls, vendor, 402)
    assert populated_registry.account().providers.change("main", settings={"apiKey": NEW_KEY}).banner is None
    await run_failing_call(calls, vendor, 401)
    assert (list_sent_keys(vendor), get_banner_kind(populated_registry)) == ([KEY, NEW_KEY], "keyRejected")


@on_both_databases
async def test_late_failure_of_old_key_sets_no_banner(populated_registry, calls, vendor):
    blocked_call = await BlockedCall(calls, vendor, 401).wait_for_request()
    populated_registry.account().providers.change("main", settings={"apiKey": NEW_KEY})
    assert (await blocked_call.release_response()).kind == "keyRejected"
    assert get_banner_kind(populated_registry) is None


async def test_success_started_before_banner_does_not_clear_it(populated_registry, calls, vendor):
    blocked_call = await BlockedCall(calls, vendor, 200).wait_for_request()
    await run_failing_call(calls, vendor, 402)
    assert (await blocked_call.release_response()).text == "heard"
    assert get_banner_kind(populated_registry) == "noCredit"


async def test_cancelled_call_is_recorded(populated_registry, calls, vendor):
    blocked_call = await BlockedCall(calls, vendor, 200).wait_for_request()
    blocked_call.task.cancel()
    assert isinstance(await blocked_call.release_response(), asyncio.CancelledError)
    (record,) = populated_registry.account().usage.recent()
    assert (record.outcome, [request.method for request in record.receipt.requests]) == ("cancelled", ["POST"])


async def test_call_aborted_by_runner_close_is_recorded(populated_registry, calls, vendor, async_runner):
    blocked_call = await BlockedCall(calls, vendor, 200).wait_for_request()
    await async_runner.aclose()
    assert str(await blocked_call.release_response()) == "the runner is closed"
    (record,) = populated_registry.account().usage.recent()
    assert (record.outcome, [request.method for request in record.receipt.requests]) == ("invalidRequest", ["POST"])


async def test_error_caught_inside_stream_is_recorded(populated_registry, calls, vendor):
    vendor.add_handler("POST", "/speak", create_response_handler(b"no", 401))
    async with calls.speak_stream("main/tts", "Hi", voice="ann") as stream:
        with pytest.raises(ProviderError):
            await anext(stream)
    assert get_banner_kind(populated_registry) == "keyRejected"


async def test_nested_call_error_is_not_attributed_to_stream(populated_registry, calls, vendor):
    add_provider(populated_registry, "second")
    vendor.add_handler("POST", "/speak", create_response_handler())
    vendor.add_handler("POST", "/listen", create_response_handler(b"no", 401))
    with pytest.raises(ProviderError):
        async with calls.speak_stream("main/tts", "Hi", voice="ann") as stream:
            await anext(stream)
            await calls.transcribe("second/stt", encode_wav(PCM))
    assert (get_banner_kind(populated_registry), populated_registry.account().providers.get("second").banner.kind) == (
        None,
        "keyRejected",
    )


@on_both_databases
async def test_each_call_writes_one_record_and_totals_match(populated_registry, calls, vendor):
    await run_failing_call(calls, vendor, 500)
    vendor.add_handler("POST", "/speak", create_response_handler())
    vendor.add_handler("POST", "/listen", create_response_handler(b'"heard"'))
    speeches = await asyncio.gather(*(calls.speak("main/tts", "Hello", voice="ann") for _ in range(20)))
    await calls.transcribe("main/stt", encode_wav(PCM * 3))
    assert {speech.pcm for speech in speeches} == {PCM}

    records = populated_registry.account().usage
    transcribe_record, speak_record = records.recent(limit=2)
    assert (
        transcribe_record.model,
        transcribe_record.outcome,
        transcribe_record.audio_seconds,
        transcribe_record.billed_seconds,
    ) == ("stt", "ok", 3, 2)
    (request,) = speak_record.receipt.requests
    assert (request.method, request.host, request.status) == ("POST", "api.vendor.test", 200)
    assert speak_record.receipt.settings_read == ["apiKey"]
    assert len(records.recent(before=speak_record.id)) == 20
    assert [
        (
            total.model,
            total.calls,
            total.failures,
            total.characters,
            round(total.audio_seconds, 6),
            total.billed_seconds,
        )
        for total in records.totals()
    ] == [("stt", 1, 0, 0, 3, 2), ("tts", 21, 1, 100, 20, 0)]


@pytest.mark.parametrize(
    ("model", "error"), [("other", NotFound), ("main/x", NotFound), ("x/tts", NotFound), ("main/stt", InvalidRequest)]
)
async def test_invalid_request_writes_no_usage_record(populated_registry, calls, model, error):
    with pytest.raises(error):
        await calls.speak(model, "Hi", voice="ann")
    with pytest.raises(InvalidRequest):
        await calls.transcribe("main/stt", b"this is not audio")
    assert populated_registry.account().usage.recent() == []


async def test_model_removal_invalidates_cache(populated_registry, calls):
    await calls.voices("main", model="tts")
    populated_registry.account().models.remove("main", "tts")
    with pytest.raises(NotFound):
        await calls.voices("main", model="tts")


async def test_user_text_and_audio_are_never_stored(populated_registry, calls, vendor, home):
    text = "confidential"
    vendor.add_handler("POST", f"/{text}", create_response_handler(text.encode(), 401))
    vendor.add_handler("POST", "/listen", create_response_handler(f'"{text}"'.encode()))
    for voice in ("path", "leak", "throw"):
        with pytest.raises((ProviderError, PluginError)) as exc_info:
            await calls.speak("main/tts", text, voice=voice)
        assert text in str(exc_info.value)
        assert text in exc_info.value.receipt.logs[0]
    await calls.voices("main", search=text)
    await calls.transcribe("main/stt", encode_wav(PCM))

    assert len(populated_registry.account().usage.recent()) == 5
    stored_bytes = b"".join(file.read_bytes() for file in home.iterdir())
    assert text.encode() not in stored_bytes
    assert PCM[:64] not in stored_bytes


@on_both_databases
async def test_prune_usage_deletes_only_older_records(populated_registry, calls, monkeypatch):
    monkeypatch.setattr(usage, "_PRUNE_BATCH_SIZE", 2)
    for _ in range(5):
        await calls.voices("main")
    cutoff = tables.get_current_time()
    await calls.voices("main")
    records = populated_registry.account().usage
    assert [total.calls for total in records.totals(since=cutoff)] == [1]
    assert populated_registry.prune_usage(cutoff - timedelta(hours=1)) == 0
    assert populated_registry.prune_usage(cutoff) == 5
    assert len(records.recent()) == 1
    with pytest.raises(InvalidRequest, match="must have a zone"):
        populated_registry.prune_usage(datetime(2027, 1, 1))


@on_both_databases
async def test_banner_is_cleared_only_when_each_failed_method_succeeds(populated_registry, calls, vendor):
    await run_failing_call(calls, vendor, 402)
    vendor.add_handler("POST", "/listen", create_response_handler(b"no", 402))
    with pytest.raises(ProviderError):
        await calls.transcribe("main/stt", encode_wav(PCM))
    vendor.add_handler("POST", "/listen", create_response_handler(b'"heard"'))
    for _ in range(2):
        await calls.transcribe("main/stt", encode_wav(PCM))
        assert populated_registry.account().providers.get("main").banner.methods == ["speak"]
    vendor.add_handler("POST", "/speak", create_response_handler())
    await speak_text(calls)
    assert get_banner_kind(populated_registry) is None


async def test_voices_request_does_not_clear_banner_of_speak(populated_registry, source, calls, vendor):
    code = 'modelProvider.voices = async (_, tools) => (await postToVendor("/voices", {}, tools), {voices: []});'
    install_plugin(populated_registry, source, extra=code)
    vendor.add_handler("POST", "/voices", create_response_handler(b"[]"))
    await run_failing_call(calls, vendor, 402)
    assert [request.status for request in (await calls.voices("main")).receipt.requests] == [200]
    assert get_banner_kind(populated_registry) == "noCredit"


@pytest.mark.parametrize(
    ("error", "outcome"), [(RuntimeError("bug"), "internalError"), (create_overload_error("full"), "overloaded")]
)
async def test_host_failure_has_its_own_outcome(populated_registry, calls, monkeypatch, error, outcome):
    async def raise_error(*_):
        raise error

    monkeypatch.setattr(SpeakCall, "run", raise_error)
    with pytest.raises(type(error)):
        await speak_text(calls)
    assert list_usage_fields(populated_registry, "outcome") == [(outcome,)]


async def test_failed_long_text_records_only_the_parts_sent(populated_registry, source, calls, vendor):
    install_plugin(populated_registry, source, maxTextLength=100)
    accepted_lengths = []

    async def accept_two_parts(request):
        if len(accepted_lengths) == 2:
            return await create_response_handler(b"no", 400)(request)
        accepted_lengths.append(len((await request.json())["text"]))
        return await create_response_handler()(request)

    vendor.add_handler("POST", "/speak", accept_two_parts)
    with pytest.raises(ProviderError) as exc_info:
        await speak_text(calls, "This is one more sentence. " * 200)
    ((characters,),) = list_usage_fields(populated_registry, "characters")
    # Parts that were in flight at the failure count too.
    assert characters == exc_info.value.receipt.characters
    assert sum(accepted_lengths) <= characters <= 100 * len(vendor.requests) < 1000


async def test_options_are_forwarded(populated_registry, source, calls, working_vendor):
    install_plugin(populated_registry, source, features=["speed", "instructions"])
    assert populated_registry.plugins.kinds()[0].features == ["speed", "instructions"]
    await speak_text(calls, "**Hi**", speed=1.5, instructions="Warm", text_format="markdown", language="en_US")
    sent = json.loads(working_vendor.requests[0].body)
    assert [sent[name] for name in ("text", "model", "speed", "instructions", "language")] == [
        "Hi",
        "tts",
        1.5,
        "Warm",
        "en-US",
    ]
    transcript = await calls.transcribe("main/stt", encode_wav(PCM), prompt="x")
    assert transcript.receipt.ignored_options == ["prompt"]


async def test_incremental_speech_has_one_record(populated_registry, calls, working_vendor):
    chunks = await read_stream(calls.speak_stream("main/tts", ["Hello th", "ere. How ", "are you?"], voice="ann"))
    sent_length = sum(len(json.loads(request.body)["text"]) for request in working_vendor.requests)
    assert list_usage_fields(populated_registry, "outcome", "characters", "audio_seconds") == [
        ("ok", sent_length, pytest.approx(len(b"".join(chunks)) / len(PCM)))
    ]


async def test_prewarm_sends_and_records_nothing(populated_registry, calls, vendor, async_runner, monkeypatch):
    await calls.prewarm("main/tts")
    assert (vendor.requests, populated_registry.usage.recent()) == ([], [])
    monkeypatch.setattr(async_runner, "load", None)
    assert (await calls.voices("main")).receipt.plugin == "acme"


async def test_old_bundle_is_released_after_its_last_call(
    populated_registry, source, calls, vendor, async_runner, monkeypatch
):
    bundle_references, load_plugin = [], async_runner.load

    async def track_bundle(bundle, **options):
        bundle_references.append(weakref.ref(bundle))
        return await load_plugin(bundle, **options)

    def list_live_bundles():
        gc.collect()
        return [reference() is not None for reference in bundle_references]

    monkeypatch.setattr(async_runner, "load", track_bundle)
    add_provider(populated_registry, "idle")
    await calls.voices("idle")
    blocked_call = await BlockedCall(calls, vendor).wait_for_request()
    install_plugin(populated_registry, source, extra="// 2")
    await calls.voices("main")
    assert list_live_bundles() == [True, True]
    assert (await blocked_call.release_response()).text == "heard"
    await wait_until_async(lambda: list_live_bundles() == [False, True], timeout=10)
