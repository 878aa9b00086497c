"""Live calls on loopback: the latency that the host adds, and the CPU and memory of each stream."""

import asyncio
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack
from importlib.util import find_spec
from typing import NamedTuple

import psutil

from benchmarks import samples
from benchmarks.memory import MB, read_total_pss, run_in_subprocess
from benchmarks.network import clients
from benchmarks.network.vendor_server import FRAME_BYTES, STAMP, STAMP_MAGIC
from benchmarks.targets import TargetResult, add_floor, compare_values, compare_with_limit
from benchmarks.vendor import VendorController
from benchmarks.workloads import check_condition
from isobooth import Limits

_FRAME_SECONDS = 0.02
_FRAMES_PER_RESULT = 25
_RAMP_SECONDS, _MEASURED_SECONDS = 4, 6
_COMPARED_STREAMS, _MAX_STREAMS = 100, 300
_FLOOR = "bare aiohttp"

type Transcriber = Callable[[AsyncIterator[bytes], Callable[[str], None]], Awaitable[None]]


class LiveResult(NamedTuple):
    cpu_ms_per_second: float
    """For each stream, in the host and its children."""
    mb_per_stream: float
    round_trip_p99_ms: float
    """From a frame's due time to its result, the vendor's work included."""
    result_median_ms: float
    """From the vendor's result to the caller."""


async def measure_sentence_latency(vendor: VendorController) -> list[TargetResult]:
    async def generate_tokens() -> AsyncIterator[str]:
        yield "The ferry leaves at seven."
        await asyncio.sleep(0.05)
        token_times.append(time.monotonic())
        yield " Bring a coat"
        await asyncio.Event().wait()

    rows = []
    for name, voice, title in (
        ("openai-compatible", samples.VOICE, "HTTP"),
        ("deepgram", clients.DEEPGRAM_VOICE, "WebSocket"),
    ):
        token_times: list[float] = []
        latencies = []
        async with clients.open_provider(name, vendor) as provider:
            for _ in range(15):
                async with provider.speak_stream(generate_tokens(), voice=voice, model=samples.SPEECH_MODEL) as stream:
                    magic, arrival_time = STAMP.unpack_from(await anext(stream))
                    # The response ends, so that its connection is kept.
                    await asyncio.sleep(0.1)
                check_condition(magic == STAMP_MAGIC, "the audio is incorrect")
                latencies.append(1000 * (arrival_time - token_times[-1]))
        rows.append(compare_with_limit(f"last token to request, {title}", statistics.median(latencies), 5))
    return rows


async def measure_live_transcription(vendor: VendorController) -> list[TargetResult]:
    single, compared, most = [
        await run_in_subprocess(_measure_streams, vendor, count, "isobooth")
        for count in (1, _COMPARED_STREAMS, _MAX_STREAMS)
    ]
    rows = [
        compare_with_limit("vendor's partial result to caller", single.result_median_ms, 5),
        compare_with_limit("memory of a live call", most.mb_per_stream, 2, "MB"),
        compare_with_limit(f"frame to result at p99, {_COMPARED_STREAMS} streams", compared.round_trip_p99_ms, 20),
        compare_with_limit(f"frame to result at p99, {_MAX_STREAMS} streams", most.round_trip_p99_ms, 20),
    ]
    title = "CPU for each second of a live stream"
    floor = await run_in_subprocess(_measure_streams, vendor, _COMPARED_STREAMS, _FLOOR)
    rows.append(compare_values(title, _FLOOR, compared.cpu_ms_per_second, floor.cpu_ms_per_second, None))
    if find_spec("livekit"):
        peer = await run_in_subprocess(_measure_streams, vendor, _COMPARED_STREAMS, "LiveKit")
        results = (compared.cpu_ms_per_second, floor.cpu_ms_per_second)
        rows.append(add_floor(*(compare_values(title, "LiveKit", ms, peer.cpu_ms_per_second, 2) for ms in results)))
    return rows


