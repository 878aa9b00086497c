"""Writes 16-bit mono WAV."""

import struct

SAMPLE_RATE = 24_000
SAMPLE_BYTES = 2
HEADER_BYTES = 44
WAV_MEDIA_TYPE = "audio/wav"

_UNKNOWN_SIZE = 0xFFFFFFFF
_HEADER = struct.Struct("<4sI4s4sIHHIIHH4sI")


def build_wav_header(data_bytes: int | None, rate: int = SAMPLE_RATE) -> bytes:
    """Returns the 44-byte header for `data_bytes` of PCM at `rate`. Pass None for a stream of unknown length."""
    data_size = _UNKNOWN_SIZE if data_bytes is None else data_bytes
    riff_size = min(data_size + _HEADER.size - 8, _UNKNOWN_SIZE)
    format_fields = (1, 1, rate, rate * SAMPLE_BYTES, SAMPLE_BYTES, 8 * SAMPLE_BYTES)
    return _HEADER.pack(b"RIFF", riff_size, b"WAVE", b"fmt ", 16, *format_fields, b"data", data_size)


def encode_wav(pcm: bytes, rate: int = SAMPLE_RATE) -> bytes:
    """Returns a WAV file that contains the 16-bit mono `pcm` at `rate`."""
    return build_wav_header(len(pcm), rate) + pcm
