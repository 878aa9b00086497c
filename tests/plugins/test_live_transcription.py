"""Conformance tests for `transcribe_stream`."""

import threading

import pytest

from isobooth import ProviderError
from tests.plugins.mock_servers.base import TRANSCRIPT
from tests.plugins.mock_servers.live import UTTERANCES
from tests.plugins.support import capture_failure, split_frames, synthesize_utterances, transcribe_live
from tests.support.polling import wait_until

TIMED_PROTOCOLS = [("deepgram", None), ("deepgram", "flux-general-en"), ("elevenlabs", None), ("assemblyai", None)]
every_protocol = pytest.mark.parametrize(
    ("name", "model"), [*TIMED_PROTOCOLS, ("openai", None), ("assemblyai", "universal-streaming-english")]
)
FRAMES = split_frames(synthesize_utterances(3))


def get_final_texts(events):
    return [event.text for event in events if event.is_final]


@every_protocol
@pytest.mark.parametrize("rate", [8000, 44100])
def test_each_utterance_has_partial_and_one_final_result(provider, mock_server, model, rate):
    frames = split_frames(synthesize_utterances(3, rate))
    events, transcript = transcribe_live(provider, frames, rate, model=model)
    assert (events[0].text, events[0].is_final) == ("Good", False)
    assert get_final_texts(events) == list(UTTERANCES)
    assert transcript.text == " ".join(UTTERANCES)
    assert transcript.billed_seconds == pytest.approx(6.6, abs=0.01)
    assert [parsed.method for parsed in mock_server.requests] == ["GET"]


@pytest.mark.parametrize(("name", "rate"), [("deepgram", 22050), ("openai", 24000), ("elevenlabs", 16000)])
def test_vendor_receives_exact_audio(provider, mock_server, rate):
    pcm = synthesize_utterances(2, rate)
    _, transcript = transcribe_live(provider, split_frames(pcm), rate)
    assert (bytes(mock_server.live_audio), transcript.language) == (pcm, "de")


@every_protocol
def test_final_result_arrives_before_input_ends(provider, model):
    has_result = threading.Event()

    def generate_frames():
        yield from split_frames(synthesize_utterances(1) + bytes(48000))
        assert has_result.wait(10)

    with provider.transcribe_stream(generate_frames(), sample_rate=16000, model=model) as stream:
        for event in stream:
            if event.is_final:
                has_result.set()
    assert stream.transcript.text == UTTERANCES[0]


@pytest.mark.parametrize(("name", "model"), TIMED_PROTOCOLS)
def test_words_are_timed_from_start_of_audio(provider, model):
    _, transcript = transcribe_live(provider, FRAMES, model=model, word_timestamps=True)
    assert not transcript.words_estimated
    assert [word.text for word in transcript.words] == transcript.text.split()
    assert [word.start_seconds for word in transcript.words[::2]] == pytest.approx([0, 2.7, 5.4], abs=0.02)
    assert transcript.words[0].confidence == pytest.approx(0.9)


@pytest.mark.parametrize("name", ["deepgram", "elevenlabs", "assemblyai"])
def test_live_words_have_speakers(provider):
    _, transcript = transcribe_live(provider, FRAMES, diarize=True)
    assert transcript.text == " ".join(UTTERANCES)
    assert len({word.speaker for word in transcript.words} - {None}) == 2


@every_protocol
@pytest.mark.parametrize("frames", [[], [bytes(32000)]], ids=["no audio", "silence"])
def test_input_without_speech_has_no_results(provider, model, frames):
    events, transcript = transcribe_live(provider, frames, model=model)
    assert (events, transcript.text) == ([], "")


@pytest.mark.parametrize("name", ["openai", "elevenlabs"])
def test_audio_that_detector_misses_is_committed(provider):
    # A constant level is not speech to the host's detector, but it is to the mock.
    assert transcribe_live(provider, [(200).to_bytes(2, "little") * 16000])[1].text == UTTERANCES[0]


@every_protocol
@pytest.mark.parametrize("fault", ["close", "drop"])
def test_disconnect_is_unavailable_after_final_results(provider, mock_server, model, fault):
    mock_server.socket_fault = fault
    has_failed = threading.Event()

    def generate_frames():
        yield from split_frames(synthesize_utterances(1) + bytes(48000))
        while not has_failed.wait(0.02):
            yield bytes(640)

    events = []
    stream = provider.transcribe_stream(generate_frames(), sample_rate=16000, model=model)
    with pytest.raises(ProviderError) as caught, stream:
        events.extend(stream)
    has_failed.set()
    assert (get_final_texts(events), caught.value.kind) == ([UTTERANCES[0]], "unavailable")


