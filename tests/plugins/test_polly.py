"""Polly's signatures, engines, MP3 and speech marks, and botocore against the same mock server."""

import json
from contextlib import closing

import botocore.session
import numpy as np
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError

from tests.plugins.mock_servers.base import KEY, synthesize_pcm
from tests.plugins.mock_servers.polly import ACCESS_KEY_ID, REGION
from tests.plugins.support import capture_failure

pytestmark = pytest.mark.parametrize("name", ["polly"])
SESSION_TOKEN = "session/0123456789+abcdef=="
TEXT = "Grüße & “quotes”, it's twice over."


@pytest.fixture
def sdk(server, mock_server, sdk_environment):
    mock_server.session_token = SESSION_TOKEN
    credentials = {"aws_access_key_id": ACCESS_KEY_ID, "aws_secret_access_key": KEY, "aws_session_token": SESSION_TOKEN}
    config = Config(retries={"total_max_attempts": 1}, defaults_mode="standard")
    options = {"endpoint_url": server.origin, "verify": server.ca_file, "config": config}
    with closing(botocore.session.Session().create_client("polly", REGION, **credentials, **options)) as sdk:
        yield sdk


def list_speech_fields(mock_server, field):
    return [parsed.body.get(field) for parsed in mock_server.requests if parsed.method == "POST"]


def test_mp3_is_decoded_at_24_khz(provider, mock_server):
    mock_server.encodes_mp3 = True
    text = "a" * 100
    pcm = provider.speak(text, voice="Joanna").pcm
    assert list_speech_fields(mock_server, "SampleRate") == ["24000", None]
    assert len(pcm) == pytest.approx(len(synthesize_pcm(text)), rel=0.1)
    spectrum = np.abs(np.fft.rfft(np.frombuffer(pcm, "<i2")))
    assert spectrum.argmax() * 24000 / (len(pcm) // 2) == pytest.approx(200, abs=2)


@pytest.mark.parametrize("speed", [None, 1.5])
def test_words_have_times_of_speech_marks_and_punctuation_of_text(provider, speed):
    speech = provider.speak("Grüße & more, it's over.", voice="Joanna", speed=speed)
    words = [(word.text, word.start_seconds) for word in speech.words]
    assert (words, speech.words_estimated) == ([("Grüße", 0), ("more,", 0.08), ("it's", 0.14), ("over.", 0.19)], False)


@pytest.mark.parametrize(("settings", "model"), [({"speechMarks": False}, None), ({}, "generative")])
def test_speech_without_marks_is_one_request(create_provider, mock_server, settings, model):
    speech = create_provider(**settings).speak(TEXT, voice="Joanna", model=model)
    assert (speech.words_estimated, len(mock_server.requests)) == (True, 1)


def test_failed_marks_request_keeps_audio(provider, mock_server):
    mock_server.rejects_marks = True
    speech = provider.speak(TEXT, voice="Joanna")
    assert (speech.pcm, speech.words_estimated) == (synthesize_pcm(TEXT), True)
    assert "(ThrottlingException)" in speech.receipt.logs[0]


def test_voice_without_neural_engine_uses_its_own_unless_model_is_set(provider, mock_server):
    assert provider.speak(TEXT, voice="Zeina").pcm == synthesize_pcm(TEXT)
    assert list_speech_fields(mock_server, "Engine") == ["neural", "standard", "standard"]
    error = capture_failure(provider.speak, TEXT, voice="Zeina", model="neural")
    assert (error.kind, "does not support the selected engine" in str(error)) == ("requestRejected", True)


def test_ssml_has_pauses_and_escaped_text(provider, mock_server):
    provider.speak("<b>A [pause] B", voice="Joanna")
    assert mock_server.requests[0].body["Text"] == '<speak>&lt;b&gt;A <break time="500ms"/>B</speak>'


def test_ssml_over_limit_is_sent_as_plain_text(provider, mock_server):
    text = "a" + '"' * 1200
    pcm = provider.speak(text, voice="Joanna", speed=2).pcm
    assert mock_server.requests[0].body["TextType"] == "text"
    assert len(pcm) == pytest.approx(len(synthesize_pcm(text)) / 2, rel=0.05)


@pytest.mark.parametrize(("voice", "expected_code"), [("Kajal", "hi-IN"), ("Joanna", None)])
def test_language_is_sent_only_for_bilingual_voice(provider, mock_server, voice, expected_code):
    provider.speak("Hi.", voice=voice, language="hi")
    assert list_speech_fields(mock_server, "LanguageCode") == [expected_code] * 2


def test_voices_are_filtered_by_engine(provider):
    voices = provider.voices(model="standard").voices
    assert [voice.name for voice in voices] == ["Joanna (en-US)", "Zeina (ar)"]


def test_missing_session_token_is_key_rejected(provider, mock_server):
    mock_server.session_token = SESSION_TOKEN
    error = capture_failure(provider.voices)
    assert (error.kind, "(UnrecognizedClientException)" in str(error)) == ("keyRejected", True)


def test_sdk_sends_same_voice_requests(sdk, create_provider, mock_server):
    sdk_voices = sdk.get_paginator("describe_voices").paginate().build_full_result()["Voices"]
    voices = create_provider(sessionToken=SESSION_TOKEN).voices().voices
    assert [voice.id for voice in voices] == [voice["Id"] for voice in sdk_voices]
    assert mock_server.requests[2:] == mock_server.requests[:2]


def test_sdk_sends_same_speech_requests(sdk, create_provider, mock_server):
    options = {"Engine": "neural", "VoiceId": "Joanna", "Text": TEXT, "TextType": "text"}
    audio = sdk.synthesize_speech(**options, OutputFormat="mp3", SampleRate="24000")["AudioStream"].read()
    marks = sdk.synthesize_speech(**options, OutputFormat="json", SpeechMarkTypes=["word"])["AudioStream"].read()
    speech = create_provider(sessionToken=SESSION_TOKEN).speak(TEXT, voice="Joanna")
    assert audio.endswith(speech.pcm)
    assert len(speech.words) == len([json.loads(line) for line in marks.splitlines()])
    assert mock_server.requests[2:] == mock_server.requests[:2]


def test_sdk_reads_same_error_name(sdk, provider, mock_server):
    mock_server.inject_error(400, "ThrottlingException", "Rate exceeded", {"x-amzn-RequestId": "req-7"})
    with pytest.raises(ClientError) as caught:
        sdk.describe_voices()
    error = capture_failure(provider.voices)
    assert str(error) == "Amazon Polly returned 400 ({Code}): {Message}".format(**caught.value.response["Error"])
    assert caught.value.response["ResponseMetadata"]["RequestId"] in error.receipt.logs[0]
