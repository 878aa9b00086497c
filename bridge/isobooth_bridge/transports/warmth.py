"""Keeps a connection or an unused WebSocket open for a destination in recent use, so that a call needs no handshake."""

import asyncio
import contextvars
import logging
import time
import weakref
from collections import deque
from collections.abc import Awaitable, Callable, Hashable
from contextlib import closing, suppress
from typing import Protocol

from isobooth_bridge.errors import BridgeError, LimitExceededError
from isobooth_bridge.limits import KIB
from isobooth_bridge.policy.settings import SocketOwner
from isobooth_bridge.transports.base import CloseFrame, TransportResponse, TransportSocket

WARM_SECONDS = 60
"""How long a destination is kept warm after its last use."""
MAX_SOCKETS_PER_OWNER = 2
_START_DELAY_SECONDS = 1.0
_CHECK_SECONDS = 0.25
_CONNECT_SECONDS = 15
# Idle timeouts. The default is that of Node.js, Apache and uvicorn; one below the minimum is not worth following.
_MIN_TIMEOUT_SECONDS, _DEFAULT_TIMEOUT_SECONDS, _MAX_TIMEOUT_SECONDS = 1.0, 5.0, 15.0
# The fractions of the idle timeout after which a connection is replaced, and after which it is no longer used.
_REPLACE_FRACTION, _USABLE_FRACTION = 0.7, 0.9
_MAX_UNREAD_BYTES, _MAX_UNREAD_MESSAGES = 64 * KIB, 16

_logger = logging.getLogger("isobooth.warmth")

type SocketOpener = Callable[[Callable[[int], None]], Awaitable[TransportSocket | TransportResponse]]


class IdleTimeout:
    """An estimate of how long a server keeps an idle connection."""

    def __init__(self) -> None:
        self._announced_seconds: float | None = None
        self._observed_seconds: float | None = None
        self._observed_at = 0.0

    def record_announcement(self, seconds: float) -> None:
        self._announced_seconds = seconds

    def record_close(self, idle_seconds: float) -> None:
        self._observed_seconds, self._observed_at = idle_seconds, time.monotonic()

    def get_seconds(self, default: float) -> float:
        # An observation expires, since the close may have been a restart.
        observed = self._observed_seconds if time.monotonic() < self._observed_at + WARM_SECONDS else None
        known = [seconds for seconds in (self._announced_seconds, observed) if seconds is not None]
        return min(*known, _MAX_TIMEOUT_SECONDS) if known else default

    def is_usable(self, idle_seconds: float, *, is_spare: bool) -> bool:
        """Whether a connection may carry a request. `is_spare` tells that it was opened in advance."""
        default = _DEFAULT_TIMEOUT_SECONDS if is_spare else _MAX_TIMEOUT_SECONDS
        return idle_seconds < _USABLE_FRACTION * max(self.get_seconds(default), _MIN_TIMEOUT_SECONDS)

    def needs_replacement(self, idle_seconds: float | None) -> bool:
        """Whether to open a connection, if the newest has been idle for `idle_seconds`. None means there is none."""
        seconds = self.get_seconds(_DEFAULT_TIMEOUT_SECONDS)
        return seconds >= _MIN_TIMEOUT_SECONDS and (idle_seconds is None or idle_seconds >= _REPLACE_FRACTION * seconds)


class WarmTarget(Protocol):
    async def refresh(self) -> bool:
        """Opens a connection if one is due. Returns False, or raises a BridgeError, to end the warm period."""

    def close(self) -> None:
        """Closes the spare."""


class WarmEntry[Target: WarmTarget]:
    """Refreshes `target` on a task of its own, until WARM_SECONDS after the last `extend`."""

    def __init__(self, target: Target, has_capacity: Callable[[], bool], delay_seconds: float) -> None:
        self.target = target
        self.is_paused = False
        self._attempt_ended = asyncio.Event()
        self._has_capacity = has_capacity
        self.extend(delay_seconds)
        # An empty context, or the task would keep the call's trace and variables.
        self.task = asyncio.create_task(self._refresh_until_expired(), context=contextvars.Context())
        self.task.add_done_callback(self._close)

    def extend(self, delay_seconds: float) -> None:
        now = time.monotonic()
        self._start_time, self._end_time, self.is_paused = now + delay_seconds, now + WARM_SECONDS, False

    async def wait_for_attempt(self) -> None:
        """Returns after the next refresh, whether or not it succeeds."""
        if not self.task.done():
            self._attempt_ended.clear()
            await self._attempt_ended.wait()

    async def _refresh_until_expired(self) -> None:
        try:
            while (now := time.monotonic()) < self._end_time:
                if not self._has_capacity():
                    self.target.close()
                elif now >= self._start_time and not self.is_paused:
                    async with asyncio.timeout(_CONNECT_SECONDS):
                        if not await self.target.refresh():
                            return
                self._attempt_ended.set()
                await asyncio.sleep(_CHECK_SECONDS)
        except (BridgeError, TimeoutError) as error:
            # It is not repeated. The next call connects itself, and reports its own error.
            _logger.debug("a warm connection failed: %r", error)

    def _close(self, _: object) -> None:
        self._attempt_ended.set()
        self.target.close()