async def _measure_streams(vendor: VendorController, stream_count: int, implementation: str) -> LiveResult:
    round_trips: list[float] = []
    result_delays: list[float] = []

    async def generate_frames(delay: float) -> AsyncIterator[bytes]:
        index = 0
        while (due_time := start_time + delay + index * _FRAME_SECONDS) < end_time + 0.5:
            # As with a microphone's queue, a frame that is overdue is available at once.
            if (wait_seconds := due_time - time.monotonic()) > 0:
                await asyncio.sleep(wait_seconds)
            index += 1
            yield (b"" if index % _FRAMES_PER_RESULT else STAMP.pack(STAMP_MAGIC, due_time)).ljust(FRAME_BYTES, b"\0")

    def record_result(text: str) -> None:
        due_time, result_time = map(float, text.split())
        if start_time + _RAMP_SECONDS < due_time < end_time:
            round_trips.append(1000 * (time.monotonic() - due_time))
            result_delays.append(1000 * (time.monotonic() - result_time))

    async def run_stream(delay: float) -> None:
        await asyncio.sleep(start_time + delay - time.monotonic())
        await transcribe(generate_frames(delay), record_result)

    async with AsyncExitStack() as stack:
        transcribe = await _OPENERS[implementation](vendor, stack)
        start_time = end_time = time.monotonic()
        await run_stream(0)
        baseline_bytes, start_time = read_total_pss(), time.monotonic()
        end_time = start_time + _RAMP_SECONDS + _MEASURED_SECONDS
        delays = [index / stream_count * (_RAMP_SECONDS - 1.013) for index in range(stream_count)]
        streams = asyncio.gather(*map(run_stream, delays))
        await asyncio.sleep(_RAMP_SECONDS - 1)
        processes = await asyncio.to_thread(lambda: [psutil.Process(), *psutil.Process().children()])
        await asyncio.sleep(start_time + _RAMP_SECONDS - 0.2 - time.monotonic())
        cpu_seconds, cpu_start_time = _read_cpu_seconds(processes), time.monotonic()
        await asyncio.sleep(end_time + 0.1 - time.monotonic())
        cpu_fraction = (_read_cpu_seconds(processes) - cpu_seconds) / (time.monotonic() - cpu_start_time)
        growth = read_total_pss() - baseline_bytes
        await streams
    expected_count = stream_count * _MEASURED_SECONDS / (_FRAME_SECONDS * _FRAMES_PER_RESULT)
    check_condition(len(round_trips) >= 0.9 * expected_count, f"only {len(round_trips)} results arrived")
    return LiveResult(
        1000 * cpu_fraction / stream_count,
        growth / stream_count / MB,
        statistics.quantiles(round_trips, n=100, method="inclusive")[-1],
        statistics.median(result_delays),
    )


def _read_cpu_seconds(processes: list[psutil.Process]) -> float:
    # Linux's clock id for the CPU time of a process, which is finer than its ticks.
    return sum(time.clock_gettime(~process.pid << 3 | 2) for process in processes if process.is_running())


async def _open_isobooth(vendor: VendorController, stack: AsyncExitStack) -> Transcriber:
    async def transcribe(frames: AsyncIterator[bytes], on_text: Callable[[str], None]) -> None:
        async with provider.transcribe_stream(frames, sample_rate=samples.CLIP_RATE) as stream:
            async for event in stream:
                if not event.is_final:
                    on_text(event.text)

    limits = Limits(concurrent_calls=_MAX_STREAMS)
    provider = await stack.enter_async_context(clients.open_provider("deepgram", vendor, limits))
    return transcribe


async def _open_livekit(vendor: VendorController, stack: AsyncExitStack) -> Transcriber:
    from livekit import rtc
    from livekit.plugins import deepgram

    async def transcribe(frames: AsyncIterator[bytes], on_text: Callable[[str], None]) -> None:
        async def push_frames() -> None:
            async for frame in frames:
                stream.push_frame(rtc.AudioFrame(frame, samples.CLIP_RATE, 1, FRAME_BYTES // 2))
            stream.end_input()

        async with stt.stream() as stream, asyncio.TaskGroup() as tasks:
            tasks.create_task(push_frames())
            async for event in stream:
                if event.alternatives:
                    on_text(event.alternatives[0].text)

    session = await stack.enter_async_context(clients.create_session(vendor))
    stt = deepgram.STT(api_key=samples.KEY, base_url=f"{vendor.origin}/v1/listen", http_session=session)
    return transcribe


async def _open_bare_socket(vendor: VendorController, stack: AsyncExitStack) -> Transcriber:
    """Only the unavoidable work: one write for each frame, since a frame that waits for the next is 20 ms late."""

    async def transcribe(frames: AsyncIterator[bytes], on_text: Callable[[str], None]) -> None:
        async def send_frames() -> None:
            async for frame in frames:
                await socket.send_bytes(frame)
            await socket.send_json({"type": "CloseStream"})

        url, headers = f"{vendor.origin}/v1/listen", {"Authorization": f"Token {samples.KEY}"}
        async with session.ws_connect(url, headers=headers) as socket, asyncio.TaskGroup() as tasks:
            tasks.create_task(send_frames())
            async for message in socket:
                on_text(message.json()["channel"]["alternatives"][0]["transcript"])

    session = await stack.enter_async_context(clients.create_session(vendor))
    return transcribe


_OPENERS = {"isobooth": _open_isobooth, "LiveKit": _open_livekit, _FLOOR: _open_bare_socket}
