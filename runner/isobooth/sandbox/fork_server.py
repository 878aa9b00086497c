"""Starts a guest process and loads a plugin in it. It then acts as a fork server, or serves one call itself."""

import asyncio
import errno
import functools
import json
import os
import re
import socket
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from isobooth.bundling import BUILT_DIRECTORY, Bundle
from isobooth.errors import LoadError, PluginError, Reason
from isobooth.sandbox.channel import Channel
from isobooth.sandbox.filters import Filters, create_confinement_error
from isobooth.sandbox.frames import Frame, FrameDecoder, create_protocol_error
from isobooth.sandbox.guest.wire import OUT_OF_MEMORY_HEADER, READY, SETUP_FAILED
from isobooth.sandbox.monitor import UsageMonitor
from isobooth.sandbox.preflight import check_process_support
from isobooth.sandbox.processes import ProcessGroup
from isobooth.sandbox.seccomp_listener import SeccompListener
from isobooth.sandbox.stacks import create_thrown_error
from isobooth_bridge.attachments import OutgoingAttachment, pack_text
from isobooth_bridge.limits import KIB, Limits


@dataclass(frozen=True, eq=False)
class SandboxSpec:
    """Everything needed to start a plugin's guest process, any number of times."""

    bundle: Bundle
    limits: Limits
    filters: Filters | None
    """None under `confinement="process"`."""
    program: str
    """The module whose `main` the guest runs."""


def generate_seed() -> list[int]:
    """Returns four random 32-bit integers to seed `Math.random`."""
    return memoryview(os.urandom(16)).cast("I").tolist()


@functools.cache
def _read_prelude() -> bytes:
    try:
        return (BUILT_DIRECTORY / "prelude.js").read_bytes()
    except FileNotFoundError:
        raise LoadError("this checkout of isobooth is not built; run `python build.py`") from None


def _encode_limits(limits: Limits, is_live: bool) -> bytes:
    """Returns the CPU timer in microseconds, RLIMIT_CPU in seconds, and the memory limit in bytes."""
    timer_microseconds = 0 if is_live else max(1, round(limits.cpu_seconds * 1e6))
    # Only Linux lets the host renew a limit. Elsewhere a live worker gets every minute's allowance at the start.
    minute_count = max(1, limits.session_seconds / 60) if is_live and sys.platform != "linux" else 1
    # The margin covers the interpreter's startup, so that the timer expires first.
    rlimit_seconds = int(limits.cpu_seconds * minute_count) + 2
    return f"{timer_microseconds} {rlimit_seconds} {limits.memory_bytes}".encode()


class PluginProcess:
    """A spawned guest with the plugin of `spec` loaded. It is a fork server if it has a `listener`."""

    def __init__(self, spec: SandboxSpec) -> None:
        self.spec = spec
        self.group = ProcessGroup(spec.program)
        self.channel = Channel(self.group.connection, self.group.leader)
        self.listener: SeccompListener | None = None
        self.report: dict[str, Any] = {}
        """The manifest and methods that the plugin declared, not yet validated."""

    @classmethod
    async def start(
        cls,
        spec: SandboxSpec,
        on_start: Callable[[ProcessGroup], None],
        monitor: UsageMonitor,
        *,
        is_live: bool = False,
    ) -> Self:
        """Spawns a guest, passes its group to `on_start`, and returns it once the plugin has loaded under `monitor`.

        If `is_live`, it starts no CPU timer, since the host could not renew one.
        Raises PluginError if the top-level code throws or reaches a limit, LoadError if confinement fails, and OSError
        if no process can be spawned.
        """
        guest = cls(spec)
        try:
            on_start(guest.group)
            await guest._apply_confinement(is_live)
            monitor.add_process(guest.group.leader, guest.channel)
            await guest._load_plugin()
        except BaseException:
            guest.stop()
            raise
        finally:
            monitor.remove_process(guest.group.leader)
        return guest

    def stop(self) -> None:
        """Kills the guest and any workers that it forked, and closes the host's descriptors."""
        self.group.kill()
        self.channel.close()
        if self.listener:
            self.listener.close()
            self.listener = None

    async def _apply_confinement(self, is_live: bool) -> None:
        limits, leader, prelude = self.spec.limits, self.group.leader, _read_prelude()
        notify_filter, allow_filter = self.spec.filters or (b"", b"")
        self.channel.send(_encode_limits(limits, is_live), OutgoingAttachment(len(prelude), [prelude]))
        self.channel.send(notify_filter, OutgoingAttachment(len(allow_filter), [allow_filter]))
        if notify_filter:
            leader.open_pidfd()
            if not (descriptors := await self._wait_until_ready()):
                raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
            self.listener = SeccompListener(descriptors[0])
        await self._wait_until_ready()
        leader.exclude_startup_cpu()
        leader.expect_cpu_expiry(limits.cpu_seconds)

    async def _wait_until_ready(self) -> list[int]:
        """Waits for one step of the setup handshake, and returns the descriptors sent with it."""
        loop, connection, is_readable = asyncio.get_running_loop(), self.channel.socket, asyncio.Event()
        loop.add_reader(connection.fileno(), is_readable.set)
        try:
            await is_readable.wait()
            status, descriptors, _, _ = socket.recv_fds(connection, 1, 1)
            if status == READY:
                return descriptors
            detail = connection.recv(KIB)
        except ConnectionError:
            status = detail = b""
        finally:
            loop.remove_reader(connection.fileno())
        self.group.leader.is_out_of_memory = status + detail == OUT_OF_MEMORY_HEADER
        error = await self.group.leader.wait_for_exit_error(self.spec.limits)
        if error.reason is Reason.CRASHED and not self.spec.filters:
            await asyncio.to_thread(check_process_support)
        if status == SETUP_FAILED:
            raise create_confinement_error(detail.decode(errors="replace"))
        raise error

    async def _load_plugin(self) -> None:
        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[Frame | PluginError | None] = loop.create_future()

        def set_outcome(result: Frame | PluginError | None) -> None:
            self.channel.stop_listening()
            if not outcome.done():
                outcome.set_result(result)

        # The prelude is line 1, so stack frames on later lines are the plugin's.
        code = b"\n" + re.sub(rb"\A#!", b"//", self.spec.bundle.code.encode(errors="replace"))
        self.channel.send(json.dumps({"op": "load", "seed": generate_seed()}).encode(), pack_text(code))
        self.channel.listen(FrameDecoder(max_attachment_bytes=0), set_outcome, set_outcome)
        if self.listener:
            # Neither clone nor setitimer is permitted while the plugin loads.
            loop.add_reader(self.listener.descriptor, self.group.kill)
        try:
            frame = await outcome
        finally:
            if self.listener:
                loop.remove_reader(self.listener.descriptor)
        if not isinstance(frame, Frame):
            raise frame or await self.group.leader.wait_for_exit_error(self.spec.limits)
        op = frame.message.get("op")
        if op == "threw":
            raise await create_thrown_error(frame.message, self.spec.bundle, lambda text, length: text[:length])
        if op != "loaded":
            raise create_protocol_error(f"unexpected message op={op!a:.40} while loading")
        self.report = frame.message
