"""Groups words into transcript segments, and formats segments as SubRip and WebVTT."""

import html
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from isobooth.audio.words import Word

# Two subtitle lines of 42 columns. A Chinese or Japanese character takes two columns.
_MAX_COLUMNS = 84
_MAX_SECONDS = 7.0
_MIN_PAUSE_SECONDS = 0.8
# A slow segment is not split into cues shorter than this.
_MIN_SPLIT_LENGTH = 24

_CONTROLS_AND_SURROGATES = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
# SubRip has no escapes. An invisible word joiner stops players from reading a tag, an override or a timing line.
_SRT_SYNTAX = re.compile(r"<(?!\s)|--(?=>)|[{\\]|&(?=#?\w+;)")


@dataclass(frozen=True, slots=True)
class TranscriptSegment:
    """The `text` that one `speaker` says from `start_seconds` to `end_seconds`."""

    text: str
    start_seconds: float
    end_seconds: float
    speaker: str | None = None


def group_words(words: Sequence[Word]) -> list[TranscriptSegment]:
    """Returns `words` as segments that break at sentence ends, pauses, speaker changes and subtitle length."""
    from wcwidth import wcswidth

    from isobooth.text.phonetics import get_word_separator
    from isobooth.text.sentences import find_sentence_ends

    segments: list[TranscriptSegment] = []
    for word in words:
        if not (word_text := word.text.strip()):
            continue
        if segments:
            last = segments[-1]
            text = last.text + get_word_separator(last.text, word_text) + word_text
            is_break = (
                word.speaker != last.speaker
                or word.start_seconds - last.end_seconds >= _MIN_PAUSE_SECONDS
                or word.end_seconds - last.start_seconds > _MAX_SECONDS
                or wcswidth(text) > _MAX_COLUMNS
                or len(last.text) in find_sentence_ends(text, max(len(last.text) - 5, 0), len(last.text), None)
            )
            # Some vendors report punctuation as a word, which must not start a segment.
            if not is_break or (len(text) <= 2 * _MAX_COLUMNS and not any(map(str.isalnum, word_text))):
                end_seconds = max(last.end_seconds, word.end_seconds)
                segments[-1] = TranscriptSegment(text, last.start_seconds, end_seconds, last.speaker)
                continue
        segments.append(TranscriptSegment(word_text, word.start_seconds, word.end_seconds, word.speaker))
    return segments


def format_srt(segments: Sequence[TranscriptSegment]) -> str:
    """Returns `segments` as a SubRip file. The format has no field for a speaker."""
    return "".join(
        f"{number}\n{_format_timing(cue, ',')}\n{_SRT_SYNTAX.sub('\\g<0>\u2060', cue.text)}\n\n"
        for number, cue in enumerate(_split_segments(segments), 1)
    )


def format_vtt(segments: Sequence[TranscriptSegment]) -> str:
    """Returns `segments` as a WebVTT file, with each speaker in a voice span."""
    blocks = ["WEBVTT\n\n"]
    for cue in _split_segments(segments):
        speaker = html.escape(_normalize_text(cue.speaker or ""), quote=False)
        voice_tag = f"<v {speaker}>" if speaker else ""
        blocks.append(f"{_format_timing(cue, '.')}\n{voice_tag}{html.escape(cue.text, quote=False)}\n\n")
    return "".join(blocks)


def _split_segments(segments: Sequence[TranscriptSegment]) -> Iterator[TranscriptSegment]:
    """Yields single-line segments of subtitle length. A split divides the time in proportion to the text."""
    from wcwidth import wcswidth

    from isobooth.text.splitting import TextLimit, split_text

    for segment in segments:
        if not (text := _normalize_text(segment.text)):
            continue
        seconds = max(segment.end_seconds - segment.start_seconds, 0)
        max_length = _MAX_COLUMNS * len(text) // max(wcswidth(text), len(text))
        if seconds > _MAX_SECONDS:
            max_length = min(max_length, max(math.ceil(len(text) * _MAX_SECONDS / seconds), _MIN_SPLIT_LENGTH))
        texts = [part.text for part in split_text(text, [], TextLimit(max_length)) if part.text]
        total_length = sum(map(len, texts))
        offset = 0
        for part_text in texts:
            start_seconds = segment.start_seconds + seconds * offset / total_length
            offset += len(part_text)
            end_seconds = segment.start_seconds + seconds * offset / total_length
            yield TranscriptSegment(part_text, start_seconds, end_seconds, segment.speaker)


def _normalize_text(text: str) -> str:
    return " ".join(_CONTROLS_AND_SURROGATES.sub(" ", text).split())


def _format_timing(cue: TranscriptSegment, decimal_mark: str) -> str:
    start = max(round(cue.start_seconds * 1000), 0)
    end = max(round(cue.end_seconds * 1000), start + 1)  # WebVTT requires a positive duration.
    return " --> ".join(
        f"{milliseconds // 3_600_000:02}:{milliseconds // 60_000 % 60:02}:{milliseconds // 1000 % 60:02}"
        f"{decimal_mark}{milliseconds % 1000:03}"
        for milliseconds in (start, end)
    )
