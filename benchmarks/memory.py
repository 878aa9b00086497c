"""Memory measurements. Each runs in a new process, so that reuse of freed heap cannot mask growth."""

import asyncio
import re
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import psutil

from benchmarks import samples, workloads
from benchmarks.builds import PluginBuild
from benchmarks.clients.python import open_async_client
from benchmarks.vendor import VendorController
from benchmarks.vendor_server import VendorConfig
from isobooth import Limits

MB = 1_000_000


@dataclass(frozen=True)
class WaitingCallsResult:
    calls: int
    failed: int
    mb_per_call: float


@dataclass(frozen=True)
class ClipPeak:
    clip_mb: float
    host_growth_mb: float
    """The growth of the host's peak RSS, excluding the caller's own copy of the clip."""
    sandbox_mb: float
    """The highest peak resident size of the fork server and its workers."""


async def run_in_subprocess[T](measure: Callable[..., Coroutine[Any, Any, T]], *arguments: object) -> T:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return await asyncio.wrap_future(pool.submit(_run_coroutine, measure, *arguments))


def _run_coroutine[T](measure: Callable[..., Coroutine[Any, Any, T]], *arguments: object) -> T:
    return asyncio.run(measure(*arguments))


async def measure_waiting_calls(build: PluginBuild, vendor: VendorController, call_count: int) -> WaitingCallsResult:
    """Returns the PSS growth per call of the host and its children while `vendor` holds `call_count` calls."""
    speak = workloads.create_speak_workload(1)
    async with open_async_client(build, vendor, Limits(concurrent_calls=call_count)) as client:
        await vendor.set_script(speak.script)
        speak.check(await speak.run(client))
        speak.check_requests(await vendor.take_requests(), 1)
        baseline_bytes = read_total_pss()
        await vendor.set_script(replace(speak.script, held=True))
        calls = [asyncio.ensure_future(speak.run(client)) for _ in range(call_count)]
        await _wait_until_held(vendor, calls)
        growth = await asyncio.to_thread(read_total_pss) - baseline_bytes
        await vendor.set_script(speak.script)
        results = await asyncio.gather(*calls, return_exceptions=True)
    outputs = [result for result in results if not isinstance(result, BaseException)]
    for result in outputs:
        speak.check(result)
    requests = await vendor.take_requests()
    speak.check_requests(requests, max(len(requests), len(outputs)))
    return WaitingCallsResult(call_count, call_count - len(outputs), growth / call_count / MB)


async def measure_clip_peak(build: PluginBuild, vendor: VendorController, seconds: int) -> ClipPeak:
    """Returns the peak memory of one `transcribe` call with a clip of `seconds`."""
    warm_up, transcribe = workloads.create_transcribe_workload(1), workloads.create_transcribe_workload(seconds)
    async with open_async_client(build, vendor) as client:
        await vendor.set_script(warm_up.script)
        warm_up.check(await warm_up.run(client))
        warm_up.check_requests(await vendor.take_requests(), 1)
        await vendor.set_script(replace(transcribe.script, held=True))
        # Resets VmHWM, which generating the clip has raised.
        Path("/proc/self/clear_refs").write_text("5")
        baseline_bytes = _read_peak_rss(psutil.Process())
        call = asyncio.ensure_future(transcribe.run(client))
        await _wait_until_held(vendor, [call])
        sandbox = max(map(_read_peak_rss, psutil.Process().children(recursive=True)))
        await vendor.set_script(VendorConfig())
        transcribe.check(await call)
        growth = _read_peak_rss(psutil.Process()) - baseline_bytes
    transcribe.check_requests(await vendor.take_requests(), 1)
    return ClipPeak(len(samples.generate_wav(seconds)) / MB, growth / MB, sandbox / MB)


async def _wait_until_held(vendor: VendorController, calls: Sequence[asyncio.Future[Any]]) -> None:
    while await vendor.get_request_count() + sum(call.done() for call in calls) < len(calls):
        await asyncio.sleep(0.2)


def read_total_pss() -> int:
    host = psutil.Process()
    return sum(_read_proc_bytes(process, "smaps_rollup", "Pss") for process in [host, *host.children(recursive=True)])


def _read_peak_rss(process: psutil.Process) -> int:
    return _read_proc_bytes(process, "status", "VmHWM")


def _read_proc_bytes(process: psutil.Process, file: str, field: str) -> int:
    """Returns `field` of /proc/PID/`file` in bytes, or 0 if `process` has exited."""
    try:
        match = re.search(rf"^{field}:\s+(\d+) kB", Path(f"/proc/{process.pid}/{file}").read_text(), re.MULTILINE)
    except FileNotFoundError, ProcessLookupError:
        return 0
    return 1024 * int(match[1]) if match else 0
