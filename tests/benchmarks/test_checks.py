"""The benchmark's checks accept correct results and reject incorrect ones."""

from dataclasses import replace

import pytest

from benchmarks import samples, workloads
from benchmarks.builds import HANDLES
from benchmarks.client import BenchmarkClient, SpeechOutput
from benchmarks.clients.python import open_async_client
from benchmarks.environment import create_environment
from benchmarks.timing import BenchmarkCase, Schedule, measure_cases
from benchmarks.workloads import IncorrectResultError

SINGLE_CALL = Schedule(rounds=1, batch_seconds=0, warm_up=False)
ONE_SECOND_PCM = samples.generate_pcm(1)


class FaultyClient(BenchmarkClient):
    """Returns correct results without sending the expected requests."""

    def __init__(self, real_client):
        self._real_client = real_client

    async def speak(self, text):
        return SpeechOutput(ONE_SECOND_PCM)

    async def transcribe(self, clip):
        return await self._real_client.transcribe(clip[:-2] + b"\x7f\x7f")


async def test_measure_cases_accepts_isobooth_and_rejects_faulty_client():
    async with (
        create_environment() as environment,
        open_async_client(environment.get_build(HANDLES), environment.vendor) as real_client,
    ):
        for workload in (workloads.create_speak_workload(1), workloads.create_transcribe_workload(1)):
            (timing,) = await measure_cases(
                [BenchmarkCase("real", real_client, workload)], environment.vendor, SINGLE_CALL._replace(rounds=2)
            )
            assert timing.calls == 2
            with pytest.raises(IncorrectResultError, match="faulty: the vendor received unexpected input"):
                await measure_cases(
                    [BenchmarkCase("faulty", FaultyClient(real_client), workload)], environment.vendor, SINGLE_CALL
                )

        too_long = replace(workloads.create_speak_workload(1), script=workloads.create_speak_workload(2).script)
        with pytest.raises(IncorrectResultError, match="real: the audio is incorrect"):
            await measure_cases([BenchmarkCase("real", real_client, too_long)], environment.vendor, SINGLE_CALL)


@pytest.mark.parametrize(
    ("workload", "correct", "incorrect"),
    [
        (workloads.create_voices_workload(), samples.VOICES, samples.VOICES[:-1]),
        (
            workloads.create_speak_workload(1),
            SpeechOutput(ONE_SECOND_PCM),
            SpeechOutput(ONE_SECOND_PCM[:-2] + b"\x7f\x7f"),
        ),
        (
            workloads.create_word_timing_workload(1),
            SpeechOutput(ONE_SECOND_PCM, [0, 0.3, 0.6]),
            SpeechOutput(ONE_SECOND_PCM, [0, 0.6, 0.3]),
        ),
        (
            workloads.create_word_timing_workload(1),
            SpeechOutput(ONE_SECOND_PCM, [0, 0.3, 0.6]),
            SpeechOutput(ONE_SECOND_PCM),
        ),
        (
            workloads.create_resampling_workload(1, 22_050),
            SpeechOutput(ONE_SECOND_PCM),
            SpeechOutput(samples.generate_pcm(1, 22_050)),
        ),
        (
            workloads.create_resampling_workload(1, 22_050),
            SpeechOutput(ONE_SECOND_PCM),
            SpeechOutput(bytes(len(ONE_SECOND_PCM))),
        ),
        (workloads.create_splitting_workload(10, 100), SpeechOutput(ONE_SECOND_PCM * 2), SpeechOutput(ONE_SECOND_PCM)),
        (workloads.create_transcribe_workload(1), samples.generate_transcript(1), ""),
        (
            workloads.create_transcribe_workload(1, echoes=1),
            samples.generate_transcript(1, 1, "*" * len(samples.KEY)),
            samples.generate_transcript(1, 1),
        ),
    ],
    ids=["voices", "audio", "word order", "no words", "not resampled", "silence", "lost part", "text", "unredacted"],
)
def test_workload_check_rejects_incorrect_result(workload, correct, incorrect):
    workload.check(correct)
    with pytest.raises(IncorrectResultError):
        workload.check(incorrect)
