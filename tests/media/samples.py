"""Recordings as recorders and editors save them."""

import io
import struct
from functools import cache

import av
import numpy as np

from isobooth.media.recordings import ClipLimits
from tests.audio.samples import build_chunk, build_riff, encode_pcm16, encode_with_ffmpeg, generate_tone

DEFAULT_LIMITS = ClipLimits(32 << 20, None, None)


@cache
def encode_tone(container, codec, seconds=2, rate=48000, **options):
    return encode_with_ffmpeg(container, codec, encode_pcm16(generate_tone(seconds, rate)), rate, **options)


def generate_phrases(seconds, rate):
    """Tones of 2.4 s, each followed by 0.6 s of faint noise."""
    samples = generate_tone(seconds, rate)
    is_pause = np.arange(len(samples)) % (3 * rate) >= 2.4 * rate
    samples[is_pause] = np.random.default_rng(1).normal(0, 0.002, is_pause.sum())
    return samples


def encode_vbr_mp3(seconds):
    """Starts with silence, so that the first frames' bit rate is far below the average, and has no Xing header."""
    noise = np.random.default_rng(1).normal(0, 0.1, seconds * 44100)
    noise[: 3 * 44100] = 0
    frame = av.AudioFrame.from_ndarray(noise[None].astype("<f4"), format="flt", layout="mono")
    frame.sample_rate, frame.pts = 44100, 0
    file = io.BytesIO()
    with av.open(file, "w", format="mp3", options={"write_xing": "0"}) as output:
        stream = output.add_stream("mp3", rate=44100, layout="mono", options={"flags": "+qscale", "b": "0"})
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def encode_video(container, audio_codec):
    """Two seconds of video, with a tone unless `audio_codec` is None."""
    file = io.BytesIO()
    with av.open(file, "w", format=container) as output:
        video = output.add_stream("mpeg4", rate=5, width=32, height=32)
        audio = audio_codec and output.add_stream(audio_codec, rate=48000, layout="mono")
        for _ in range(10):
            output.mux(video.encode(av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))))
        output.mux(video.encode(None))
        if audio:
            frame = av.AudioFrame.from_ndarray(generate_tone(2, 48000)[None].astype("<f4"), "flt", "mono")
            frame.sample_rate, frame.pts = 48000, 0
            output.mux([*audio.encode(frame), *audio.encode(None)])
    return file.getvalue()


def build_amr(seconds):
    """12.2 kbit/s frames of 20 ms (RFC 4867). PyAV has no AMR encoder."""
    return b"#!AMR\n" + (b"\x3c" + bytes(range(31))) * 50 * seconds


def build_gsm_wav(seconds):
    """Blocks of 65 bytes and 320 samples. PyAV has no GSM encoder."""
    fmt_chunk = build_chunk(b"fmt ", struct.pack("<HHIIHHHH", 0x31, 1, 8000, 1625, 65, 0, 2, 320))
    return build_riff(fmt_chunk, build_chunk(b"data", bytes(range(65)) * 25 * seconds))


async def read_parts(media, reservation, source, limits=DEFAULT_LIMITS, media_type=None):
    async with media.open_recording(source, media_type, limits, reservation) as recording:
        parts = [part async for part in recording.iter_parts()]
    assert len(parts) <= recording.max_part_count
    return recording, parts
