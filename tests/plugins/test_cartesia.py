"""Cartesia's emotions, word times and voice pages, and its SDK against the same mock server."""

import pytest
from cartesia import Cartesia
from cartesia.types import GenerationRequest

from tests.plugins.mock_servers.base import KEY, TRANSCRIPT, synthesize_pcm
from tests.plugins.support import assert_requests_equal, capture_failure, get_unknown_fields, speak_live

# The SDK opens its socket in a way that websockets has deprecated.
pytestmark = [
    pytest.mark.parametrize("name", ["cartesia"]),
    pytest.mark.filterwarnings("ignore:connect:DeprecationWarning"),
]
VOICE = "f786b574-0000"
TEXT = "Grüße & “quotes”, twice over."
GENERATION = {
    "model_id": "sonic-3.5",
    "transcript": TEXT,
    "voice": {"mode": "id", "id": VOICE},
    "language": "de",
    "output_format": {"container": "raw", "encoding": "pcm_s16le", "sample_rate": 24000},
    "generation_config": {"speed": 1.2, "emotion": "anxious"},
    "add_timestamps": True,
}


@pytest.fixture
def sdk(server, sdk_environment):
    with Cartesia(api_key=KEY, base_url=server.origin, max_retries=0, _strict_response_validation=True) as sdk:
        yield sdk


def test_cues_become_emotions_and_breaks_that_are_not_words(provider, mock_server):
    speech = provider.speak("[happy] We won. [pause] Or [sad] not.", voice=VOICE)
    assert mock_server.requests[0].body["generation_config"] == {"emotion": "happy"}
    assert mock_server.input_texts == ['We won. <break time="500ms"/>Or <emotion value="sad"/>not.']
    assert ([word.text for word in speech.words], speech.words_estimated) == (["We", "won.", "Or", "not."], False)


def test_legacy_model_gets_no_emotion(provider, mock_server):
    provider.speak("[happy] Yes. [sad] No.", voice=VOICE, model="sonic-2")
    assert ("generation_config" in mock_server.requests[0].body, mock_server.input_texts) == (False, ["Yes. No."])


@pytest.mark.parametrize("text", ['Use <break time="9s"/> or </SPELL>.', 'Use <[laughs]break time="9s"/> now.'])
def test_tag_in_text_is_not_sent_as_tag(provider, mock_server, text):
    provider.speak(text, voice=VOICE)
    speak_live(provider, [text], voice=VOICE)
    assert [("break time" in text, "<" in text) for text in mock_server.input_texts] == [(True, False)] * 2


def test_incremental_emotion_lasts_until_next_mood(provider, mock_server):
    speak_live(provider, ["So it is. [happy] Yes, we won. It is ours now. [neutral] Bye."], voice=VOICE)
    emotions = [event.get("generation_config", {}).get("emotion") for event in mock_server.events]
    assert emotions == [None, "happy", "happy", "neutral"]


def test_error_event_has_kind_of_its_status(provider):
    errors = [capture_failure(provider.speak, "Hi.", voice="x"), capture_failure(speak_live, provider, "Hi", voice="x")]
    message = "Cartesia reported an error (voice_not_found): No such voice."
    assert [(error.kind, str(error)) for error in errors] == [("requestRejected", message)] * 2


def test_response_without_done_event_is_unavailable(provider, mock_server):
    mock_server.edit_events = lambda events: events[:-1]
    assert capture_failure(provider.speak, TEXT, voice=VOICE).kind == "unavailable"


def test_mine_lists_owned_voices(provider):
    assert [(voice.name, voice.gender) for voice in provider.voices(mine=True).voices] == [("Speaker 007", "neutral")]


def test_sdk_pages_through_same_voices(sdk, provider, mock_server):
    sdk_ids = [voice.id for voice in sdk.voices.list(limit=100, q="speaker")]
    first = provider.voices(search="speaker")
    second = provider.voices(search="speaker", cursor=first.next_cursor)
    assert ([voice.id for voice in (*first.voices, *second.voices)], second.next_cursor) == (sdk_ids, None)
    assert mock_server.requests[2:] == mock_server.requests[:2]


def test_sdk_sends_same_speech_request(sdk, provider, mock_server):
    events = list(sdk.tts.generate_sse(**GENERATION))
    assert b"".join(event.audio for event in events if event.type == "chunk") == synthesize_pcm(TEXT)
    provider.speak(f"[nervous] {TEXT}", voice=VOICE, language="de-AT", speed=1.2)
    assert_requests_equal(mock_server)


def test_sdk_sends_same_socket_message(sdk, provider, mock_server):
    with sdk.tts.websocket_connect() as socket:
        socket.send(GenerationRequest(**GENERATION, context_id="sentence-0"))
        events = [socket.recv()]
        while not events[-1].done:
            events.append(socket.recv())
    assert (events[-2].word_timestamps.words, get_unknown_fields(events)) == (TEXT.split(), [])
    speak_live(provider, [f"[nervous] {TEXT}"], voice=VOICE, language="de", speed=1.2)
    assert_requests_equal(mock_server)
    assert mock_server.events[1] == mock_server.events[0]


def test_sdk_sends_same_transcription_request(sdk, provider, mock_server, clip):
    file = ("audio.wav", clip, "audio/wav")
    result = sdk.stt.transcribe(file=file, model="ink-whisper", language="tl", timestamp_granularities=["word"])
    assert (result.text, get_unknown_fields(result)) == (TRANSCRIPT, [])
    provider.transcribe(clip, language="fil-PH", word_timestamps=True)
    assert_requests_equal(mock_server)
