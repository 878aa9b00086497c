"""Word timings."""

from collections.abc import Sequence
from dataclasses import dataclass

from isobooth.audio.features import SpeechFeatures
from isobooth.audio.wav import SAMPLE_BYTES

__all__ = ["SpeechFeatures", "Word", "estimate_words", "get_text_prefix"]

# Modules that load numpy or regex are imported inside functions, because many callers never ask for timings.


@dataclass(frozen=True, slots=True)
class Word:
    """A word's `text`, with its `start_seconds` and `end_seconds` from the start of the audio."""

    text: str
    start_seconds: float
    end_seconds: float
    speaker: str | None = None
    confidence: float | None = None


def estimate_words(
    text: str, audio: bytes | SpeechFeatures, *, is_complete: bool = True, speed: float = 1.0
) -> list[Word]:
    """Returns ordered timings for `text` as spoken in the 24 kHz `audio`, within the audio and excluding silence.

    If `is_complete` is false, `audio` is only the start of the speech, and the result has only the words that begin
    in it. `speed` is then the expected tempo relative to a normal speaking rate.
    """
    from isobooth.audio.alignment import align_units
    from isobooth.text.phonetics import split_spoken_units

    if isinstance(audio, SpeechFeatures):
        features = audio
    else:
        features = SpeechFeatures()
        features.add(audio[: len(audio) - len(audio) % SAMPLE_BYTES])
    units = split_spoken_units(text)
    if not units or not features.sample_count:
        return []
    spans = align_units(units, features, is_complete=is_complete, speed=speed)
    return [Word(unit.text, start, end) for unit, (start, end) in zip(units, spans, strict=is_complete)]


def get_text_prefix(text: str, words: Sequence[Word]) -> str:
    """Returns the prefix of `text` that ends with the last of `words` and its punctuation.

    `words` may differ from `text` in case and punctuation, and in the spelling of numbers and abbreviations.
    """
    from isobooth.text.matching import find_prefix_end

    return text[: find_prefix_end(text, [word.text for word in words])]
