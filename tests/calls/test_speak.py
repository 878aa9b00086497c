import json

import pytest

from isobooth import Cue, InvalidRequest, Limits, PluginError, ProviderError, Runner, Word
from isobooth.audio.wav import encode_wav
from isobooth.calls.rpc_session import RpcSession
from tests.support.scripts import API, generate_tone, load_provider

POST = f'url: "{API}/", method: "POST", body: JSON.stringify(request)'
AUDIO_RESULTS = {
    "base64": f'{{audioBase64: (await host.fetch({{{POST}, responseEncoding: "base64"}})).body}}',
    "handle": f'{{audio: (await host.fetch({{{POST}, responseEncoding: "handle"}})).body}}',
}


def load_speak_provider(runner, result, **options):
    return load_provider(runner, f"async speak(request, tools) {{ return {result} }}", **options)


@pytest.fixture(params=AUDIO_RESULTS)
def relay_provider(request, runner):
    return load_speak_provider(runner, AUDIO_RESULTS[request.param])


def test_speak_passes_cues_and_returns_all_audio(relay_provider, vendor):
    vendor.add_response("POST", "/", generate_tone(1))
    speech = relay_provider.speak("😀 Hi [happy] there", voice="v", model="m", language="en")
    assert json.loads(vendor.requests[0].body) == {
        "text": "😀 Hi there",
        "cues": [{"name": "happy", "offset": speech.cues[0].offset}],
        "voiceId": "v",
        "model": "m",
        "language": "en",
    }
    assert speech.cues[0].offset in (5, 6)
    assert (speech.pcm, speech.duration_seconds, speech.wav()) == (generate_tone(1), 1, encode_wav(generate_tone(1)))
    assert speech.words_estimated
    assert [word.text for word in speech.words][-2:] == ["Hi", "there"]


def test_cues_option_replaces_default_cues(vendor_options, vendor):
    vendor.add_response("POST", "/", generate_tone(0.1))
    with Runner(cues=["shrugs"], **vendor_options) as runner:
        speech = load_speak_provider(runner, AUDIO_RESULTS["handle"]).speak("[shrugs] Hi [happy]", voice="v")
    assert (speech.text, speech.cues) == ("Hi [happy]", [Cue("shrugs", 0)])


@pytest.mark.parametrize("text", ["", "  ", "[happy]", " [pause] [happy]\n"])
def test_text_with_only_cues_sends_no_request(relay_provider, vendor, text):
    speech = relay_provider.speak(text, voice="v")
    assert (speech.pcm, speech.words, vendor.requests) == (b"", [], [])


def test_wav_at_other_rate_is_unwrapped_and_resampled(relay_provider, vendor):
    vendor.add_response("POST", "/", encode_wav(generate_tone(1, 22050), 22050))
    speech = relay_provider.speak("Hi", voice="v")
    assert speech.duration_seconds == pytest.approx(1, abs=0.001)
    assert b"RIFF" not in speech.pcm


def test_raw_pcm_with_sample_rate_is_resampled(runner):
    speech = load_speak_provider(runner, "{audio: new Uint8Array(32000), format: {sampleRate: 16000}}").speak(
        "Hi", voice="v"
    )
    assert speech.duration_seconds == pytest.approx(1, abs=0.001)


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        (b"Please sign in", "text/html"),
        (b'{"error": "busy"}', "application/json"),
        (b'{"error": "busy!"}', "audio/pcm"),
        (b"<!DOCTYPE html><html></html>", "application/octet-stream"),
        (b"", "audio/pcm"),
        (generate_tone(0.1) + b"\1", "audio/pcm"),
    ],
    ids=lambda value: str(value[:12]),
)
def test_non_audio_200_response_is_unavailable(relay_provider, vendor, body, content_type):
    vendor.add_response("POST", "/", body, content_type=content_type)
    with pytest.raises(ProviderError) as error_info:
        relay_provider.speak("Hi", voice="v")
    assert error_info.value.kind == "unavailable"


@pytest.mark.parametrize("first", [b"<", b"{"])
def test_pcm_may_start_with_document_byte(relay_provider, vendor, first):
    vendor.add_response("POST", "/", first + generate_tone(0.1)[1:])
    assert relay_provider.speak("Hi", voice="v").pcm == first + generate_tone(0.1)[1:]


