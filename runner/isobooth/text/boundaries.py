"""Chooses the sentence, clause, word or grapheme boundary at which to split text."""

import regex

from isobooth.text.sentences import CONTEXT_LENGTH, GRAPHEME_EXTENDER, find_sentence_ends

LOOKAHEAD_LENGTH = 3 * CONTEXT_LENGTH
"""The maximum number of characters after its `end` that `find_split_index` reads."""

_FIRST_WINDOW_LENGTH = 128
_LAST_CLAUSE_END = regex.compile(rf"[,;:—–،؛](?=\s)|[、，；：](?=.)(?!{GRAPHEME_EXTENDER})", regex.REVERSE)
_LAST_WORD_END = regex.compile(rf"\S(?=[^\S\u00a0\u202f])|\u200b(?=.)(?!{GRAPHEME_EXTENDER})", regex.REVERSE)
# A number or a short word with a period, which belongs to the next word unless it ends a sentence.
_POSSIBLE_ABBREVIATION = regex.compile(r"\b\w{1,5}\.", regex.REVERSE)
_WORD_CHARACTER = regex.compile(r"[\p{L}\p{N}]")
_LAST_WORD_CHARACTER = regex.compile(_WORD_CHARACTER.pattern, regex.REVERSE)
_ONLY_PUNCTUATION = regex.compile(r"[\p{P}\s<=>^`|~+]*")
_WHITESPACE = regex.compile(r"[\s\x1c-\x1f]*")
_GRAPHEME = regex.compile(r"\X")
# `\X` rescans a run of regional indicators at each one. Skipping whole pairs first keeps the time linear.
_FLAG_RUN = regex.compile(r"(?:\p{Regional_Indicator}{2})+(?=\p{Regional_Indicator})")


def skip_whitespace(text: str, index: int) -> int:
    """Returns the index of the first non-whitespace character of `text` at or after `index`, or its length."""
    match = _WHITESPACE.match(text, index)
    return match.end() if match else index


def is_only_punctuation(text: str) -> bool:
    """Returns whether `text` has nothing but punctuation and whitespace."""
    return _ONLY_PUNCTUATION.fullmatch(text) is not None


def find_word_character(text: str, start: int, end: int) -> int | None:
    """Returns the index of the first letter or digit in `text[start:end]`, or None."""
    match = _WORD_CHARACTER.search(text, start, end)
    return match.start() if match else None


def find_split_index(text: str, start: int, end: int, language: str | None) -> int:
    """Returns the best split index after `start` and at or before `end`, which must be less than `len(text)`."""
    first_word_index = find_word_character(text, start, end)
    min_index = start if first_word_index is None else first_word_index
    reserved_end = _reserve_last_word(text, start, min_index, end)
    return (
        _find_boundary(text, start, min_index, reserved_end, language)
        or (reserved_end < end and _find_boundary(text, start, min_index, end, language))
        or start + (_find_last_grapheme_start(text[start : reserved_end + 1]) or end - start)
    )


def _find_boundary(text: str, start: int, min_index: int, end: int, language: str | None) -> int | None:
    """Returns the last sentence end, else clause end, else word end, from `min_index` to `end`."""
    if sentence_end := _find_last_sentence_end(text, min_index, end, language):
        return sentence_end
    # A clause boundary is accepted only in the second half.
    if match := _LAST_CLAUSE_END.search(text, max(min_index, (start + end + 1) // 2), end + 1):
        return match.end()
    last_word_end = None
    for match in _LAST_WORD_END.finditer(text, min_index, end + 1):
        if not _POSSIBLE_ABBREVIATION.match(text, start, match.end()):
            return match.end()
        last_word_end = last_word_end or match.end()
    return last_word_end


def _find_last_sentence_end(text: str, min_index: int, end: int, language: str | None) -> int | None:
    """Searches growing windows that end at `end`, because each candidate is costly to classify."""
    start, window_length = end, _FIRST_WINDOW_LENGTH
    while start > min_index:
        start, window_length = max(end - window_length, min_index), 4 * window_length
        if sentence_end := max(find_sentence_ends(text, start, end, language), default=None):
            return sentence_end
    return None


def _reserve_last_word(text: str, start: int, min_index: int, end: int) -> int:
    """Returns `end`, or the index of the last letter before it if only punctuation would start the next part."""
    next_start = min(skip_whitespace(text, end), end + CONTEXT_LENGTH)
    if find_word_character(text, next_start, next_start + min((end - start + 1) // 2, CONTEXT_LENGTH)) is not None:
        return end
    match = _LAST_WORD_CHARACTER.search(text, min_index + 1, end)
    return match.start() if match else end


def _find_last_grapheme_start(window: str) -> int:
    start = max((run.end() for run in _FLAG_RUN.finditer(window)), default=0)
    return len(window) - len(_GRAPHEME.findall(window[start:])[-1])
