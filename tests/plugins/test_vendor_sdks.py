"""Each vendor's SDK must parse the mock server's responses, and send the same requests as the plugin."""

import base64
import ssl

import httpx
import openai
import pytest
from azure.ai.transcription import TranscriptionClient
from azure.ai.transcription.models import (
    PhraseListProperties,
    TranscriptionContent,
    TranscriptionDiarizationOptions,
    TranscriptionOptions,
)
from azure.core.credentials import AzureKeyCredential
from azure.core.exceptions import ClientAuthenticationError
from deepgram import DeepgramClient
from deepgram.environment import DeepgramClientEnvironment
from elevenlabs import ElevenLabs
from openai.types.realtime import RealtimeClientEvent, RealtimeServerEvent
from pydantic import TypeAdapter

from tests.plugins.mock_servers.base import KEY, TRANSCRIPT, synthesize_pcm
from tests.plugins.support import assert_requests_equal, for_plugin, get_unknown_fields

# Deepgram's SDK imports names that websockets has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:websockets:DeprecationWarning")

TEXT = "Grüße & “quotes”, twice over."


@pytest.fixture
def tls_context(server):
    return ssl.create_default_context(cafile=server.ca_file)


@pytest.fixture
def openai_sdk(server, tls_context):
    http = openai.DefaultHttpx2Client(verify=tls_context, trust_env=False)
    options = {"max_retries": 0, "_strict_response_validation": True}
    with openai.OpenAI(api_key=KEY, base_url=f"{server.origin}/v1", http_client=http, **options) as sdk:
        yield sdk


@pytest.fixture
def http(tls_context):
    with httpx.Client(verify=tls_context, trust_env=False) as http:
        yield http


@pytest.fixture
def elevenlabs_sdk(server, http):
    return ElevenLabs(api_key=KEY, base_url=server.origin, httpx_client=http)


@pytest.fixture
def deepgram_sdk(server, http):
    environment = DeepgramClientEnvironment(
        **dict.fromkeys(("base", "production", "agent", "agent_rest"), server.origin)
    )
    return DeepgramClient(api_key=KEY, environment=environment, httpx_client=http)


@pytest.fixture
def azure_sdk(server):
    options = {"connection_verify": str(server.ca_file), "use_env_settings": False, "retry_total": 0}
    with TranscriptionClient(server.origin, AzureKeyCredential(KEY), **options) as sdk:
        yield sdk


@pytest.mark.parametrize(
    ("name", "audio_format"), [("openai-voice", "pcm"), ("openai", "pcm"), ("openai-compatible", "wav")]
)
def test_openai_speech(openai_sdk, provider, mock_server, audio_format):
    audio = openai_sdk.audio.speech.create(model="tts-1", voice="nova", input=TEXT, response_format=audio_format).read()
    assert audio.endswith(provider.speak(TEXT, voice="nova", model="tts-1").pcm)
    assert_requests_equal(mock_server)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("openai-voice", {"model": "whisper-1"}),
        (
            "openai",
            {
                "model": "gpt-transcribe",
                "response_format": "json",
                "languages": ["de"],
                "prompt": "A talk.",
                "keywords": ["Helm", "Kube"],
            },
        ),
        (
            "openai-compatible",
            {
                "model": "whisper-1",
                "response_format": "verbose_json",
                "language": "de",
                "prompt": "A talk. Helm, Kube",
                "timestamp_granularities": ["word"],
            },
        ),
    ],
)
def test_openai_transcription(openai_sdk, provider, mock_server, clip, options):
    response = openai_sdk.audio.transcriptions.create(file=("audio.wav", clip, "audio/wav"), **options)
    assert (response.text, response.usage.seconds, get_unknown_fields(response)) == (TRANSCRIPT, 3, [])
    provider.transcribe(clip, language="de", prompt="A talk.", keywords=["Helm", "Kube"], word_timestamps=True)
    assert_requests_equal(mock_server)


@for_plugin("openai")
def test_openai_diarization(openai_sdk, provider, mock_server, clip):
    options = {"model": "gpt-4o-transcribe-diarize", "response_format": "diarized_json", "chunking_strategy": "auto"}
    response = openai_sdk.audio.transcriptions.create(file=("audio.wav", clip, "audio/wav"), **options)
    assert ([segment.speaker for segment in response.segments], get_unknown_fields(response)) == (["A", "B"], [])
    provider.transcribe(clip, diarize=True)
    assert_requests_equal(mock_server)


@for_plugin("openai")
def test_openai_realtime(openai_sdk, tls_context, provider, mock_server):
    provider.speak(f"[happy] {TEXT}", voice="marin", speed=1.2)
    update, create = sent = list(mock_server.events)
    assert get_unknown_fields([TypeAdapter(RealtimeClientEvent).validate_python(event) for event in sent]) == []

    events = []
    options = {"ssl": tls_context, "proxy": None}
    with openai_sdk.realtime.connect(model="gpt-realtime-2.1-mini", websocket_connection_options=options) as socket:
        socket.session.update(session=update["session"])
        socket.response.create(response=create["response"])
        while not events or events[-1].type != "response.done":
            events.append(TypeAdapter(RealtimeServerEvent).validate_json(socket.recv_bytes()))
    audio = [base64.b64decode(event.delta) for event in events if event.type == "response.output_audio.delta"]
    assert (b"".join(audio), get_unknown_fields(events)) == (synthesize_pcm(TEXT), [])
    assert mock_server.events == sent * 2
    assert_requests_equal(mock_server)


