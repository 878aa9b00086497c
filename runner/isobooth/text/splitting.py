"""Splits text that is too long for one request."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from isobooth.text.cues import Cue
from isobooth.text.utf16 import get_utf16_length


@dataclass(frozen=True, slots=True)
class TextLimit:
    """The longest text of one request: `max_units` UTF-16 code units and, if set, `max_bytes` of UTF-8."""

    max_units: int
    max_bytes: int | None = None

    def __post_init__(self) -> None:
        if self.max_characters < 1:
            raise ValueError(f"a text limit must be positive; got {self!r}")

    @property
    def max_characters(self) -> int:
        """The most characters that can fit."""
        return self.max_units if self.max_bytes is None else min(self.max_units, self.max_bytes)

    def allows_text(self, text: str) -> bool:
        """Returns whether `text` is within both limits."""
        return get_utf16_length(text) <= self.max_units and (
            self.max_bytes is None or len(text.encode("utf-8", "surrogatepass")) <= self.max_bytes
        )

    def count_fitting_characters(self, text: str, start: int) -> int:
        """Returns how many characters of `text` fit, from `start`; at least 1, so that splitting terminates."""
        window = text[start : start + self.max_characters]
        if self.allows_text(window):
            return len(window)
        return max(bisect_left(range(len(window)), True, key=lambda i: not self.allows_text(window[: i + 1])), 1)


@dataclass(frozen=True, slots=True)
class TextPart:
    """The `text` and `cues` of one request."""

    text: str
    cues: list[Cue]
    """Offsets count from the start of this part."""
    separator: str = ""
    """The whitespace between the previous part and this one."""


def split_text(text: str, cues: Sequence[Cue], limit: TextLimit, language: str | None = None) -> list[TextPart]:
    """Returns `text` and `cues` as parts within `limit`. `language` selects the abbreviation and ordinal rules.

    Punctuation that fits in no part with a word, such as a long run of dashes, is treated as whitespace.
    """
    if limit.allows_text(text):
        return [TextPart(text, list(cues))]
    parts: list[TextPart] = []
    offsets: list[int] = []
    offset = previous_start = previous_end = 0
    for start, end in _find_part_spans(text, limit, language):
        offset += get_utf16_length(text[previous_start:start])
        previous_start = start
        offsets.append(offset)
        parts.append(TextPart(text[start:end], [], text[previous_end:start] if parts else ""))
        previous_end = end
    if not parts:
        return [TextPart("", [Cue(cue.name, 0) for cue in cues])]
    lengths = [get_utf16_length(part.text) for part in parts]
    for cue in cues:
        index = max(bisect_right(offsets, cue.offset) - 1, 0)
        parts[index].cues.append(Cue(cue.name, min(max(cue.offset - offsets[index], 0), lengths[index])))
    return parts


def _find_part_spans(text: str, limit: TextLimit, language: str | None) -> Iterator[tuple[int, int]]:
    from isobooth.text import boundaries  # Its patterns are slow to compile, and most text needs no split.

    text = text.rstrip()
    start = 0
    while (start := boundaries.skip_whitespace(text, start)) < len(text):
        end = start + limit.count_fitting_characters(text, start)
        if end < len(text):
            end = boundaries.find_split_index(text, start, end, language)
        part_text = text[start:end].rstrip()
        if not boundaries.is_only_punctuation(part_text):
            yield start, start + len(part_text)
        start = end