@every_protocol
def test_closing_stream_closes_vendor_connection(provider, mock_server, model):
    def generate_frames():
        yield from FRAMES[:20]
        while not mock_server.client_disconnected.wait(0.02):
            yield bytes(640)

    with provider.transcribe_stream(generate_frames(), sample_rate=16000, model=model) as stream:
        next(iter(stream))
    assert mock_server.client_disconnected.wait(10)


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [("deepgram", "type", "KeepAlive"), ("elevenlabs", "audio_base_64", ""), ("assemblyai", "type", "KeepAlive")],
)
def test_idle_socket_receives_keep_alive(provider, mock_server, monkeypatch, field, value):
    monkeypatch.setattr("isobooth_bridge.live_audio.KEEP_ALIVE_SECONDS", 0.05)

    def generate_frames():
        yield FRAMES[0]
        wait_until(lambda: any(event[field] == value for event in mock_server.events))
        yield from FRAMES[1:]

    assert transcribe_live(provider, generate_frames())[1].text == " ".join(UTTERANCES)


@every_protocol
def test_invalid_key_is_rejected(create_provider, model):
    provider = create_provider(apiKey="wrong-9876543210zyxwvutsrqponmlk")
    assert capture_failure(transcribe_live, provider, FRAMES, model=model).kind == "keyRejected"


@every_protocol
@pytest.mark.parametrize("message", ["<html>", b"\0\1"])
def test_malformed_message_is_unavailable(provider, mock_server, model, message):
    mock_server.initial_messages = [message]
    error = capture_failure(transcribe_live, provider, FRAMES, model=model)
    assert (error.kind, "malformed response" in str(error)) == ("unavailable", True)


@pytest.mark.parametrize(
    ("name", "message", "kind"),
    [
        ("deepgram", {"type": "Error", "variant": "SchemaError", "description": "No."}, "requestRejected"),
        ("deepgram", {"type": "Error", "code": "INTERNAL_SERVER_ERROR", "description": "No."}, "unavailable"),
        ("openai", {"type": "error", "error": {"code": "insufficient_quota", "message": "No."}}, "noCredit"),
        ("openai", {"type": "error", "error": {"code": "invalid_api_key", "message": "No."}}, "keyRejected"),
        (
            "openai",
            {"type": "error", "error": {"type": "invalid_request_error", "code": "session_expired", "message": "No."}},
            "unavailable",
        ),
        ("elevenlabs", {"message_type": "auth_error", "error": "No."}, "keyRejected"),
        ("elevenlabs", {"message_type": "quota_exceeded", "error": "No."}, "noCredit"),
        ("elevenlabs", {"message_type": "rate_limited", "error": "No."}, "rateLimited"),
        ("elevenlabs", {"message_type": "unaccepted_terms", "error": "No."}, "requestRejected"),
        ("elevenlabs", {"message_type": "queue_overflow", "error": "No."}, "unavailable"),
        ("assemblyai", {"type": "Error", "error_code": 3006, "error": "No."}, "requestRejected"),
        ("assemblyai", {"type": "Error", "error_code": 3009, "error": "No."}, "rateLimited"),
        ("assemblyai", {"type": "Error", "error_code": 3005, "error": "No."}, "unavailable"),
    ],
)
def test_error_message_maps_to_kind(provider, mock_server, message, kind):
    mock_server.initial_messages = [message]
    error = capture_failure(transcribe_live, provider, FRAMES)
    assert (error.kind, str(error).endswith("No.")) == (kind, True)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("deepgram", {"model": "whisper-large"}),
        ("openai", {"model": "whisper-1"}),
        ("openai", {"diarize": True}),
        ("elevenlabs", {"model": "scribe_v2"}),
        ("azure", {}),
        ("cartesia", {}),
        ("google", {}),
        ("assemblyai", {"model": "universal-2"}),
        ("openai-compatible", {}),
        ("openai-voice", {}),
    ],
)
def test_model_without_socket_transcribes_each_utterance(provider, mock_server, options):
    events, _ = transcribe_live(provider, FRAMES, **options)
    assert get_final_texts(events) == [TRANSCRIPT] * 3
    assert len(mock_server.clips) == 3


@pytest.mark.parametrize("name", ["deepgram"])
def test_flux_rejects_diarize(provider):
    error = capture_failure(transcribe_live, provider, FRAMES, model="flux-general-en", diarize=True)
    assert (error.kind, str(error)) == ("requestRejected", "model flux-general-en cannot diarize; use nova-3")


@pytest.mark.parametrize("name", ["openai"])
def test_results_completed_out_of_order_are_emitted_in_order(provider, mock_server):
    mock_server.swaps_results = True
    events, _ = transcribe_live(provider, split_frames(synthesize_utterances(2)))
    assert get_final_texts(events) == list(UTTERANCES[:2])


@pytest.mark.parametrize("name", ["openai"])
def test_close_reason_maps_to_kind(provider, mock_server):
    mock_server.handshake_error = (None, "insufficient_quota.insufficient_quota")
    assert capture_failure(transcribe_live, provider, FRAMES).kind == "noCredit"


@pytest.mark.parametrize("name", ["elevenlabs"])
def test_committed_text_is_final_without_words(provider, mock_server):
    mock_server.sends_live_words = False
    assert get_final_texts(transcribe_live(provider, FRAMES)[0]) == list(UTTERANCES)


@pytest.mark.parametrize("name", ["elevenlabs"])
def test_automatic_commit_does_not_end_call_early(provider):
    events, _ = transcribe_live(provider, split_frames(synthesize_utterances(2, pause_seconds=80), 32000))
    assert get_final_texts(events) == list(UTTERANCES[:2])
