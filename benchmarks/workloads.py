"""The timed workloads, each with the checks that every client's results must pass."""

import hashlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from benchmarks import samples
from benchmarks.client import BenchmarkClient, SpeechOutput
from benchmarks.vendor_server import VendorConfig

_RESAMPLING_ERROR = 100
"""The tolerance, out of 32,768. It allows for resampler ringing at the ends of the signal."""


class IncorrectResultError(Exception):
    """A client returned an incorrect result, or sent an incorrect request."""


def check_condition(condition: bool, message: str) -> None:
    if not condition:
        raise IncorrectResultError(message)


@dataclass(frozen=True)
class Workload:
    """A call to time (`run`), the `check` of its result, and the mock vendor's `script`."""

    run: Callable[[BenchmarkClient], Awaitable[Any]]
    check: Callable[[Any], None]
    script: VendorConfig = field(default_factory=VendorConfig)
    expected_input: str | None = None
    """The input that each call must send: the text, in any number of parts, or the SHA-256 of the clip."""

    def check_requests(self, requests: list[str], call_count: int) -> None:
        expected = (self.expected_input or "").split() * call_count
        check_condition(" ".join(requests).split() == expected, "the vendor received unexpected input")


def create_voices_workload() -> Workload:
    return Workload(
        lambda client: client.list_voices(),
        lambda ids: check_condition(ids == samples.VOICES, "the voices are incorrect"),
    )


def create_cold_start_workload() -> Workload:
    return replace(create_voices_workload(), run=lambda client: client.load_and_list_voices())


def create_speak_workload(seconds: int, *, text_seconds: int | None = None, delay_seconds: float = 0) -> Workload:
    text, audio = samples.generate_text(text_seconds or seconds), samples.generate_pcm(seconds)

    def check(speech: SpeechOutput) -> None:
        check_condition(speech.pcm == audio, "the audio is incorrect")

    return Workload(lambda client: client.speak(text), check, VendorConfig(seconds, delay_seconds=delay_seconds), text)


def create_word_timing_workload(seconds: int) -> Workload:
    base, text = create_speak_workload(seconds), samples.generate_text(seconds)
    word_count = len(text.split())

    def check(speech: SpeechOutput) -> None:
        base.check(speech)
        starts = speech.word_starts or []
        check_condition(
            len(starts) == word_count and starts == sorted(starts) and starts[-1] < seconds, "the words are incorrect"
        )

    return replace(base, run=lambda client: client.speak_with_words(text), check=check)


def create_first_audio_workload(seconds: int) -> Workload:
    text = samples.generate_text(seconds)
    return replace(
        create_speak_workload(seconds),
        run=lambda client: client.measure_first_audio(text),
        script=VendorConfig(seconds, paced=True),
    )


def create_resampling_workload(seconds: int, rate: int) -> Workload:
    expected = np.frombuffer(samples.generate_pcm(seconds), "<i2").astype(np.int32)

    def check(speech: SpeechOutput) -> None:
        audio = np.frombuffer(speech.pcm, "<i2")
        check_condition(len(audio) == len(expected), f"expected {len(expected)} samples, got {len(audio)}")
        check_condition(
            np.percentile(np.abs(audio - expected), 99.9) < _RESAMPLING_ERROR, "the resampled audio is incorrect"
        )

    return replace(create_speak_workload(seconds), check=check, script=VendorConfig(seconds, rate))


def create_splitting_workload(text_seconds: int, part_length: int) -> Workload:
    """Returns a workload whose text exceeds `part_length`. The vendor returns 1 s of audio for each part."""
    base, part_pcm = create_speak_workload(1, text_seconds=text_seconds), samples.generate_pcm(1)
    min_part_count = -(-len(base.expected_input or "") // part_length)

    def check(speech: SpeechOutput) -> None:
        part_count = len(speech.pcm) // len(part_pcm)
        check_condition(
            part_count >= min_part_count and speech.pcm == part_pcm * part_count, "the joined audio is incorrect"
        )

    return replace(base, check=check)


def create_transcribe_workload(seconds: int, *, echoes: int = 0) -> Workload:
    clip, expected = samples.generate_wav(seconds), samples.generate_transcript(seconds, echoes, "*" * len(samples.KEY))
    return Workload(
        lambda client: client.transcribe(clip),
        lambda text: check_condition(text == expected, "the transcript is incorrect"),
        VendorConfig(seconds, echoes=echoes),
        hashlib.sha256(clip).hexdigest(),
    )
