import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from isobooth.service import websocket_session
from tests.support.platform import PCM, add_provider, create_response_handler
from tests.support.polling import wait_until
from tests.support.serving import (
    BlockingHandler,
    connect_websocket,
    get_slots_in_use,
    receive_until,
    send_message,
)

SPEECH_PATH, TRANSCRIPTION_PATH = "/api/speech/stream", "/api/transcriptions/stream"
SPEECH_START = {"model": "main/tts", "voice": "ann"}


def receive_error(websocket):
    """Returns the `error` object of the last message, and the close code."""
    error = receive_until(websocket, "error")[-1]["error"]
    with pytest.raises(ConnectionClosed):
        websocket.recv(30)
    return error, websocket.close_code


def join_audio(messages):
    return b"".join(message for message in messages if isinstance(message, bytes))


def test_first_sentence_has_audio_and_words_before_the_text_ends(origin, token, vendor, populated_registry):
    vendor.add_handler("POST", "/speak", create_response_handler())
    with connect_websocket(origin, SPEECH_PATH, token) as websocket:
        send_message(websocket, "start", **SPEECH_START, instructions="Warm")
        for text in ("Hello [hap", "py] there, my good friend", ". Good", "bye for "):
            send_message(websocket, "text", text=text)
        started, *first_messages = receive_until(websocket, "words")
        assert join_audio(first_messages) == PCM
        send_message(websocket, "text", text="now.")
        send_message(websocket, "end")
        *later_messages, done = receive_until(websocket, "done")
    words = [
        word for message in first_messages + later_messages if isinstance(message, dict) for word in message["words"]
    ]
    assert (words, len(words), join_audio(later_messages)) == (done["words"], 8, PCM)
    assert words[4]["end_seconds"] <= 1 <= words[5]["start_seconds"]
    assert ([cue["name"] for cue in done["cues"]], done["receipt"]["ignored_options"]) == (["happy"], ["instructions"])
    (record,) = populated_registry.account().usage.recent()
    assert (record.outcome, record.audio_seconds, record.request_id) == ("ok", 2, started["request_id"])
    assert started["request_id"] == websocket.response.headers["x-request-id"]


def test_whole_input_is_one_vendor_request(origin, token, vendor):
    vendor.add_handler("POST", "/speak", create_response_handler())
    with connect_websocket(origin, SPEECH_PATH, token) as websocket:
        send_message(websocket, "start", **SPEECH_START, input="This is one sentence. This is another one.")
        assert join_audio(receive_until(websocket, "done")) == PCM
    assert len(vendor.requests) == 1


def test_close_behind_unread_text_cancels_the_call(origin, token, client, vendor, populated_registry):
    handler = BlockingHandler(PCM)
    vendor.add_handler("POST", "/speak", handler.handle_request)
    with connect_websocket(origin, SPEECH_PATH, token, max_queue=None) as websocket:
        send_message(websocket, "start", **SPEECH_START)
        for _ in range(500):
            send_message(websocket, "text", text="This is a sentence. ")
        wait_until(lambda: handler.request_count)
    assert websocket.close_code == 1000
    wait_until(lambda: handler.disconnect_count and get_slots_in_use(client) == 0)
    (record,) = populated_registry.account().usage.recent()
    assert (record.outcome, record.characters < 1000) == ("cancelled", True)


def test_live_transcription_sends_partial_and_final_results(live_plugin, origin, token, populated_registry):
    with connect_websocket(origin, TRANSCRIPTION_PATH, token) as websocket:
        send_message(websocket, "start", model="main/stt", sample_rate=16_000)
        results = []
        for _ in range(3):
            websocket.send(bytes(16_000))
            results.append(receive_until(websocket, "transcript")[-1])
        send_message(websocket, "end")
        *last_results, done = receive_until(websocket, "done")
    assert [(result["text"], result["is_final"]) for result in results + last_results] == [
        ("at0.5", False),
        ("at0.5 at1", True),
        ("at1.5", False),
        ("at1.5", True),
    ]
    assert (done["text"], done["clip_seconds"]) == ("at0.5 at1 at1.5", 1.5)
    assert "00:00:01,000 --> 00:00:01,500\nat1.5" in done["srt"]
    assert populated_registry.account().usage.recent()[0].audio_seconds == 1.5


