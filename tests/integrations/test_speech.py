import pytest
from hypothesis import given
from hypothesis import strategies as st

from isobooth import InvalidRequest, Word
from isobooth.integrations.speech import WordAligner, convert_to_async


def align_text(text, spoken_words):
    aligner = WordAligner()
    aligner.text = text
    words = [Word(word, index, index + 1) for index, word in enumerate(spoken_words)]
    return [result for word in words for result in aligner.align_words([word])] + aligner.get_remaining_text()


@pytest.mark.parametrize(
    ("text", "spoken_words", "expected"),
    [
        ("Hi, Ann! Bye. 👋", "hi ann bye", [("Hi,", 0), (" Ann!", 1), (" Bye.", 2), (" 👋", 3)]),
        ("Pay 25 dollars now.", "pay twenty five dollars now", [("Pay", 0), (" 25", 1), (" dollars", 3), (" now.", 4)]),
        ("你好，世界。", "你好 世界", [("你好，", 0), ("世界。", 1)]),
    ],
)
def test_words_get_text_as_written(text, spoken_words, expected):
    assert [result[:2] for result in align_text(text, spoken_words.split())] == expected


@given(st.text("ab 1.,你", max_size=60), st.lists(st.text("abc1你", max_size=3), max_size=50))
def test_timed_text_adds_up_to_text_for_any_words(text, spoken_words):
    assert "".join(result.text for result in align_text(text, spoken_words)).rstrip() == text.rstrip()


def test_plugin_passed_as_provider_is_rejected(runner):
    with pytest.raises(InvalidRequest, match=r"plugin.provider\(...\), not Plugin"):
        convert_to_async(runner.load("openai-voice"))
