"""Finds sentence ends. Each decision uses only the adjacent words, so it is the same in a stream and in whole text."""

from collections.abc import Iterator

import regex
import sentencex  # type: ignore[import-untyped]

CONTEXT_LENGTH = 32
"""The maximum number of characters on each side of a sentence end that decide it."""

# With no language, a period ends a sentence only if the abbreviation and ordinal rules of both agree.
_DEFAULT_LANGUAGES = ("en", "de")
# These write an ordinal as a number and a period.
_ORDINAL_PERIOD_LANGUAGES = frozenset(
    {"bs", "cs", "da", "de", "et", "fi", "hr", "hu", "is", "lv", "nb", "nn", "no", "pl", "sk", "sl", "sr", "tr"}
)
# Common abbreviations that sentencex lacks for some languages.
_ABBREVIATIONS = frozenset(
    {"Mr", "Mrs", "Ms", "Dr", "Prof", "St", "Sr", "Jr", "Fig", "Vol", "vol", "vs", "e.g", "i.e", "cf", "ca", "approx"}
)
# A word this short may be an abbreviation that no list has, so the word after its period decides.
_MAX_AMBIGUOUS_LENGTH = 2

GRAPHEME_EXTENDER = r"[\p{GCB=Extend}\p{GCB=SpacingMark}\p{GCB=ZWJ}]"
_CLOSING_MARK = r"""[\p{Pe}\p{Pf}"'*_“]"""
_UNSPACED_TERMINATOR = "[。！？｡]"
_UNSPACED_CLOSING_MARK = r"""[\p{Pe}\p{Pf}"'*_]"""
_CANDIDATE_PATTERN = rf"""
    \S (?=[^\S\n]{{0,8}}\n)
    | (?P<terminator> [.!?…؟۔।॥።։။។] ) (?P<closing> {_CLOSING_MARK}{{0,4}} ) (?=[^\S\u00a0\u202f]) (?![^\S\n]{{0,8}}\n)
    | {_UNSPACED_TERMINATOR} {_UNSPACED_CLOSING_MARK}{{0,4}}
      (?=.) (?!{_UNSPACED_TERMINATOR} | {_UNSPACED_CLOSING_MARK} | {GRAPHEME_EXTENDER})
"""
_CANDIDATE = regex.compile(_CANDIDATE_PATTERN, regex.VERBOSE)
_PREVIOUS_WORD = regex.compile(r"(?:[\p{L}\p{N}][\p{L}\p{N}\p{M}.'’-]*)?", regex.REVERSE)
_NEXT_WORD = regex.compile(r"\s*+[\p{Ps}\p{Pi}]*+(?P<word>[\p{L}\p{N}\p{M}]*+)(?P<delimiter>.)?", regex.DOTALL)
_LIST_NUMBER = regex.compile(r"^[ \t]*\d{1,3}", regex.REVERSE | regex.MULTILINE)


def find_sentence_ends(
    text: str, start: int, end: int, language: str | None, *, is_final: bool = True
) -> Iterator[int]:
    """Yields each sentence end or line end in `text` that is after `start` and at or before `end`.

    If `is_final` is false, more text may follow, and iteration stops at the first candidate that depends on it.
    """
    languages = (language.partition("-")[0].lower(),) if language else _DEFAULT_LANGUAGES
    for match in _CANDIDATE.finditer(text, start, end + CONTEXT_LENGTH):
        if match.end() > end:
            return
        is_sentence_end = _classify_candidate(text, match, languages, is_final) if match["terminator"] else True
        if is_sentence_end is None:
            return
        if is_sentence_end:
            yield match.end()


def _classify_candidate(text: str, match: regex.Match[str], languages: tuple[str, ...], is_final: bool) -> bool | None:
    """Returns whether the terminator at `match` ends a sentence, or None if that depends on text still to come."""
    context_start = max(match.start() - CONTEXT_LENGTH, 0)
    previous_match = _PREVIOUS_WORD.match(text, context_start, match.start())
    word = previous_match[0] if previous_match else ""
    is_period = match["terminator"] == "."
    if is_period and word in _ABBREVIATIONS and not match["closing"]:
        return False
    if is_period and word.isdecimal():
        is_ordinal = len(word) <= 2 and _ORDINAL_PERIOD_LANGUAGES.issuperset(languages)
        if is_ordinal or _LIST_NUMBER.match(text, context_start, match.start()):
            return False
    elif is_period and len(word) == 1 and word.lower() != word.upper() and word != "I":
        return False  # An initial, or a part of "z. B."
    elif not (match["closing"] or match["terminator"] == "…" or word.endswith(".")) and (
        not is_period or (len(word) > _MAX_AMBIGUOUS_LENGTH and _is_period_boundary(word, "Next", languages))
    ):
        return True

    context_end = match.end() + CONTEXT_LENGTH
    next_match = _NEXT_WORD.match(text, match.end(), context_end)
    if not (is_final or len(text) >= context_end or (next_match and next_match["delimiter"])):
        return None
    next_word = next_match["word"] if next_match else ""
    if next_word[:1].islower():
        return False
    return not is_period or bool(match["closing"]) or _is_period_boundary(word, next_word or "Next", languages)


def _is_period_boundary(word: str, next_word: str, languages: tuple[str, ...]) -> bool:
    # sentencex gets no wider context: it would join every sentence inside a quotation, which delays a stream.
    sample = f"and {word or 'word'}. {next_word}"
    return all(sentencex.segment(language, sample)[-1].strip() == next_word for language in languages)
