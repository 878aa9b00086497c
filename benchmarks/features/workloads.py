"""The workloads that only isobooth's own clients can run, each with its checks."""

import hashlib
import io
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import av
import numpy as np
import pybase64

from benchmarks import samples, workloads
from benchmarks.client import SpeechOutput
from benchmarks.vendor_server import LIVE_MODEL, VendorConfig, encode_tone
from benchmarks.workloads import Workload, check_condition

_FRAME_BYTES = 640
"""20 ms at 16 kHz."""
_MAX_PADDING_SECONDS = 0.15
"""What an encoder may add to the length of audio."""
_VOICED_SECONDS, _UTTERANCE_SECONDS = 2, 3


@dataclass(frozen=True, kw_only=True)
class _CustomWorkload(Workload):
    """`accepts_requests` takes the requests that the vendor recorded, and the number of calls that sent them."""

    accepts_requests: Callable[[list[str], int], bool]

    def check_requests(self, requests: list[str], call_count: int) -> None:
        check_condition(self.accepts_requests(requests, call_count), "the vendor received unexpected input")


def _expect_result(expected: object, parse: Callable[[Any], object] = lambda result: result) -> Callable[[Any], None]:
    return lambda result: check_condition(parse(result) == expected, f"expected {expected!r:.80}, got {result!r:.80}")


def _expect_tone(seconds: float, decode: Callable[[bytes], bytes] = bytes) -> Callable[[SpeechOutput], None]:
    """Returns a check of the duration and the level of audio that a lossy step has changed."""

    def get_level(pcm: bytes) -> float:
        return float(np.frombuffer(pcm, "<i2").std())

    def check(speech: SpeechOutput) -> None:
        pcm = decode(speech.pcm)
        duration = len(pcm) / (2 * samples.RATE)
        check_condition(0 <= duration - seconds < _MAX_PADDING_SECONDS, f"expected {seconds} s, got {duration} s")
        check_condition(0.8 < get_level(pcm) / get_level(samples.generate_pcm(1)) < 1.2, "the level is incorrect")

    return check


def _decode_file(data: bytes) -> bytes:
    resampler = av.AudioResampler("s16", "mono", samples.RATE)
    with av.open(io.BytesIO(data)) as file:
        frames = [resampled for frame in [*file.decode(audio=0), None] for resampled in resampler.resample(frame)]
    return b"".join(frame.to_ndarray().tobytes() for frame in frames)


def _parse_events(body: str) -> list[dict[str, Any]]:
    return [json.loads(event.removeprefix("data: ")) for event in body.split("\n\n")[:-1]]


def _split_frames(pcm: bytes) -> list[bytes]:
    return [pcm[start : start + _FRAME_BYTES] for start in range(0, len(pcm), _FRAME_BYTES)]


@cache
def _generate_utterance() -> bytes:
    """Returns a synthetic voice and then silence. The voice activity detector does not take a tone for speech."""
    time = np.arange(_VOICED_SECONDS * samples.CLIP_RATE) / samples.CLIP_RATE
    pitch = 120 + 25 * np.sin(4.4 * time)
    phase = 2 * np.pi * np.cumsum(pitch) / samples.CLIP_RATE
    formants = (500 + 250 * np.sin(19 * time), 1500 + 600 * np.sin(14.5 * time), 2600)
    signal = sum(
        np.sin(harmonic * phase) / harmonic**0.5 / (1 + ((harmonic * pitch - formant) / 80) ** 2)
        for harmonic in range(1, 30)
        for formant in formants
    )
    voice = (8000 * signal * np.abs(np.sin(4 * np.pi * time))).astype("<i2").tobytes()
    return voice.ljust(_UTTERANCE_SECONDS * 2 * samples.CLIP_RATE, b"\0")


def create_splitting_workload(text_seconds: int) -> Workload:
    """The parts of the text run concurrently, so they reach the vendor in any order."""
    base = workloads.create_splitting_workload(text_seconds, 4096)
    words = samples.generate_text(text_seconds).split()
    return _CustomWorkload(
        **vars(base),
        accepts_requests=lambda texts, call_count: sorted(" ".join(texts).split()) == sorted(words * call_count),
    )


def create_markdown_workload(text_seconds: int) -> Workload:
    text = samples.generate_text(text_seconds).replace("ferry", "**ferry**").replace("bring", "`bring`")
    text = text.replace("warm coat", "[warm coat](https://example.com/coat)").replace(". ", ".\n- ")
    return replace(
        create_splitting_workload(text_seconds), run=lambda client: client.speak(text, text_format="markdown")
    )


def create_token_workload(sentence_count: int) -> Workload:
    tokens = re.findall(".{1,4}", samples.generate_text(4 * sentence_count))
    return replace(
        create_splitting_workload(4 * sentence_count),
        run=lambda client: client.speak_tokens(tokens),
        check=_expect_result(SpeechOutput(samples.generate_pcm(1) * sentence_count)),
    )


def create_speed_workload(seconds: int) -> Workload:
    text = samples.generate_text(seconds)
    base = workloads.create_speak_workload(seconds)
    return replace(base, run=lambda client: client.speak(text, speed=1.25), check=_expect_tone(seconds / 1.25))


