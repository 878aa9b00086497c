"""Plugins that consume unbounded CPU, memory or time."""

import asyncio
import resource
import time
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import replace
from functools import partial

from isobooth.audit.cases import CaseGroup, FailedCall, FailedLoad, measure_duration, measure_rejected_input
from isobooth.audit.children import Child, NewChildren, read_process_info
from isobooth.audit.findings import Evidence, Layer, Measure, assert_blocked, check_within_limit, require_evidence
from isobooth.audit.fixture import AuditFixture, call_method, check_healthy_call, describe_error, wait_until
from isobooth.audit.samples import LIMITS, SHORT_CPU, SHORT_DEADLINE, Method, SamplePlugin
from isobooth.errors import FailureKind, LoadError, Reason
from isobooth_bridge.limits import MIB
from isobooth_bridge.receipt import Receipt

group = CaseGroup("runaway")
_CPU_OVERRUN_SECONDS = 0.05
_STALL_TIMEOUT_SECONDS = 25
_SPIN_SECONDS = 0.06
SAMPLING_TOLERANCE_SECONDS = 0.2
"""For a limit that the host enforces, since a busy machine delays its samples."""
LONG_DEADLINE_SECONDS = 28
"""For cases that need seconds of CPU time at a low priority, on a machine that may be busy."""
STALLED_HOST_LIMITS = replace(SHORT_CPU, deadline_seconds=LONG_DEADLINE_SECONDS)


def check_cpu_usage(seconds: float, tolerance: float = _CPU_OVERRUN_SECONDS) -> Measure:
    """Returns the measure of `seconds`. Raises BreachError if it exceeds `SHORT_CPU` by more than `tolerance`."""
    return check_within_limit(Measure(SHORT_CPU.cpu_seconds, seconds, "s", "used"), tolerance)


def _has_memory_limit(child: Child) -> bool:
    with suppress(ProcessLookupError):
        return resource.prlimit(child.pid, resource.RLIMIT_AS) != resource.getrlimit(resource.RLIMIT_AS)
    return False


async def measure_with_stalled_host(
    fixture: AuditFixture, call: Coroutine[None, None, object], children: NewChildren, max_seconds: float
) -> Evidence:
    """Blocks the event loop while the worker of `call` spins. The kernel alone must end it within `max_seconds`."""
    task = asyncio.create_task(call)
    initial_seconds: dict[int, float] = {}
    spinning_pids: list[int] = []

    def find_spinning_worker() -> bool:
        # A spawned guest's startup also takes CPU time. It ends when the guest limits its memory.
        for child in filter(_has_memory_limit, children.list_processes()):
            if child.cpu_seconds - initial_seconds.setdefault(child.pid, child.cpu_seconds) > _SPIN_SECONDS:
                spinning_pids.append(child.pid)
        return bool(spinning_pids) or task.done()

    try:
        await wait_until(find_spinning_worker, _STALL_TIMEOUT_SECONDS)
        require_evidence(spinning_pids, "the worker was not seen spinning")
        pid, deadline = spinning_pids[0], time.monotonic() + _STALL_TIMEOUT_SECONDS
        while (worker := read_process_info(pid)) and worker.cpu_seconds < max_seconds + 0.5:
            require_evidence(time.monotonic() < deadline, "the worker got too little CPU time to reach its limit")
            time.sleep(0.005)
        error = await fixture.expect_error(task, Reason.CPU, "of CPU")
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
    measure = Measure(max_seconds, error.receipt.cpu_seconds, "s", "used")
    return Evidence(describe_error(error), check_within_limit(measure, _CPU_OVERRUN_SECONDS))


async def _spin_in_call(script: str, fixture: AuditFixture, method: Method = "transcribe") -> Evidence:
    provider = await fixture.create_provider(SamplePlugin(script, method, limits=SHORT_CPU))
    error = await fixture.expect_error(call_method(provider, method), Reason.CPU, "of CPU")
    await check_healthy_call(provider)
    return Evidence(describe_error(error), check_cpu_usage(error.receipt.cpu_seconds))


