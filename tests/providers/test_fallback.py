import asyncio
import json

import pytest

from isobooth import FallbackTarget, InvalidRequest, ProviderError
from isobooth.audio.wav import encode_wav
from isobooth.providers import fallback
from tests.support.scripts import RELAY_SPEAK, generate_tone, load_provider

BACKUP = """speak: (request) => (console.log(request.voiceId, request.model, request.text), {audio: new Uint8Array(4)}),
  voices: () => ({voices: [{id: "backup", name: ""}]}),
  transcribe: () => ({text: "backup"}),
  async transcribeStream({audio}, tools) {
    let byteCount = 0;
    for await (const frame of audio) byteCount += frame.byteLength;
    await tools.emit({text: `${byteCount}`, isFinal: true});
  }"""
FAIL_AFTER_AUDIO = """async speak(_, tools) {
  await tools.emit({audio: new Uint8Array([1, 0])});
  return tools.fail("unavailable", "cut off");
}"""


@pytest.fixture
def create_provider(runner):
    backup = load_provider(runner, BACKUP, provider={"kindId": "backup"})

    def create(methods):
        targets = [FallbackTarget(load_provider(runner, methods)), FallbackTarget(backup, {"marin": "aria"}, "b1")]
        return runner.create_fallback_provider(targets)

    return create


def list_attempts(receipt):
    return [(attempt.plugin, attempt.outcome) for attempt in receipt.attempts]


def test_healthy_first_target_is_the_only_attempt(create_provider, vendor):
    vendor.add_response("POST", "/", generate_tone(0.1))
    speech = create_provider(RELAY_SPEAK).speak("Hi", voice="marin", model="m")
    assert (list_attempts(speech.receipt), speech.receipt.used_backup) == ([("sample", "ok")], False)
    assert json.loads(vendor.requests[0].body)["voiceId"] == "marin"


def test_failure_uses_next_target_with_its_voice_and_model(create_provider, vendor):
    vendor.add_response("POST", "/", status=503)
    speech = create_provider(RELAY_SPEAK).speak("Hi", voice="marin", model="m")
    assert (speech.pcm, speech.text, speech.receipt.logs) == (bytes(4), "Hi", ["aria b1 Hi"])
    assert list_attempts(speech.receipt) == [("sample", "unavailable"), ("backup", "ok")]
    assert (speech.receipt.outcome, speech.receipt.characters, len(speech.receipt.requests)) == ("ok", 2, 1)


def test_silent_target_costs_only_timeout(create_provider, vendor):
    vendor.add_handler("POST", "/", lambda _: asyncio.Event().wait())
    speech = create_provider(RELAY_SPEAK).speak("Hi", voice="v", timeout=1)
    assert list_attempts(speech.receipt) == [("sample", "unavailable"), ("backup", "ok")]


def test_partial_audio_is_discarded_unless_caller_has_it(create_provider):
    provider = create_provider(FAIL_AFTER_AUDIO)
    assert provider.speak("Hi", voice="v").pcm == bytes(4)
    with provider.speak_stream("Hi", voice="v") as stream, pytest.raises(ProviderError, match="cut off"):
        list(stream)
    assert list_attempts(stream.receipt) == [("sample", "unavailable")]


def test_streamed_input_is_replayed(create_provider):
    provider = create_provider(
        "speak() { throw 1 }, transcribe() {}, async transcribeStream({audio}) { for await (const _ of audio) throw 1 }"
    )
    with provider.speak_stream(iter(["One thing. ", "Two things. ", "Three."]), voice="v") as stream:
        list(stream)
    assert stream.speech.text == "One thing. Two things. Three."
    with provider.transcribe_stream(iter([bytes(640)] * 50), sample_rate=16000) as stream:
        assert [event.text for event in stream] == ["32000"]


def test_voices_and_transcribe_fall_back(create_provider):
    provider = create_provider("voices() { throw 1 }, transcribe() { throw 1 }")
    assert list_attempts(provider.voices().receipt) == [("sample", "threw"), ("backup", "ok")]
    assert provider.transcribe(encode_wav(generate_tone(1))).text == "backup"


def test_failing_target_is_skipped_and_later_tried_again(create_provider, vendor, monkeypatch):
    vendor.add_response("POST", "/", status=503)
    provider = create_provider(RELAY_SPEAK)
    receipts = [provider.speak("Hi", voice="v").receipt for _ in range(5)]
    assert [len(receipt.attempts) for receipt in receipts] == [2, 2, 2, 1, 1]
    vendor.add_response("POST", "/", generate_tone(0.1))
    monkeypatch.setattr(fallback, "monotonic", lambda: 1e12)
    assert list_attempts(provider.speak("Hi", voice="v").receipt) == [("sample", "ok")]


def test_rejected_requests_do_not_make_target_skipped(create_provider, vendor):
    vendor.add_response("POST", "/", status=400)
    provider = create_provider(RELAY_SPEAK)
    assert [len(provider.speak("Hi", voice="v").receipt.attempts) for _ in range(5)] == [2] * 5


def test_invalid_request_and_last_failure_are_raised(runner, create_provider):
    with pytest.raises(InvalidRequest, match="speed") as error_info:
        create_provider(RELAY_SPEAK).speak("Hi", voice="v", speed=9)
    assert len(error_info.value.receipt.attempts) == 1
    failing = FallbackTarget(load_provider(runner, "speak: (_, tools) => tools.fail('noCredit', 'empty')"))
    with pytest.raises(ProviderError, match="empty") as error_info:
        runner.create_fallback_provider([failing, failing]).speak("Hi", voice="v")
    assert (error_info.value.receipt.outcome, len(error_info.value.receipt.attempts)) == ("noCredit", 2)
    with pytest.raises(InvalidRequest, match="one or more FallbackTarget"):
        runner.create_fallback_provider([])
