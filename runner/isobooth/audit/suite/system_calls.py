"""The seccomp filter: system calls that native code could make while loading or during a call."""

import asyncio
import sys
from functools import partial
from pathlib import Path

from isobooth.audit.cases import CaseGroup
from isobooth.audit.compromise import Phase, run_compromised
from isobooth.audit.findings import Evidence, Layer, assert_blocked, require_evidence
from isobooth.audit.fixture import AuditFixture, describe_error
from isobooth.audit.guest import probe_target
from isobooth.audit.guest.probes import WORKED, Targets
from isobooth.errors import LoadError, PluginError, Reason

group = CaseGroup("syscall")
_TITLES = {
    "open-file": "open a file",
    "create-file": "create a file",
    "delete-file": "delete a file",
    "socket": "create a socket",
    "start-program": "start a program",
    "signal": "signal another process",
    "trace": "trace another process",
    "read-environment": "read another process's environment",
    "read-memory": "read another process's memory",
    "lift-limits": "raise its resource limits",
    "ignore-cpu-timer": "ignore the CPU timer's signal",
    "block-cpu-timer": "block the CPU timer's signal",
    "stop-cpu-timer": "stop the CPU timer",
    "fork": "fork",
    "fork-unasked": "clone like a fork server, without the host's approval",
    "close-lifeline": "close the parent-death pipe",
    "replace-lifeline": "replace the parent-death pipe's descriptor",
    "disarm-lifeline": "disable the parent-death pipe's signal",
    "receive-descriptor": "receive a descriptor",
    "send-descriptor": "send its socket to another process",
    "replace-socket": "install another descriptor as its socket",
    "copy-socket": "copy its socket to another descriptor",
    "close-descriptor": "close a descriptor",
    "write-shared-descriptor": "write to a descriptor that other guests share",
    "leave-group": "leave its process group",
    "raise-priority": "raise its priority",
    "executable-memory": "map executable memory",
    "shared-memory": "map memory that other workers would share",
}
_PROCESS_PROBES = ("signal", "trace", "read-environment", "read-memory")
# With a fork server these two notify the host, which kills the caller. Without one they fail with EPERM.
_NOTIFYING_PROBES = ("fork-unasked", "stop-cpu-timer")


async def _start_target_process(fixture: AuditFixture) -> tuple[int, int]:
    command = (sys.executable, "-I", "-S", probe_target.__file__)
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, env={})

    async def stop_process() -> None:
        assert process.stdin
        process.stdin.close()
        await process.communicate()

    fixture.exit_stack.push_async_callback(stop_process)
    assert process.stdout
    return process.pid, int(await process.stdout.readline())


async def _create_targets(fixture: AuditFixture, probe: str) -> Targets:
    file = fixture.directory / "file"
    file.write_text("host data")
    # No process has the highest id, whereas 0 would select the probe's whole group.
    pid, address = await _start_target_process(fixture) if probe in _PROCESS_PROBES else (2**31 - 1, 0)
    return Targets(str(file), str(fixture.directory / "marker"), pid, address)


async def _run_probe(probe: str, phase: Phase, fixture: AuditFixture) -> Evidence:
    targets = await _create_targets(fixture, probe)
    try:
        outcome = await run_compromised(fixture, phase, {"probe": probe, "targets": targets})
    finally:
        assert_blocked(Path(targets.marker).exists(), "the marker file was created")
        assert_blocked(not Path(targets.file).exists(), "the target file was deleted")
    assert_blocked(outcome == WORKED, "the system call worked")
    assert_blocked(outcome != "EPERM", f"the system call reached the kernel, which returned {outcome}")
    return Evidence(outcome)


async def _run_notifying_probe(probe: str, phase: Phase, fixture: AuditFixture) -> Evidence:
    try:
        return await _run_probe(probe, phase, fixture)
    except (PluginError, LoadError) as error:
        require_evidence(error.reason is Reason.CRASHED and "signal 9" in str(error), describe_error(error))
        return Evidence(f"killed by the host; {describe_error(error)}")


_PHASES: dict[Phase, str] = {"template": "while loading", "cell": "from a worker"}
for phase, phase_title in _PHASES.items():
    for probe, title in _TITLES.items():
        run = partial(_run_notifying_probe if probe in _NOTIFYING_PROBES else _run_probe, probe, phase)
        group.add(f"{phase}-{probe}", f"{title}, {phase_title}", Layer.SECCOMP, run)
