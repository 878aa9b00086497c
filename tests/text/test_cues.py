import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from isobooth.text.cues import DEFAULT_CUES, Cue, extract_cues


@pytest.mark.parametrize(
    ("text", "stripped_text", "cues"),
    [
        ("Hello! [happy]", "Hello!", [("happy", 6)]),
        ("[happy] Hello", "Hello", [("happy", 0)]),
        ("Wait [pause] now", "Wait now", [("pause", 5)]),
        ("Wait[pause]now", "Wait now", [("pause", 5)]),
        ("Oh [laughing], no", "Oh, no", [("laughing", 2)]),
        ("Only [pause] .5 left", "Only .5 left", [("pause", 5)]),
        ("A ([sad] b)", "A (b)", [("sad", 3)]),
        ("A [happy] [pause][sad]  b", "A b", [("happy", 2), ("pause", 2), ("sad", 2)]),
        ("One. [pause]\r\n\r\nTwo.", "One.\r\n\r\nTwo.", [("pause", 8)]),
        ("[ Happy ] a [LONG_PAUSE] b", "a b", [("happy", 0), ("long pause", 2)]),
        ("😀 [happy] a", "😀 a", [("happy", 3)]),
        ("\ud83d [happy] a\0", "\ud83d a\0", [("happy", 2)]),
        ("今日は[pause]晴れ", "今日は晴れ", [("pause", 3)]),
        ("[happy]", "", [("happy", 0)]),
        (" [happy] \n [pause] ", "", [("happy", 0), ("pause", 0)]),
        (" \t\n", "", []),
    ],
)
def test_extract_cues_returns_utf16_offsets(text, stripped_text, cues):
    assert extract_cues(text, DEFAULT_CUES) == (stripped_text, [Cue(*cue) for cue in cues])


@pytest.mark.parametrize(
    "text",
    [
        "See [1] and [the docs](https://example.com) [shrugs]",
        "I am [happy](https://example.com/a_(b))",
        '[pause](https://example.com "Title")',
        "  two  spaces , kept\n",
        "[happy",
    ],
)
def test_text_without_cues_is_unchanged(text):
    assert extract_cues(text, DEFAULT_CUES) == (text, [])


def test_extract_cues_accepts_custom_names():
    assert extract_cues("[winks] a [happy] [笑]", ["Winks", "笑"]) == ("a [happy]", [Cue("Winks", 0), Cue("笑", 9)])


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(["[happy]", "[pause]", "[1]", "[other]", " ", "\n", "word", "😀", "日", ","])))
def test_reinserting_cues_restores_text_except_whitespace(tokens):
    stripped_text, cues = extract_cues("".join(tokens), DEFAULT_CUES)
    utf16_bytes = stripped_text.encode("utf-16-le")
    for cue in reversed(cues):
        utf16_bytes = (
            utf16_bytes[: 2 * cue.offset] + f"[{cue.name}]".encode("utf-16-le") + utf16_bytes[2 * cue.offset :]
        )
    assert "".join(utf16_bytes.decode("utf-16-le").split()) == "".join("".join(tokens).split())