def test_error_body_returned_as_audio_is_plugin_error(relay_provider, vendor):
    vendor.add_response("POST", "/", generate_tone(0.1), status=401)
    with pytest.raises(PluginError, match="401 response as audio"):
        relay_provider.speak("Hi", voice="v")


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("{}", "neither audioBase64 nor audio"),
        ("'AAAA'", "should be an object"),
        ("{audioBase64: 'AAAA'}", "middle of a sample"),
        ("{audioBase64: 'not base64'}", "not valid base64"),
        ("{audioBase64: 5}", "must be a string"),
        ("{audio: {handle: 0}}", "must be a handle"),
        ("{audioBase64: 'AAA=', format: {sampleRate: 1}}", "sampleRate"),
        ("{audioBase64: 'AAA=', format: {sampleRate: 24000, channels: 2}}", "channels"),
    ],
)
def test_invalid_speak_result_is_bad_result(runner, result, message):
    with pytest.raises(PluginError, match=message) as error_info:
        load_speak_provider(runner, result).speak("Hi", voice="v")
    assert error_info.value.reason == "badResult"


def test_plugin_word_timings_are_kept_and_completed(runner):
    words = "[{text: 'a', startSeconds: 0.1}, {text: 'b', startSeconds: 0.4, endSeconds: 1.2}]"
    speech = load_speak_provider(runner, f"{{audio: new Uint8Array(48000), words: {words}}}").speak("a b", voice="v")
    assert (speech.words, speech.words_estimated) == ([Word("a", 0.1, 0.4), Word("b", 0.4, 1)], False)


@pytest.mark.parametrize(
    "words",
    [
        "[]",
        "'a b'",
        "[{text: 'x', startSeconds: NaN}]",
        "[{text: 'x', startSeconds: 400}]",
        "[{text: 'x', startSeconds: 0.5}, {text: 'y', startSeconds: 0.2}]",
    ],
)
def test_invalid_word_timings_are_estimated(runner, words):
    speech = load_speak_provider(runner, f"{{audio: new Uint8Array(48000), words: {words}}}").speak("a b", voice="v")
    assert ([word.text for word in speech.words], speech.words_estimated) == (["a", "b"], True)


def test_long_text_is_split_and_joined_with_shifted_words(runner, vendor):
    vendor.add_response("POST", "/", generate_tone(1))
    result = f"{{...{AUDIO_RESULTS['handle']}, words: [{{text: 'w', startSeconds: 0.25}}]}}"
    text = "This is one more sentence. " * 196 + "[happy] Finish it."
    speech = load_speak_provider(runner, result, provider={"maxTextLength": 4096}).speak(text, voice="v")
    # The parts are concurrent, so they arrive in any order.
    bodies = [json.loads(request.body) for request in vendor.requests]
    second, first = sorted(bodies, key=lambda body: len(body["text"]))
    assert len(first["text"]) <= 4096
    assert f"{first['text']} {second['text']}" == speech.text
    assert second["text"][second["cues"][0]["offset"] :].strip() == "Finish it."
    assert speech.text[speech.cues[0].offset :].strip() == "Finish it."
    assert (speech.pcm, speech.words) == (generate_tone(1) * 2, [Word("w", 0.25, 1), Word("w", 1.25, 2)])


def test_batched_chunks_keep_order_and_stream_boundaries(runner):
    wav = encode_wav(bytes([7, 7]) * 10, 24000)
    method_source = f"""async speak(_, tools) {{
      for (let i = 0; i < 40; i++) tools.emit({{audio: new Uint8Array(301).fill(128 + i)}});
      await tools.emit({{audio: new Uint8Array({list(wav)})}});
      await tools.emit({{audio: new Uint8Array([200, 1])}});
      await tools.emit({{audio: new Uint8Array([201, 1]), format: {{sampleRate: 24000}}}});
      tools.emit({{audio: new Uint8Array([202, 1])}});
      return {{audio: new Uint8Array([203, 1])}};
    }}"""
    expected = b"".join(bytes([128 + index]) * 301 for index in range(40)) + bytes([7, 7]) * 10
    assert load_provider(runner, method_source).speak("Hi", voice="v").pcm == expected + b"\xc8\1\xc9\1\xca\1\xcb\1"


def test_batch_is_sent_when_plugin_waits(runner):
    method_source = 'async speak(_, tools) { await tools.emit({audioBase64: "!!!!"}); await host.sleep(1e6) }'
    with pytest.raises(PluginError, match="base64"):
        load_provider(runner, method_source).speak("Hi", voice="v")


