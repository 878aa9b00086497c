"""Divides 16-bit mono PCM into WAV parts that end at silences."""

from itertools import accumulate

from isobooth.audio.wav import SAMPLE_BYTES, build_wav_header

_MIN_CHUNK_BYTES = 16 * 1024
_MAX_SEARCH_SECONDS = 30
_MIN_LAST_PART_SECONDS = 0.2
_FRAME_SECONDS = 0.01
# Longer than the closure of a stop consonant, so that a cut does not fall inside a word.
_SMOOTHING_FRAMES = 15
# Frames within 6 dB of the quietest, or below -66 dBFS, count as silent.
_SILENCE_POWER_RATIO = 4
_SILENCE_POWER_FLOOR = 256


class SilenceSplitter:
    """Buffers PCM at `rate`, and cuts parts of at most `max_part_bytes` of samples. No sample is lost or repeated."""

    def __init__(self, rate: int, max_part_bytes: int) -> None:
        self._rate = rate
        self._chunks: list[bytes] = []
        self._max_samples = max_part_bytes // SAMPLE_BYTES
        self._min_samples = max(self._max_samples // 2, self._max_samples - _MAX_SEARCH_SECONDS * rate)
        self.max_part_bytes = self._max_samples * SAMPLE_BYTES
        self.buffered_bytes = 0

    @property
    def is_full(self) -> bool:
        """Whether the buffer holds more than one part."""
        return self.buffered_bytes > self.max_part_bytes

    def count_max_parts(self, pcm_bytes: int) -> int:
        """Returns an upper bound on the number of parts that `pcm_bytes` yield."""
        excess_samples = max(0, pcm_bytes // SAMPLE_BYTES - self._max_samples)
        return 1 + -(-excess_samples // self._min_samples)

    def append_pcm(self, pcm: bytes) -> None:
        self.buffered_bytes += len(pcm)
        if self._chunks and len(self._chunks[-1]) < _MIN_CHUNK_BYTES:
            pcm = self._chunks.pop() + pcm
        self._chunks.append(pcm)

    def cut_part(self, length: int) -> bytes:
        """Removes the first `length` bytes, and returns them as a WAV."""
        part = b"".join([build_wav_header(length, self._rate), *self._slice_chunks(0, length)])
        self._chunks = self._slice_chunks(length, self.buffered_bytes)
        self.buffered_bytes -= length
        return part

    def find_part_length(self) -> int:
        """Returns the byte offset of the middle of the longest silence near the end of a full part."""
        import numpy as np

        frame_samples = round(_FRAME_SECONDS * self._rate)
        end = self._max_samples - round(_MIN_LAST_PART_SECONDS * self._rate)
        frame_count = (end - self._min_samples) // frame_samples
        window = b"".join(self._slice_chunks(self._min_samples * SAMPLE_BYTES, end * SAMPLE_BYTES))
        samples = np.frombuffer(window, "<i2", frame_count * frame_samples)
        # The variance ignores a microphone's DC offset.
        power = samples.reshape(frame_count, frame_samples).var(axis=1, dtype=np.float32)
        power = np.lib.stride_tricks.sliding_window_view(power, _SMOOTHING_FRAMES).mean(axis=1)
        is_silent = power <= max(float(power.min()) * _SILENCE_POWER_RATIO, _SILENCE_POWER_FLOOR)
        edges = np.flatnonzero(np.diff(is_silent, prepend=False, append=False)).reshape(-1, 2)
        start_frame, end_frame = max(edges.tolist()[::-1], key=lambda run: run[1] - run[0])
        middle = int(start_frame + end_frame + _SMOOTHING_FRAMES - 1) * frame_samples // 2
        return (self._min_samples + middle) * SAMPLE_BYTES

    def _slice_chunks(self, start: int, stop: int) -> list[bytes]:
        offsets = accumulate(map(len, self._chunks), initial=0)
        return [
            chunk[max(start - offset, 0) : stop - offset]
            for chunk, offset in zip(self._chunks, offsets, strict=False)
            if start < offset + len(chunk) and offset < stop
        ]
