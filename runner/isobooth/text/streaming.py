"""Assembles sentences from text that arrives as tokens."""

from collections import deque
from collections.abc import Iterable

from isobooth.text.boundaries import LOOKAHEAD_LENGTH, find_split_index, find_word_character
from isobooth.text.cues import Cue, CueExtractor
from isobooth.text.markdown import MarkdownStripper
from isobooth.text.sentences import CONTEXT_LENGTH, find_sentence_ends
from isobooth.text.splitting import TextLimit, TextPart
from isobooth.text.utf16 import get_utf16_length

# A long token is processed in slices, because releasing a part copies the rest of the buffer.
_SLICE_LENGTH = 1024


class SentenceStream:
    """Releases each sentence, within `limit`, as soon as it is known to be complete.

    Joining `separator + text` of all parts gives the text that `extract_cues` gives for the whole input (after
    `strip_markdown` if `is_markdown`), without its outer whitespace.
    """

    def __init__(self, cue_names: Iterable[str], limit: TextLimit, *, is_markdown: bool, language: str | None) -> None:
        self._limit = limit
        self._language = language
        self._markdown = MarkdownStripper() if is_markdown else None
        self._cue_extractor = CueExtractor(cue_names)
        self._cues: deque[Cue] = deque()
        self._buffer = ""
        # The UTF-16 offset of the buffer in the whole text.
        self._offset = 0
        self._separator = ""
        self._has_released_part = False
        # The buffer has no sentence end before this index.
        self._scan_index = 0
        self._has_word = False

    def feed(self, token: str) -> list[TextPart]:
        """Returns the parts that `token` completes. None has empty text."""
        return [
            part
            for start in range(0, len(token), _SLICE_LENGTH)
            for part in self._process_text(token[start : start + _SLICE_LENGTH], is_final=False)
        ]

    def flush(self) -> list[TextPart]:
        """Ends the input and returns the remaining parts. The last may have empty text, to carry trailing cues."""
        parts = self._process_text("", is_final=True)
        if self._cues:
            if not parts:
                parts.append(TextPart("", []))
            parts[-1].cues.extend(Cue(cue.name, get_utf16_length(parts[-1].text)) for cue in self._cues)
            self._cues.clear()
        return parts

    def _process_text(self, text: str, *, is_final: bool) -> list[TextPart]:
        if self._markdown:
            text = self._markdown.feed(text, is_final=is_final)
        text, cues = self._cue_extractor.feed(text, is_final=is_final)
        self._cues += cues
        self._buffer += text
        if is_final:
            self._buffer = self._buffer.rstrip()
        parts = []
        while self._consume_separator() and (end := self._find_part_end(is_final)):
            parts.append(self._release_part(end))
        return parts

    def _consume_separator(self) -> bool:
        """Moves the buffer's leading whitespace to the separator, and returns whether any text remains."""
        if whitespace_length := len(self._buffer) - len(self._buffer.lstrip()):
            self._separator += self._buffer[:whitespace_length] if self._has_released_part else ""
            self._buffer = self._buffer[whitespace_length:]
            self._offset += whitespace_length
        return bool(self._buffer)

    def _find_part_end(self, is_final: bool) -> int | None:
        """Returns the end index of the buffer's first part, or None if that part is incomplete."""
        buffer, start = self._buffer, self._scan_index
        end = None
        # Punctuation and emoji alone are not a sentence, so they join the next one.
        if not self._has_word and (word_index := find_word_character(buffer, start, len(buffer))) is not None:
            self._has_word, start = True, word_index
        if self._has_word:
            text = buffer if is_final else buffer + self._cue_extractor.peek_whitespace()
            end = next(find_sentence_ends(text, start, len(buffer), self._language, is_final=is_final), None)
        if end is None:
            self._scan_index = max(start, len(buffer) - 2 * CONTEXT_LENGTH)
            if not is_final and len(buffer) <= self._limit.max_characters + LOOKAHEAD_LENGTH:
                return None
            end = len(buffer)
        fitting_count = self._limit.count_fitting_characters(buffer, 0)
        return end if end <= fitting_count else find_split_index(buffer[:end], 0, fitting_count, self._language)

    def _release_part(self, end: int) -> TextPart:
        text = self._buffer[:end].rstrip()
        part = TextPart(text, [], self._separator)
        end_offset = self._offset + get_utf16_length(text)
        while self._cues and self._cues[0].offset < end_offset:
            cue = self._cues.popleft()
            part.cues.append(Cue(cue.name, cue.offset - self._offset))
        self._buffer, self._offset = self._buffer[len(text) :], end_offset
        self._separator, self._has_released_part = "", True
        self._scan_index, self._has_word = 0, False
        return part
