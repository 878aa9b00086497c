import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from isobooth.text.cues import Cue, extract_cues
from isobooth.text.splitting import TextLimit, TextPart, split_text

FAMILY_EMOJI = "👨‍👩‍👧"


def count_utf16_units(text):
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def split_into_strings(text, max_length, language=None):
    return [part.text for part in split_text(text, [], TextLimit(max_length), language)]


def test_text_within_limit_is_one_unchanged_part():
    assert split_text(" Hi. 😀 ", [Cue("happy", 1)], TextLimit(8)) == [TextPart(" Hi. 😀 ", [Cue("happy", 1)])]


@pytest.mark.parametrize("word_count", [1, 25, 26, 102, 103, 700])
def test_last_sentence_end_is_found_at_any_distance_from_limit(word_count):
    head = "One sentence. Ask Dr. Smith."
    text = f"{head} Then {'word ' * (word_count + 5)}ends."
    assert split_into_strings(text, len(head) + 5 * word_count)[0] == head


def test_long_text_splits_at_sentence_boundary():
    text = ("This sentence has a few words in it. " * 144)[:5310] + "."
    first, second = split_into_strings(text, 4096)
    assert 4096 - 37 < len(first) <= 4096
    assert first.endswith("in it.")
    assert f"{first} {second}" == text


@pytest.mark.parametrize(
    ("text", "max_length", "parts"),
    [
        ("One. Two! Three? Four", 12, ["One. Two!", "Three? Four"]),
        ("One two. Three four.", 8, ["One two.", "Three", "four."]),
        ('He said "no." Then left', 20, ['He said "no."', "Then left"]),
        ("Go. Ask Dr. J. Lee for 3.5 g", 26, ["Go.", "Ask Dr. J. Lee for 3.5 g"]),
        ("A heading\r\n\r\nthe text below", 22, ["A heading", "the text below"]),
        ("今日は晴れです。明日は雨です。", 10, ["今日は晴れです。", "明日は雨です。"]),
        ("はい。「そう。」いいえ", 7, ["はい。", "「そう。」", "いいえ"]),
        ("यह एक है। वह दो है।", 15, ["यह एक है।", "वह दो है।"]),
        ("first of all, we eat well", 20, ["first of all,", "we eat well"]),
        ("a, bb cc dd ee", 11, ["a, bb cc dd", "ee"]),
        ("it is 10\u00a0kg", 10, ["it is", "10\u00a0kg"]),
        ("abcdefg", 3, ["abc", "def", "g"]),
        ("😀😀😀", 5, ["😀😀", "😀"]),
        (FAMILY_EMOJI * 2, 13, [FAMILY_EMOJI, FAMILY_EMOJI]),
        ("🇫🇷🇩🇪🇯🇵", 7, ["🇫🇷", "🇩🇪", "🇯🇵"]),
        ("🇫🇷🇩🇪🇯🇵", 8, ["🇫🇷🇩🇪", "🇯🇵"]),
        ("e\u0301e\u0301", 3, ["e\u0301", "e\u0301"]),
        ("\ud83dab\ude00", 2, ["\ud83da", "b\ude00"]),
        (" " * 20, 5, [""]),
    ],
)
def test_split_uses_highest_priority_boundary(text, max_length, parts):
    assert split_into_strings(text, max_length) == parts


@pytest.mark.parametrize("language", [None, "de", "de-AT"])
@pytest.mark.parametrize("phrase", ["am 3. Oktober", "ca. 20", "z. B. Bonn", "bzw. Bonn", "Nr. 5"])
def test_abbreviation_and_ordinal_are_not_split(phrase, language):
    for prefix in ("Guten Tag. Es ist", "Es ist"):
        text = f"{prefix} {phrase} gut"
        first, *_ = split_into_strings(text, text.rindex(".") + 1, language)
        assert first in (["Guten Tag."] if "Tag" in prefix else ["Es ist", "Es ist am"])


def test_language_selects_ordinal_rule():
    text = "Yes. The score is 3. Well done"
    assert split_into_strings(text, 26, "en")[0] == "Yes. The score is 3."
    assert split_into_strings(text, 26, "de")[0] == "Yes."


@pytest.mark.parametrize(
    ("text", "max_length", "parts"),
    [
        ("今日は。", 3, ["今日", "は。"]),
        ("Hello there friend !", 18, ["Hello there", "friend !"]),
        ("... Hello there", 10, ["... Hello", "there"]),
        ("One\n" + "-" * 30 + "\nTwo", 10, ["One", "Two"]),
    ],
)
def test_no_part_is_only_punctuation(text, max_length, parts):
    assert split_into_strings(text, max_length) == parts


def test_byte_limit_counts_utf8():
    parts = split_text("今日は晴れ。明日は雨。", [], TextLimit(100, max_bytes=20))
    assert [part.text for part in parts] == ["今日は晴れ。", "明日は雨。"]


def test_non_positive_limit_is_rejected():
    with pytest.raises(ValueError, match="max_bytes=0"):
        TextLimit(10, 0)


def test_oversized_grapheme_splits_between_code_points():
    parts = split_into_strings("a" + "\u0301" * 9, 4)
    assert list(map(len, parts)) == [4, 4, 2]


def test_cue_offsets_are_relative_to_their_part():
    assert split_text(*extract_cues("[happy] Hi 😀. [sad] Oh [pause] no. [laughing]"), TextLimit(8)) == [
        TextPart("Hi 😀.", [Cue("happy", 0)]),
        TextPart("Oh no.", [Cue("sad", 0), Cue("pause", 3), Cue("laughing", 6)], " "),
    ]


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(
    st.lists(
        st.sampled_from([*"ab.,日。 \n", "\r\n", "😀", FAMILY_EMOJI, "🇫🇷", "e\u0301", "कि", "👍🏽", "[happy]"]),
        max_size=60,
    ),
    st.integers(8, 30),
)
def test_parts_respect_limit_and_preserve_graphemes_and_cues(tokens, max_length):
    text, cues = extract_cues("".join(tokens))
    parts = split_text(text, cues, TextLimit(max_length))
    assert all(count_utf16_units(part.text) <= max_length for part in parts)
    joined = "".join(part.separator + part.text for part in parts)
    assert joined.strip(".,。 \r\n") == text.strip(".,。 \r\n")
    assert len(parts) == 1 or all(part.text.strip(".,。 \r\n") for part in parts)
    for grapheme in (FAMILY_EMOJI, "🇫🇷", "e\u0301", "कि", "👍🏽"):
        assert sum(part.text.count(grapheme) for part in parts) == tokens.count(grapheme)
    assert sum(len(part.cues) for part in parts) == len(cues)
    assert all(0 <= cue.offset <= count_utf16_units(part.text) for part in parts for cue in part.cues)
