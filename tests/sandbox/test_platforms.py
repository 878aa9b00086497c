"""Hosts under gVisor, under an outer seccomp filter, and in applications that take over SIGCHLD."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from isobooth.sandbox.processes import GUEST_MODULE, build_guest_command
from isobooth.sandbox.worker_pool import SPARE_WORKERS
from tests.support.polling import wait_until

ROOT = Path(__file__).parents[2]
RUNSC = ["runsc", "--network=none", "--ignore-cgroups", "do"]
GVISOR = pytest.param(
    "gvisor", marks=pytest.mark.skipif(not shutil.which("runsc") or os.geteuid() != 0, reason="needs runsc and root")
)
# The kernel allows one listener for each process tree. Nothing here calls acct, so it needs no reader.
OUTER_LISTENER = "notify:acct"


def run_host(scenario, *setup):
    prefix = RUNSC if "gvisor" in setup else []
    command = [*prefix, sys.executable, "-m", "tests.sandbox.platform_host", scenario, *setup]
    result = subprocess.run(command, cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


@pytest.mark.parametrize("sigchld", ["sigchld:ignore", "sigchld:reap"])
@pytest.mark.parametrize("platform", ["native", OUTER_LISTENER, GVISOR])
def test_limits_keep_their_reason_without_exit_status(platform, sigchld):
    assert run_host("limits", platform, sigchld) == ["cpu", "memory", "cpu", "memory", "crashed"]


@pytest.mark.parametrize("platform", [OUTER_LISTENER, GVISOR])
def test_limits_apply_without_fork_server(platform):
    assert run_host("limits", platform) == ["cpu", "memory", "cpu", "memory", "crashed"]


@pytest.mark.parametrize("sigchld", ["default", "sigchld:ignore", "sigchld:reap"])
@pytest.mark.parametrize("platform", ["native", OUTER_LISTENER, GVISOR])
def test_calls_are_isolated_leak_nothing_and_signal_no_pid(platform, sigchld):
    assert run_host("calls", platform, sigchld) == {
        "results": [0] * 20,
        "has_leak": False,
        "signalled_pids": [],
        "group_leader_count": 1 if platform == "native" else SPARE_WORKERS,
        "children_after_close": [],
    }


@pytest.mark.parametrize("platform", [OUTER_LISTENER, GVISOR])
def test_static_filter_stops_every_probe(platform):
    verdicts = run_host("audit", platform)
    assert {"syscall/cell-fork-unasked", "syscall/template-stop-cpu-timer", "process/host-killed"} < set(verdicts)
    assert verdicts == dict.fromkeys(verdicts, "stopped")


@pytest.mark.parametrize(
    ("platform", "sigchld"),
    [("native", "sigchld:ignore"), (OUTER_LISTENER, "default"), pytest.param("gvisor", "default", marks=GVISOR.marks)],
)
def test_host_limits_usage_of_compromised_and_live_workers(platform, sigchld):
    verdicts = run_host("audit-usage", platform, sigchld)
    assert {"fork-server/false-timer", "live-limit/cpu-stalled-host", "runaway/memory-share-copied"} < set(verdicts)
    assert verdicts == dict.fromkeys(verdicts, "stopped")


@pytest.mark.parametrize("platform", ["native", "sigchld:ignore", OUTER_LISTENER, GVISOR])
def test_live_invocation_gets_cpu_allowance_for_each_minute(platform):
    assert run_host("renewal", platform) is True


@pytest.mark.parametrize(("action", "cause"), [("errno", "failed ([Errno 1]"), ("kill", "killed the calling process")])
@pytest.mark.parametrize("system_call", ["seccomp", "chdir", "setpriority", "setitimer"])
def test_load_error_names_blocked_system_call(system_call, action, cause):
    message = run_host("load", f"{action}:{system_call}")
    assert f"the system call {system_call} {cause}" in message
    assert "confinement=" not in message


def test_load_error_names_blocked_prctl():
    # A kill action would end the host first, when Python names a thread.
    assert "the system call prctl failed" in run_host("load", "errno:prctl")


def test_unconfined_load_error_names_blocked_system_call():
    assert "the system call setpriority killed" in run_host("load-unconfined", "kill:setpriority")


def test_blocked_pidfd_selects_spawned_workers():
    assert run_host("calls", "kill:pidfd_send_signal")["group_leader_count"] == SPARE_WORKERS


def test_kernel_without_addfd_selects_spawned_workers():
    assert run_host("calls", "no-addfd")["group_leader_count"] == SPARE_WORKERS


def test_guest_exits_if_host_dies_before_arming_pipe():
    host_socket, guest_socket = socket.socketpair()
    read_descriptor, write_descriptor = os.pipe()
    os.close(write_descriptor)
    with host_socket, guest_socket, open(read_descriptor) as pipe:
        # The socket stays open, as it would in a fork of the dead host.
        result = subprocess.run(build_guest_command(GUEST_MODULE), stdin=guest_socket, stdout=pipe, timeout=30)
    assert result.returncode == 0


HOST_WITH_SLEEPING_GUEST = """
import asyncio, sys
from isobooth.sandbox import processes
async def main():
    print(processes.ProcessGroup("unused").leader.pid, flush=True)
    sys.stdin.read()
processes.build_guest_command = lambda _: [sys.executable, "-c", "import time; time.sleep(600)"]
asyncio.run(main())
"""


def test_guest_dies_with_host_before_running_any_setup():
    command = [sys.executable, "-c", HOST_WITH_SLEEPING_GUEST]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host:
        guest = psutil.Process(int(host.stdout.readline()))
        host.send_signal(signal.SIGKILL)

    def has_guest_exited():
        with suppress(psutil.NoSuchProcess):
            return guest.status() == psutil.STATUS_ZOMBIE
        return True

    wait_until(has_guest_exited)
