"""uvicorn protocols that limit what a connection can hold before its request is admitted."""

import asyncio
import json
import resource
import socket
import time
from collections import OrderedDict, deque
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from uvicorn import Config
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from uvicorn.server import ServerState

from isobooth.service.context import RequestContext, get_context, is_admitted
from isobooth.service.errors import ServiceError, describe_error, logger
from isobooth_bridge.limits import KIB

_MAX_HEADER_BYTES = 64 * KIB
# The runner's budget has half of the descriptors. The last eighth is for the database and the fork servers.
_DESCRIPTOR_FRACTION = 3 / 8
_MAX_CONNECTIONS = 16_384
# Keeps the kernel from buffering megabytes of billed audio for a client that has stopped reading.
_MAX_UNSENT_BYTES = 256 * KIB
# A Python built against old headers lacks the constant. 25 is its value in linux/tcp.h.
_TCP_NOTSENT_LOWAT = getattr(socket, "TCP_NOTSENT_LOWAT", 25)
# One read can hold tens of thousands of tiny frames, chunks or pipelined requests, each parsed in Python.
_PARSE_SLICE_BYTES = 4 * KIB
_MAX_PARSE_SECONDS = 0.003


class _ConnectionTable:
    """The connections of one server, oldest first. At the limit, a new one evicts the oldest that has no slot."""

    def __init__(self) -> None:
        descriptor_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._max_count = min(_MAX_CONNECTIONS, int(descriptor_limit * _DESCRIPTOR_FRACTION))
        self._connections: OrderedDict[_LimitedConnection, None] = OrderedDict()
        self._unlogged_count = 0
        self._logged_at = 0.0

    def add_connection(self, connection: _LimitedConnection) -> None:
        if len(self._connections) >= self._max_count:
            evicted = self._find_eviction_candidate() or connection
            self.remove_connection(evicted)
            message = f"connection limit reached ({self._max_count}, from `ulimit -n`)"
            evicted.reject_connection(ServiceError(429, "overloaded", message, retry_after_seconds=1))
            self._log_eviction(message)
            if evicted is connection:
                return
        self._connections[connection] = None

    def remove_connection(self, connection: _LimitedConnection) -> None:
        self._connections.pop(connection, None)

    def _find_eviction_candidate(self) -> _LimitedConnection | None:
        flushing_connection = None
        for _ in range(len(self._connections)):
            connection = next(iter(self._connections))
            if not connection.has_slot():
                if not connection.is_flushing():
                    return connection
                flushing_connection = flushing_connection or connection
            self._connections.move_to_end(connection)
        return flushing_connection

    def _log_eviction(self, message: str) -> None:
        self._unlogged_count += 1
        if time.monotonic() - self._logged_at >= 1:
            logger.warning("%s: closed %d without an admitted request", message, self._unlogged_count)
            self._unlogged_count, self._logged_at = 0, time.monotonic()


_tables: WeakKeyDictionary[ServerState, _ConnectionTable] = WeakKeyDictionary()


class _LimitedConnection(asyncio.Protocol):
    """Registers the connection in its server's table, and parses its input in slices of bounded CPU time."""

    loop: asyncio.AbstractEventLoop
    transport: asyncio.Transport
    _remaining_body_bytes = 0
    """The rest of a body of declared length. It has no framing to parse, so it needs no slicing."""

    def has_slot(self) -> bool:
        """Returns True while an admitted request is in progress."""
        raise NotImplementedError

    def is_flushing(self) -> bool:
        """Returns True if the client has yet to read the end of a complete response to an admitted request."""
        raise NotImplementedError

    def reject_connection(self, error: ServiceError) -> None:
        """Frees the descriptor. Responds with `error` first, if the protocol allows it."""
        self.transport.abort()

    def data_received(self, data: bytes | memoryview) -> None:
        self._unparsed_chunks.append(memoryview(data))
        if self._is_parse_scheduled:
            self.transport.pause_reading()
        else:
            self._parse_chunks()

    def connection_lost(self, exc: Exception | None) -> None:
        self._unregister_connection()
        super().connection_lost(exc)

    def _register_connection(self, server_state: ServerState) -> None:
        self._unparsed_chunks: deque[memoryview] = deque()
        self._is_parse_scheduled = False
        if server_state not in _tables:
            _tables[server_state] = _ConnectionTable()
        self._table = _tables[server_state]
        self._table.add_connection(self)

    def _unregister_connection(self) -> None:
        self._unparsed_chunks.clear()
        self._table.remove_connection(self)

    def _parse_chunks(self) -> None:
        was_scheduled, self._is_parse_scheduled = self._is_parse_scheduled, False
        deadline = time.perf_counter() + _MAX_PARSE_SECONDS
        while self._unparsed_chunks and not self.transport.is_closing():
            chunk = self._unparsed_chunks.popleft()
            slice_bytes = max(self._remaining_body_bytes, _PARSE_SLICE_BYTES)
            if len(chunk) > slice_bytes:
                self._unparsed_chunks.appendleft(chunk[slice_bytes:])
            self._parse_slice(bytes(chunk[:slice_bytes]))
            if self._unparsed_chunks and time.perf_counter() > deadline and not self.transport.is_closing():
                self._is_parse_scheduled = True
                self.transport.pause_reading()
                self.loop.call_soon(self._parse_chunks)
                return
        if was_scheduled and not (self._is_read_paused() or self.transport.is_closing()):
            self.transport.resume_reading()

    def _parse_slice(self, data: bytes) -> None:
        super().data_received(data)

    def _is_read_paused(self) -> bool:
        raise NotImplementedError


