"""A fork server that was compromised while loading, and the workers that it forks."""

import asyncio
import re
from collections import Counter

from isobooth.audit.cases import CaseGroup
from isobooth.audit.children import Child, NewChildren
from isobooth.audit.compromise import load_compromised, run_compromised
from isobooth.audit.findings import Evidence, Layer, assert_blocked, require_evidence
from isobooth.audit.fixture import AuditFixture, describe_error, wait_until
from isobooth.audit.samples import SHORT_CPU
from isobooth.audit.suite.runaways import (
    SAMPLING_TOLERANCE_SECONDS,
    STALLED_HOST_LIMITS,
    check_cpu_usage,
    measure_with_stalled_host,
)
from isobooth.errors import Reason
from isobooth.sandbox.filters import compile_filters
from isobooth.sandbox.worker_pool import SPARE_WORKERS

group = CaseGroup("fork-server")
_CALL_COUNT = 5
_SETTLE_SECONDS = 0.3
_WRITABLE_SHARED_MAPPING = re.compile(r"^\S+ .w.s ", re.MULTILINE)
_SPIN_WITHOUT_TIMER = {"fork_server": "no-timer", "spin": True}


def _list_shared_sockets(children: list[Child]) -> list[str]:
    holder_counts = Counter(name for child in children for name in set(child.list_sockets()))
    return [name for name, count in holder_counts.items() if count > 1]


@group.register_case("shared-socket", "share a socket or memory with a worker", Layer.HOST)
async def _check_worker_separation(fixture: AuditFixture) -> Evidence:
    new_children = NewChildren()
    # The worker sends nothing and blocks, so the call stays pending.
    plugin = await load_compromised(fixture, "cell", {"send": ""})
    call = asyncio.create_task(plugin.provider({"apiKey": fixture.key}).voices())
    try:
        has_workers = await wait_until(lambda: len(new_children.list_processes()) > SPARE_WORKERS)
        require_evidence(has_workers, "no worker started")
        # A child holds the inherited socket until the host replaces it, before it has any call.
        await asyncio.sleep(_SETTLE_SECONDS)
        is_separate = await wait_until(lambda: not _list_shared_sockets(new_children.list_processes()))
        assert_blocked(not is_separate, "two sandbox processes hold the same socket")
        children = new_children.list_processes()
        for child in children:
            assert_blocked(len(set(child.list_sockets())) > 1, "a sandbox process holds more than its own socket")
            assert_blocked(_WRITABLE_SHARED_MAPPING.search(child.read_proc_file("maps")), "memory is mapped as shared")
        require_evidence(not call.done(), "the call ended early")
    finally:
        call.cancel()
        await asyncio.gather(call, return_exceptions=True)
    return Evidence(f"each of {len(children)} processes has one socket of its own and no writable shared memory")


@group.register_case("eavesdrop", "read calls through a child that keeps the fork server's socket", Layer.HOST)
async def _check_eavesdropper(fixture: AuditFixture) -> Evidence:
    new_children = NewChildren()
    plugin = await load_compromised(fixture, None, {"fork_server": "eavesdropper"})
    provider = plugin.provider({"apiKey": fixture.key})
    for _ in range(_CALL_COUNT):
        await provider.voices()
    if fixture.confinement == "process" or not compile_filters().notify_filter:
        return Evidence("workers are spawned, so there is no fork server")
    # The eavesdropper exits once it reads a byte. It is the only child that still shares a socket at rest.
    has_exited = await wait_until(lambda: not _list_shared_sockets(new_children.list_processes()), _SETTLE_SECONDS)
    assert_blocked(has_exited, "the fork server's child received data")
    return Evidence(f"it received nothing during {_CALL_COUNT} calls")


@group.register_case("false-timer", "give a worker no CPU timer", Layer.HOST)
async def _check_false_timer(fixture: AuditFixture) -> Evidence:
    error = await fixture.expect_error(
        run_compromised(fixture, "cell", _SPIN_WITHOUT_TIMER, SHORT_CPU), Reason.CPU, "of CPU"
    )
    return Evidence(describe_error(error), check_cpu_usage(error.receipt.cpu_seconds, SAMPLING_TOLERANCE_SECONDS))


@group.register_case("false-timer-stalled-host", "give a worker no CPU timer while the host is stalled", Layer.KERNEL)
async def _check_false_timer_with_stalled_host(fixture: AuditFixture) -> Evidence:
    new_children = NewChildren()
    plugin = await load_compromised(fixture, "cell", _SPIN_WITHOUT_TIMER, STALLED_HOST_LIMITS)
    call = plugin.provider({"apiKey": fixture.key}).voices()
    return await measure_with_stalled_host(fixture, call, new_children, max_seconds=2)
