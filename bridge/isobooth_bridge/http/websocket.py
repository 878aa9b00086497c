"""An open WebSocket. It reads ahead of the plugin, so that a ping behind unread messages is answered at once."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Protocol, runtime_checkable

from isobooth_bridge.budget import RequestMeter
from isobooth_bridge.errors import BridgeError, InvalidArgumentError, NetworkError
from isobooth_bridge.http.response import ResponseFilter
from isobooth_bridge.limits import KIB
from isobooth_bridge.time_slicing import TimeSlice
from isobooth_bridge.transports.base import CloseFrame, TransportSocket

_NORMAL_CLOSURE = CloseFrame(1000, "")
_MESSAGE_OVERHEAD_BYTES = 128
_MAX_BATCH_BYTES, _MAX_BATCH_COUNT = 128 * KIB, 64
# A send that crosses the vendor's close is dropped, so that the plugin gets to read why the vendor closed.
_CLOSE_GRACE_SECONDS = 1


@runtime_checkable
class _DirectWriter(Protocol):
    """A `TransportSocket` that can send without waiting while its buffer has capacity."""

    def can_write(self, size: int) -> bool: ...
    def write_binary(self, data: bytes) -> None: ...


class WebSocket:
    """Each direction counts as one body. I/O raises NetworkError or LimitExceededError."""

    status = 101

    def __init__(
        self,
        connection: TransportSocket,
        headers: dict[str, str],
        meter: RequestMeter,
        response_filter: ResponseFilter,
        check_message: Callable[[bytes], Awaitable[None]],
    ) -> None:
        self._connection: TransportSocket | None = connection
        self._writer = connection if isinstance(connection, _DirectWriter) and not response_filter.tracer else None
        self._meter = meter
        self._filter = response_filter
        self._check_message = check_message
        self._messages: deque[tuple[bytes, bool]] = deque()
        self._queued_bytes = 0
        self._ending: CloseFrame | Exception | None = None
        self._grace_end_time = 0.0
        self._has_message = asyncio.Event()
        self._has_capacity = asyncio.Event()
        self._send_lock = asyncio.Lock()
        self._receive_lock = asyncio.Lock()
        self._is_closed_by_plugin = False
        self._reader: asyncio.Task[None] | None = asyncio.create_task(self._read_ahead(connection))
        self.is_open = True
        self.headers = headers

    async def send(self, data: bytes, *, is_text: bool, has_plugin_bytes: bool = True) -> None:
        """Sends `data`, as text if `is_text`. Raises InvalidArgumentError after `send_close_frame`."""
        if self._is_closed_by_plugin:
            raise InvalidArgumentError("send was called on a closed WebSocket")
        self._meter.check_sent(len(data))
        self._meter.budget.count_bytes(len(data))
        async with self._send_lock:
            if has_plugin_bytes:
                await self._check_message(data)
            if time.monotonic() < self._grace_end_time:
                return
            with self._meter:
                if not self._connection:
                    raise NetworkError("the connection broke")
                self._meter.record.bytes_sent += len(data)
                if self._filter.tracer:
                    self._filter.tracer.write_content(">", [data], is_binary=not is_text)
                await self._connection.send(data, is_text=is_text)

    def try_send_audio(self, pcm: bytes) -> bool:
        """Like `send` for the caller's `pcm`, at less cost. Returns False, and does nothing, if that could wait."""
        writer = self._writer
        if not writer or self._is_closed_by_plugin or self._send_lock.locked() or not writer.can_write(len(pcm)):
            return False
        self._meter.check_sent(len(pcm))
        self._meter.budget.count_bytes(len(pcm))
        self._meter.record.bytes_sent += len(pcm)
        writer.write_binary(pcm)
        return True

    async def receive(self) -> list[tuple[bytes, bool]] | CloseFrame:
        """Returns the next message and the small ones queued behind it, or the close frame. Each message is redacted,
        and paired with whether it is text.
        """
        async with self._receive_lock:
            with self._meter:
                while not self._messages and not self._ending:
                    self._has_message.clear()
                    await self._has_message.wait()
                if not self._messages:
                    self.close()
                    if self._filter.tracer:
                        self._filter.tracer.write_ending(self._ending)
                    if isinstance(self._ending, CloseFrame):
                        return self._ending
                    assert self._ending
                    raise type(self._ending)(*self._ending.args)
            batch = [self._messages.popleft()]
            size, max_size = len(batch[0][0]), min(_MAX_BATCH_BYTES, self._meter.budget.limits.body_bytes // 16)
            while self._messages and len(batch) < _MAX_BATCH_COUNT and size + len(self._messages[0][0]) <= max_size:
                batch.append(self._messages.popleft())
                size += len(batch[-1][0])
            self._release_queued(size + len(batch) * _MESSAGE_OVERHEAD_BYTES)
            self._meter.count_received(size)
            return [(await self._filter_message(data, is_text=is_text), is_text) for data, is_text in batch]

    async def send_close_frame(self) -> None:
        """Performs the closing handshake and closes the connection."""
        self._is_closed_by_plugin = True
        if self.is_open or not isinstance(self._ending, CloseFrame):
            self._ending = _NORMAL_CLOSURE
        async with self._send_lock:
            if self._connection:
                await self._connection.send_close_frame()
        self.close()

    def close(self) -> None:
        """Aborts the connection and discards unread messages."""
        self.is_open = False
        self._grace_end_time = 0
        if reader := self._reader:
            self._reader = None
            reader.cancel()
        self._disconnect(_NORMAL_CLOSURE)
        self._messages.clear()
        self._release_queued(self._queued_bytes)

    async def _filter_message(self, data: bytes, *, is_text: bool) -> bytes:
        if is_text:
            return await self._filter.filter_text(data)
        if self._filter.tracer:
            self._filter.tracer.write_content("<", [data], is_binary=True)
        return await self._filter.redactor.redact_binary(data)

    async def _read_ahead(self, connection: TransportSocket) -> None:
        budget, time_slice = self._meter.budget, TimeSlice()
        try:
            while not isinstance(message := await connection.receive(), CloseFrame):
                budget.hold_bytes(size := len(message[0]) + _MESSAGE_OVERHEAD_BYTES)
                self._queued_bytes += size
                self._messages.append(message)
                self._has_message.set()
                while self._queued_bytes > budget.limits.body_bytes // 2:
                    self._has_capacity.clear()
                    await self._has_capacity.wait()
                await time_slice.yield_if_expired()
            self._grace_end_time = time.monotonic() + _CLOSE_GRACE_SECONDS
            reason = await self._filter.redactor.redact_error_body(message.reason.encode())
            self._disconnect(CloseFrame(message.code, reason.decode(errors="replace")))
        except Exception as error:
            self._disconnect(type(error)(*error.args) if isinstance(error, BridgeError) else RuntimeError(repr(error)))

    def _disconnect(self, ending: CloseFrame | Exception) -> None:
        self._ending = self._ending or ending
        self._has_message.set()
        if connection := self._connection:
            self._connection = self._writer = None
            connection.close()
            self._meter.release_connection()

    def _release_queued(self, size: int) -> None:
        self._queued_bytes -= size
        self._meter.budget.release_bytes(size)
        self._has_capacity.set()
