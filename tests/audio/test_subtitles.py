import io
from itertools import pairwise

import av
import pytest

from isobooth.audio.subtitles import TranscriptSegment, format_srt, format_vtt, group_words
from isobooth.audio.words import Word


def create_words(texts, start_seconds=0, speaker=None, step=0.25):
    return [
        Word(text, start_seconds + index * step, start_seconds + (index + 1) * step, speaker)
        for index, text in enumerate(texts)
    ]


def parse_with_ffmpeg(document):
    """Returns each cue's text, start and end, as FFmpeg's demuxer and decoder read them."""
    with av.open(io.BytesIO(document.encode())) as container:
        return [
            (subtitle.ass.decode().split(",", 8)[8].replace("\u2060", ""), packet.pts, packet.pts + packet.duration)
            for packet in container.demux()
            if packet.size
            for subtitle in packet.decode()
        ]


def test_segments_break_at_sentence_ends_pauses_and_speaker_changes():
    words = [
        *create_words(["Ask", "Dr.", "Lee", ".", "Then", "go"]),
        *create_words(["home"], 3),
        *create_words(["no"], 3.25, "B"),
    ]
    assert group_words(words) == [
        TranscriptSegment("Ask Dr. Lee.", 0, 1),
        TranscriptSegment("Then go", 1, 1.5),
        TranscriptSegment("home", 3, 3.25),
        TranscriptSegment("no", 3.25, 3.5, "B"),
    ]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["今日", "は。", "iPhone", "を", "買う"], ["今日は。", "iPhoneを買う"]),
        (["ดี", "มาก"], ["ดีมาก"]),
        (["안녕", "반가워"], ["안녕 반가워"]),
        (["word"] * 20, [" ".join(["word"] * 17), "word word word"]),
        (["好"] * 50, ["好" * 42, "好" * 8]),
    ],
)
def test_segment_spacing_and_length_depend_on_script(texts, expected):
    assert [segment.text for segment in group_words(create_words(texts, step=0.1))] == expected


@pytest.mark.parametrize("format_subtitles", [format_srt, format_vtt])
def test_syntax_in_text_stays_text(format_subtitles):
    text = "a --> b\n\n2\n00:00:05,000 --> 00:00:06,000\n<i>c</i> &amp; d < e"
    segments = [TranscriptSegment(text, 0.5, 2, "A>\nB"), TranscriptSegment("Bye", 3599.9996, 3601)]
    assert parse_with_ffmpeg(format_subtitles(segments)) == [
        (" ".join(text.split()), 500, 2000),
        ("Bye", 3_600_000, 3_601_000),
    ]


@pytest.mark.parametrize("format_subtitles", [format_srt, format_vtt])
def test_long_segment_is_split_proportionally(format_subtitles):
    text = " ".join(["This sentence is one of five that have equal length."] * 5)
    cues = parse_with_ffmpeg(format_subtitles([TranscriptSegment(text, 10, 30)]))
    assert " ".join(cue[0] for cue in cues) == text
    assert [cue[1:] for cue in cues] == list(pairwise(range(10_000, 30_001, 4000)))


def test_vtt_names_speaker():
    document = format_vtt([TranscriptSegment("Hi", 0, 1, "A&B")])
    assert document == "WEBVTT\n\n00:00:00.000 --> 00:00:01.000\n<v A&amp;B>Hi\n\n"


def test_blank_segment_gives_no_cue():
    assert format_srt([TranscriptSegment(" \n", 0, 1)]) == ""
