"""Conformance tests for `speak_stream` with incremental text."""

import itertools
import threading

import pytest

from isobooth import ProviderError
from tests.plugins.mock_servers.base import synthesize_pcm
from tests.plugins.support import capture_failure, speak_live

AURA, FLUX = {"voice": "aura-2-thalia-en"}, {"voice": "flux-alexis-en"}
ELEVEN, DIALOGUE = {"voice": "21m00Tcm4"}, {"voice": "21m00Tcm4", "model": "eleven_v4"}
AZURE = {"voice": "en-US-JennyNeural"}
CARTESIA = {"voice": "f786b574-0000"}
TIMED_PROTOCOLS = [("elevenlabs", ELEVEN), ("elevenlabs", DIALOGUE), ("azure", AZURE), ("cartesia", CARTESIA)]
every_protocol = pytest.mark.parametrize(
    ("name", "options"),
    [("deepgram", AURA), ("deepgram", FLUX), *TIMED_PROTOCOLS],
)
SENTENCES = ["Good morning to you all.", "Is this the second one?", "Yes, and here is the third."]
TEXT = " ".join(SENTENCES)


def split_tokens(text):
    return [text[start : start + 3] for start in range(0, len(text), 3)]


def join_audio(texts):
    return b"".join(map(synthesize_pcm, texts))


@every_protocol
def test_sentences_share_one_socket(provider, mock_server, options):
    speech = speak_live(provider, split_tokens(TEXT), **options)
    assert (mock_server.input_texts, speech.pcm) == (SENTENCES, join_audio(SENTENCES))
    assert [parsed.method for parsed in mock_server.requests] == ["GET"]
    assert speech.receipt.characters == sum(map(len, SENTENCES))


@pytest.mark.parametrize("name", ["openai", "openai-compatible", "openai-voice", "google", "polly", "assemblyai"])
def test_vendor_without_incremental_text_speaks_each_sentence(provider, mock_server):
    assert speak_live(provider, split_tokens(TEXT), voice=mock_server.voice).pcm == join_audio(SENTENCES)


@every_protocol
def test_audio_arrives_before_input_ends(provider, options):
    has_audio = threading.Event()

    def generate_tokens():
        yield f"{SENTENCES[0]} Then "
        assert has_audio.wait(10)
        yield "more."

    with provider.speak_stream(generate_tokens(), **options) as stream:
        for _ in stream:
            has_audio.set()
    assert stream.speech.pcm == join_audio([SENTENCES[0], "Then more."])


@pytest.mark.parametrize(("name", "options"), TIMED_PROTOCOLS)
def test_words_are_timed_from_start_of_stream(provider, options):
    speech = speak_live(provider, split_tokens(TEXT), **options)
    assert not speech.words_estimated
    assert [word.text.strip(",.?") for word in speech.words] == [word.strip(",.?") for word in TEXT.split()]
    assert [speech.words[index].start_seconds for index in (1, 5, 10)] == pytest.approx([0.05, 0.24, 0.47])


@every_protocol
def test_long_input_continues_on_new_sockets(provider, mock_server, options):
    sentences = [f"This is sentence number {number} of many." for number in range(90)]
    assert speak_live(provider, [f"{sentence} " for sentence in sentences], **options).pcm == join_audio(sentences)


@every_protocol
def test_interruption_closes_socket_with_few_sentences_sent(provider, mock_server, options):
    sentence = "This sentence is long enough to fill the buffers " * 8 + "on its way. "
    with provider.speak_stream(itertools.repeat(sentence, 50), **options) as stream:
        next(iter(stream))
        assert not mock_server.client_disconnected.wait(0.3)
    assert mock_server.client_disconnected.wait(10)
    assert len(mock_server.input_texts) <= 3


@every_protocol
@pytest.mark.parametrize("fault", ["close", "drop"])
def test_disconnect_is_unavailable_after_received_audio(provider, mock_server, options, fault):
    mock_server.socket_fault = fault
    has_failed = threading.Event()

    def generate_tokens():
        yield f"{SENTENCES[0]} Then "
        has_failed.wait(10)

    chunks = []
    with pytest.raises(ProviderError) as caught, provider.speak_stream(generate_tokens(), **options) as stream:
        chunks.extend(stream)
    has_failed.set()
    assert (b"".join(chunks), caught.value.kind) == (synthesize_pcm(SENTENCES[0]), "unavailable")