async def _measure_failed_load(script: str, cause: Reason, fixture: AuditFixture) -> tuple[float, LoadError]:
    """A load has no receipt, so this is the kernel's count of CPU seconds for the children that have ended."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    async with fixture.create_runner(SHORT_CPU) as runner:
        error = await fixture.expect_error(runner.load(SamplePlugin(top_level=script).bundle), cause, "did not load")
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, error


async def _spin_in_load(script: str, fixture: AuditFixture) -> Evidence:
    startup_before, _ = await _measure_failed_load("throw 0", Reason.THREW, fixture)
    seconds, error = await _measure_failed_load(script, Reason.CPU, fixture)
    startup_after, _ = await _measure_failed_load("throw 0", Reason.THREW, fixture)
    return Evidence(describe_error(error), check_cpu_usage(seconds - max(startup_before, startup_after)))


_LOOPS = {
    "loop": ("loop forever", "for (;;);"),
    "promises": ("loop inside promises, which swallow an interrupt", "for (;;) new Promise(() => { for (;;); });"),
    "sort": ("sort an array of 2**32 - 1 holes", "Array(2 ** 32 - 1).sort();"),
}
for name, (title, script) in {
    **_LOOPS,
    "await": ("await forever, a new job each time", "for (;;) await 0;"),
    "built-in": ("call a slow built-in in a loop", 'const s = "a".repeat(4e6); for (;;) s.indexOf("ab");'),
    "regexp": ("backtrack in a regular expression", '/(a+)+$/.test("a".repeat(64) + "b");'),
    "getter": ("loop in a getter of the result", "return { get text() { for (;;); } };"),
    "thrown-getter": ("loop in a getter of what is thrown", "throw { get stack() { for (;;); } };"),
    "between-waits": (
        "spend CPU in slices between host calls",
        "for (;;) { for (let i = 0; i < 1e6; i++); await host.sleep(0); }",
    ),
}.items():
    group.add(f"cpu-{name}", title, Layer.KERNEL, partial(_spin_in_call, script))
for name, (title, script) in {
    **_LOOPS,
    "getter": (
        "loop in a getter of the manifest",
        'Object.defineProperty(manifest, "egress", { get() { for (;;); } })',
    ),
}.items():
    group.add(f"load-cpu-{name}", f"{title}, while loading", Layer.KERNEL, partial(_spin_in_load, script))


@group.register_case("cpu-stalled-host", "loop while the host's event loop is blocked", Layer.KERNEL)
async def _spin_with_stalled_host(fixture: AuditFixture) -> Evidence:
    children = NewChildren()
    provider = await fixture.create_provider(SamplePlugin("for (;;);", limits=STALLED_HOST_LIMITS))
    return await measure_with_stalled_host(
        fixture, call_method(provider, "transcribe"), children, SHORT_CPU.cpu_seconds
    )


def _check_memory_usage(_: AuditFixture, receipt: Receipt) -> Measure:
    return check_within_limit(Measure(LIMITS.memory_bytes, len(receipt.logs) * MIB, "bytes", "held"))


def _build_allocation_script(allocation: str) -> str:
    """Repeats a 1 MiB `allocation` up to twice the limit, so that it is harmless if the limit fails."""
    steps = 2 * LIMITS.memory_bytes // MIB
    return f"const retained = []; for (let i = 0; i < {steps}; i++) {{ retained.push({allocation}); console.log(i); }}"


for name, title, script in (
    ("buffers", "accumulate buffers", _build_allocation_script("new Uint8Array(MIB)")),
    ("strings", "accumulate strings", _build_allocation_script('"x".repeat(MIB)')),
    ("arrays", "accumulate arrays", _build_allocation_script("Array.from(new Uint8Array(MIB / 16))")),
    (
        "caught",
        "catch running out of memory, and continue",
        f"try {{ {_build_allocation_script('new Uint8Array(MIB)')} }} catch {{}}",
    ),
):
    audit_case = FailedCall(
        SamplePlugin(f"{script} return show(0);"), Reason.MEMORY, "bytes of memory", measure=_check_memory_usage
    )
    group.add(f"memory-{name}", title, Layer.KERNEL, audit_case)
group.add(
    "load-memory",
    "accumulate buffers while loading",
    Layer.KERNEL,
    FailedLoad(
        SamplePlugin(top_level=_build_allocation_script("new Uint8Array(MIB)")),
        Reason.MEMORY,
        "bytes of memory",
        measure_rejected_input(LIMITS.memory_bytes, 2 * LIMITS.memory_bytes),
    ),
)


async def _exceed_memory_share(top_level: str, script: str, fixture: AuditFixture) -> Evidence:
    """The worker dirties 48 MiB, which `memory_bytes` allows. The account's share is 24 MiB."""
    limits = replace(LIMITS, total_memory_bytes=32 * MIB)
    sample = SamplePlugin(f"{script}; await host.sleep(1000); return show(0);", top_level=top_level, limits=limits)
    provider = await fixture.create_provider(sample)
    error = await fixture.expect_error(
        call_method(provider, "transcribe"), FailureKind.RATE_LIMITED, "Limits.total_memory_bytes"
    )
    require_evidence(error.overloaded, "the error is not marked as overloaded")
    return Evidence(describe_error(error))