class WarmSet[Target: WarmTarget]:
    """At most `max_count` entries. The least recently used one makes way for a new one."""

    def __init__(self, max_count: int, has_capacity: Callable[[], bool]) -> None:
        self.entries: dict[Hashable, WarmEntry[Target]] = {}
        self._max_count = max_count
        self._has_capacity = has_capacity
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_closed = False

    def keep(
        self, key: Hashable, create_target: Callable[[], Target], *, is_urgent: bool = False
    ) -> WarmEntry[Target] | None:
        """Starts or extends the warm period of `key`. Unless `is_urgent`, it opens nothing between adjacent calls."""
        if self._is_closed:
            return None
        delay_seconds = 0 if is_urgent else _START_DELAY_SECONDS
        if (entry := self.entries.pop(key, None)) and not entry.task.done():
            entry.extend(delay_seconds)
        else:
            if len(self.entries) >= self._max_count:
                self.discard(next(iter(self.entries)))
            entry = WarmEntry(create_target(), self._has_capacity, delay_seconds)
            self._tasks.add(entry.task)
            entry.task.add_done_callback(lambda task: self._remove_entry(key, task))
        self.entries[key] = entry
        return entry

    def discard(self, key: Hashable) -> None:
        self.entries.pop(key).task.cancel()

    async def aclose(self) -> None:
        self._is_closed = True
        for key in list(self.entries):
            self.discard(key)
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _remove_entry(self, key: Hashable, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if (entry := self.entries.get(key)) and entry.task is task:
            del self.entries[key]


class SpareSocket(TransportSocket):
    """A WebSocket that no call has used. It is read meanwhile, so that a close is noticed and a greeting is kept."""

    def __init__(self, idle_timeout: IdleTimeout) -> None:
        self._idle_timeout = idle_timeout
        self._messages: deque[tuple[bytes, bool] | CloseFrame | BridgeError] = deque()
        self._unread_bytes = 0
        self._resize_call_buffer: Callable[[int], None] | None = None

    @property
    def idle_seconds(self) -> float | None:
        """None once the socket has closed."""
        return None if self._reader.done() else time.monotonic() - self._opened_at

    async def open(self, open_socket: SocketOpener) -> bool:
        """Returns whether the vendor accepted the handshake."""
        connection = await open_socket(self._resize_buffer)
        if not isinstance(connection, TransportSocket):
            connection.close()
            return False
        self._socket, self.headers, self._opened_at = connection, connection.headers, time.monotonic()
        self._reader = asyncio.create_task(self._read_until_assigned())
        return True

    def assign(self, resize_buffer: Callable[[int], None]) -> None:
        """From now on, buffered data counts against a call."""
        self._resize_call_buffer = resize_buffer

    async def send(self, data: bytes, *, is_text: bool) -> None:
        await self._socket.send(data, is_text=is_text)

    async def receive(self) -> tuple[bytes, bool] | CloseFrame:
        if not self._messages and not self._reader.done():
            await self._reader
        message = self._messages.popleft() if self._messages else await self._socket.receive()
        if isinstance(message, BridgeError):
            raise message
        return message

    async def send_close_frame(self) -> None:
        await self._socket.send_close_frame()

    def close(self) -> None:
        self._reader.cancel()
        self._socket.close()

    def _resize_buffer(self, size: int) -> None:
        if self._resize_call_buffer:
            self._resize_call_buffer(size)
        elif size and size + self._unread_bytes > _MAX_UNREAD_BYTES:
            raise LimitExceededError(f"an unused WebSocket received more than {_MAX_UNREAD_BYTES:,} bytes")

    async def _read_until_assigned(self) -> None:
        message: tuple[bytes, bool] | CloseFrame | BridgeError
        while len(self._messages) < _MAX_UNREAD_MESSAGES:
            try:
                message = await self._socket.receive()
            except BridgeError as error:
                message = type(error)(*error.args)
            self._messages.append(message)
            if self._resize_call_buffer:
                return
            if isinstance(message, CloseFrame | BridgeError):
                break
            self._unread_bytes += len(message[0])
        self._idle_timeout.record_close(time.monotonic() - self._opened_at)
        self._socket.close()


class SocketTarget:
    """The `WarmTarget` for one provider, URL and set of headers. It ends with its provider."""

    def __init__(self, owner: SocketOwner, open_socket: SocketOpener) -> None:
        self.get_owner = weakref.ref(owner)
        self._open_socket = open_socket
        self._idle_timeout = IdleTimeout()
        self._spare: SpareSocket | None = None

    def take_socket(self) -> SpareSocket | None:
        """Removes the spare and returns it, unless the vendor has closed it or is about to."""
        idle_seconds = self._spare.idle_seconds if self._spare else None
        if idle_seconds is None or not self._idle_timeout.is_usable(idle_seconds, is_spare=True):
            self.close()
        spare, self._spare = self._spare, None
        return spare

    async def refresh(self) -> bool:
        if not self._is_owner_open():
            return False
        if self._idle_timeout.needs_replacement(self._spare.idle_seconds if self._spare else None):
            if not await (spare := SpareSocket(self._idle_timeout)).open(self._open_socket):
                return False
            previous, self._spare = self._spare, spare
            if previous:
                with suppress(BridgeError), closing(previous):
                    await previous.send_close_frame()
        return True

    def close(self) -> None:
        if spare := self._spare:
            self._spare = None
            spare.close()

    def _is_owner_open(self) -> bool:
        return (owner := self.get_owner()) is not None and not owner.is_closed()
