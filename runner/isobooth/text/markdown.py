"""Removes markdown marks and link targets from text that is to be spoken.

A CommonMark parser can't classify `*` before its paragraph ends, so it would delay a stream by a paragraph. This
scanner decides each mark from a bounded context, and gives the same output however its input is divided.
"""

import html
import re

_MAX_LINE_PREFIX_LENGTH = 512
_LABEL = r"(?:[^\[\]\n]|\[[^\[\]\n]{0,200}+\](?:\([^()\n]{0,2000}+\))?+){0,500}+"
_TARGET = r"(?:[^()\n]|\([^()\n]{0,200}+\)){0,2000}+"
_MAX_INLINE_LENGTH = 4096

_FENCE = re.compile(r"[ \t>]*+(?P<fence>`{3,}+|~{3,}+)[^`\n]*+(?:\n|\Z)")
# A thematic break, a heading underline, a table's delimiter row or a link reference definition.
_UNSPOKEN_LINE = re.compile(
    r"(?:[ \t|:]*+(?:[-*_=][ \t|:]*+){3,}+|[ \t]*+\[[^\[\]\n]++\]:[ \t]*+<?(?:https?://|[/#])[^\n]*+)\r?(?:\n|\Z)"
)
_LINE_PREFIX = re.compile(
    r"(?:[ \t]*+(?:>(?![\d=])|#{1,6}[ \t]|[-*+][ \t]++(?:\[[ xX]\][ \t])?))*+[ \t]*+(?P<row>\|[ \t]*+)?"
)
# Each `_INCOMPLETE` pattern matches, up to the end of the buffer, what more input could turn into a different token.
_INCOMPLETE_LINE_PREFIX = re.compile(
    r"[-*+_=|:>#`~ \t\r]*+(?:\[[ xX]?\]?)?"
    r"|[ \t>]*+(?:```|~~~)[^\n]*+"
    r"|[ \t]*+\[[^\[\]\n]*+(?:\](?::[ \t]*+<?(?:[htps:/]{0,7}|(?:https?://|[/#])[^\n]*+))?)?"
)
_INCOMPLETE_INLINE = re.compile(
    r"[\\!]|`++|\*++|_++|~++|[ \t]{0,64}+(?:\|[ \t\r]*+)?|&#?\w{0,32}|</?(?:[A-Za-z][^<>\n]{0,300})?"
    rf"|!?\[{_LABEL}(?:\[[^\[\]\n]{{0,200}}+|\](?:\[\d{{0,3}}|\({_TARGET}(?:\([^()\n]{{0,200}}+)?)?)?"
)
_INLINE = re.compile(
    r"\\(?P<escaped>[!-/:-@\[-`{-~\n])"
    r"|(?P<ticks>`++)"
    r"|(?P<emphasis>\*++|_++|~~++)"
    r"|(?P<cell>[ \t]{0,64}+\|[ \t\r]*+)"
    r"|(?P<entity>&#?\w{1,32};)"
    r"|<(?P<autolink>(?:https?://|mailto:)[^<>\s]{1,290})>"
    r"|(?P<line_break><br ?/?>)"
    r"|</?(?:a|b|code|del|details|div|em|i|img|kbd|mark|p|s|span|strong|sub|summary|sup|u)"
    r"(?: [^<>=\n]{1,40}=[^<>\n]{0,240})?>"
    rf"|!?\[(?P<label>{_LABEL})\](?:\({_TARGET}\)|(?<!\d\])\[\d{{0,3}}\])"
)
# "!" is a mark only before "[". At the end of the buffer it is handled as a possible start of an image.
_PLAIN_TEXT = re.compile(r"(?:[^\\`*_~|&<\[!\n]|!(?=[^\[]))++")
_TABLE_TEXT = re.compile(r"[^\\`*_~|&<\[!\s]++")
_CODE_TEXT = re.compile(r"[^`\n]++")
_FENCED_TEXT = re.compile(r"[^\n]++")


def strip_markdown(text: str) -> str:
    """Returns `text` without markdown marks and link targets. Words, code, list numbers and cues are kept."""
    return MarkdownStripper().feed(text, is_final=True)


