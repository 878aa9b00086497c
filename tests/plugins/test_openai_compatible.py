import struct

import numpy as np
import pytest

from isobooth import Runner
from isobooth.local_speech import running_server
from tests.plugins.mock_servers.base import encode_wav, synthesize_pcm
from tests.plugins.support import capture_failure

# One second of one pitch.
TEXT = "a" * 100


@pytest.fixture
def name():
    return "openai-compatible"


def assert_same_tone(speech):
    def get_peak_frequency(pcm):
        return np.abs(np.fft.rfft(np.frombuffer(pcm, "<i2"), 24000)).argmax()

    assert speech.duration_seconds == pytest.approx(1, abs=0.005)
    assert get_peak_frequency(speech.pcm) == get_peak_frequency(synthesize_pcm(TEXT))


@pytest.mark.parametrize("audio_format", ["wav", "pcm"])
@pytest.mark.parametrize("rate", [16000, 22050, 44100])
def test_resampling_preserves_duration_and_pitch(create_provider, mock_server, rate, audio_format):
    mock_server.rate = rate
    assert_same_tone(create_provider(speechFormat=audio_format).speak(TEXT, voice="af_bella"))


def test_wav_of_unknown_size_is_decoded_when_pcm_was_requested(create_provider, mock_server):
    wav, unknown = encode_wav(synthesize_pcm(TEXT, 22050), 22050), struct.pack("<I", 0xFFFFFFFF)
    listed = b"LIST\x04\x00\x00\x00INFO"
    mock_server.response_override = {"body": b"RIFF" + unknown + wav[8:36] + listed + b"data" + unknown + wav[44:]}
    assert_same_tone(create_provider(speechFormat="pcm").speak(TEXT, voice="af_bella"))


def test_pcm_rate_is_read_from_content_type(provider, mock_server):
    mock_server.response_override = {
        "body": synthesize_pcm(TEXT, 16000),
        "headers": {"Content-Type": "audio/pcm; rate=16000"},
    }
    assert_same_tone(provider.speak(TEXT, voice="af_bella"))


def test_no_credentials_are_sent_without_key(create_provider, mock_server):
    mock_server.credential = None
    create_provider(apiKey=None).speak("Hi.", voice="af_bella")
    assert mock_server.requests[0].headers == {}


@pytest.mark.parametrize(
    "suffix", ["", "/", "/v1", "/v1/", "/docs", "/web/", "/v1/audio", "/v1/audio/speech", "/v1/audio/transcriptions/"]
)
def test_base_url_is_normalized(create_provider, server, suffix):
    assert len(create_provider(baseUrl=server.origin + suffix).voices().voices) == 2


@pytest.mark.parametrize("path", ["", "/v1/", "/v1/audio/speech"])
def test_base_url_query_is_sent_with_each_request(create_provider, server, mock_server, clip, path):
    provider = create_provider(baseUrl=f"{server.origin}{path}?api-version=2025-03-01")
    provider.speak("Hi.", voice="af_bella")
    provider.transcribe(clip)
    provider.voices(model="kokoro")
    query = {"api-version": "2025-03-01"}
    assert [parsed.query for parsed in mock_server.requests] == [query, query, query | {"model": "kokoro"}]


@pytest.mark.parametrize(
    ("voice_list", "voice_name"),
    [
        ({"voices": ["af_sky"]}, "af_sky"),
        ({"voices": [{"name": "af_sky"}, {"name": "af_sky"}]}, "af_sky"),
        ({"voices": [{"name": "af_sky", "filename": "af_sky.wav"}]}, "af_sky"),
        ({"voices": {"af_sky": {"name": "Sky"}}}, "Sky"),
        ({"object": "list", "data": [{"id": "af_sky"}]}, "af_sky"),
        (
            {"data": [{"model": "kokoro", "voices": [{"name": "af_sky"}]}, {"model": "other", "voices": ["b"]}]},
            "af_sky",
        ),
        ({"items": [{"id": "af_sky", "name": "Sky"}]}, "Sky"),
        (["af_sky"], "af_sky"),
        ([{"id": "hexgrad/Kokoro-82M/af_sky", "voice_id": "af_sky"}], "af_sky"),
        ([{"filename": "af_sky", "display_name": "Sky"}], "Sky"),
    ],
)
def test_voice_list_is_parsed_in_each_schema(provider, mock_server, voice_list, voice_name):
    mock_server.voice_list = voice_list
    assert [(voice.id, voice.name) for voice in provider.voices(model="kokoro").voices] == [("af_sky", voice_name)]


def test_voices_are_listed_from_second_path(create_provider, server):
    server.add_response("GET", "/other/voices", b'["amy"]')
    assert [voice.id for voice in create_provider(baseUrl=f"{server.origin}/other").voices().voices] == ["amy"]


def test_text_limit_setting_splits_text(create_provider, mock_server):
    mock_server.max_length = 200
    create_provider(maxTextLength=200).speak("This sentence is one of many. " * 30, voice="af_bella")
    assert " ".join(mock_server.input_texts).count("This sentence is one of many.") == 30


def test_speak_sends_language(provider, mock_server):
    provider.speak("Hallo.", voice="af_bella", language="de-AT")
    assert mock_server.requests[0].body["language"] == "de"


def test_voices_setting_replaces_missing_voice_list(create_provider, mock_server):
    mock_server.response_override = {"status": 404}
    page = create_provider().voices()
    assert not page.voices
    assert "voices setting" in page.receipt.logs[0]
    assert [voice.id for voice in create_provider(voices="amy, ryan,").voices().voices] == ["amy", "ryan"]


def test_invalid_cursor_is_rejected(provider):
    assert capture_failure(provider.voices, cursor="-1").kind == "requestRejected"


def test_local_speech_server_round_trip():
    with running_server() as origin, Runner() as runner:
        provider = runner.load("openai-compatible").provider({"baseUrl": origin}, private_origins=[origin])
        speech = provider.speak("Good morning, how are you today?", voice=provider.voices().voices[0].id)
        transcript = provider.transcribe(speech.wav())
    assert "morning" in transcript.text
    assert transcript.billed_seconds == pytest.approx(speech.duration_seconds, abs=0.05)
