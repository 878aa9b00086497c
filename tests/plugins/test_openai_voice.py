"""The reference plugin, with respx for the vendor."""

import random
from pathlib import Path

import httpx
import pytest
import respx

from isobooth.testing import mock_runner
from tests.plugins.mock_servers.base import KEY, encode_wav, synthesize_pcm
from tests.plugins.support import build_clip, capture_failure

BOUNDARY = "agentparley-openai-voice-boundary"


@pytest.fixture(scope="module")
def router_and_plugin():
    router = respx.Router(base_url="https://api.openai.com/v1/audio")
    with mock_runner(router) as runner:
        yield router, runner.load("openai-voice")


@pytest.fixture
def router(router_and_plugin):
    router_and_plugin[0].post("/speech").respond(content=synthesize_pcm("Hello"))
    router_and_plugin[0].post("/transcriptions").respond(
        json={"text": "Hello", "usage": {"type": "duration", "seconds": 3}}
    )
    router_and_plugin[0].reset()
    return router_and_plugin[0]


@pytest.fixture
def provider(router_and_plugin):
    return router_and_plugin[1].provider({"apiKey": KEY})


def build_expected_upload(clip, extension="wav", media_type="audio/wav"):
    head = (
        f'--{BOUNDARY}\r\nContent-Disposition: form-data; name="model"\r\n\r\nwhisper-1\r\n'
        f'--{BOUNDARY}\r\nContent-Disposition: form-data; name="file"; filename="audio.{extension}"\r\n'
        f"Content-Type: {media_type}\r\n\r\n"
    )
    return head.encode() + clip + f"\r\n--{BOUNDARY}--\r\n".encode()


def test_manifest_declares_one_host_and_one_secret(router_and_plugin):
    manifest = router_and_plugin[1].manifest
    assert list(manifest.egress) == ["api.openai.com"]
    assert manifest.model_provider.display_name == "OpenAI Voice"
    assert [(setting.key, setting.type, setting.required) for setting in manifest.settings] == [
        ("apiKey", "secret", True)
    ]


def test_voices_returns_six_on_one_page(provider):
    page = provider.voices()
    assert [voice.id for voice in page.voices] == ["alloy", "echo", "fable", "onyx", "nova", "shimmer"]
    assert page.next_cursor is None
    assert [voice.name for voice in provider.voices(search=" NO ").voices] == ["Nova"]


def test_speak_always_uses_tts_1(provider, router):
    speech = provider.speak('[happy] Grüß "dich" [shrugs]!', voice="nova", model="gpt-4o-mini-tts")
    request = router.calls.last.request
    assert (
        request.content
        == '{"model":"tts-1","voice":"nova","input":"Grüß \\"dich\\" !","response_format":"pcm"}'.encode()
    )
    assert (request.headers["authorization"], request.headers["content-type"]) == (f"Bearer {KEY}", "application/json")
    assert (speech.pcm, speech.words_estimated) == (synthesize_pcm("Hello"), True)


@pytest.mark.parametrize(
    ("label", "media_type", "extension"),
    [
        ("audio/webm;codecs=opus", "audio/webm", "webm"),
        ("audio/x-m4a", "audio/mp4", "m4a"),
        ("audio/opus", "audio/ogg", "ogg"),
        ("audio/mp3", "audio/mpeg", "mp3"),
        ("audio/flac", "audio/flac", "flac"),
    ],
)
@pytest.mark.parametrize("extra", [0, 1, 2])
def test_upload_is_exact_for_every_container_and_padding(provider, router, label, media_type, extension, extra):
    clip = build_clip(media_type, extra)
    provider.transcribe(clip, media_type=label)
    request = router.calls.last.request
    assert request.content == build_expected_upload(clip, extension, media_type)
    assert request.headers["content-type"] == f"multipart/form-data; boundary={BOUNDARY}"


@pytest.mark.parametrize("sample_count", [160000, 160001, 160002])
def test_hand_written_codec_uploads_exact_clip_within_default_limits(router, sample_count):
    clip = encode_wav(random.Random(0).randbytes(2 * sample_count), 16000)
    with mock_runner(router) as runner:
        provider = runner.load(Path(__file__).parent / "plain_codec").provider({"apiKey": KEY})
        assert provider.transcribe(clip).text == "Hello"
    assert router.calls.last.request.content == build_expected_upload(clip)


def test_two_minute_clip_fits_default_limits_and_bills_one_second(provider, router):
    clip = encode_wav(random.Random(0).randbytes(120 * 32000), 16000)
    transcript = provider.transcribe(clip, media_type="Audio/X-WAV")
    assert router.calls.last.request.content == build_expected_upload(clip)
    assert (transcript.text, transcript.billed_seconds, transcript.clip_seconds) == ("Hello", 1, 120)


def test_response_without_text_returns_empty_transcript(provider, router, clip):
    router.post("/transcriptions").respond(json={"text": None})
    assert provider.transcribe(clip).text == ""


@pytest.mark.parametrize(
    ("status", "kind", "message", "banner"),
    [
        (401, "keyRejected", "OpenAI rejected the API key", True),
        (403, "keyRejected", "OpenAI rejected the API key", True),
        (402, "noCredit", "OpenAI account is out of credit", True),
        (429, "rateLimited", "OpenAI rate limit exceeded", False),
        (500, "unavailable", "OpenAI returned 500", False),
        (408, "requestRejected", "OpenAI returned 408", False),
        (201, "requestRejected", "OpenAI returned 201", False),
    ],
)
def test_failure_kind_depends_only_on_status(provider, router, clip, status, kind, message, banner):
    for path in ("/speech", "/transcriptions"):
        router.post(path).respond(status, json={"error": {"code": "insufficient_quota"}})
    for error in (capture_failure(provider.speak, "Hi", voice="nova"), capture_failure(provider.transcribe, clip)):
        assert (error.kind, str(error), error.shows_banner) == (kind, message, banner)


@pytest.mark.parametrize("response", [{"html": "<html><body>Sign in</body></html>"}, {"json": {"error": "no"}}, {}])
def test_200_without_audio_is_unavailable(provider, router, response):
    router.post("/speech").respond(**response)
    assert capture_failure(provider.speak, "Hi", voice="nova").kind == "unavailable"


def test_network_error_is_unavailable(provider, router):
    router.post("/speech").mock(side_effect=httpx.ConnectError("refused"))
    assert capture_failure(provider.speak, "Hi", voice="nova").kind == "unavailable"