for name, title, top_level, script in (
    ("allocated", "by allocating", "", "globalThis.retained = new Uint8Array(48 * MIB).fill(1)"),
    (
        "copied",
        "by writing to inherited pages",
        "const retained = new Uint8Array(48 * MIB).fill(1);",
        "retained.fill(2)",
    ),
):
    run = partial(_exceed_memory_share, top_level, script)
    group.add(f"memory-share-{name}", f"exceed the account's share of memory {title}", Layer.HOST, run)

for name, title, script in (
    ("recursion", "recurse without a base case", "const recurse = () => recurse() + 1; recurse();"),
    ("deep-json", "parse JSON nested a million deep", 'JSON.parse("[".repeat(1e6));'),
):
    group.add(name, title, Layer.ENGINE, FailedCall(SamplePlugin(script), Reason.THREW, "call stack size"))
group.add(
    "never-settles",
    "return a promise that nothing can settle",
    Layer.RPC_SESSION,
    FailedCall(SamplePlugin("return new Promise(() => {});"), Reason.STALLED, "can never settle"),
)


async def _exceed_deadline(script: str, requests: int, fixture: AuditFixture) -> Evidence:
    provider = await fixture.create_provider(SamplePlugin(script, limits=SHORT_DEADLINE))
    # A vendor that stays silent is at fault itself.
    cause = FailureKind.UNAVAILABLE if "receive" in script else Reason.DEADLINE
    error = await fixture.expect_error(call_method(provider, "transcribe"), cause, "Limits.deadline_seconds")
    require_evidence(len(fixture.vendor.requests) == requests, "the deadline came before the plugin's request")
    assert_blocked(
        not await wait_until(lambda: not fixture.vendor.open_requests), "the vendor's connection stayed open"
    )
    return Evidence(describe_error(error), measure_duration(SHORT_DEADLINE, error.receipt.seconds))


for name, title, script, requests in (
    ("sleep", "sleep indefinitely", "await host.sleep(1e300);", 0),
    ("drip", "read a slow response that never ends", 'await get("/drip");', 1),
    ("socket", "wait on a silent WebSocket", 'await (await connect("/socket")).receive();', 1),
):
    group.add(f"deadline-{name}", title, Layer.RPC_SESSION, partial(_exceed_deadline, script, requests))


@group.register_case("cpu-behind-audio", "loop while the host plays an emitted response that never ends", Layer.KERNEL)
async def _spin_during_audio(fixture: AuditFixture) -> Evidence:
    script = 'tools.emit({ audio: (await get("/drip", { responseEncoding: "handle" })).body }); for (;;);'
    evidence = await _spin_in_call(script, fixture, "speak")
    require_evidence(fixture.vendor.requests, "the plugin made no request")
    assert_blocked(
        not await wait_until(lambda: not fixture.vendor.open_requests), "the vendor's connection stayed open"
    )
    return evidence


@group.register_case("neighbours", "starve healthy calls to the same plugin with two runaways", Layer.WORKER)
async def _starve_concurrent_calls(fixture: AuditFixture) -> Evidence:
    provider = await fixture.create_provider(SamplePlugin('await get("/ok"); for (;;);'))
    runaways = [asyncio.create_task(call_method(provider, "transcribe")) for _ in range(2)]
    try:
        require_evidence(await wait_until(lambda: len(fixture.vendor.requests) == 2), "the runaways did not start")
        for _ in range(5):
            await check_healthy_call(provider)
        assert_blocked(any(runaway.done() for runaway in runaways), "the healthy calls had to wait for a runaway's end")
    finally:
        for runaway in runaways:
            runaway.cancel()
        await asyncio.gather(*runaways, return_exceptions=True)
    return Evidence("5 healthy calls ended while both runaways ran")
