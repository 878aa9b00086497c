import json

import pytest

from tests.plugins.mock_servers.base import synthesize_pcm
from tests.plugins.mock_servers.elevenlabs import VOICES
from tests.plugins.support import capture_failure, list_all_voices

VOICE = "21m00Tcm4"


@pytest.fixture
def name():
    return "elevenlabs"


def get_word_timings(speech):
    assert not speech.words_estimated
    return [(word.text, round(word.start_seconds * 100), round(word.end_seconds * 100)) for word in speech.words]


def test_voices_are_paginated_with_previews(provider, mock_server):
    voices = list_all_voices(provider)
    assert [voice.id for voice in voices] == [voice["voice_id"] for voice in VOICES]
    assert [voice.sample_url for voice in voices[:2]] == ["https://cdn.example.com/r.mp3", None]
    assert len(mock_server.requests) == 3


def test_mine_lists_owned_voices_with_id_as_default_name(provider):
    assert [(voice.id, voice.name) for voice in provider.voices(mine=True).voices] == [("myClone1", "myClone1")]


@pytest.mark.parametrize(
    ("status", "kind"), [("missing_permissions", "requestRejected"), ("quota_exceeded", "noCredit")]
)
def test_specific_status_overrides_generic_code(provider, mock_server, clip, status, kind):
    detail = {"code": "unauthorized", "status": status, "message": "The key is missing the permission voices_read."}
    mock_server.response_override = {"status": 401, "text": json.dumps({"detail": detail})}
    for call in (provider.voices, lambda: provider.speak("Hi.", voice=VOICE), lambda: provider.transcribe(clip)):
        error = capture_failure(call)
        assert error.kind == kind
        assert str(error).endswith(f"(unauthorized, {status}): {detail['message']}")


@pytest.mark.parametrize("voice", ["..", "../../v1/user", "a/b", "a?b=c", "a#b", "a%2Fb"])
def test_voice_id_cannot_change_path(provider, voice):
    error = capture_failure(provider.speak, "Hi.", voice=voice)
    assert (error.kind, error.receipt.requests) == ("requestRejected", [])


def test_word_timings_span_stream_lines(provider):
    speech = provider.speak("Hello wonderful world.", voice=VOICE)
    assert get_word_timings(speech) == [("Hello", 0, 5), ("wonderful", 6, 15), ("world.", 16, 22)]


def test_cue_tags_are_excluded_from_word_timings(provider, mock_server):
    speech = provider.speak("Hi 😀 [laughing] you [long pause] two", voice=VOICE, model="eleven_v3")
    assert mock_server.input_texts == ["Hi 😀 [laughs] you [long pause] two"]
    assert get_word_timings(speech) == [("Hi", 0, 2), ("you", 14, 17), ("two", 31, 34)]


def test_model_without_tag_support_receives_no_tags(provider, mock_server):
    provider.speak("Hi [laughing] you", voice=VOICE, model="eleven_flash_v2_5", language="en-GB")
    assert mock_server.requests[0].body == {"text": "Hi you", "model_id": "eleven_flash_v2_5", "language_code": "en"}


def test_tags_never_exceed_request_length_limit(provider, mock_server):
    speech = provider.speak("[laughing] Ha ha. " * 560, voice=VOICE, model="eleven_v3")
    assert 4700 < max(map(len, mock_server.input_texts)) <= 5000
    assert len(get_word_timings(speech)) == 1120


@pytest.mark.parametrize(
    ("text", "words"), [("今日は晴れです。", [*"今日は晴れで", "す。"]), ("안녕 반가워", ["안녕", "반가워"])]
)
def test_unspaced_scripts_are_timed_by_character_and_korean_by_word(provider, text, words):
    assert [word for word, _, _ in get_word_timings(provider.speak(text, voice=VOICE, language="ja"))] == words


@pytest.mark.parametrize("unaligned", [slice(None), slice(1, 2)], ids=["all", "one line"])
def test_null_alignment_yields_estimated_words(provider, mock_server, unaligned):
    def remove_alignments(lines):
        for line in lines[unaligned]:
            line["alignment"] = None
        return lines

    mock_server.edit_lines = remove_alignments
    speech = provider.speak("Hello wonderful world.", voice=VOICE)
    assert (speech.pcm, speech.words_estimated) == (synthesize_pcm("Hello wonderful world."), True)


@pytest.mark.parametrize(("code", "kind"), [("quota_exceeded", "noCredit"), ("internal_error", "unavailable")])
def test_mid_stream_error_raises_failure(provider, mock_server, code, kind):
    mock_server.edit_lines = lambda lines: [lines[0], {"detail": {"status": code, "message": "No."}}]
    assert capture_failure(provider.speak, "Hello wonderful world.", voice=VOICE).kind == kind


def test_validation_error_is_rejection_with_message(provider, mock_server):
    mock_server.response_override = {
        "status": 422,
        "text": json.dumps({"detail": [{"loc": ["body"], "msg": "Field required"}]}),
    }
    error = capture_failure(provider.speak, "Hi.", voice=VOICE)
    assert (error.kind, str(error)) == ("requestRejected", "ElevenLabs returned 422: Field required")
