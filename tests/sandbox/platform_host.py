"""A host application for test_platforms.py. It changes its own process state, so it runs as a subprocess.

Usage: python -m tests.sandbox.platform_host SCENARIO [SETUP...]. It prints the scenario's result as JSON.
"""

import asyncio
import errno
import gc
import json
import logging
import os
import signal
import sys
from contextlib import suppress

from isobooth import AsyncRunner, Limits, LoadError, PluginError
from isobooth.audit.children import list_children
from isobooth.audit.running import run_audit
from isobooth.audit.suite import AUDIT_CASES
from isobooth.audit.suite.live_limits import MINUTE_OF_SILENCE, build_live_sample, transcribe_live
from isobooth.sandbox.guest.system_calls import SECCOMP_IOCTL_NOTIF_ADDFD
from isobooth.sandbox.processes import Process
from tests.support.polling import wait_until_async
from tests.support.scripts import build_reporting_plugin, get_reported_value

LIMITS = Limits(cpu_seconds=0.3, memory_bytes=24 << 20, deadline_seconds=30)
SCRIPT = """
if (request.search === "cpu") for (;;);
if (request.search === "memory") new ArrayBuffer(1 << 30);
if (request.search === "crashed") await host.sleep(1e6);
return calls++
"""
PLUGIN = build_reporting_plugin(SCRIPT, top="let calls = 0")


def load_outer_filter(action, system_call):
    import pyseccomp as seccomp

    actions = {"notify": seccomp.NOTIFY, "errno": seccomp.ERRNO(errno.EPERM), "kill": seccomp.KILL_PROCESS}
    outer_filter = seccomp.SyscallFilter(seccomp.ALLOW)
    outer_filter.add_rule(actions[action], system_call)
    outer_filter.load()


def reject_addfd():
    """Returns what Linux before 5.9 does."""
    import pyseccomp as seccomp

    outer_filter = seccomp.SyscallFilter(seccomp.ALLOW)
    outer_filter.add_rule(seccomp.ERRNO(errno.EINVAL), "ioctl", seccomp.Arg(1, seccomp.EQ, SECCOMP_IOCTL_NOTIF_ADDFD))
    outer_filter.load()


def reap_children(*_):
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def apply_setup(setup):
    match setup.split(":"):
        case ["sigchld", handler]:
            signal.signal(signal.SIGCHLD, {"ignore": signal.SIG_IGN, "reap": reap_children}[handler])
        case ["no-addfd"]:
            reject_addfd()
        case [action, system_call]:
            load_outer_filter(action, system_call)


async def get_failure_reason(awaitable):
    try:
        await awaitable
    except (PluginError, LoadError) as error:
        return error.reason


def count_resources():
    gc.collect()
    return [sum(type(item) is Process for item in gc.get_objects()), len(os.listdir("/proc/self/fd"))]


async def run_limits():
    async with AsyncRunner(limits=LIMITS) as runner:
        provider = (await runner.load(PLUGIN)).provider()
        reasons = [await get_failure_reason(provider.voices(search=name)) for name in ("cpu", "memory")]
        for top in ("for (;;);", "new ArrayBuffer(1 << 30)"):
            reasons.append(await get_failure_reason(runner.load(build_reporting_plugin("", top=top))))
    async with AsyncRunner() as runner:
        provider = (await runner.load(PLUGIN)).provider()
        call = asyncio.create_task(provider.voices(search="crashed"))
        await asyncio.sleep(0.5)
        for child in list_children(os.getpid()):
            os.kill(child.pid, signal.SIGKILL)
        return [*reasons, await get_failure_reason(call)]


async def run_calls():
    signalled_pids = []
    os.kill = os.killpg = lambda pid, _: signalled_pids.append(pid)
    async with AsyncRunner() as runner:
        provider = (await runner.load(PLUGIN)).provider()
        await provider.voices()
        process_count, descriptor_count = count_resources()
        results = [get_reported_value(await provider.voices()) for _ in range(20)]
        await wait_until_async(lambda: len(list_children(os.getpid())) <= 3)
        await asyncio.sleep(0.5)
        final_process_count, final_descriptor_count = count_resources()
        children = list_children(os.getpid())
    return {
        "results": results,
        "has_leak": final_process_count > process_count + 4 or final_descriptor_count > descriptor_count + 8,
        "signalled_pids": signalled_pids,
        "group_leader_count": sum(child.is_group_leader for child in children),
        "children_after_close": list_children(os.getpid()),
    }


async def run_renewal():
    """Returns whether a live invocation finished after using more than RLIMIT_CPU's initial 2 s."""
    script = "for (;;) { await readMinutes(1); if (isEnded) return; for (let i = 0; i < 2e6; i++); }"
    async with AsyncRunner(limits=LIMITS) as runner:
        provider = (await runner.load(build_live_sample(script).bundle)).provider({"apiKey": "sk-0123456789abcdef"})

        def generate_minutes():
            while max(child.cpu_seconds for child in list_children(os.getpid())) < 2.3:
                yield MINUTE_OF_SILENCE

        receipt = await transcribe_live(provider, generate_minutes())
    return receipt.cpu_seconds > 2


async def run_load(confinement="seccomp"):
    async with AsyncRunner(confinement=confinement) as runner:
        try:
            await runner.load(PLUGIN)
        except LoadError as error:
            return str(error)


async def run_audit_cases(*prefixes):
    cases = [case for case in AUDIT_CASES if case.name.startswith(prefixes)]
    return {finding.name: finding.verdict async for finding in run_audit(cases)}


SCENARIOS = {
    "limits": run_limits,
    "calls": run_calls,
    "load": run_load,
    "load-unconfined": lambda: run_load("process"),
    "audit": lambda: run_audit_cases("syscall/", "process/"),
    "audit-usage": lambda: run_audit_cases(
        "fork-server/", "live-limit/cpu", "runaway/memory-share", "runaway/cpu-stall"
    ),
    "renewal": run_renewal,
}

if __name__ == "__main__":
    # Overload is logged as a warning, and the tests require an empty stderr.
    logging.getLogger("isobooth").setLevel(logging.ERROR)
    for argument in sys.argv[2:]:
        apply_setup(argument)
    print(json.dumps(asyncio.run(SCENARIOS[sys.argv[1]]())))
