"""Validates the word timings that a plugin returns."""

from itertools import groupby, pairwise

from pydantic import ValidationError

from isobooth.audio.words import Word
from isobooth.calls.messages import WordTimings
from isobooth_bridge.schemas import format_validation_error

# Several times what the longest audio can contain. More are discarded, since validating them costs the host time.
MAX_WORDS = 20_000
MAX_INLINE_WORDS = 500
# Vendors round their timings, and may trim trailing silence.
_MAX_OVERRUN_SECONDS = 0.5
_MAX_WORDS_AT_ONE_TIME = 4


def validate_words(values: object, duration: float | None) -> list[Word]:
    """`duration` is None while audio is arriving. Raises ValueError, with the cause, for unusable timings."""
    try:
        words = WordTimings.model_validate({"words": values}).words
    except ValidationError as error:
        raise ValueError(format_validation_error(error, "result")) from None
    starts = [word.start_seconds for word in words]
    if not words:
        return []
    if duration is None:
        duration = max(word.end_seconds or word.start_seconds for word in words)
    if any(a > b for a, b in pairwise(starts)) or any(
        (w.end_seconds or w.start_seconds) < w.start_seconds for w in words
    ):
        raise ValueError("the times are out of order")
    if starts[-1] > duration + _MAX_OVERRUN_SECONDS:
        raise ValueError(
            f"a word starts at {starts[-1]:g} s in {duration:.2f} s of audio; are the times in milliseconds?"
        )
    for start, run in groupby(starts):
        if len(list(run)) > _MAX_WORDS_AT_ONE_TIME:
            raise ValueError(f"the times stop advancing at {start:g} s")
    return [
        Word(
            word.text,
            min(word.start_seconds, duration),
            min(next_start if word.end_seconds is None else max(word.end_seconds, word.start_seconds), duration),
            word.speaker,
            word.confidence,
        )
        for word, next_start in zip(words, [*starts[1:], duration], strict=True)
    ]
