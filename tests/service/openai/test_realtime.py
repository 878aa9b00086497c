"""Drives /v1/realtime with OpenAI's SDK, and validates each event against the SDK's schema."""

import base64

import pytest
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter
from websockets.exceptions import ConnectionClosed, InvalidStatus

from isobooth import Limits
from isobooth.audio.voice_activity import SpeechClassifier
from tests.support.platform import PCM, create_response_handler, install_plugin
from tests.support.polling import wait_until

pytestmark = pytest.mark.usefixtures("live_plugin")

EVENT_SCHEMA = TypeAdapter(RealtimeServerEvent)
HALF_SECOND = base64.b64encode(bytes(24_000)).decode()


def receive_events(connection, last_name):
    """Returns the events up to the first whose type ends in `last_name`."""
    events = []
    while not events or not events[-1].type.endswith((last_name, "error")):
        events.append(EVENT_SCHEMA.validate_json(connection.recv_bytes()))
    assert events[-1].type.endswith(last_name), events[-1]
    return events


def list_names(events):
    return [event.type.rpartition(".")[2] for event in events]


def update_session(connection, **audio_input):
    connection.session.update(session={"type": "transcription", "audio": {"input": audio_input}})
    return receive_events(connection, "session.updated")[-1]


def append_audio(connection, audio=HALF_SECOND):
    connection.input_audio_buffer.append(audio=audio)
    return receive_events(connection, "delta")


@pytest.fixture
def connection(sdk):
    with sdk.realtime.connect(extra_query={"intent": "transcription"}) as connection:
        assert list_names(receive_events(connection, "created")) == ["created"]
        yield connection


def test_each_commit_is_one_item_and_one_usage_record(connection, populated_registry):
    update_session(connection, transcription={"model": "stt", "languages": ["en"]}, turn_detection=None)
    previous_item_id = None
    for _ in range(2):
        deltas = [event for _ in range(3) for event in append_audio(connection)]
        connection.input_audio_buffer.commit()
        committed, completed = receive_events(connection, "completed")
        assert "".join(event.delta for event in deltas) == completed.transcript == "at0.5 at1 at1.5"
        assert {event.item_id for event in (*deltas, committed)} == {completed.item_id} != {previous_item_id}
        assert (committed.previous_item_id, completed.usage.seconds) == (previous_item_id, 1.5)
        previous_item_id = completed.item_id
    records = populated_registry.account().usage.recent()
    assert [(record.outcome, record.audio_seconds) for record in records] == [("ok", 1.5)] * 2


def test_turn_detection_completes_items_without_a_commit(connection):
    update_session(connection, transcription={"model": "main/stt"})
    for expected_transcript, expected_start_ms in (("at0.5 at1", 0), ("at1.5 at2", 1000)):
        events = append_audio(connection) + append_audio(connection) + receive_events(connection, "completed")
        assert list_names(events) == ["speech_started", "delta", "speech_stopped", "committed", "delta", "completed"]
        assert (events[0].audio_start_ms, events[2].audio_end_ms) == (expected_start_ms, expected_start_ms + 1000)
        assert events[-1].transcript == expected_transcript
    connection.input_audio_buffer.commit()
    assert receive_events(connection, "completed")[-1].transcript == ""


@pytest.mark.parametrize("audio_type", ["audio/pcmu", "audio/pcma"])
def test_g711_is_decoded_at_8_khz(connection, audio_type):
    update_session(connection, transcription={"model": "main/stt"}, format={"type": audio_type})
    assert append_audio(connection, base64.b64encode(bytes(2000)).decode())[-1].delta == "at0.25"


def test_clear_cancels_the_call_and_drops_its_text(connection, populated_registry):
    update_session(connection, transcription={"model": "main/stt"}, turn_detection=None)
    append_audio(connection)
    connection.input_audio_buffer.clear()
    assert list_names(receive_events(connection, "cleared")) == ["cleared"]
    append_audio(connection)
    connection.input_audio_buffer.commit()
    assert receive_events(connection, "completed")[-1].transcript == "at0.5"
    assert [record.outcome for record in populated_registry.account().usage.recent()] == ["ok", "cancelled"]


def test_update_merges_settings_and_names_ignored_ones(connection):
    update_session(connection, transcription={"model": "main/stt"})
    updated = update_session(connection, transcription={"prompt": "Hi", "delay": "low"}, noise_reduction={})
    transcription = updated.session.audio.input.transcription
    assert (transcription.model, transcription.prompt) == ("main/stt", "Hi")
    assert updated.ignored == ["delay", "noise_reduction"]


@pytest.mark.parametrize(
    ("event", "expected_message"),
    [
        ({"type": "input_audio_buffer.commit"}, "buffer is empty"),
        ({"type": "input_audio_buffer.append", "audio": "!"}, "base64"),
        ({"type": "response.create"}, "unsupported event type='response.create'"),
        ({"type": "session.update", "session": {"type": "realtime"}}, "'transcription'"),
        ({"type": "session.update", "session": {"audio": {"input": {"transcription": {"model": "nope"}}}}}, "nope"),
    ],
)
def test_invalid_event_leaves_the_session_open(connection, event, expected_message):
    update_session(connection, transcription={"model": "main/stt"})
    connection.send(event)
    assert expected_message in receive_events(connection, "error")[-1].error.message
    assert append_audio(connection)[-1].delta == "at0.5"


def test_failed_call_fails_the_item_and_closes(connection, populated_registry):
    update_session(connection, transcription={"model": "main/stt", "prompt": "fail"})
    connection.input_audio_buffer.append(audio=HALF_SECOND)
    events = receive_events(connection, "error")
    assert (list_names(events), {event.error.code for event in events}) == (["failed", "error"], {"noCredit"})
    with pytest.raises(ConnectionClosed, match="noCredit"):
        connection.recv()
    wait_until(lambda: populated_registry.account().providers.get("main").banner)


def test_plugin_without_streaming_gets_only_the_utterances(connection, populated_registry, source, vendor, monkeypatch):
    install_plugin(populated_registry, source)
    vendor.add_handler("POST", "/listen", create_response_handler(b'"heard"'))
    # The sample audio is not speech, so loudness replaces the voice activity model.
    monkeypatch.setattr(SpeechClassifier, "classify_frame", lambda self, frame, level: float(level > 0.01))
    update_session(connection, transcription={"model": "main/stt"})
    for turn_start_ms in (0, 7000):
        connection.input_audio_buffer.append(audio=base64.b64encode(bytes(144_000) + PCM + bytes(144_000)).decode())
        started, stopped, *_, completed = receive_events(connection, "completed")
        assert completed.transcript == "heard"
        assert (started.audio_start_ms, stopped.audio_end_ms) == pytest.approx(
            (turn_start_ms + 3000, turn_start_ms + 4000), abs=800
        )
    assert len(vendor.requests) == 2


@pytest.mark.parametrize("options", [{"limits": Limits(session_seconds=1)}])
def test_idle_session_expires(connection):
    assert receive_events(connection, "error")[-1].error.code == "sessionExpired"


def test_conversation_session_is_rejected(sdk):
    with pytest.raises(InvalidStatus, match="400") as exc_info, sdk.realtime.connect(model="gpt-realtime"):
        pass
    assert b"intent=transcription" in exc_info.value.response.body
