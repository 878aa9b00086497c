"""Each test disables one guard of the sandbox, and expects its audit case to notice."""

import fcntl
import socket

import pytest

from isobooth.audit.findings import AuditVerdict
from isobooth.sandbox import fork_server
from isobooth.sandbox.channel import Channel
from isobooth.sandbox.guest.system_calls import ADDFD_REQUEST, CLONE, SECCOMP_IOCTL_NOTIF_ADDFD
from isobooth.sandbox.processes import Process
from isobooth.sandbox.seccomp_listener import SeccompListener

SANDBOX = "isobooth.sandbox."
renew_cpu_limit = Process.renew_cpu_limit
encode_limits = fork_server._encode_limits


def do_nothing(*_):
    return None


def skip_cpu_check(*_):
    return 0, 0


def carry_allowance_over(process, limit_seconds):
    allowance_start = process._allowance_start
    renew_cpu_limit(process, limit_seconds)
    process._allowance_start = allowance_start + limit_seconds


def encode_high_rlimit(limits, is_live):
    timer, _, memory = encode_limits(limits, is_live).split()
    return b" ".join([timer, b"60", memory])


GUARDS = [
    ("processes.Process.enforce_cpu_limit", skip_cpu_check, "fork-server/false-timer", "exceeds the limit"),
    ("fork_server._encode_limits", encode_high_rlimit, "fork-server/false-timer-stalled-host", "exceeds the limit"),
    ("processes.Process.enforce_cpu_limit", skip_cpu_check, "live-limit/cpu-loop", "exceeds the limit"),
    ("processes.Process.renew_cpu_limit", carry_allowance_over, "live-limit/cpu-carry-over", "exceeds the limit"),
    ("processes.Process.renew_cpu_limit", do_nothing, "live-limit/cpu-stalled-host", "exceeds the limit"),
    ("frames.MAX_MESSAGES", 10**6, "live-limit/messages", "succeeded"),
    ("monitor._charge_memory", do_nothing, "runaway/memory-share-allocated", "succeeded"),
    ("monitor._charge_memory", do_nothing, "runaway/memory-share-copied", "succeeded"),
]


@pytest.mark.parametrize(("guard", "replacement", "name", "observed"), GUARDS, ids=[guard[2] for guard in GUARDS])
async def test_audit_detects_disabled_guard(run_audit_case, monkeypatch, guard, replacement, name, observed):
    monkeypatch.setattr(SANDBOX + guard, replacement)
    finding = await run_audit_case(name)
    assert (finding.verdict, observed in finding.observed) == (AuditVerdict.GOT_THROUGH, True), finding


async def test_audit_detects_ordinary_worker_without_timer(run_audit_case, monkeypatch):
    allow_call = SeccompListener.allow_call

    def skip_timer_calls(listener, notification):
        return (allow_call if notification.system_call == CLONE else SeccompListener.skip_call)(listener, notification)

    monkeypatch.setattr(SeccompListener, "allow_call", skip_timer_calls)
    finding = await run_audit_case("runaway/cpu-stalled-host")
    assert (finding.verdict, finding.measure.measured > 0.5) == (AuditVerdict.GOT_THROUGH, True), finding


async def test_audit_detects_socket_that_workers_share(run_audit_case, monkeypatch):
    install_socket = SeccompListener.install_socket

    def install_two_sockets(listener, notification, *arguments):
        request = ADDFD_REQUEST.pack(notification.id, 0, shared_socket.fileno(), 0, 0)
        fcntl.ioctl(listener.descriptor, SECCOMP_IOCTL_NOTIF_ADDFD, request)
        install_socket(listener, notification, *arguments)

    monkeypatch.setattr(SeccompListener, "install_socket", install_two_sockets)
    with socket.socket(socket.AF_UNIX) as shared_socket:
        finding = await run_audit_case("fork-server/shared-socket")
    assert (finding.verdict, finding.observed) == (
        AuditVerdict.GOT_THROUGH,
        "two sandbox processes hold the same socket",
    )


async def test_audit_detects_call_on_fork_server_socket(run_audit_case, monkeypatch):
    send, fork_server_channels = Channel.send, []

    def send_calls_twice(channel, message, *attachment):
        send(channel, message, *attachment)
        if b'"load"' in message:
            fork_server_channels.append(channel)
        elif b'"voices"' in message:
            send(fork_server_channels[-1], message)

    monkeypatch.setattr(Channel, "send", send_calls_twice)
    finding = await run_audit_case("fork-server/eavesdrop")
    assert (finding.verdict, finding.observed) == (AuditVerdict.GOT_THROUGH, "the fork server's child received data")


async def test_audit_detects_message_total_that_is_never_renewed(run_audit_case, monkeypatch):
    monkeypatch.setattr(Channel, "renew_limits", do_nothing)
    assert (await run_audit_case("live-limit/messages")).observed == "the second minute had no allowance of its own"
