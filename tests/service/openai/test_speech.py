"""Tests /v1/audio/speech and /v1/models with OpenAI's SDK, at its default retries and timeouts."""

import base64
import io
import json
import math
import struct

import av
import httpx
import numpy as np
import openai
import pytest

from isobooth import Limits
from isobooth.audio.wav import encode_wav
from tests.support.platform import KEY, PCM, create_response_handler, install_plugin, list_sent_keys
from tests.support.serving import BlockingHandler

TONE_PCM = struct.pack("<48000h", *(round(9000 * math.sin(2 * math.pi * 440 * n / 24000)) for n in range(48000)))
SPEECH_ARGUMENTS = {"model": "main/tts", "voice": "ann", "input": "Hello"}


def decode_audio(data):
    with av.open(io.BytesIO(data)) as container:
        resampler = av.AudioResampler("s16", "mono", 24000)
        frames = [resampled for frame in [*container.decode(audio=0), None] for resampled in resampler.resample(frame)]
        codec = container.streams.audio[0].codec_context.codec.canonical_name
        return codec, np.concatenate([frame.to_ndarray()[0] for frame in frames])


def test_pcm_is_unmodified_and_plugin_receives_vendor_model_name(sdk, vendor):
    vendor.add_handler("POST", "/speak", create_response_handler())
    assert sdk.audio.speech.create(**SPEECH_ARGUMENTS | {"voice": {"id": "bob"}}, response_format="pcm").content == PCM
    vendor_body = json.loads(vendor.requests[0].body)
    assert (vendor_body["model"], vendor_body["voiceId"], list_sent_keys(vendor)) == ("tts", "bob", [KEY])


@pytest.mark.parametrize(
    ("response_format", "codec"),
    [(openai.omit, "mp3"), ("opus", "opus"), ("aac", "aac"), ("flac", "flac"), ("wav", "pcm_s16le")],
)
def test_every_format_decodes_to_input_tone(sdk, vendor, response_format, codec):
    vendor.add_handler("POST", "/speak", create_response_handler(TONE_PCM))
    actual_codec, samples = decode_audio(
        sdk.audio.speech.create(**SPEECH_ARGUMENTS, response_format=response_format).content
    )
    assert actual_codec == codec
    assert 2 <= len(samples) / 24000 < 2.1
    assert np.abs(np.fft.rfft(samples[12000:36000])).argmax() == 440
    if response_format in ("flac", "wav"):
        assert samples.tobytes() == TONE_PCM


@pytest.mark.parametrize("response_format", ["mp3", "opus", "aac", "flac", "wav", "pcm"])
def test_audio_streams_before_vendor_response_ends(sdk, vendor, response_format):
    handler = BlockingHandler(TONE_PCM)
    vendor.add_handler("POST", "/speak", handler.handle_request)
    with sdk.audio.speech.with_streaming_response.create(
        **SPEECH_ARGUMENTS, response_format=response_format
    ) as response:
        chunks = response.iter_bytes(2000)
        assert len(next(chunks)) == 2000
        handler.unblock_event.set()
        assert b"".join(chunks)


@pytest.mark.parametrize(("response_format", "content"), [("pcm", b""), ("wav", encode_wav(b""))], ids=["pcm", "wav"])
def test_cue_only_input_returns_empty_audio_without_vendor_request(sdk, vendor, response_format, content):
    assert (
        sdk.audio.speech.create(**SPEECH_ARGUMENTS | {"input": "[happy]"}, response_format=response_format).content
        == content
    )
    assert vendor.requests == []


@pytest.mark.parametrize("response_format", ["mp3", "opus", "aac", "flac"])
def test_empty_speech_encodes_to_decodable_silence(sdk, response_format):
    _, samples = decode_audio(
        sdk.audio.speech.create(**SPEECH_ARGUMENTS | {"input": "[happy]"}, response_format=response_format).content
    )
    assert len(samples) < 2400
    assert not samples.any()


@pytest.mark.parametrize("response_format", ["mp3", "pcm"])
@pytest.mark.parametrize(
    ("status", "exception", "expected_status", "code", "expected_attempts"),
    [
        (401, openai.AuthenticationError, 401, "keyRejected", 1),
        (402, openai.APIStatusError, 402, "noCredit", 1),
        (429, openai.RateLimitError, 429, "rateLimited", 3),
        (500, openai.InternalServerError, 503, "unavailable", 1),
        (400, openai.BadRequestError, 400, "requestRejected", 1),
    ],
)
def test_failure_kinds_map_to_sdk_exceptions_and_only_rate_limit_is_retried(
    sdk, vendor, response_format, status, exception, expected_status, code, expected_attempts
):
    vendor.add_handler("POST", "/speak", create_response_handler(b"the vendor's words", status))
    with pytest.raises(exception, match="the vendor's words") as exc_info:
        sdk.audio.speech.create(**SPEECH_ARGUMENTS, response_format=response_format)
    assert (exc_info.value.status_code, exc_info.value.code, len(vendor.requests)) == (
        expected_status,
        code,
        expected_attempts,
    )
    assert exc_info.value.body["shows_banner"] == (status in (401, 402))


def test_rate_limit_after_billed_request_is_not_retried(sdk, vendor, populated_registry, source):
    two_request_source = """const speak = modelProvider.speak;
        modelProvider.speak = async (r, t) => (await postToVendor("/listen", {}, t), speak(r, t));"""
    install_plugin(populated_registry, source, extra=two_request_source)
    vendor.add_handler("POST", "/listen", create_response_handler(b"billed"))
    vendor.add_handler("POST", "/speak", create_response_handler(b"slow down", 429))
    with pytest.raises(openai.RateLimitError):
        sdk.audio.speech.create(**SPEECH_ARGUMENTS)
    assert len(vendor.requests) == 2