def create_compressed_speech_workload(seconds: int) -> Workload:
    base = workloads.create_speak_workload(seconds)
    return replace(base, check=_expect_tone(seconds), script=VendorConfig(seconds, codec="mp3"))


def create_cache_workload(seconds: int) -> Workload:
    """Only the first call may reach the vendor."""
    base = workloads.create_speak_workload(seconds)
    return _CustomWorkload(**vars(base), accepts_requests=lambda texts, _: texts in ([], [base.expected_input]))


def create_response_format_workload(response_format: str, seconds: int) -> Workload:
    text = samples.generate_text(seconds)
    return replace(
        workloads.create_speak_workload(seconds),
        run=lambda client: client.speak(text, response_format=response_format),
        check=_expect_tone(seconds, _decode_file),
    )


def create_speech_events_workload(seconds: int) -> Workload:
    def join_audio(speech: SpeechOutput) -> bytes:
        return b"".join(pybase64.b64decode(event["audio"]) for event in _parse_events(speech.pcm.decode())[:-1])

    text = samples.generate_text(seconds)
    return replace(
        workloads.create_speak_workload(seconds),
        run=lambda client: client.speak(text, stream_format="sse"),
        check=_expect_result(samples.generate_pcm(seconds), join_audio),
    )


def create_measuring_workload(seconds: int) -> Workload:
    """An MP3 is measured, and sent as it is."""
    clip = encode_tone(seconds, "mp3")
    return replace(
        workloads.create_transcribe_workload(seconds),
        run=lambda client: client.transcribe(clip),
        expected_input=hashlib.sha256(clip).hexdigest(),
    )


def _create_conversion_workload(clip: bytes, seconds: int, max_padding_seconds: float) -> Workload:
    """The vendor must receive `seconds` of WAV in total, and answers each part with the same transcript."""

    def accepts_requests(sample_counts: list[str], call_count: int) -> bool:
        return 0 <= sum(map(int, sample_counts)) / call_count / samples.CLIP_RATE - seconds <= max_padding_seconds

    def check(text: str) -> None:
        part_count = text.count(part_text := samples.generate_transcript(1))
        is_correct = part_count >= seconds / 120 and text == " ".join([part_text] * part_count)
        check_condition(is_correct, "the joined transcript is incorrect")

    script = VendorConfig(counts_samples=True)
    return _CustomWorkload(lambda client: client.transcribe(clip), check, script, accepts_requests=accepts_requests)


def create_conversion_workload(seconds: int) -> Workload:
    """The plugin contract has no media type for ADTS AAC."""
    return _create_conversion_workload(encode_tone(seconds, "aac"), seconds, _MAX_PADDING_SECONDS)


def create_long_recording_workload(seconds: int) -> Workload:
    return _create_conversion_workload(samples.generate_wav(seconds), seconds, 0)


def create_live_workload(seconds: int) -> Workload:
    frames = _split_frames(samples.generate_pcm(seconds, samples.CLIP_RATE))
    expected = [str(second + 1) for second in range(seconds)]
    return Workload(lambda client: client.transcribe_frames(frames, LIVE_MODEL), _expect_result(expected))


def create_voice_activity_workload(utterance_count: int) -> Workload:
    def accepts_requests(sample_counts: list[str], call_count: int) -> bool:
        durations = [int(sample_count) / samples.CLIP_RATE for sample_count in sample_counts]
        is_trimmed = all(_VOICED_SECONDS <= seconds < _UTTERANCE_SECONDS for seconds in durations)
        return is_trimmed and len(durations) == utterance_count * call_count

    frames = _split_frames(_generate_utterance()) * utterance_count
    return _CustomWorkload(
        lambda client: client.transcribe_frames(frames, samples.TRANSCRIPTION_MODEL),
        _expect_result([samples.generate_transcript(1)] * utterance_count),
        VendorConfig(counts_samples=True),
        accepts_requests=accepts_requests,
    )


def create_subtitle_workload(seconds: int) -> Workload:
    """The vendor returns no word timings, so the host estimates them."""

    def join_cues(srt: str) -> str:
        return " ".join(re.findall(r"^\d+\n[\d:,]{12} --> [\d:,]{12}\n(.{1,84})$", srt, re.MULTILINE))

    clip = samples.generate_wav(seconds)
    return replace(
        workloads.create_transcribe_workload(seconds),
        run=lambda client: client.transcribe_to_srt(clip),
        check=_expect_result(samples.generate_transcript(seconds), join_cues),
    )


def create_verbose_json_workload(seconds: int) -> Workload:
    def join_words(body: str) -> str:
        return " ".join(word["word"] for word in json.loads(body)["words"])

    clip, fields = samples.generate_wav(seconds), {"timestamp_granularities[]": "word"}
    return replace(
        workloads.create_transcribe_workload(seconds),
        run=lambda client: client.post_recording(clip, response_format="verbose_json", **fields),
        check=_expect_result(samples.generate_transcript(seconds), join_words),
    )


def create_transcript_events_workload(seconds: int) -> Workload:
    clip = samples.generate_wav(seconds)
    return replace(
        workloads.create_transcribe_workload(seconds),
        run=lambda client: client.post_recording(clip, stream="true"),
        check=_expect_result(samples.generate_transcript(seconds), lambda body: _parse_events(body)[-1]["text"]),
    )
