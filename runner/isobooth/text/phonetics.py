"""Tokenises text into timed units, and estimates each unit's duration and sound classes from its spelling."""

import unicodedata
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from itertools import pairwise

import regex

_OPENING_MARKS = r"[\p{Ps}\p{Pi}]{0,4}"
UNSPACED_LETTER = r"[[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ーｰ]&&[\p{L}\p{N}]]"
_UNIT = regex.compile(
    rf"{_OPENING_MARKS}{UNSPACED_LETTER}[[\p{{GCB=Extend}}\p{{GCB=SpacingMark}}\p{{P}}]--[\p{{Ps}}\p{{Pi}}%&@]]*"
    rf"|(?:(?!{_OPENING_MARKS}{UNSPACED_LETTER})\S)+",
    regex.V1,
)
# Lower-case bracketed words are a stage direction: the plugin drops them, or the vendor does not pronounce them.
_STAGE_DIRECTION = regex.compile(r"\[\p{Ll}[\p{Ll}\p{M} '_-]{0,63}\](?!\()")
_UNSPACED_CHARACTER = regex.compile(
    rf"[{UNSPACED_LETTER}\u3000-\u303f\uff00-\uff65[\p{{M}}&&[\u0e00-\u17ff]]]", regex.V1
)
_ATTACHED_PUNCTUATION = regex.compile(r"[\p{Terminal_Punctuation}\p{Pe}\p{Pf}…%]+", regex.V1)
_PRONOUNCED_CHARACTER = regex.compile(r"[\p{L}\p{N}&%+=@$€£]")
_PHRASE_END = regex.compile(r"""[\p{Terminal_Punctuation}…—–-][\p{Pe}\p{Pf}"'*_]{0,4}""", regex.REVERSE)
_ACCENT = regex.compile(r"[\u0300-\u036f]")

# Seconds at a normal speaking rate. The Latin values were fitted to English speech; the others are unfitted estimates.
_PER_WORD = 0.11
_PER_PHRASE_END = 0.15
_PER_VOWEL_GROUP = 0.06
_PER_CONSONANT = 0.05
_PER_DIGIT_OR_SYMBOL = 0.25
_PER_HAN = 0.11
_PER_SYLLABLE_BLOCK = 0.13
_PER_OTHER_LETTER = 0.055
_VOWEL_GROUP = regex.compile(r"[aeiouy]+(?<![aeiouy][^aeiouy]{1,2}e(?=[sd]?$))")
_CONSONANT = regex.compile(r"[tscwgp]h|ng|ck|([[b-z]--[eiouy]])\1?", regex.V1)
_OTHER_SOUNDS = (
    (regex.compile(r"[\p{N}&%+=@$€£]"), _PER_DIGIT_OR_SYMBOL),
    (regex.compile(r"\p{Han}"), _PER_HAN),
    (regex.compile(r"\p{Hangul}"), _PER_SYLLABLE_BLOCK),
    (regex.compile(r"[\p{L}--[a-z\p{Han}\p{Hangul}]]", regex.V1), _PER_OTHER_LETTER),
)
# English function words, which are usually reduced in speech.
_UNSTRESSED = regex.compile(r"a|an|the|to|of|and|in|is|was|for|it|at|that|you|i|we|he|she|are|as|on|but|with|will|has")


class SoundClass(IntEnum):
    """The approximate phonetic class of a unit's first or last sound."""

    UNKNOWN = 0
    VOWEL = 1
    SONORANT = 2
    STOP = 3
    SIBILANT = 4
    FRICATIVE = 5


_SPELLINGS = {
    SoundClass.VOWEL: "a e i o u y gh",
    SoundClass.SONORANT: "l m n r w ng wh kn",
    SoundClass.STOP: "b c d g k p q t",
}
_SPELLINGS |= {SoundClass.SIBILANT: "j s x z ch sh", SoundClass.FRICATIVE: "f h v th ph"}
_SOUND_BY_SPELLING = {spelling: sound for sound, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_SILENT_E = regex.compile(r"(?<=[aeiouy][^aeiouy]{1,2})e$")


@dataclass(frozen=True, slots=True)
class SpokenUnit:
    """A word, or one character of a script that has no spaces."""

    text: str
    ends_phrase: bool
    seconds: float
    first_sound: SoundClass
    last_sound: SoundClass


def split_spoken_units(text: str) -> list[SpokenUnit]:
    """Returns the units of `text`. Punctuation stays with its word; standalone emoji and marks are omitted."""
    create_unit = cache(_create_unit)  # Memoised for this call only.
    units = (
        create_unit(token, _PHRASE_END.fullmatch(next_token) is not None)
        for line in blank_stage_directions(text).splitlines()
        for token, next_token in pairwise([*_UNIT.findall(line), "."])
    )
    return [unit for unit in units if unit]


def blank_stage_directions(text: str) -> str:
    """Returns `text` with each stage direction replaced by as many spaces, so that indexes are unchanged."""
    return _STAGE_DIRECTION.sub(lambda match: " " * len(match[0]), text)


def is_unspaced_character(character: str) -> bool:
    """Returns whether `character` belongs to a script that has no spaces between words."""
    return _UNSPACED_CHARACTER.match(character) is not None


def get_word_separator(before: str, after: str) -> str:
    """Returns the space, or the empty string, that joins the non-empty strings `before` and `after`."""
    is_unspaced = is_unspaced_character(before[-1]) or is_unspaced_character(after[0])
    return "" if is_unspaced or _ATTACHED_PUNCTUATION.fullmatch(after) else " "


def _create_unit(token: str, before_punctuation: bool) -> SpokenUnit | None:
    letters = token.lower()
    if not letters.isascii():
        letters = unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFD", letters)))
    if not letters.isalpha():
        letters = "".join(_PRONOUNCED_CHARACTER.findall(letters))
    if not letters:
        return None
    ends_phrase = before_punctuation or _PHRASE_END.match(token) is not None
    ending = _SILENT_E.sub("", letters[-4:])
    first = _SOUND_BY_SPELLING.get(letters[:2]) or _SOUND_BY_SPELLING.get(letters[0], SoundClass.UNKNOWN)
    last = _SOUND_BY_SPELLING.get(ending[-2:]) or _SOUND_BY_SPELLING.get(ending[-1], SoundClass.UNKNOWN)
    return SpokenUnit(token, ends_phrase, _estimate_seconds(letters) + _PER_PHRASE_END * ends_phrase, first, last)


def _estimate_seconds(letters: str) -> float:
    seconds = 0.01 if _UNSTRESSED.fullmatch(letters) else _PER_WORD
    seconds += _PER_VOWEL_GROUP * len(_VOWEL_GROUP.findall(letters)) + _PER_CONSONANT * len(_CONSONANT.findall(letters))
    if letters.isascii() and letters.isalpha():
        return seconds
    return seconds + sum(unit_seconds * len(pattern.findall(letters)) for pattern, unit_seconds in _OTHER_SOUNDS)
