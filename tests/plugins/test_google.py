"""Google's two credentials, Gemini voices and transcription versions, and its SDKs against the same mock server."""

import json
import re
from dataclasses import replace
from urllib.parse import urlsplit

import pytest
from google import genai
from google.auth.api_key import Credentials
from google.cloud import speech_v1, speech_v2, texttospeech

from isobooth import PluginError, Runner
from tests.plugins.mock_servers.base import KEY, TRANSCRIPT, synthesize_pcm
from tests.plugins.mock_servers.google import PROJECT, TOKEN, generate_service_account
from tests.plugins.support import build_clip, capture_failure, list_all_voices
from tests.support.scripts import evaluate

pytestmark = [
    pytest.mark.parametrize("name", ["google"]),
    # protobuf reads both base64 alphabets with urlsafe_b64decode, which warns on Python 3.15.
    pytest.mark.filterwarnings("ignore:invalid character .* in URL-safe Base64:FutureWarning"),
]
VOICE = "en-US-Neural2-F"
TEXT = "Grüße & “quotes”, twice over."


@pytest.fixture
def create_sdk(server, sdk_environment):
    options = {"api_endpoint": urlsplit(server.origin).netloc}
    return lambda client_class: client_class(credentials=Credentials(KEY), transport="rest", client_options=options)


def assert_messages_equal(mock_server, request_class):
    """The SDK writes enums as numbers, so the bodies are compared as protobuf messages. An unknown field raises."""
    sdk_request, plugin_request = (
        (parsed.path, parsed.headers, request_class.from_json(json.dumps(parsed.body or {})))
        for parsed in mock_server.requests
    )
    assert plugin_request == sdk_request


@pytest.mark.parametrize("api_key", [None, KEY])
def test_service_account_token_serves_every_cloud_call(create_provider, mock_server, clip, api_key):
    provider = create_provider(apiKey=api_key, serviceAccount=generate_service_account()[0])
    assert provider.voices().voices[0].id == VOICE
    assert provider.speak(TEXT, voice=VOICE).pcm == synthesize_pcm(TEXT)
    assert provider.transcribe(clip).text == TRANSCRIPT
    assert [parsed.headers for parsed in mock_server.requests] == [{}, *[{"authorization": f"Bearer {TOKEN}"}] * 3]


def test_unknown_service_account_is_key_rejected(create_provider):
    error = capture_failure(create_provider(serviceAccount=generate_service_account("other")[0]).voices)
    assert (error.kind, "invalid_grant" in str(error)) == ("keyRejected", True)


def test_missing_credentials_are_named(create_provider, mock_server):
    error = capture_failure(create_provider(apiKey=None).speak, TEXT, voice="Kore")
    assert (error.kind, mock_server.requests) == ("keyRejected", [])
    assert str(error) == "neither of the settings apiKey and serviceAccount is set"


def test_gemini_voice_uses_cloud_api_without_api_key(create_provider, mock_server):
    provider = create_provider(apiKey=None, serviceAccount=generate_service_account()[0])
    assert provider.speak(TEXT, voice="Kore", language="zh", instructions="Warm").pcm == synthesize_pcm(TEXT)
    body = mock_server.requests[-1].body
    assert body["input"] == {"text": TEXT, "prompt": "Warm"}
    assert body["voice"] == {"name": "Kore", "languageCode": "cmn-CN", "modelName": "gemini-2.5-flash-tts"}
    assert texttospeech.SynthesizeSpeechRequest.from_json(json.dumps(body)).input.prompt == "Warm"


def test_gemini_api_gets_no_token(create_provider, mock_server):
    create_provider(serviceAccount=generate_service_account()[0]).speak(TEXT, voice="Kore")
    assert [parsed.headers for parsed in mock_server.requests] == [{"x-goog-api-key": KEY}]


def test_gemini_voices_are_listed_without_request(provider, mock_server):
    assert (len(provider.voices(model="gemini-3.8-flash-tts").voices), mock_server.requests) == (30, [])
    assert len(list_all_voices(provider)) == 32