def test_plugin_error_returns_502_and_is_not_retried(sdk, populated_registry):
    with pytest.raises(openai.InternalServerError) as exc_info:
        sdk.audio.speech.create(**SPEECH_ARGUMENTS | {"voice": "throw"})
    assert (exc_info.value.status_code, exc_info.value.type, exc_info.value.code) == (502, "plugin_error", "threw")
    assert len(populated_registry.account().usage.recent()) == 1


@pytest.mark.parametrize("options", [{"limits": Limits(deadline_seconds=2)}])
def test_silent_vendor_returns_503(sdk, vendor):
    vendor.add_handler("POST", "/speak", BlockingHandler().handle_request)
    with pytest.raises(openai.InternalServerError) as exc_info:
        sdk.audio.speech.create(**SPEECH_ARGUMENTS)
    assert (exc_info.value.status_code, exc_info.value.code) == (503, "unavailable")


@pytest.mark.parametrize("response_format", ["mp3", "pcm"])
def test_aborted_stream_raises_and_is_not_retried(origin, token, vendor, populated_registry, response_format):
    handler = BlockingHandler(TONE_PCM, abort_connection=True)
    vendor.add_handler("POST", "/speak", handler.handle_request)
    # The vendor aborts the connection after the SDK has received the 200 status.
    http_client = openai.DefaultHttpxClient(event_hooks={"response": [lambda _: handler.unblock_event.set()]})
    with (
        openai.OpenAI(base_url=f"{origin}/v1", api_key=token, http_client=http_client) as sdk,
        pytest.raises(openai.APIConnectionError),
    ):
        sdk.audio.speech.create(**SPEECH_ARGUMENTS, response_format=response_format)
    (record,) = populated_registry.account().usage.recent()
    assert (handler.request_count, record.outcome, record.characters) == (1, "unavailable", 5)


@pytest.mark.parametrize(
    ("option", "expected_message"),
    [
        ({"speed": 5}, "speed must be a number from 0.25 to 4"),
        ({"response_format": "amr"}, "response_format"),
        ({"response_format": "pcm", "extra_body": {"sample_rate": 16_000}}, "sample_rate must be 24000"),
    ],
)
def test_option_that_would_make_the_audio_wrong_is_rejected(sdk, vendor, option, expected_message):
    with pytest.raises(openai.BadRequestError, match=expected_message):
        sdk.audio.speech.create(**SPEECH_ARGUMENTS, **option)
    assert vendor.requests == []


def test_speed_applies_and_other_fields_are_named_in_a_header(sdk, vendor):
    vendor.add_handler("POST", "/speak", create_response_handler(TONE_PCM))
    extra_body = {"user": "ann", "a\r\nb: é": 1, "unset": None, "sample_rate": 24_000}
    speech = sdk.audio.speech.create(
        **SPEECH_ARGUMENTS, response_format="pcm", speed=2, instructions="Warm", extra_body=extra_body
    )
    assert len(speech.content) == pytest.approx(len(TONE_PCM) / 2, rel=0.05)
    assert speech.response.headers["isobooth-ignored"] == "a%0D%0Ab%3A%20%C3%A9, instructions, user"


def parse_events(lines):
    return (json.loads(line.removeprefix("data: ")) for line in lines if line)


@pytest.mark.parametrize("response_format", ["mp3", "wav"])
def test_server_sent_events_carry_the_same_audio(sdk, vendor, response_format):
    vendor.add_handler("POST", "/speak", create_response_handler(TONE_PCM))
    arguments = SPEECH_ARGUMENTS | {"response_format": response_format}
    *deltas, done = parse_events(sdk.audio.speech.create(**arguments, stream_format="sse").iter_lines())
    assert ({delta["type"] for delta in deltas}, done["type"]) == ({"speech.audio.delta"}, "speech.audio.done")
    assert (
        b"".join(base64.b64decode(delta["audio"]) for delta in deltas) == sdk.audio.speech.create(**arguments).content
    )


def test_failed_event_stream_sends_the_error_and_aborts(client, vendor):
    handler = BlockingHandler(TONE_PCM, abort_connection=True)
    vendor.add_handler("POST", "/speak", handler.handle_request)
    with client.stream("POST", "/v1/audio/speech", json=SPEECH_ARGUMENTS | {"stream_format": "sse"}) as response:
        handler.unblock_event.set()
        events = parse_events(response.iter_lines())
        assert next(event for event in events if event["type"] == "error")["error"]["code"] == "unavailable"
        with pytest.raises(httpx.RemoteProtocolError):
            next(events)


def test_models_are_listed_and_retrieved_by_id(sdk):
    assert [model.id for model in sdk.models.list()] == ["main/stt", "main/tts"]
    assert sdk.models.retrieve("main/tts").owned_by == "main"
    with pytest.raises(openai.NotFoundError, match="tts-1"):
        sdk.audio.speech.create(**SPEECH_ARGUMENTS | {"model": "tts-1"})


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("/audio/speech", b"{}", 404, "ends in /v1"),
        ("/v1/audio/speech", b'{"input": "Hi" "voice": "ann"}', 400, "not valid JSON, at character 16"),
        ("/v1/audio/speech", '{"input": "Café"}'.encode("cp1252"), 400, "not UTF-8"),
    ],
)
def test_malformed_request_is_rejected_with_reason(origin, token, path, body, status, message):
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    response = httpx.post(origin + path, content=body, headers=headers)
    assert response.status_code == status
    assert message in response.json()["error"]["message"]
