"""Extracts cues such as `[happy]` from text."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from isobooth.text.utf16 import get_utf16_length

_MOODS = "happy sad angry excited calm curious surprised confused nervous serious sarcastic neutral thinking"
_SOUNDS = "laughing laughs chuckling chuckles giggling giggles sighing sighs gasping gasps crying coughing yawning"
_DELIVERY = "pause whispering whispers shouting shouts"
DEFAULT_CUES: tuple[str, ...] = (*_MOODS.split(), *_SOUNDS.split(), *_DELIVERY.split(), "long pause", "short pause")

# A bracket that `(target)` follows is a markdown link.
_BRACKET = re.compile(r"\[([^\[\]\n]{1,64})\](?!\([^\s()\[\]]{0,2000}+[()\s])")
# The end of a buffer that more input could turn into a cue, or from a cue into a link.
_INCOMPLETE_BRACKET = re.compile(r"\[[^\[\]\n]{0,64}+(?:\](?:\([^\s()\[\]]{0,2000}+)?)?")
_CLOSING_PUNCTUATION = re.compile(r"[,.;:!?…)\]”»、。，！？；：」』）](?![0-9A-Za-z])")
_OPENING_PUNCTUATION = "([“«「『（"
# Below this code point, scripts put spaces between words. Thai is the first that does not.
_FIRST_UNSPACED = "\u0e00"


@dataclass(frozen=True, slots=True)
class Cue:
    """A cue's `name`, and its `offset` in the text."""

    name: str
    offset: int
    """A UTF-16 index into the text without its cues."""


def extract_cues(text: str, names: Iterable[str] = DEFAULT_CUES) -> tuple[str, list[Cue]]:
    """Returns `text` without the cues in `names`, and those cues. Only whitespace adjacent to a cue changes."""
    return CueExtractor(names if "[" in text else ()).feed(text, is_final=True)


class CueExtractor:
    """The incremental form of `extract_cues`. Its output is the same however its input is divided."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names_by_key = {_normalise_name(name): name for name in names}
        self._buffer = ""
        self._output_length = 0
        self._last_character = ""
        # Cues separated only by whitespace share one separator and one offset.
        self._pending_names: list[str] = []
        # The whitespace that is not yet output: before the first pending cue, then after each.
        self._spaces = [""]
        self._next_whitespace = ""

    def feed(self, text: str, *, is_final: bool = False) -> tuple[str, list[Cue]]:
        """Returns the text and cues that `text` completes. Offsets count from the start of the whole output."""
        text = self._buffer + text
        end = len(text)
        if not is_final and (bracket := text.rfind("[")) >= 0 and _INCOMPLETE_BRACKET.fullmatch(text, bracket):
            end = bracket
        fragments: list[str] = []
        cues: list[Cue] = []
        index = 0
        for match in _BRACKET.finditer(text, 0, end):
            if name := self._names_by_key.get(_normalise_name(match[1])):
                fragments.append(self._convert_fragment(text[index : match.start()], cues))
                self._pending_names.append(name)
                self._spaces.append("")
                index = match.end()
        # The separator before punctuation depends on the character after it.
        if not is_final and self._pending_names and _CLOSING_PUNCTUATION.fullmatch(text[index:end].lstrip()):
            end -= 1
        fragments.append(self._convert_fragment(text[index:end], cues))
        self._buffer = text[end:]
        if is_final:
            if self._last_character and not self._pending_names:
                fragments += self._spaces
            cues += [Cue(name, self._output_length) for name in self._pending_names]
            self._pending_names, self._spaces, self._next_whitespace = [], [""], ""
        return "".join(fragments), cues

    def peek_whitespace(self) -> str:
        """Returns a line break if the withheld whitespace has one, else its first character, else ""."""
        return self._next_whitespace

    def _convert_fragment(self, fragment: str, cues: list[Cue]) -> str:
        """Returns the output for cue-free `fragment`, and appends the cues that precede it to `cues`."""
        body = fragment.strip()
        self._append_whitespace(fragment[: len(fragment) - len(fragment.lstrip())])
        if not body:
            return ""
        if not self._pending_names:
            separator = self._spaces[0]
        else:
            separator = _choose_separator(self._last_character, self._spaces, body) if self._last_character else ""
        cues.extend(Cue(name, self._output_length + len(separator)) for name in self._pending_names)
        self._output_length += len(separator) + get_utf16_length(body)
        self._last_character = body[-1]
        self._pending_names, self._spaces, self._next_whitespace = [], [""], ""
        self._append_whitespace(fragment[len(fragment.rstrip()) :])
        return separator + body

    def _append_whitespace(self, whitespace: str) -> None:
        self._spaces[-1] += whitespace
        self._next_whitespace = "\n" if "\n" in whitespace else self._next_whitespace or whitespace[:1]


def _normalise_name(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").replace("-", " ").split())


def _choose_separator(before: str, spaces: list[str], after: str) -> str:
    """Returns the whitespace to put between `before` and `after` when the cues between them are removed."""
    separator = max(spaces, key=lambda space: space.count("\n"))
    if "\n" in separator:
        return separator
    if _CLOSING_PUNCTUATION.match(after) or before[-1] in _OPENING_PUNCTUATION:
        return ""
    words_would_join = all(edge.isalnum() and edge < _FIRST_UNSPACED for edge in (before[-1], after[0]))
    return " " if any(spaces) or words_would_join else ""
