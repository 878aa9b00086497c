import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from isobooth.cli.output import format_table
from isobooth.text.escaping import escape_controls


@pytest.mark.parametrize("text", ["Zoë", "今日は　晴れ", "می\u200cخواهم", "👩\u200d🚀", "a\u00a0b"])
def test_printable_text_is_not_escaped(text):
    assert escape_controls(text) == text


def test_terminal_controls_are_escaped():
    assert escape_controls("\x1b]0;x\x07\r\n\x9b\u202e\ud800") == r"\x1b]0;x\x07\r\n\x9b\u202e\ud800"


@settings(derandomize=True, database=None, deadline=None)
@given(st.text(st.characters()))
def test_escaped_text_is_one_encodable_line_without_controls(text):
    line = escape_controls(text).encode().decode()
    assert len(line.splitlines()) <= 1
    assert all(unicodedata.category(character) != "Cc" for character in line)


def test_long_cell_does_not_widen_other_rows():
    assert format_table([("a", "b"), ("x" * 1000, "y")])[0] == "a".ljust(40) + "  b"


@pytest.mark.parametrize(
    ("cell", "display_width"),
    [("日本語", 6), ("한글", 4), ("🎤", 2), ("👩\u200d🚀", 2), ("❤\ufe0f", 2), ("🇯🇵", 2), ("Zoe\u0308", 3)],
)
def test_table_aligns_columns_by_display_width(cell, display_width):
    assert format_table([(cell, "1"), ("x", "2")]) == [f"{cell}  1", "x".ljust(display_width) + "  2"]
    assert format_table([(cell, "1"), ("x" * 8, "2")])[0] == cell + " " * (8 - display_width) + "  1"
