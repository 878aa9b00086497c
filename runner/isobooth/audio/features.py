"""Reduces speech to the per-frame features that word alignment needs."""

from array import array

from isobooth.audio.wav import SAMPLE_BYTES, SAMPLE_RATE

FRAMES_PER_SECOND = 50
FRAME_SAMPLES = SAMPLE_RATE // FRAMES_PER_SECOND
_FRAME_BYTES = FRAME_SAMPLES * SAMPLE_BYTES
# Frames are measured in blocks, so that the float copy stays in the cache.
_BLOCK_BYTES = 128 * _FRAME_BYTES


class SpeechFeatures:
    """The per-frame features of 24 kHz PCM that `estimate_words` needs: 1.4 MB for an hour of audio."""

    def __init__(self) -> None:
        self.sample_count = 0
        self._powers = array("f")
        self._partial_frame = b""

    def add(self, pcm: bytes) -> None:
        """Appends `pcm`, which must contain whole samples."""
        import numpy as np  # Slow to import, and many callers never ask for timings.

        if len(pcm) % SAMPLE_BYTES:
            raise ValueError(f"pcm must contain whole 16-bit samples; got {len(pcm)} bytes")
        self.sample_count += len(pcm) // SAMPLE_BYTES
        data = memoryview(self._partial_frame + pcm)
        length = len(data) - len(data) % _FRAME_BYTES
        self._partial_frame = bytes(data[length:])
        for start in range(0, length, _BLOCK_BYTES):
            samples = np.frombuffer(data[start : min(start + _BLOCK_BYTES, length)], "<i2")
            frames = samples.reshape(-1, FRAME_SAMPLES).astype(np.float32)
            power = np.einsum("ij,ij->i", frames, frames)
            autocorrelation = np.einsum("ij,ij->i", frames[:, 1:], frames[:, :-1])
            # The power of the differences between neighbouring samples, which is mostly that of high frequencies.
            high_band_power = np.maximum(2 * (power - autocorrelation), 0)
            self._powers.frombytes(np.column_stack([power, high_band_power]).tobytes())

    def copy_powers(self) -> bytes:
        """Returns each frame's total and high-band power as float32. A copy is safe to read while `add` runs."""
        return self._powers.tobytes()
