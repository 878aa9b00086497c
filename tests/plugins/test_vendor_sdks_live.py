"""Each vendor's SDK must drive the mock server's live protocols, and agree with the plugin's handshake and messages."""

import asyncio
import base64

import openai
import pytest
from deepgram import DeepgramClient
from deepgram.environment import DeepgramClientEnvironment
from deepgram.speak.v1.types import SpeakV1Text
from deepgram.speak.v2.types import SpeakV2Speak
from elevenlabs import AudioFormat, ElevenLabs, RealtimeEvents
from elevenlabs import types as elevenlabs_types
from openai.types.realtime import RealtimeClientEvent, RealtimeServerEvent
from pydantic import TypeAdapter

from tests.plugins.mock_servers.base import KEY, synthesize_pcm
from tests.plugins.mock_servers.live import UTTERANCES
from tests.plugins.support import (
    assert_requests_equal,
    for_plugin,
    get_unknown_fields,
    speak_live,
    synthesize_utterances,
    transcribe_live,
)
from tests.support.polling import wait_until

# Deepgram's SDK imports names that websockets has deprecated.
pytestmark = [
    pytest.mark.filterwarnings("ignore:websockets:DeprecationWarning"),
    pytest.mark.usefixtures("sdk_environment"),
]

TEXT = "Grüße & “quotes”, twice over."
KEYWORDS = ["Helm", "Kube ctl"]
PCM = synthesize_utterances(1)


@pytest.fixture
def deepgram_sdk(server):
    urls = dict.fromkeys(("base", "production", "agent", "agent_rest"), server.origin.replace("https", "wss"))
    return DeepgramClient(api_key=KEY, environment=DeepgramClientEnvironment(**urls))


def assert_schema(schema, messages):
    assert messages
    assert get_unknown_fields([TypeAdapter(schema).validate_python(message) for message in messages]) == []


def assert_sessions_equal(mock_server):
    assert_requests_equal(mock_server)
    event_count = len(mock_server.events) // 2
    assert mock_server.events[event_count:] == mock_server.events[:event_count]


@for_plugin("deepgram")
def test_deepgram_nova(deepgram_sdk, provider, mock_server):
    options = {"encoding": "linear16", "sample_rate": 16000, "smart_format": "true", "interim_results": "true"}
    options |= {"model": "nova-3", "language": "de", "keyterm": KEYWORDS, "diarize_model": "latest"}
    with deepgram_sdk.listen.v1.connect(**options) as socket:
        socket.send_media(PCM)
        socket.send_close_stream()
        _, final, metadata = events = list(socket)
    assert (final.channel.alternatives[0].transcript, final.is_final) == (UTTERANCES[0], True)
    assert (metadata.duration, get_unknown_fields(events)) == (1.2, [])
    transcribe_live(provider, [PCM], language="de", keywords=KEYWORDS, diarize=True)
    assert_sessions_equal(mock_server)


@for_plugin("deepgram")
def test_deepgram_flux(deepgram_sdk, provider, mock_server):
    options = {"encoding": "linear16", "sample_rate": 16000, "keyterm": KEYWORDS, "language_hint": "de"}
    with deepgram_sdk.listen.v2.connect(model="flux-general-multi", **options) as socket:
        socket.send_media(PCM)
        socket.send_close_stream()
        events = list(socket)
    assert ([event.transcript for event in events], get_unknown_fields(events)) == (["Good", UTTERANCES[0]], [])
    transcribe_live(provider, [PCM], model="flux-general-multi", language="de", keywords=KEYWORDS)
    assert_sessions_equal(mock_server)


@for_plugin("deepgram")
@pytest.mark.parametrize(("version", "voice"), [("v1", "aura-2-thalia-en"), ("v2", "flux-alexis-en")])
def test_deepgram_speech(deepgram_sdk, provider, mock_server, version, voice):
    options = {"model": voice, "encoding": "linear16", "sample_rate": 24000, "speed": 1.1}
    with getattr(deepgram_sdk.speak, version).connect(**options) as socket:
        socket.send_text(SpeakV1Text(text=TEXT)) if version == "v1" else socket.send_speak(SpeakV2Speak(text=TEXT))
        socket.send_flush()
        socket.send_close()
        messages = list(socket)
    audio = b"".join(message for message in messages if isinstance(message, bytes))
    assert (audio, get_unknown_fields(messages)) == (speak_live(provider, [TEXT], voice=voice, speed=1.1).pcm, [])
    wait_until(lambda: len(mock_server.events) == 6)
    assert_sessions_equal(mock_server)