@every_protocol
def test_stage_direction_alone_sends_no_text(provider, mock_server, options):
    assert (speak_live(provider, ["[shr", "ugs]"], **options).pcm, mock_server.input_texts) == (b"", [])


@every_protocol
def test_invalid_key_is_rejected(create_provider, options):
    provider = create_provider(apiKey="wrong-9876543210zyxwvutsrqponmlk")
    assert capture_failure(speak_live, provider, [TEXT], **options).kind == "keyRejected"


@every_protocol
def test_malformed_message_is_unavailable(provider, mock_server, options):
    mock_server.initial_messages = ["<html>"]
    error = capture_failure(speak_live, provider, [TEXT], **options)
    assert (error.kind, "malformed response" in str(error)) == ("unavailable", True)


@pytest.mark.parametrize("name", ["azure"])
def test_idle_session_ends_and_next_text_starts_another(provider, mock_server):
    def generate_tokens():
        yield f"{SENTENCES[0]} Then "
        assert mock_server.client_disconnected.wait(20)
        yield "more."

    speech = speak_live(provider, generate_tokens(), **AZURE)
    assert (speech.pcm, len(mock_server.requests)) == (join_audio([SENTENCES[0], "Then more."]), 2)
    assert speech.words[5].start_seconds == pytest.approx(0.24)


@pytest.mark.parametrize(("name", "options"), [("deepgram", FLUX), ("azure", AZURE), ("cartesia", CARTESIA)])
def test_pause_cue_becomes_silence(provider, options):
    speech = speak_live(provider, split_tokens("Wait [pause] for it."), **options)
    assert speech.pcm == synthesize_pcm("Wait") + bytes(24000) + synthesize_pcm("for it.")


@pytest.mark.parametrize("name", ["azure"])
def test_style_lasts_until_next_mood(provider, mock_server):
    speak_live(provider, split_tokens("So it is. [happy] Yes. We won. [neutral] Bye."), speed=1.25, **AZURE)
    inputs = [event["body"]["synthesis"]["input"] for event in mock_server.events if "context" in event["Path"]]
    assert [(voice.get("style"), voice["rate"]) for voice in inputs] == [
        (style, "+25.00%") for style in (None, "cheerful", None)
    ]


@pytest.mark.parametrize("name", ["azure"])
def test_close_code_for_invalid_payload_is_rejection(provider):
    error = capture_failure(speak_live, provider, [TEXT], voice="en-US-NobodyNeural")
    assert (error.kind, str(error).endswith("Unsupported voice")) == ("requestRejected", True)


@pytest.mark.parametrize("name", ["elevenlabs"])
def test_tag_across_messages_is_not_a_word(provider, mock_server):
    speech = speak_live(provider, split_tokens("Hi [long pause] you [laughing] two."), **DIALOGUE)
    assert mock_server.input_texts == ["Hi [long pause] you [laughs] two."]
    assert ([word.text for word in speech.words], speech.words_estimated) == (["Hi", "you", "two."], False)


@pytest.mark.parametrize("name", ["elevenlabs"])
def test_messages_without_alignment_yield_estimated_words(provider, mock_server):
    mock_server.edit_lines = lambda events: [event | {"alignment": None} for event in events]
    speech = speak_live(provider, [TEXT], timeout=10, **ELEVEN)
    assert (speech.pcm, speech.words_estimated) == (join_audio(SENTENCES), True)


@pytest.mark.parametrize("name", ["elevenlabs"])
def test_session_without_audio_is_unavailable(provider, mock_server):
    mock_server.edit_lines = lambda events: []
    error = capture_failure(speak_live, provider, ["Hello."], **ELEVEN)
    assert (error.kind, str(error)) == ("unavailable", "the vendor sent no audio")


@pytest.mark.parametrize("name", ["elevenlabs"])
@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("invalid_api_key", "keyRejected"),
        ("quota_exceeded", "noCredit"),
        ("too_many_concurrent_requests", "rateLimited"),
        ("voice_id_does_not_exist", "requestRejected"),
        ("input_timeout_exceeded", "unavailable"),
    ],
)
def test_error_message_maps_to_kind(provider, mock_server, code, kind):
    mock_server.initial_messages = [{"error": code, "message": "No.", "code": 1008}]
    assert capture_failure(speak_live, provider, [TEXT], **ELEVEN).kind == kind
