"""The local server, through OpenAI's own SDK where it has the endpoint."""

import signal
import subprocess
import sys

import httpx
import openai
import pytest

from isobooth.audio.formats import InvalidAudioError
from isobooth.local_speech import recognition
from tests.audio.samples import (
    build_chunk,
    build_fmt_chunk,
    build_riff,
    build_wav,
    encode_with_ffmpeg,
    measure_wav_seconds,
)

SENTENCE = "The weather is very nice today."
EXPECTED_TRANSCRIPT = "the weather is very nice today"


@pytest.fixture(scope="module")
def client(origin):
    with openai.OpenAI(base_url=f"{origin}/v1", api_key="any", max_retries=0) as client:
        yield client


@pytest.fixture(scope="module")
def pcm(client):
    return request_speech(client, response_format="pcm")


def request_speech(client, text=SENTENCE, **options):
    return client.audio.speech.create(model="tts-1", voice="nova", input=text, **options).content


def request_transcription(client, data, **options):
    return client.audio.transcriptions.create(model="whisper-1", file=("clip", data), **options)


def test_wav_and_pcm_responses_contain_same_samples(client, pcm):
    data = request_speech(client, response_format="wav")
    assert data[44:] == pcm
    assert 1 < measure_wav_seconds(data) == len(pcm) / 48000 < 4


def test_higher_speed_shortens_audio(client, pcm):
    assert len(request_speech(client, response_format="pcm", speed=2)) < 0.8 * len(pcm)


def test_server_survives_disconnect_after_first_sentence(origin, client, pcm):
    body = {"input": f"{SENTENCE} " * 100, "response_format": "pcm"}
    with httpx.stream("POST", f"{origin}/v1/audio/speech", json=body, timeout=60, trust_env=False) as response:
        assert next(response.iter_bytes(len(pcm))) == pcm
    assert request_speech(client, response_format="pcm") == pcm


@pytest.mark.parametrize(
    ("container", "codec"),
    [("wav", "pcm_s16le"), ("mp3", "mp3"), ("ipod", "aac"), ("ogg", "libopus"), ("webm", "libopus"), ("flac", "flac")],
)
def test_transcription_accepts_each_container(client, pcm, container, codec):
    transcription = request_transcription(
        client, encode_with_ffmpeg(container, codec, pcm, 24000), response_format="verbose_json"
    )
    assert transcription.text == EXPECTED_TRANSCRIPT
    assert transcription.duration == pytest.approx(len(pcm) / 48000, abs=0.1)


def test_silence_yields_empty_transcript(client):
    assert request_transcription(client, build_riff(build_fmt_chunk(), build_chunk(b"data", bytes(48000)))).text == ""


def test_server_lists_models_and_voices(origin, client):
    assert [model.id for model in client.models.list()] == ["piper", "pocketsphinx"]
    assert httpx.get(f"{origin}/v1/audio/voices", trust_env=False).json()["voices"][0]["id"] == "en_US-ljspeech-medium"


@pytest.mark.parametrize(
    ("field", "send_request"),
    [
        ("input", lambda client: request_speech(client, "")),
        ("input", lambda client: request_speech(client, "a" * 4097)),
        ("response_format", lambda client: request_speech(client, response_format="mp3")),
        ("speed", lambda client: request_speech(client, speed=0)),
        ("file", lambda client: request_transcription(client, b"Dear diary")),
        ("response_format", lambda client: request_transcription(client, build_wav(1), response_format="srt")),
    ],
)
def test_bad_request_error_names_field(client, field, send_request):
    with pytest.raises(openai.BadRequestError) as raised:
        send_request(client)
    assert raised.value.param == field


def test_decode_clip_rejects_playlist(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private.wav").write_bytes(build_wav(1))
    with pytest.raises(InvalidAudioError, match="could not be decoded"):
        recognition.decode_clip(b"ffconcat version 1.0\nfile private.wav\n")


def test_decode_clip_rejects_clip_over_max_seconds(monkeypatch):
    monkeypatch.setattr(recognition, "MAX_SECONDS", 2)
    assert len(recognition.decode_clip(build_wav(1))) == 32000
    with pytest.raises(InvalidAudioError, match="longer than 2 seconds"):
        recognition.decode_clip(build_wav(3))


def test_port_conflict_error_names_address(origin):
    port = httpx.URL(origin).port
    command = [sys.executable, "-m", "isobooth.cli", "speech-server", "--port", str(port)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 6
    assert result.stderr == f"isobooth: cannot listen on 127.0.0.1:{port}: Address already in use\n"


def test_command_serves_until_sigterm():
    program = "import sys; from isobooth.cli.main import main; sys.exit(main())"
    command = [sys.executable, "-c", program, "speech-server", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[3]
            assert httpx.get(f"{url}/models", trust_env=False).status_code == 200
        finally:
            server.send_signal(signal.SIGTERM)
    assert server.returncode == 0


def test_punctuation_only_input_yields_silence(origin):
    pcm = httpx.post(f"{origin}/v1/audio/speech", json={"input": "...", "response_format": "pcm"}).content
    assert set(pcm) == {0}
