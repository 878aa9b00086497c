import pytest

from benchmarks import workloads
from benchmarks.builds import HANDLES
from benchmarks.environment import create_environment
from benchmarks.startup import open_floor_script, open_sdk_script
from benchmarks.timing import BenchmarkCase, run_batch


@pytest.mark.parametrize("open_script", [open_sdk_script, open_floor_script])
async def test_script_passes_speak_workload_checks(open_script):
    async with (
        create_environment() as environment,
        open_script(environment.get_build(HANDLES), environment.vendor) as client,
    ):
        case = BenchmarkCase("script", client, workloads.create_speak_workload(1))
        assert len((await run_batch(case, environment.vendor, seconds=0)).durations) == 1