@for_plugin("openai")
def test_openai_errors(openai_sdk, mock_server):
    mock_server.inject_error(429, "credit_balance_exhausted")
    with pytest.raises(openai.RateLimitError) as caught:
        openai_sdk.audio.speech.create(model="tts-1", voice="nova", input=TEXT)
    assert caught.value.code == "credit_balance_exhausted"


@for_plugin("elevenlabs")
def test_elevenlabs_voices(elevenlabs_sdk, provider, mock_server):
    response = elevenlabs_sdk.voices.search(page_size=100, search="stock", next_page_token="+/100=")
    page = provider.voices(search="stock", cursor="+/100=")
    assert [voice.voice_id for voice in response.voices] == [voice.id for voice in page.voices]
    assert (response.next_page_token, get_unknown_fields(response)) == (page.next_cursor, [])
    assert_requests_equal(mock_server)


@for_plugin("elevenlabs")
def test_elevenlabs_speech(elevenlabs_sdk, provider, mock_server):
    options = {"text": TEXT, "model_id": "eleven_v4", "language_code": "de", "output_format": "pcm_24000"}
    lines = list(elevenlabs_sdk.text_to_speech.stream_with_timestamps(mock_server.voice, **options))
    speech = provider.speak(TEXT, voice=mock_server.voice, model="eleven_v4", language="de")
    assert b"".join(base64.b64decode(line.audio_base_64) for line in lines) == speech.pcm
    assert "".join(character for line in lines for character in line.alignment.characters) == TEXT
    assert_requests_equal(mock_server)


@for_plugin("elevenlabs")
def test_elevenlabs_transcription(elevenlabs_sdk, provider, mock_server, clip):
    options = {
        "model_id": "scribe_v2",
        "language_code": "de",
        "tag_audio_events": False,
        "diarize": True,
        "keyterms": ["Helm", "Kube"],
    }
    response = elevenlabs_sdk.speech_to_text.convert(file=("audio.wav", clip, "audio/wav"), **options)
    assert (response.text, response.audio_duration_secs, get_unknown_fields(response)) == (TRANSCRIPT, 3, [])
    # The SDK serializes omitted options as "null".
    for option in ("webhook_metadata", "entity_detection", "entity_redaction"):
        assert mock_server.requests[0].body.pop(option) == "null"
    provider.transcribe(clip, language="de", diarize=True, keywords=["Helm", "Kube"])
    assert_requests_equal(mock_server)


@for_plugin("deepgram")
def test_deepgram_voices(deepgram_sdk, provider, mock_server):
    response = deepgram_sdk.manage.v1.models.list()
    listed = [(voice.id, voice.sample_url) for voice in provider.voices(model="aura-any").voices]
    assert (
        [(model.canonical_name, model.metadata.sample) for model in response.tts],
        get_unknown_fields(response),
    ) == (
        listed,
        [],
    )
    assert_requests_equal(mock_server)


@for_plugin("deepgram")
@pytest.mark.parametrize(("version", "voice"), [("v1", "aura-2-thalia-en"), ("v2", "flux-alexis-en")])
def test_deepgram_speech(deepgram_sdk, provider, mock_server, version, voice):
    options = {"model": voice, "encoding": "linear16", "container": "none", "sample_rate": 24000, "speed": 1.1}
    audio = b"".join(getattr(deepgram_sdk.speak, version).audio.generate(text=TEXT, **options))
    assert audio == provider.speak(TEXT, voice=voice, speed=1.1).pcm
    assert_requests_equal(mock_server)


@for_plugin("deepgram")
def test_deepgram_transcription(deepgram_sdk, provider, mock_server, clip):
    response = deepgram_sdk.listen.v1.media.transcribe_file(
        request=clip, model="nova-3", smart_format=True, language="de", keyterm=["Helm", "Kube"], diarize_model="latest"
    )
    assert (response.results.channels[0].alternatives[0].transcript, response.metadata.duration) == (TRANSCRIPT, 3)
    provider.transcribe(clip, language="de", diarize=True, keywords=["Helm", "Kube"])
    assert_requests_equal(mock_server)


@for_plugin("azure")
def test_azure_fast_transcription(azure_sdk, provider, mock_server, clip):
    options = TranscriptionOptions(
        locales=["de-DE"],
        profanity_filter_mode="None",
        diarization_options=TranscriptionDiarizationOptions(enabled=True),
        phrase_list=PhraseListProperties(phrases=["Helm"]),
    )
    content = TranscriptionContent(definition=options, audio=("audio.wav", clip, "audio/wav"))
    response = azure_sdk.transcribe(content)
    assert (response.combined_phrases[0].text, response.duration_milliseconds) == (TRANSCRIPT, 3000)
    assert [(phrase.speaker, phrase.words[0].offset_milliseconds) for phrase in response.phrases] == [(1, 0), (2, 1500)]
    provider.transcribe(clip, language="de", diarize=True, keywords=["Helm"])
    assert_requests_equal(mock_server)
    mock_server.inject_error(401, "401")
    with pytest.raises(ClientAuthenticationError) as caught:
        azure_sdk.transcribe(content)
    assert caught.value.error.code == "401"