def test_legacy_gemini_model_ignores_instructions(provider):
    speech = provider.speak(TEXT, voice="Kore", model="gemini-3.1-flash-tts-preview", instructions="Warm")
    assert list(speech.receipt.ignored_options) == ["instructions"]


@pytest.mark.parametrize(
    ("reason", "kind"), [("OTHER", "unavailable"), (None, "unavailable"), ("SAFETY", "requestRejected")]
)
def test_truncated_gemini_speech_fails(provider, mock_server, reason, kind):
    mock_server.finish_reason = reason
    error = capture_failure(provider.speak, TEXT, voice="Kore")
    assert (error.kind, str(error).endswith("the speech is incomplete")) == (kind, True)


def test_model_and_project_cannot_change_path(create_provider, mock_server, clip):
    provider = create_provider(projectId="..")
    assert "projectId may contain only" in str(capture_failure(provider.transcribe, clip))
    assert "model may contain only" in str(capture_failure(provider.speak, TEXT, voice="Kore", model="a/b"))
    assert mock_server.requests == []


@pytest.mark.parametrize("character", ["a", "é", "😀"])
def test_text_is_split_by_bytes(provider, mock_server, character):
    text = character * 2000
    assert provider.speak(text, voice=VOICE).duration_seconds == 20
    assert max(len(part.encode()) for part in mock_server.input_texts) <= 3000


@pytest.mark.parametrize(
    ("language", "expected_locale"),
    [(None, "en-US"), ("de-AT", "de-AT"), ("nb", "no-NO"), ("he", "iw-IL"), ("zh-Hant", "cmn-Hant-TW")],
)
def test_language_becomes_locale(provider, mock_server, clip, language, expected_locale):
    provider.transcribe(clip, language=language)
    assert mock_server.requests[0].body["config"]["languageCodes"] == [expected_locale]


def test_regional_location_uses_chirp_and_detects_language(create_provider, mock_server, clip):
    transcript = create_provider(location="eu").transcribe(clip)
    config = mock_server.requests[0].body["config"]
    assert (config["model"], config["languageCodes"]) == ("chirp_3", ["auto"])
    assert transcript.receipt.requests[0].host == "eu-speech.googleapis.com"


def test_version_1_takes_opus_but_not_mp3(create_provider):
    provider = create_provider(projectId=None)
    assert provider.transcribe(build_clip("audio/webm")).text == TRANSCRIPT
    error = capture_failure(provider.transcribe, build_clip("audio/mpeg"))
    assert (error.kind, "audio/mpeg only with the setting projectId" in str(error)) == ("requestRejected", True)


def test_clip_without_speech_has_empty_text(provider, mock_server, clip):
    mock_server.is_silent = True
    transcript = provider.transcribe(clip)
    assert (transcript.text, transcript.billed_seconds) == ("", 3)


@pytest.mark.parametrize(
    ("url", "field"),
    [
        ("speech.googleapis.com/v1/speech:recognize", "uri"),
        *[
            ("generativelanguage.googleapis.com/v1beta/models/a:generateContent", field)
            for field in ("fileUri", "file_uri", "cachedContent", "cached_content", "tools")
        ],
    ],
)
def test_key_cannot_read_stored_data(server, mock_server, url, field):
    script = f"""const headers = {{"x-goog-api-key": key}};
      await host.fetch({{url: "https://{url}", method: "POST", headers, body: '{{"{field}": "a"}}'}})"""
    routes = dict.fromkeys(mock_server.hosts, server.origin)
    with Runner(routes=routes, ca_file=server.ca_file) as runner, pytest.raises(PluginError) as caught:
        evaluate(runner, script, egress=[url.partition("/")[0]])
    assert f"can't send the JSON field {field.lower()}" in str(caught.value)


def test_sdk_lists_same_voices(create_sdk, provider, mock_server):
    with create_sdk(texttospeech.TextToSpeechClient) as sdk:
        names = [voice.name for voice in sdk.list_voices().voices]
    voices = provider.voices().voices
    assert ([voice.id for voice in voices[:3]], list(voices[1].languages)) == (names, ["zh-CN"])
    assert_messages_equal(mock_server, texttospeech.ListVoicesRequest)


