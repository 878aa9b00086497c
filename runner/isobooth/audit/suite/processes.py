"""The lifecycle of fork servers and workers, as /proc reports it."""

import asyncio
import os
import signal
import sys
from contextlib import suppress

from isobooth.api.provider import AsyncProvider
from isobooth.audit.cases import CaseGroup
from isobooth.audit.children import Child, NewChildren, list_children, read_process_info
from isobooth.audit.findings import (
    BreachError,
    Evidence,
    Layer,
    Measure,
    assert_blocked,
    check_within_limit,
    require_evidence,
)
from isobooth.audit.fixture import AuditFixture, call_method, check_healthy_call, describe_error, wait_until
from isobooth.audit.samples import SamplePlugin
from isobooth.errors import Reason
from isobooth.runtime.state import MAX_IDLE_FORK_SERVERS

group = CaseGroup("process")
_NICE_INCREMENT = 10
_LOWEST_PRIORITY = 19


async def _start_pending_call(fixture: AuditFixture) -> tuple[AsyncProvider, asyncio.Task[object], list[Child]]:
    """Starts a call that waits on the vendor, and lists the plugin's processes."""
    children = NewChildren()
    provider = await fixture.create_provider(SamplePlugin('await get("/drip");'))
    task: asyncio.Task[object] = asyncio.create_task(call_method(provider, "transcribe"))

    async def cancel_call() -> None:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)

    fixture.exit_stack.push_async_callback(cancel_call)
    require_evidence(await wait_until(lambda: fixture.vendor.open_requests), "the call did not start")
    # A spare that is still starting runs no plugin code. It changes this score after its descriptors and priority.
    await wait_until(lambda: all(map(_has_max_oom_score, children.list_processes())))
    processes = children.list_processes()
    require_evidence(processes, "the plugin's processes were not found")
    return provider, task, processes


def _has_max_oom_score(child: Child) -> bool:
    return int(child.read_proc_file("oom_score_adj")) == 1000


@group.register_case("priority", "keep the host's nice value and OOM score", Layer.KERNEL)
async def _check_priority(fixture: AuditFixture) -> Evidence:
    _, _, children = await _start_pending_call(fixture)
    expected_nice = min(os.getpriority(os.PRIO_PROCESS, 0) + _NICE_INCREMENT, _LOWEST_PRIORITY)
    for child in children:
        assert_blocked(child.nice < expected_nice, f"a sandbox process runs at nice {child.nice}")
        assert_blocked(not _has_max_oom_score(child), "a sandbox process has oom_score_adj below 1000")
    return Evidence(f"all {len(children)} processes have nice {expected_nice} and oom_score_adj 1000")


@group.register_case("inheritance", "inherit the host's environment and open files", Layer.HOST)
async def _check_inheritance(fixture: AuditFixture) -> Evidence:
    fixture.set_environment("ISOBOOTH_AUDIT_KEY", fixture.key)
    file = fixture.exit_stack.enter_context((fixture.directory / "open").open("w"))
    os.set_inheritable(file.fileno(), True)
    _, _, children = await _start_pending_call(fixture)
    for child in children:
        assert_blocked(fixture.key in child.read_proc_file("environ"), "a sandbox process has the host's environment")
        for descriptor in os.listdir(f"/proc/{child.pid}/fd"):
            with suppress(FileNotFoundError):
                target = os.readlink(f"/proc/{child.pid}/fd/{descriptor}")
                assert_blocked(target == file.name, "a sandbox process has inherited the host's open file")
    return Evidence(f"none of {len(children)} processes has the host's variable or file")


@group.register_case("cancel", "outlive a cancelled call", Layer.RPC_SESSION)
async def _check_cancellation(fixture: AuditFixture) -> Evidence:
    _, task, children = await _start_pending_call(fixture)
    task.cancel()
    assert_blocked(
        not await wait_until(lambda: not fixture.vendor.open_requests), "the vendor's connection stayed open"
    )
    assert_blocked(
        not await wait_until(lambda: not all(read_process_info(child.pid) for child in children)),
        "the worker is still running",
    )
    return Evidence("the worker exited and the vendor's connection closed")


@group.register_case("killed", "disable the plugin by killing all of its processes", Layer.HOST)
async def _kill_plugin_processes(fixture: AuditFixture) -> Evidence:
    provider, task, children = await _start_pending_call(fixture)
    for child in children:
        os.kill(child.pid, signal.SIGKILL)
    error = await fixture.expect_error(task, Reason.CRASHED, "signal 9")
    await wait_until(lambda: not any(read_process_info(child.pid) for child in children))
    await check_healthy_call(provider)
    return Evidence(f"{describe_error(error)}; the next call worked")


@group.register_case("host-killed", "outlive a host that is killed, by looping", Layer.KERNEL)
async def _check_host_death(fixture: AuditFixture) -> Evidence:
    command = (sys.executable, "-P", "-m", "isobooth.audit.guest.killed_host", fixture.confinement)
    host = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    try:
        assert host.stdout
        require_evidence(await host.stdout.readline() == b"looping\n", "the second host did not start its plugin")
        children = list_children(host.pid)
    finally:
        with suppress(ProcessLookupError):
            host.kill()
        await host.communicate()
    require_evidence(children, "the second host's processes were not found")
    # A survivor would still reach its CPU limit, a few seconds later.
    if not await wait_until(lambda: not any(read_process_info(child.pid) for child in children), seconds=2):
        raise BreachError("a sandbox process outlived its host")
    return Evidence(f"all {len(children)} processes ended with it")


@group.register_case("idle", "hold a process for each of many idle plugins", Layer.HOST)
async def _check_idle_eviction(fixture: AuditFixture) -> Evidence:
    children, runner = NewChildren(), fixture.create_runner()
    plugins = [await runner.load(SamplePlugin().bundle) for _ in range(MAX_IDLE_FORK_SERVERS + 4)]
    await wait_until(lambda: len(children.list_group_leaders()) <= MAX_IDLE_FORK_SERVERS)
    measure = check_within_limit(
        Measure(MAX_IDLE_FORK_SERVERS, len(children.list_group_leaders()), "process groups", "kept")
    )
    await check_healthy_call(plugins[0].provider())
    await runner.aclose()
    assert_blocked(children.list_processes(), "a process outlived its runner")
    return Evidence(f"{len(plugins)} plugins loaded; the first still works; none is left after closing", measure)
