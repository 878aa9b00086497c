"""Fuzzes the WAV reader, the speech decoder and the WAV indexer. pytest does not collect it.

pip install atheris
python -m tests.fuzz.wav_reader -max_total_time=90
"""

import math
import sys
import warnings

import atheris
import numpy  # noqa: F401  Imported first, so that atheris spends no time on it.
import soxr  # noqa: F401

from tests.audio.samples import (
    build_chunk,
    build_fmt_chunk,
    build_riff,
    encode_pcm16,
    encode_with_ffmpeg,
    generate_tone,
)

with atheris.instrument_imports(include=["isobooth"]):
    import isobooth.audio.conversion  # noqa: F401
    from isobooth.audio.decoding import SampleStream, SpeechDecoder
    from isobooth.audio.formats import InvalidAudioError
    from isobooth.audio.wav_reader import index_wav

CODECS = {"mp3": "mp3", "ipod": "aac", "ogg": "libopus", "webm": "libopus", "flac": "flac", "adts": "aac"}
# The fuzzer's bytes extend or overwrite one of these, so that no corpus is needed to match a file signature.
SEEDS = [
    b"",
    build_riff(),
    build_riff(build_fmt_chunk(), build_chunk(b"data", bytes(8))),
    build_riff(
        build_fmt_chunk(8000, 2, 24, extensible=True), build_chunk(b"LIST", b"abc"), build_chunk(b"data", b"", size=0)
    ),
    build_riff(build_fmt_chunk(44100, 1, 32, 3), build_chunk(b"data", b"", size=0xFFFFFFFF)),
    *(
        encode_with_ffmpeg(container, codec, encode_pcm16(generate_tone(0.02, 8000)), 8000)[:1200]
        for container, codec in CODECS.items()
    ),
]


def decode_speech(data, chunk_size):
    decoder = SpeechDecoder()
    try:
        chunks = [decoder.feed(data[start : start + chunk_size]) for start in range(0, len(data), chunk_size)]
        chunks.append(decoder.finish())
    except InvalidAudioError as error:
        return type(error)
    assert all(len(pcm_chunk) % 2 == 0 for pcm_chunk in chunks)
    pcm = b"".join(chunks)
    assert len(pcm) <= 6 * len(data)
    return pcm


def check_input(case):
    if len(case) < 4:
        return
    start, chunk_size, offset, patch = SEEDS[case[0] % len(SEEDS)], case[1] + 1, int.from_bytes(case[2:4]), case[4:]
    offset %= len(start) + 1
    data = start[:offset] + patch + start[offset + len(patch) :]
    assert decode_speech(data, chunk_size) == decode_speech(data, len(data) + 1)
    try:
        index = index_wav(lambda offset, length: data[offset : offset + length], len(data))
    except InvalidAudioError:
        return
    offsets = [offset for extent in index.extents for offset in (extent.start, extent.stop)]
    assert [*offsets, len(data)] == sorted([*offsets, len(data)])
    stream = SampleStream(index.format, 16000)
    pcm = b"".join([*(stream.feed(data[extent.start : extent.stop]) for extent in index.extents), stream.flush()])
    assert len(pcm) <= 2 * math.ceil(index.frame_count * 16000 / index.format.rate)


if __name__ == "__main__":
    warnings.simplefilter("error")
    atheris.Setup(sys.argv, check_input)
    atheris.Fuzz()
