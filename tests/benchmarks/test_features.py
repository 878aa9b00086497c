"""The checks of the feature workloads accept isobooth's results, and reject incorrect ones."""

import pytest

from benchmarks import samples
from benchmarks.client import SpeechOutput
from benchmarks.environment import create_environment
from benchmarks.features import calls, workloads
from benchmarks.timing import run_batch
from benchmarks.vendor_server import encode_tone
from benchmarks.workloads import IncorrectResultError

PCM = samples.generate_pcm(1)
TEXT = samples.generate_transcript(1)


async def test_every_async_row_passes_its_checks_at_smallest_size(monkeypatch):
    features = [
        feature._replace(interfaces={"async": feature.interfaces["async"]})
        for feature in calls._FEATURES
        if "async" in feature.interfaces
    ]
    monkeypatch.setattr(calls, "_FEATURES", features)
    monkeypatch.setattr(calls, "SCALES", (1,))
    async with create_environment() as environment:
        rows = calls.generate_call_rows(environment, "")
        batches = [await run_batch(row.cases[0], environment.vendor, 0) async for row in rows]
    assert len(batches) == len(features)


@pytest.mark.parametrize(
    ("workload", "correct", "incorrect"),
    [
        (workloads.create_token_workload(2), SpeechOutput(PCM * 2), SpeechOutput(PCM)),
        (workloads.create_speed_workload(1), SpeechOutput(PCM[:38_400]), SpeechOutput(PCM)),
        (workloads.create_compressed_speech_workload(1), SpeechOutput(PCM), SpeechOutput(bytes(len(PCM)))),
        (
            workloads.create_response_format_workload("mp3", 1),
            SpeechOutput(encode_tone(1, "mp3")),
            SpeechOutput(encode_tone(2, "mp3")),
        ),
        (workloads.create_long_recording_workload(130), f"{TEXT} {TEXT}", TEXT),
        (workloads.create_live_workload(2), ["1", "2"], ["1"]),
        (workloads.create_subtitle_workload(1), f"1\n00:00:00,000 --> 00:00:01,000\n{TEXT}\n\n", TEXT),
    ],
    ids=["lost sentence", "tempo", "silence", "duration", "lost part", "lost result", "no cues"],
)
def test_check_rejects_incorrect_result(workload, correct, incorrect):
    workload.check(correct)
    with pytest.raises(IncorrectResultError):
        workload.check(incorrect)


@pytest.mark.parametrize(
    ("workload", "correct", "incorrect"),
    [
        (workloads.create_markdown_workload(1), ["leaves", "The ferry"], ["The **ferry** leaves"]),
        (workloads.create_cache_workload(1), [], [TEXT, TEXT]),
        (workloads.create_long_recording_workload(2), ["12000", "20000"], ["12000", "19999"]),
        (workloads.create_voice_activity_workload(1), ["40000"], ["48000"]),
    ],
    ids=["marks sent", "cache miss", "lost sample", "silence sent"],
)
def test_check_rejects_incorrect_requests(workload, correct, incorrect):
    workload.check_requests(correct, 1)
    with pytest.raises(IncorrectResultError, match="unexpected input"):
        workload.check_requests(incorrect, 1)