def test_sdk_sends_same_speech_request(create_sdk, provider, mock_server):
    config = {"audio_encoding": "LINEAR16", "sample_rate_hertz": 24000, "speaking_rate": 1.5}
    voice = {"name": "cmn-CN-Wavenet-A", "language_code": "cmn-CN"}
    with create_sdk(texttospeech.TextToSpeechClient) as sdk:
        audio = sdk.synthesize_speech(input={"text": TEXT}, voice=voice, audio_config=config).audio_content
    assert audio.endswith(provider.speak(TEXT, voice=voice["name"], speed=1.5).pcm)
    assert_messages_equal(mock_server, texttospeech.SynthesizeSpeechRequest)


def test_sdk_sends_same_version_1_request(create_sdk, create_provider, mock_server, clip):
    config = {"language_code": "de-DE", "speech_contexts": [{"phrases": ["Helm"]}]}
    config |= dict.fromkeys(
        ("enable_automatic_punctuation", "enable_word_time_offsets", "enable_word_confidence"), True
    )
    config["diarization_config"] = {"enable_speaker_diarization": True}
    with create_sdk(speech_v1.SpeechClient) as sdk:
        sdk_words = sdk.recognize(config=config, audio={"content": clip}).results[-1].alternatives[0].words
    words = create_provider(projectId=None).transcribe(clip, language="de", keywords=["Helm"], diarize=True).words
    assert [(word.text, word.end_seconds, word.speaker) for word in words] == [
        (word.word, word.end_time.total_seconds(), word.speaker_label) for word in sdk_words
    ]
    assert_messages_equal(mock_server, speech_v1.RecognizeRequest)


def test_sdk_sends_same_version_2_request(create_sdk, provider, mock_server, clip):
    features = dict.fromkeys(
        ("enable_automatic_punctuation", "enable_word_time_offsets", "enable_word_confidence"), True
    )
    config = {"auto_decoding_config": {}, "model": "long", "language_codes": ["de-DE"]}
    config["features"] = features | {"diarization_config": {}}
    config["adaptation"] = {"phrase_sets": [{"inline_phrase_set": {"phrases": [{"value": "Helm"}]}}]}
    recognizer = f"projects/{PROJECT}/locations/global/recognizers/_"
    with create_sdk(speech_v2.SpeechClient) as sdk:
        response = sdk.recognize(recognizer=recognizer, config=config, content=clip)
    words = provider.transcribe(clip, language="de", keywords=["Helm"], diarize=True).words
    assert [(word.text, word.end_seconds, word.speaker) for word in words] == [
        (word.word, word.end_offset.total_seconds(), word.speaker_label)
        for word in response.results[0].alternatives[0].words
    ]
    assert_messages_equal(mock_server, speech_v2.RecognizeRequest)


def test_sdk_sends_same_gemini_request(server, sdk_environment, provider, mock_server):
    contents = [{"role": "user", "parts": [{"text": TEXT, "speech_metadata": {"style": "Warm"}}]}]
    speech_config = {"voice_config": {"prebuilt_voice_config": {"voice_name": "Kore"}}}
    config = {"response_modalities": ["AUDIO"], "speech_config": speech_config}
    options = {"base_url": server.origin, "api_version": "v1beta"}
    with genai.Client(api_key=KEY, vertexai=False, http_options=options) as sdk:
        events = list(
            sdk.models.generate_content_stream(model="gemini-3.8-flash-tts", contents=contents, config=config)
        )
    pcm = b"".join(event.parts[0].inline_data.data for event in events[:-1])
    assert provider.speak(TEXT, voice="Kore", instructions="Warm").pcm == pcm == synthesize_pcm(TEXT)
    sdk_request, plugin_request = mock_server.requests
    # The SDK leaves some names in snake case, which protobuf's JSON mapping also accepts.
    sdk_body = json.loads(re.sub(r"_(\w)", lambda match: match[1].upper(), json.dumps(sdk_request.body)))
    assert plugin_request == replace(sdk_request, body=sdk_body)
