"""Deterministic audio and text, shared by the mock vendor and the result checks."""

import io
import wave
from functools import cache

import numpy as np

KEY = "sk-bench-4f9c2e7a1b8d6053e2a7c9f1b4d8"
VOICES = ["alloy", "echo", "fable", "onyx", "nova", "shimmer"]
VOICE = "nova"
SPEECH_MODEL = "tts-1"
TRANSCRIPTION_MODEL = "whisper-1"
RATE = 24_000
CLIP_RATE = 16_000

_SENTENCE = "The ferry leaves at seven, so bring a warm coat and some bread."
_SENTENCE_SECONDS = 4
_SENTENCE_WORDS = _SENTENCE.split()


@cache
def generate_pcm(seconds: int, rate: int = RATE) -> bytes:
    """Returns a frequency- and amplitude-modulated tone of `seconds`: aperiodic, and the same signal at any `rate`."""
    time = np.arange(seconds * rate) / rate
    phase = 2 * np.pi * (170 * time + 9 * np.sin(1.7 * time))
    envelope = np.maximum(np.sin(2 * np.pi * 3.3 * time), 0) ** 2 + 0.01
    return bytes((9000 * envelope * (np.sin(phase) + np.sin(5 * phase) / 2)).astype("<i2").tobytes())


@cache
def generate_wav(seconds: int, rate: int = CLIP_RATE) -> bytes:
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, rate, 0, "NONE", ""))
        writer.writeframes(generate_pcm(seconds, rate))
    return file.getvalue()


def generate_text(seconds: int) -> str:
    """Returns text that takes about `seconds` to speak."""
    word_count = seconds * len(_SENTENCE_WORDS) // _SENTENCE_SECONDS
    return " ".join(_SENTENCE_WORDS[index % len(_SENTENCE_WORDS)] for index in range(word_count))


def generate_transcript(seconds: int, echoes: int = 0, key: str = KEY) -> str:
    """Returns text for `seconds` of speech, followed by `echoes` sentences that contain `key` for redaction."""
    return generate_text(seconds) + f" {_SENTENCE} Your key is {key} today." * echoes