@pytest.mark.parametrize("path", [SPEECH_PATH, TRANSCRIPTION_PATH, "/v1/realtime?intent=transcription", "/healthz"])
def test_handshake_requires_token(origin, token, path):
    with pytest.raises(InvalidStatus, match="401") as exc_info:
        connect_websocket(origin, f"{path}{'&' if '?' in path else '?'}token={token}").close()
    assert b"invalidToken" in exc_info.value.response.body


def test_browser_authenticates_with_subprotocols(origin, token, other_client, populated_registry, vendor):
    add_provider(populated_registry, "theirs", account="other")
    vendor.add_handler("POST", "/speak", create_response_handler())

    def connect_as_browser(token):
        subprotocols = ["isobooth", f"isobooth-token.{token}", "isobooth-account.other"]
        return connect_websocket(origin, SPEECH_PATH, subprotocols=subprotocols)

    with connect_as_browser(populated_registry.tokens.new(operator=True).token) as websocket:
        send_message(websocket, "start", model="theirs/tts", voice="ann", input="Hello")
        assert (join_audio(receive_until(websocket, "done")), websocket.subprotocol) == (PCM, "isobooth")
    for rejected_token, expected_code in ((token, "operatorOnly"), ("ib_wrong", "invalidToken")):
        with connect_as_browser(rejected_token) as websocket:
            error, close_code = receive_error(websocket)
            assert (error["code"], close_code) == (expected_code, 1008)


@pytest.mark.parametrize("options", [{"account_slots": 1}])
def test_open_socket_holds_a_slot(origin, token, client):
    with connect_websocket(origin, SPEECH_PATH, token):
        assert "account_slots=1" in client.get("/api/providers").json()["error"]["message"]
        assert client.get("/api/me").status_code == 200
        with pytest.raises(InvalidStatus, match="429"):
            connect_websocket(origin, SPEECH_PATH, token).close()
    wait_until(lambda: get_slots_in_use(client) == 0)


@pytest.mark.parametrize("options", [{"upload_seconds": 0.2}])
def test_silent_socket_times_out(origin, token):
    with connect_websocket(origin, SPEECH_PATH, token) as websocket:
        assert receive_error(websocket)[0]["message"] == "first message timed out (upload_seconds=0.2)"


def test_revoked_token_ends_a_live_call(live_plugin, origin, populated_registry, monkeypatch):
    monkeypatch.setattr(websocket_session, "TOKEN_CHECK_SECONDS", 0.05)
    new_token = populated_registry.tokens.new()
    with connect_websocket(origin, TRANSCRIPTION_PATH, new_token.token) as websocket:
        send_message(websocket, "start", model="main/stt", sample_rate=16_000)
        websocket.send(bytes(16_000))
        receive_until(websocket, "transcript")
        populated_registry.tokens.revoke(new_token.id)
        assert receive_error(websocket)[0]["code"] == "invalidToken"
    assert populated_registry.account().usage.recent()[0].outcome == "cancelled"


@pytest.mark.parametrize(
    ("messages", "expected_message"),
    [
        (["{"], "must be a JSON object"),
        (["[" * 10_000], "must be a JSON object"),
        ([b"audio"], 'of type "start"'),
        (['{"type": "start", "model": "main/tts"}'], "voice: Field required"),
        (['{"type": "start", "model": "none/tts", "voice": "ann"}'], "none"),
        (['{"type": "start", "model": "main/tts", "voice": "ann", "speed": 9}'], "from 0.25 to 4"),
        (['{"type": "start", "model": "main/tts", "voice": "ann"}', '{"type": "text", "text": 5}'], "text: Input"),
        (['{"type": "start", "model": "main/tts", "voice": "ann"}', b"audio"], "not a binary message"),
        (['{"a": [' + "0," * 10_000 + "0]}"], "too many values"),
    ],
    ids=range(9),
)
def test_invalid_message_closes_with_reason(origin, token, messages, expected_message):
    with connect_websocket(origin, SPEECH_PATH, token) as websocket:
        for message in messages:
            websocket.send(message)
        error, close_code = receive_error(websocket)
    assert (expected_message in error["message"], close_code) == (True, 1008)
