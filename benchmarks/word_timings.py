"""Measures the error of estimated word starts against a recogniser's forced alignment of real speech.

    python -m benchmarks.word_timings

Needs the `speech` extra, and downloads three Piper voices.
"""

import re
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pocketsphinx import Decoder

from benchmarks.word_timing_texts import HELD_OUT, TUNING
from isobooth.audio.wav import SAMPLE_BYTES, SAMPLE_RATE, encode_wav
from isobooth.audio.words import estimate_words
from isobooth.local_speech.recognition import PADDING_SECONDS, RATE, decode_clip, decode_utterance
from isobooth.local_speech.synthesis import Synthesiser

DATASETS = (
    ("en_US-ljspeech-medium", "tuning", TUNING),
    ("en_US-john-medium", "tuning", TUNING),
    ("en_US-ljspeech-medium", "held out", HELD_OUT),
    ("en_GB-cori-high", "held out", HELD_OUT),
)
FRAMES_PER_SECOND = 100


@dataclass(frozen=True)
class Utterance:
    text: str
    pcm: bytes
    starts: list[float]
    """The recogniser's start of each word."""


def generate_aligned_speech(voice: str, texts: Sequence[str]) -> Iterator[Utterance]:
    synthesiser = Synthesiser(voice)
    decoder = Decoder(samprate=RATE, lm=None, bestpath=False, loglevel="FATAL")
    for text in texts:
        # Silence after the last sentence would count against the even split.
        pcm = b"".join(synthesiser.synthesise_sentences(text)).rstrip(b"\0")
        pcm += bytes(len(pcm) % SAMPLE_BYTES)
        words = re.findall(r"[a-z']+", text.lower())
        decoder.set_align_text(" ".join(words))
        decode_utterance(decoder, decode_clip(encode_wav(pcm)))
        frames = [segment.start_frame for segment in decoder.seg() or () if segment.word[0].isalpha()]
        if len(frames) != len(words):
            raise RuntimeError(f"pocketsphinx could not align {text!r} in {voice}")
        yield Utterance(text, pcm, [max(frame / FRAMES_PER_SECOND - PADDING_SECONDS, 0) for frame in frames])


def compute_start_errors(utterances: Sequence[Utterance]) -> tuple[list[float], list[float]]:
    """Returns the absolute error, in seconds, of each word's start: for the estimator, and for an even split."""
    estimate_errors: list[float] = []
    baseline_errors: list[float] = []
    for utterance in utterances:
        step = len(utterance.pcm) / SAMPLE_BYTES / SAMPLE_RATE / len(utterance.starts)
        words = estimate_words(utterance.text, utterance.pcm)
        estimate_errors += [
            abs(word.start_seconds - start) for word, start in zip(words, utterance.starts, strict=True)
        ]
        baseline_errors += [abs(index * step - start) for index, start in enumerate(utterance.starts)]
    return estimate_errors, baseline_errors


def compute_interruption_errors(utterances: Sequence[Utterance]) -> list[int]:
    """Cuts each utterance every 0.7 s, and returns the estimated minus the reference count of words that began."""
    step = int(0.7 * SAMPLE_RATE)
    return [
        len(estimate_words(utterance.text, utterance.pcm[: sample_count * SAMPLE_BYTES], is_complete=False))
        - sum(start < sample_count / SAMPLE_RATE for start in utterance.starts)
        for utterance in utterances
        for sample_count in range(step, len(utterance.pcm) // SAMPLE_BYTES, step)
    ]


def print_speed(utterances: Sequence[Utterance]) -> None:
    print("\n| Audio | Time to estimate |\n|---|---|")
    for count in (2, len(utterances) * 3 // 4, len(utterances) * 30 // 4):
        joined = [utterances[index % len(utterances)] for index in range(count)]
        text, pcm = " ".join(part.text for part in joined), b"".join(part.pcm for part in joined)
        times = []
        for _ in range(9):
            started = time.process_time()
            estimate_words(text, pcm)
            times.append(time.process_time() - started)
        print(f"| {len(pcm) / SAMPLE_BYTES / SAMPLE_RATE:.0f} s | {1000 * statistics.median(times):.1f} ms |")


def main() -> None:
    print("| Voice | Text | Words | Mean error | Even split | Ratio | Within 100 ms | Interrupted: within one word |")
    print("|---" * 8 + "|")
    for voice, label, texts in DATASETS:
        utterances = list(generate_aligned_speech(voice, texts))
        estimate_errors, baseline_errors = compute_start_errors(utterances)
        estimate_mean, baseline_mean = statistics.mean(estimate_errors), statistics.mean(baseline_errors)
        hit_rate = statistics.mean(round(error, 3) <= 0.1 for error in estimate_errors)
        prefix_rate = statistics.mean(abs(error) <= 1 for error in compute_interruption_errors(utterances))
        print(
            f"| `{voice}` | {label} | {len(baseline_errors)} | {1000 * estimate_mean:.0f} ms "
            f"| {1000 * baseline_mean:.0f} ms | {estimate_mean / baseline_mean:.2f} | {hit_rate:.0%} "
            f"| {prefix_rate:.0%} |"
        )
    print_speed(utterances)


if __name__ == "__main__":
    main()