class MarkdownStripper:
    """The incremental form of `strip_markdown`. It buffers only an incomplete mark or link."""

    def __init__(self, *, is_link_label: bool = False) -> None:
        self._buffer = ""
        self._previous_character = " "
        self._is_line_start = not is_link_label
        self._is_table_row = False
        self._open_fence = ""
        self._open_ticks = ""

    def feed(self, text: str, *, is_final: bool = False) -> str:
        """Returns the output that `text` completes. `is_final` marks the end of the input."""
        buffer = self._buffer + text
        fragments: list[str] = []
        index = 0
        while index < len(buffer):
            scan = self._scan_line_prefix if self._is_line_start else self._scan_inline
            if (token := scan(buffer, index, is_final)) is None:
                break
            fragment, end = token
            fragments.append(fragment)
            if end > index:
                self._previous_character = buffer[end - 1]
            index = end
        self._buffer = buffer[index:]
        return "".join(fragments)

    def _scan_line_prefix(self, buffer: str, index: int, is_final: bool) -> tuple[str, int] | None:
        """Returns the output and the end index of the block marks at `index`, or None if they are incomplete."""
        end = index + _MAX_LINE_PREFIX_LENGTH
        if not is_final and len(buffer) < end and _INCOMPLETE_LINE_PREFIX.fullmatch(buffer, index):
            return None
        fence = _FENCE.match(buffer, index, end)
        if fence and fence["fence"].startswith(self._open_fence):
            self._open_fence = "" if self._open_fence else fence["fence"]
            return "", fence.end()
        if not self._open_fence and (line := _UNSPOKEN_LINE.match(buffer, index, end)):
            return "", line.end()
        self._is_line_start = False
        prefix = None if self._open_fence else _LINE_PREFIX.match(buffer, index, end)
        self._is_table_row = bool(prefix and prefix["row"])
        return "", prefix.end() if prefix else index

    def _scan_inline(self, buffer: str, index: int, is_final: bool) -> tuple[str, int] | None:
        """Returns the output and the end index of the token at `index`, or None if it is incomplete."""
        if buffer[index] == "\n":
            self._is_line_start, self._open_ticks = True, ""
            return "\n", index + 1
        prose = _TABLE_TEXT if self._is_table_row else _PLAIN_TEXT
        literal = _FENCED_TEXT if self._open_fence else _CODE_TEXT if self._open_ticks else prose
        if match := literal.match(buffer, index):
            return match[0], match.end()
        end = index + _MAX_INLINE_LENGTH
        if not is_final and len(buffer) <= end and _INCOMPLETE_INLINE.fullmatch(buffer, index):
            return None
        if match := _INLINE.match(buffer, index, end):
            return self._render_token(match, buffer[match.end() : match.end() + 1] or "\n"), match.end()
        return buffer[index], index + 1

    def _render_token(self, match: re.Match[str], next_character: str) -> str:
        match match.lastgroup:
            case "escaped" | "autolink" as group:
                return match[group]
            case "ticks" if self._open_ticks in ("", match[0]):
                self._open_ticks = "" if self._open_ticks else match[0]
                return ""
            case "emphasis" if _is_emphasis(self._previous_character, match[0], next_character):
                return ""
            case "cell" if self._is_table_row:
                return "" if next_character == "\n" else ", "
            case "entity":
                return html.unescape(match[0])
            case "line_break":
                return " "
            case "label":
                return MarkdownStripper(is_link_label=True).feed(match["label"], is_final=True)
            case None:
                return ""
            case _:
                return match[0]


def _is_emphasis(before: str, marks: str, after: str) -> bool:
    """Returns whether `marks` is a delimiter, unlike those in `a * b`, `2*3` and `snake_case`."""
    if before.isspace() and after.isspace():
        return False
    if marks[0] == "_":
        return not (before.isalnum() and after.isalnum())
    neighbours = before + after
    return not (neighbours.isdecimal() or (marks == "*" and neighbours.isascii() and neighbours.isalnum()))
