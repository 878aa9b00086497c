"""What a runner owns on one event loop of one process: its connections, its fork servers and its active calls."""

import asyncio
import contextvars
import os
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from isobooth.config import Config
from isobooth.errors import InvalidRequest
from isobooth.media.service import MediaService
from isobooth.runtime.cancel_scope import CancelScope
from isobooth.runtime.executor import FairExecutor
from isobooth.runtime.fork_safety import pin_after_fork
from isobooth.runtime.resources import ResourceBudget
from isobooth.sandbox.fork_server import SandboxSpec
from isobooth.sandbox.processes import ProcessGroup
from isobooth.sandbox.supervisor import Supervisor
from isobooth_bridge.budget import CONNECTION_BYTES
from isobooth_bridge.transports.base import Transport

IDLE_SECONDS = 60
MAX_IDLE_FORK_SERVERS = 16
MAX_WARM_COUNT = 64
SWEEP_SECONDS = 5


def create_runner_closed_error() -> InvalidRequest:
    return InvalidRequest("the runner is closed")


class Runtime:
    def __init__(self, config: Config, resources: ResourceBudget) -> None:
        self.resources = resources
        self.executor = FairExecutor()
        self.media = MediaService(
            self.executor.run_job, self._register_process_group, is_confined=config.confinement == "seccomp"
        )
        self._config = config
        self._supervisors: weakref.WeakKeyDictionary[SandboxSpec, Supervisor] = weakref.WeakKeyDictionary()
        self._active_supervisors: set[Supervisor] = set()
        self._process_groups: set[ProcessGroup] = set()
        self._transport: Transport | None = None
        self._transport_lock = asyncio.Lock()
        self._scopes: set[CancelScope] = set()
        self._scopes_ended = asyncio.Event()
        self._close_requested = asyncio.Event()
        self.is_closed = False
        # `asyncio.run` cancels this task as it ends, so a runner that is never closed still leaks nothing.
        self._sweeper = asyncio.Task(
            self._sweep_until_closed(),
            loop=asyncio.get_running_loop(),
            name="isobooth-sweeper",
            context=contextvars.Context(),
            eager_start=True,
        )
        pin_after_fork(self)

    @contextmanager
    def open_scope(self) -> Iterator[CancelScope]:
        """A scope for one call or load. Closing the runtime cancels it, and waits for it to end."""
        try:
            with CancelScope() as scope:
                self._scopes.add(scope)
                yield scope
        finally:
            self._scopes.discard(scope)
            if self.is_closed and not self._scopes:
                self._scopes_ended.set()

    def get_supervisor(self, spec: SandboxSpec) -> Supervisor:
        supervisor = self._supervisors.get(spec)
        if not supervisor:
            # A weak proxy, or the table would keep alive the spec of a plugin that has been dropped.
            supervisor = self._supervisors[spec] = Supervisor(weakref.proxy(spec), self._register_process_group)
        self._active_supervisors.add(supervisor)
        return supervisor

    def stop_fork_server(self, spec: SandboxSpec) -> None:
        if supervisor := self._supervisors.get(spec):
            supervisor.stop_pool()

    async def get_transport(self) -> Transport:
        if not self._transport:
            async with self._transport_lock:
                self._transport = self._transport or await self._create_transport()
        return self._transport

    async def aclose(self) -> None:
        self._close_requested.set()
        await asyncio.wait([self._sweeper])

    async def _create_transport(self) -> Transport:
        config = self._config
        if config.transport:
            from isobooth_bridge.transports.httpx_transport import HttpxTransport

            return HttpxTransport(config.transport)
        # Loading the certificate authorities releases the GIL, so it overlaps with the import.
        await asyncio.gather(
            asyncio.to_thread(lambda: config.tls),
            asyncio.to_thread(__import__, "isobooth_bridge.transports.aiohttp_transport"),
        )
        from isobooth_bridge.transports.aiohttp_transport import AiohttpTransport

        # Warm connections and WebSockets together take at most an eighth of the memory and of the descriptors.
        capacity = self.resources.capacity
        warm_count = max(
            1, min(MAX_WARM_COUNT, capacity["memory"] // CONNECTION_BYTES // 16, capacity["descriptors"] // 16)
        )
        return AiohttpTransport(
            config.tls, config.proxy, config.resolver, config.socket_factory, warm_count, self.resources.is_half_free
        )

    def _register_process_group(self, new_group: ProcessGroup) -> None:
        self._process_groups.add(new_group)
        new_group.on_gone = self._process_groups.discard
        self._evict_idle(max_idle=MAX_IDLE_FORK_SERVERS - 1)

    def _evict_idle(self, max_idle: int) -> None:
        idle = [supervisor for supervisor in self._active_supervisors if not supervisor.call_count]
        idle.sort(key=lambda supervisor: -supervisor.last_used)
        cutoff = time.monotonic() - IDLE_SECONDS
        recent = [supervisor for supervisor in idle if supervisor.is_running and supervisor.last_used > cutoff]
        for supervisor in set(idle) - set(recent[:max_idle]):
            supervisor.stop_pool()
            self._active_supervisors.discard(supervisor)

    async def _sweep_until_closed(self) -> None:
        try:
            while not self._close_requested.is_set():
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._close_requested.wait(), SWEEP_SECONDS)
                self._evict_idle(max_idle=MAX_IDLE_FORK_SERVERS)
                self.media.evict_idle()
                for supervisor in self._active_supervisors:
                    supervisor.check_health()
        except asyncio.CancelledError:
            await self._shut_down()
            raise
        await self._shut_down()

    async def _shut_down(self) -> None:
        self.is_closed = True
        for scope in self._scopes:
            scope.cancel(create_runner_closed_error())
        if self._scopes:
            await self._scopes_ended.wait()
        self.executor.close()
        while self._active_supervisors:
            self._active_supervisors.pop().stop_pool()
        for group in list(self._process_groups):
            group.kill()
        await self.media.aclose()
        if self._transport:
            await self._transport.aclose()
        while self._process_groups:
            await self._process_groups.pop().wait()


class RuntimeManager:
    """Gives each event loop of each process its own `Runtime`."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.resources = ResourceBudget(config.limits.total_memory_bytes)
        self._runtimes: dict[tuple[int, asyncio.AbstractEventLoop], Runtime] = {}
        self._is_closed = False

    def get_runtime(self) -> Runtime:
        if self._is_closed:
            raise create_runner_closed_error()
        key = (os.getpid(), asyncio.get_running_loop())
        runtime = self._runtimes.get(key)
        if not runtime or runtime.is_closed:
            for other_key, other_runtime in list(self._runtimes.items()):
                if other_runtime.is_closed:
                    self._runtimes.pop(other_key, None)
            runtime = self._runtimes[key] = Runtime(self.config, self.resources)
        return runtime

    def stop_fork_server(self, spec: SandboxSpec) -> None:
        """On this loop. Other loops evict theirs once it has been idle."""
        if runtime := self._runtimes.get((os.getpid(), asyncio.get_running_loop())):
            runtime.stop_fork_server(spec)

    async def aclose(self) -> None:
        self._is_closed = True
        for (pid, loop), runtime in list(self._runtimes.items()):
            if pid == os.getpid() and loop is asyncio.get_running_loop():
                await runtime.aclose()
            elif pid == os.getpid() and loop.is_running():
                await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(runtime.aclose(), loop))
        self._runtimes.clear()