def test_batch_over_maximum_count_is_rejected(runner, monkeypatch):
    monkeypatch.setattr("isobooth.calls.audio_assembler._MAX_BATCH_COUNT", 15)
    method_source = "async speak(_, tools) { for (let i = 0; i < 16; i++) await tools.emit({audioBase64: 'AAAA'}) }"
    with pytest.raises(PluginError, match="should be an object"):
        load_provider(runner, method_source).speak("Hi", voice="v")


def test_batch_is_rejected_while_caller_streams(runner, monkeypatch):
    def start_unstreamed(session, method, fields):
        start_method(session, method, fields | {"isStreamed": False})

    start_method = RpcSession.start_method
    monkeypatch.setattr(RpcSession, "start_method", start_unstreamed)
    provider = load_provider(runner, "async speak(_, tools) { await tools.emit({audioBase64: 'AAAAAA=='}) }")
    with provider.speak_stream("Hi", voice="v") as stream, pytest.raises(PluginError, match="should be an object"):
        list(stream)


def test_emitted_audio_is_bounded_by_body_bytes():
    method_source = "async speak(_, tools) { for (;;) await tools.emit({audio: new Uint8Array(1000)}) }"
    with Runner(limits=Limits(body_bytes=10_000)) as runner, pytest.raises(PluginError, match="audio") as error_info:
        load_provider(runner, method_source).speak("Hi", voice="v")
    assert error_info.value.reason == "limit"


@pytest.mark.parametrize(
    ("text", "voice", "message"),
    [(b"Hi", "v", "text must be a string"), ("x" * 100_001, "v", "limit is 100,000"), ("Hi", " ", "voice is empty")],
    ids=["bytes", "long", "no voice"],
)
def test_invalid_arguments_are_rejected_before_invocation(runner, text, voice, message):
    with pytest.raises(InvalidRequest, match=message):
        load_speak_provider(runner, "(() => { throw 1 })()").speak(text, voice=voice)


def load_emit_provider(runner, *chunks):
    return load_provider(
        runner, f"async speak(request, tools) {{ {''.join(f'await tools.emit({p});' for p in chunks)} }}"
    )


@pytest.mark.parametrize(
    "wav", [AUDIO_RESULTS["handle"], f"{{audio: new Uint8Array({list(encode_wav(generate_tone(0.01)))})}}"], ids=len
)
def test_raw_audio_after_wav_is_decoded(runner, vendor, wav):
    vendor.add_response("POST", "/", encode_wav(generate_tone(0.01)))
    speech = load_emit_provider(runner, wav, "{audio: new Uint8Array(480)}", wav).speak("Hi", voice="v")
    assert speech.pcm == generate_tone(0.01) + bytes(480) + generate_tone(0.01)


@pytest.mark.parametrize("body", [b"", b'{"error": "busy!"}'])
def test_every_emitted_response_must_be_audio(runner, vendor, body):
    vendor.add_response("POST", "/", body)
    with pytest.raises(ProviderError) as error_info:
        load_emit_provider(runner, "{audio: new Uint8Array(480)}", AUDIO_RESULTS["handle"]).speak("Hi", voice="v")
    assert error_info.value.kind == "unavailable"


def test_invalid_chunk_after_response_is_plugin_error(runner, vendor):
    vendor.add_response("POST", "/", generate_tone(0.1))
    with pytest.raises(PluginError, match="middle of a sample"):
        load_emit_provider(runner, AUDIO_RESULTS["handle"], "{audio: new Uint8Array(3)}").speak("Hi", voice="v")


def test_egress_denial_overrides_non_audio_response(runner, vendor):
    vendor.add_response("POST", "/", "Sign in", content_type="text/html")
    denied_fetch = 'await host.fetch({url: "https://other.test/"}).catch(() => 0)'
    with pytest.raises(PluginError) as error_info:
        load_speak_provider(runner, f"({denied_fetch}, {AUDIO_RESULTS['handle']})").speak("Hi", voice="v")
    assert error_info.value.reason == "egressDenied"


def test_excess_word_timings_are_discarded(runner):
    words = "Array.from({length: 15000}, (_, i) => ({text: 'x', startSeconds: i / 1e6}))"
    chunk = f"{{audio: new Uint8Array(4800), words: {words}}}"
    assert not load_emit_provider(runner, chunk).speak("Hi", voice="v").words_estimated
    assert load_emit_provider(runner, chunk, chunk).speak("Hi", voice="v").words_estimated
