"""Builds audio for the tests, without the code under test."""

import io
import struct
import wave

import av
import numpy as np
from hypothesis import settings

SEEDED_SETTINGS = settings(derandomize=True, deadline=None, max_examples=100, database=None)


def generate_tone(seconds, rate=24000, frequency=440):
    return 0.5 * np.sin(2 * np.pi * frequency * np.arange(round(seconds * rate)) / rate)


def encode_pcm16(samples):
    return np.rint(samples * 32767).astype("<i2").tobytes()


def encode_samples(samples, bits, tag=1):
    if tag == 3:
        return samples.astype(f"<f{bits // 8}").tobytes()
    if bits == 8:
        return np.rint(samples * 127 + 128).astype("u1").tobytes()
    return (samples * (2**31 - 1)).astype("<i4").view("u1").reshape(-1, 4)[:, 4 - bits // 8 :].tobytes()


def build_chunk(name, body, *, size=None, pad=True):
    return name + struct.pack("<I", len(body) if size is None else size) + body + bytes(len(body) % 2 * pad)


def build_fmt_chunk(rate=24000, channels=1, bits=16, tag=1, *, extensible=False):
    block = channels * bits // 8
    body = struct.pack("<HHIIHH", 0xFFFE if extensible else tag, channels, rate, rate * block % 2**32, block, bits)
    if extensible:
        body += struct.pack("<HHIH", 22, bits, 0, tag) + bytes.fromhex("000000001000800000aa00389b71")
    return build_chunk(b"fmt ", body)


def build_riff(*chunks, size=None):
    return build_chunk(b"RIFF", b"WAVE" + b"".join(chunks), size=size, pad=False)


def build_wav(seconds, rate=24000):
    return build_riff(build_fmt_chunk(rate), build_chunk(b"data", encode_pcm16(generate_tone(seconds, rate))))


def measure_wav_seconds(data):
    with wave.open(io.BytesIO(data)) as wav:
        return len(wav.readframes(len(data))) / wav.getsampwidth() / wav.getnchannels() / wav.getframerate()


def measure_pitch(pcm, rate=24000):
    samples = np.frombuffer(pcm, "<i2")
    return np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples)


def encode_with_ffmpeg(container, codec, pcm=None, rate=48000, bit_rate=None, **options):
    """Encodes mono `pcm` at `rate` (default: a 2 s tone) with `codec` in `container`."""
    samples = np.frombuffer(pcm or encode_pcm16(generate_tone(2, rate)), "<i2")
    frame = av.AudioFrame.from_ndarray(samples[None], format="s16", layout="mono")
    frame.sample_rate, frame.pts = rate, 0
    file = io.BytesIO()
    with av.open(file, "w", format=container, options=options) as output:
        stream = output.add_stream(codec, rate=rate, layout="mono")
        if bit_rate:
            stream.codec_context.bit_rate = bit_rate
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()
