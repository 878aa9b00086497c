import tracemalloc

import numpy as np
import pytest

from isobooth.audio.utterances import UtteranceDetector
from isobooth.audio.voice_activity import SpeechClassifier
from tests.audio.samples import encode_pcm16


def generate_noise(seconds, level):
    return np.random.default_rng(1).normal(0, level, seconds * 16000)


@pytest.mark.parametrize("level", [0, 0.002, 0.05])
def test_silence_and_noise_give_no_utterance_and_are_not_retained(level):
    detector = UtteranceDetector(16000)
    pcm = encode_pcm16(generate_noise(2, level))
    assert detector.feed(pcm) == []
    tracemalloc.start()
    try:
        assert [utterance for _ in range(30) for utterance in detector.feed(pcm)] == []
        assert tracemalloc.get_traced_memory()[0] < 300_000
    finally:
        tracemalloc.stop()
    assert detector.flush() == []


def test_steady_noise_stops_running_the_model():
    classifier = SpeechClassifier()
    frames = generate_noise(4, 0.01).astype(np.float32).reshape(-1, 512)
    probabilities = [classifier.classify_frame(frame, float(frame.std())) for frame in frames]
    assert all(probabilities[:10])
    assert not any(probabilities[40:])


def test_invalid_arguments_are_rejected():
    with pytest.raises(ValueError, match="sample_rate must be from 8000 to 48000; got 7999"):
        UtteranceDetector(7999)
    with pytest.raises(ValueError, match=r"max_seconds .* got 0"):
        UtteranceDetector(8000, 0)
    with pytest.raises(ValueError, match="whole 16-bit samples; got 3 bytes"):
        UtteranceDetector(8000).feed(b"abc")
