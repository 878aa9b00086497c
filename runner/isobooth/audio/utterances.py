"""Finds the utterances in a stream of 16-bit mono PCM. Import it lazily: it loads numpy and the detector."""

import math
from dataclasses import dataclass

import numpy as np
import soxr

from isobooth.audio.voice_activity import MODEL_FRAME_SAMPLES, MODEL_SAMPLE_RATE, SpeechClassifier
from isobooth.audio.wav import SAMPLE_BYTES

MIN_SAMPLE_RATE = 8_000
MAX_SAMPLE_RATE = 48_000

# Silero's default thresholds: speech starts above the first, and continues above the second.
_START_PROBABILITY = 0.5
_CONTINUE_PROBABILITY = 0.35
# In frames of 32 ms.
_LEADING_PADDING_FRAMES = 12
_TRAILING_PADDING_FRAMES = 9
_END_SILENCE_FRAMES = 19
_MIN_SPEECH_FRAMES = 2
# The closure of a stop consonant is quiet too, so a cut is chosen by the mean level of this many frames.
_QUIET_WINDOW_FRAMES = 5


@dataclass(frozen=True, slots=True)
class Utterance:
    """16-bit mono `pcm` at the input's rate, which begins `start_seconds` after the start of the input."""

    pcm: bytes
    start_seconds: float


class UtteranceDetector:
    """Returns each stretch of speech once, padded, in utterances of at most `max_seconds`."""

    def __init__(self, sample_rate: int, max_seconds: float = 30) -> None:
        if not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE:
            raise ValueError(f"sample_rate must be from {MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE}; got {sample_rate!r}")
        if not 1 <= max_seconds < math.inf:
            raise ValueError(f"max_seconds must be a finite number of at least 1; got {max_seconds!r}")
        self._sample_rate = sample_rate
        self._max_frames = int((max_seconds - 1 / sample_rate) * MODEL_SAMPLE_RATE / MODEL_FRAME_SAMPLES)
        self._classifier = SpeechClassifier()
        # The lowest quality with an anti-aliasing filter, which has the least delay.
        self._resampler = soxr.ResampleStream(sample_rate, MODEL_SAMPLE_RATE, 1, dtype="float32", quality="LQ")
        self._unclassified_samples = np.zeros(0, np.float32)
        # The input from frame `_first_frame` on, and the level and verdict of each classified frame of it.
        self._pcm = bytearray()
        self._first_frame = 0
        self._levels: list[float] = []
        self._is_speech: list[bool] = []
        self._is_in_utterance = False
        self._is_continuation = False

    def feed(self, pcm: bytes) -> list[Utterance]:
        """Returns the utterances that `pcm`, which must contain whole samples, completes."""
        if len(pcm) % SAMPLE_BYTES:
            raise ValueError(f"pcm must contain whole 16-bit samples; got {len(pcm)} bytes")
        step = self._sample_rate * SAMPLE_BYTES
        return [
            utterance
            for start in range(0, len(pcm), step)
            for utterance in self._process_pcm(pcm[start : start + step], is_last=False)
        ]

    def flush(self) -> list[Utterance]:
        """Ends the input and returns the remaining utterances."""
        utterances = self._process_pcm(b"", is_last=True)
        if self._is_in_utterance:
            utterances += self._end_utterance()
        self._classifier.release_model()
        return utterances

    def _process_pcm(self, pcm: bytes, *, is_last: bool) -> list[Utterance]:
        self._pcm += pcm
        resampled = self._resampler.resample_chunk(np.frombuffer(pcm, "<i2") / np.float32(32768), last=is_last)
        samples = np.concatenate([self._unclassified_samples, resampled])
        if is_last:
            samples = np.pad(samples, (0, -len(samples) % MODEL_FRAME_SAMPLES))
        length = len(samples) - len(samples) % MODEL_FRAME_SAMPLES
        self._unclassified_samples = samples[length:]
        utterances = []
        for frame in samples[:length].reshape(-1, MODEL_FRAME_SAMPLES):
            level = float(frame.std())
            utterances += self._add_frame(self._classifier.classify_frame(frame, level), level)
        return utterances

    def _add_frame(self, probability: float, level: float) -> list[Utterance]:
        is_speech = probability >= (_CONTINUE_PROBABILITY if self._is_in_utterance else _START_PROBABILITY)
        self._levels.append(level)
        self._is_speech.append(is_speech)
        self._is_in_utterance |= is_speech
        if not self._is_in_utterance:
            self._remove_frames(max(len(self._levels) - _LEADING_PADDING_FRAMES, 0))
        elif not any(self._is_speech[-_END_SILENCE_FRAMES:]):
            return self._end_utterance()
        elif len(self._levels) >= self._max_frames:
            utterance = self._remove_frames(self._find_quietest_frame())
            self._is_continuation = True
            self._is_in_utterance = any(self._is_speech)
            return [utterance]
        return []

    def _end_utterance(self) -> list[Utterance]:
        # A single speech frame is a click, unless it is the end of speech that was cut.
        has_speech = sum(self._is_speech) >= _MIN_SPEECH_FRAMES or self._is_continuation
        speech_end = len(self._is_speech) - self._is_speech[::-1].index(True)
        utterance = self._remove_frames(min(speech_end + _TRAILING_PADDING_FRAMES, len(self._levels)))
        self._is_in_utterance = self._is_continuation = False
        return [utterance] if has_speech and utterance.pcm else []

    def _find_quietest_frame(self) -> int:
        """Returns the centre of the quietest window in the second half of the buffer, so that no part is tiny."""
        start = len(self._levels) // 2
        sums = np.convolve(self._levels[start:], np.ones(_QUIET_WINDOW_FRAMES), "valid")
        return start + int(sums.argmin()) + _QUIET_WINDOW_FRAMES // 2

    def _remove_frames(self, frame_count: int) -> Utterance:
        """Removes and returns the first `frame_count` frames of the buffer."""
        start_sample, end_sample = (
            frame_index * MODEL_FRAME_SAMPLES * self._sample_rate // MODEL_SAMPLE_RATE
            for frame_index in (self._first_frame, self._first_frame + frame_count)
        )
        byte_count = (end_sample - start_sample) * SAMPLE_BYTES
        utterance = Utterance(bytes(self._pcm[:byte_count]), start_sample / self._sample_rate)
        del self._pcm[:byte_count], self._levels[:frame_count], self._is_speech[:frame_count]
        self._first_frame += frame_count
        return utterance