class LimitedWebSocketProtocol(_LimitedConnection, WebSocketsSansIOProtocol):
    """Counts toward the connection limit. At shutdown, an admitted session may finish its call."""

    def __init__(self, config: Config, server_state: ServerState, app_state: dict[str, Any]) -> None:
        super().__init__(config, server_state, app_state)
        self.server_state = server_state

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._register_connection(self.server_state)

    def shutdown(self) -> None:
        if self.has_slot():
            get_context(self.scope).drain_started.set()
        else:
            super().shutdown()

    def has_slot(self) -> bool:
        return self._is_admitted() and not (self.close_sent or self.transport.is_closing())

    def is_flushing(self) -> bool:
        return self._is_admitted() and self.transport.get_write_buffer_size() > 0

    def _is_admitted(self) -> bool:
        return hasattr(self, "scope") and is_admitted(self.scope)

    def _is_read_paused(self) -> bool:
        return self.read_paused


class LimitedHttpProtocol(_LimitedConnection, HttpToolsProtocol):
    """Adds a connection limit, a header size limit, and a header timeout equal to the keep-alive timeout."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._header_bytes: int | None = None
        self._header_timer = self.loop.call_later(self.timeout_keep_alive, self._handle_header_timeout)
        with suppress(OSError):
            options = (socket.IPPROTO_TCP, _TCP_NOTSENT_LOWAT, _MAX_UNSENT_BYTES)
            transport.get_extra_info("socket").setsockopt(*options)
        self._register_connection(self.server_state)

    def handle_websocket_upgrade(self) -> None:
        self._unregister_connection()
        super().handle_websocket_upgrade()

    def on_message_begin(self) -> None:
        self._header_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        self._header_timer.cancel()
        # The parser has validated the value, and rejects it beside Transfer-Encoding.
        self._remaining_body_bytes = int(dict(self.headers).get(b"content-length", 0))
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._remaining_body_bytes -= len(body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._remaining_body_bytes = 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._header_timer.cancel()
        if self.cycle.response_complete:
            self._header_timer = self.loop.call_later(self.timeout_keep_alive, self._handle_header_timeout)

    def has_slot(self) -> bool:
        return self._is_admitted() and not self.cycle.response_complete and not self.transport.is_closing()

    def is_flushing(self) -> bool:
        return self._is_admitted() and self.cycle.response_complete and self.transport.get_write_buffer_size() > 0

    def reject_connection(self, error: ServiceError) -> None:
        is_responding = self.cycle and self.cycle.response_started and not self.cycle.response_complete
        if not (is_responding or self.transport.is_closing()):
            self.transport.write(_serialize_error(error))
        self.transport.abort()

    def _is_admitted(self) -> bool:
        return self.cycle is not None and is_admitted(self.cycle.scope)

    def _is_read_paused(self) -> bool:
        return self.flow.read_paused

    def _unregister_connection(self) -> None:
        self._header_timer.cancel()
        super()._unregister_connection()

    def _parse_slice(self, data: bytes) -> None:
        super()._parse_slice(data)
        if self._header_bytes is not None:
            self._header_bytes += len(data)
            if self._header_bytes > _MAX_HEADER_BYTES:
                message = f"request headers exceed the limit of {_MAX_HEADER_BYTES:,} bytes"
                self.reject_connection(ServiceError(431, "tooLarge", message))

    def _handle_header_timeout(self) -> None:
        if self._header_bytes is not None:
            message = f"request headers timed out after {self.timeout_keep_alive} s"
            self.reject_connection(ServiceError(408, "uploadTooSlow", message))
        else:
            self.transport.close()


def _serialize_error(error: ServiceError) -> bytes:
    status, detail, headers = describe_error(error)
    detail.request_id = RequestContext().request_id
    body = json.dumps({"error": detail.model_dump()})
    all_headers: dict[str, Any] = {
        **headers,
        "x-request-id": detail.request_id,
        "content-type": "application/json",
        "content-length": len(body),
        "connection": "close",
    }
    head = "".join(f"{name}: {value}\r\n" for name, value in all_headers.items())
    return STATUS_LINE[status] + f"{head}\r\n{body}".encode()
