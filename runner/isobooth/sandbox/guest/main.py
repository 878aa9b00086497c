"""A guest's entry point: apply confinement, load the plugin, then serve one call or fork a worker for each."""

import _signal
import _socket
import gc
import os
import struct
import sys

from isobooth.sandbox.guest import confine
from isobooth.sandbox.guest.engine import Engine
from isobooth.sandbox.guest.system_calls import CLONE, prepare_system_call
from isobooth.sandbox.guest.wire import CLONE_FLAGS, ITIMER_PROF, READY, SETUP_FAILED, SOCKET, Wire, exit_out_of_memory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Protocol

    class EngineProtocol(Protocol):
        """What a guest runs. It is constructed before confinement, from the wire, the prelude and `memory_bytes`."""

        def load_plugin(self) -> None: ...
        def serve_call(self) -> None: ...

    type EngineFactory = Callable[[Wire, str, int], EngineProtocol]


def main(engine_class: EngineFactory = Engine) -> None:
    """Runs `engine_class` under confinement. The audit passes a class that simulates a compromised engine."""
    try:
        _run_engine(engine_class)
    except MemoryError:
        exit_out_of_memory()


def _run_engine(engine_class: EngineFactory) -> None:
    confine.wait_for_host()
    confine.reset_inherited_state()
    wire, host = Wire(), _socket.socket(fileno=SOCKET)
    limits, prelude = wire.read_frame()
    notify_filter, allow_filter = wire.read_frame()
    cpu_microseconds, rlimit_seconds, memory_bytes = map(int, limits.split())
    engine = engine_class(wire, prelude.decode(), memory_bytes)
    # A collection would write to, and so copy, every page that holds a Python object.
    gc.disable()
    try:
        if sys.platform == "linux":
            confine.limit_memory(memory_bytes)
        if notify_filter:
            confine.disable_huge_pages()
        confine.limit_cpu(
            cpu_microseconds / 1e6, rlimit_seconds, is_renewable=bool(notify_filter) or not cpu_microseconds
        )
        if allow_filter:
            _load_filters(host, notify_filter, allow_filter)
    except (OSError, ValueError) as error:
        os.write(SOCKET, SETUP_FAILED + " ".join([*getattr(error, "__notes__", ()), str(error)]).encode())
        os._exit(1)
    os.write(SOCKET, READY)
    engine.load_plugin()
    if notify_filter:
        # The host kills a guest that calls clone before this frame has accepted the load.
        wire.read_frame()
        _fork_workers(cpu_microseconds)
    engine.serve_call()


def _load_filters(host: _socket.socket, notify_filter: bytes, allow_filter: bytes) -> None:
    confine.set_no_new_privileges()
    try:
        if notify_filter:
            listener = confine.load_filter(notify_filter, confine.SECCOMP_FILTER_FLAG_NEW_LISTENER)
            host.sendmsg([READY], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", listener))])
            os.close(listener)
        confine.load_filter(allow_filter)
    except OSError as error:
        error.add_note("loading the seccomp filter:")
        raise


def _fork_workers(cpu_microseconds: int) -> None:
    """Forks a worker each time the host resumes `clone`. Returns only in a worker, once it has been leased."""
    clone = prepare_system_call(CLONE, CLONE_FLAGS, 0, 0, 0, 0)
    set_timer, seconds = _signal.setitimer, cpu_microseconds / 1e6
    while (pid := clone()) > 0:
        pass
    if pid < 0:
        os._exit(1)
    # While this call is suspended, the host replaces `SOCKET` with the worker's own.
    set_timer(ITIMER_PROF, seconds)