@for_plugin("openai")
def test_openai_transcription(server, provider, mock_server):
    transcribe_live(provider, [PCM], language="de", prompt="A talk.", keywords=KEYWORDS)
    assert_schema(RealtimeClientEvent, mock_server.events)
    update = mock_server.events[0]
    transcription = {"model": "gpt-live-transcribe", "languages": ["de"], "prompt": "A talk.", "keywords": KEYWORDS}
    assert update["session"]["audio"]["input"]["transcription"] == transcription
    with (
        openai.OpenAI(api_key=KEY, base_url=f"{server.origin}/v1") as sdk,
        sdk.realtime.connect(extra_query={"intent": "transcription"}) as socket,
    ):
        socket.session.update(session=update["session"])
        socket.input_audio_buffer.append(audio=base64.b64encode(PCM).decode())
        socket.input_audio_buffer.commit()
        delta, _, completed = socket.recv(), socket.recv(), socket.recv()
    assert (delta.delta, completed.transcript, completed.languages[0].code) == ("Good", UTTERANCES[0], "de")
    assert_schema(RealtimeServerEvent, mock_server.sent_events)
    assert_requests_equal(mock_server)


@for_plugin("elevenlabs")
def test_elevenlabs_transcription(server, provider, mock_server):
    async def transcribe_with_sdk():
        options = {"model_id": "scribe_v3_live", "audio_format": AudioFormat.PCM_16000, "sample_rate": 16000}
        options |= {"include_timestamps": True, "include_language_detection": True}
        sdk = ElevenLabs(api_key=KEY, base_url=server.origin)
        connection = await sdk.speech_to_text.realtime.connect(options | {"diarize": True, "keyterms": KEYWORDS})
        result = asyncio.get_running_loop().create_future()
        connection.on(RealtimeEvents.DIARIZED_TRANSCRIPT, result.set_result)
        await connection.send({"audio_base_64": base64.b64encode(PCM).decode()})
        await connection.commit()
        await asyncio.wait_for(result, 10)
        await connection.close()
        return result.result()

    assert asyncio.run(transcribe_with_sdk())["text"] == UTTERANCES[0]
    sdk_commit = mock_server.events[-1]
    transcribe_live(provider, [PCM], diarize=True, keywords=KEYWORDS)
    assert mock_server.events[-1] == sdk_commit
    assert_schema(elevenlabs_types.InputAudioChunkPayload, mock_server.events)
    assert_schema(
        elevenlabs_types.PartialTranscriptPayload
        | elevenlabs_types.CommittedTranscriptPayload
        | elevenlabs_types.CommittedTranscriptWithTimestampsPayload
        | elevenlabs_types.DiarizedTranscript,
        mock_server.sent_events,
    )
    assert_requests_equal(mock_server)


@for_plugin("elevenlabs")
@pytest.mark.filterwarnings("ignore:ConnectionClosed.code:DeprecationWarning")
def test_elevenlabs_speech(server, provider, mock_server):
    speech = speak_live(provider, [TEXT], voice=mock_server.voice, model="eleven_flash_v2_5", speed=1.1)
    first, text, _ = mock_server.events
    assert_schema(elevenlabs_types.InitializeConnection, [first])
    assert_schema(elevenlabs_types.SendText, [text])
    assert_schema(elevenlabs_types.AudioOutput, mock_server.sent_events[:-1])
    options = {"text": iter([TEXT]), "model_id": "eleven_flash_v2_5", "output_format": "pcm_24000"}
    sdk = ElevenLabs(api_key=KEY, base_url=server.origin)
    assert b"".join(sdk.text_to_speech.convert_realtime(mock_server.voice, **options)) == speech.pcm
    # The SDK has no parameter for it.
    assert mock_server.requests[0].query.pop("sync_alignment") == "true"
    assert_requests_equal(mock_server)


@for_plugin("elevenlabs")
def test_elevenlabs_dialogue(provider, mock_server):
    """The SDK has this socket's types, but no client for it."""
    assert speak_live(provider, [TEXT], voice=mock_server.voice, model="eleven_v4").pcm == synthesize_pcm(TEXT)
    assert_schema(elevenlabs_types.TextToDialogueWebsocketClientMessage, mock_server.events)
    assert_schema(elevenlabs_types.TextToDialogueWebsocketAudioChunk, mock_server.sent_events[:-1])
    assert_schema(elevenlabs_types.TextToDialogueWebsocketFinal, mock_server.sent_events[-1:])
