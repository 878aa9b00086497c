"""Converts supported samples to 16-bit mono at a target rate. Imports numpy, so import this module lazily."""

from functools import cache

import numpy as np
import soxr
from numpy.typing import NDArray

from isobooth.audio.formats import SampleEncoding, SampleFormat

# Block processing bounds the size of the float copies.
_BLOCK_FRAMES = 1 << 15
_FULL_SCALE = 32768

Samples = NDArray[np.float32]


class SampleConverter:
    """Converts one stream from the `source` format to `rate`, keeping resampler state across chunks."""

    def __init__(self, source: SampleFormat, rate: int) -> None:
        self._source = source
        self._resampler = soxr.ResampleStream(source.rate, rate, 1) if source.rate != rate else None

    def convert(self, frames: bytes | memoryview) -> bytes:
        """Returns the converted PCM for `frames`, which must contain whole frames."""
        view, step = memoryview(frames), _BLOCK_FRAMES * self._source.frame_bytes
        return b"".join(
            self._encode_samples(self._decode_to_mono(view[start : start + step]))
            for start in range(0, len(view), step)
        )

    def flush(self) -> bytes:
        """Returns the PCM still buffered in the resampler, and ends the stream."""
        return self._encode_samples(np.zeros(0, np.float32), is_last=True)

    def _decode_to_mono(self, frames: memoryview) -> Samples:
        samples, channels = _decode_samples(frames, self._source), self._source.channels
        if channels == 1:
            return samples
        # Much faster than mean(axis=1), because the channel axis is short.
        mixed = samples[::channels].copy()
        for channel in range(1, channels):
            mixed += samples[channel::channels]
        mixed /= channels
        return mixed

    def _encode_samples(self, samples: Samples, *, is_last: bool = False) -> bytes:
        if self._resampler is not None:
            samples = self._resampler.resample_chunk(samples, is_last)
        return np.rint(samples).clip(-_FULL_SCALE, _FULL_SCALE - 1).astype("<i2").tobytes()


def _decode_samples(data: memoryview, source: SampleFormat) -> Samples:
    """Returns `data` as floats scaled to the 16-bit range."""
    width = source.sample_bytes
    if source.encoding is SampleEncoding.FLOAT:
        # NaN or infinity would spread through the resampler's filter.
        with np.errstate(invalid="ignore"):
            samples = np.nan_to_num(np.frombuffer(data, f"<f{width}")).clip(-1, 1)
        return np.asarray(samples * _FULL_SCALE, np.float32)
    if width == 1:
        return _build_lookup_table(source.encoding)[np.frombuffer(data, np.uint8)]
    # The top two bytes of each sample are all that 16-bit output keeps.
    return np.ndarray(len(data) // width, "<i2", data, offset=width - 2, strides=(width,)).astype(np.float32)


@cache
def _build_lookup_table(encoding: SampleEncoding) -> Samples:
    """Returns the sample value of each 8-bit code: unsigned PCM, or ITU-T G.711 A-law or mu-law."""
    codes = np.arange(256)
    if encoding is SampleEncoding.INTEGER:
        return ((codes - 128) * 256).astype(np.float32)
    bits = codes ^ (0xFF if encoding is SampleEncoding.MU_LAW else 0x55)
    exponent, mantissa = (bits >> 4) & 7, bits & 15
    if encoding is SampleEncoding.MU_LAW:
        magnitude = ((mantissa * 8 + 132) << exponent) - 132
    else:
        magnitude = np.where(exponent, (mantissa * 8 + 132) << exponent, mantissa * 16 + 8)
    return np.asarray(np.where(codes & 0x80, magnitude, -magnitude), np.float32)
