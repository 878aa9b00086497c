"""aiohttp's connector and protocol, extended where its public interface loses information or sets no bound."""

import asyncio
import os
import ssl
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.client_reqrep import ConnectionKey
from aiohttp.connector import Connection

from isobooth_bridge.errors import NetworkError
from isobooth_bridge.limits import KIB
from isobooth_bridge.system_limits import read_descriptor_capacity
from isobooth_bridge.transports.warmth import IdleTimeout

_MAX_IDLE_CONNECTIONS = 256
_MAX_RECOVERED_BYTES = 256 * KIB

connection_callback: ContextVar[Callable[[VendorProtocol], None]] = ContextVar("connection_callback")
"""Called when the current task's request has a connection, before anything is sent on it."""


async def map_errors[Result](operation: Awaitable[Result]) -> Result:
    try:
        return await operation
    except aiohttp.ClientConnectorCertificateError:
        cause = "TLS certificate verification failed"
    except aiohttp.ClientConnectorDNSError:
        cause = "DNS resolution failed"
    except aiohttp.ClientProxyConnectionError, aiohttp.ClientHttpProxyError:
        cause = "proxy connection failed"
    except aiohttp.ClientSSLError:
        cause = "TLS handshake failed"
    except aiohttp.ClientConnectorError as error:
        cause = f"connection failed ({os.strerror(error.errno) if error.errno else 'every address failed'})"
    except TimeoutError:
        cause = "connection timed out"
    except aiohttp.ClientResponseError, aiohttp.http.HttpProcessingError:
        cause = "malformed HTTP response"
    except aiohttp.ClientError, OSError:
        cause = "the connection broke"
    # Raised outside the handlers, with no context: aiohttp's errors contain the request headers.
    raise NetworkError(cause)


def abort_response(response: aiohttp.ClientResponse) -> None:
    """Aborts, since a graceful close waits for the peer. A fully read connection is already back in the pool."""
    if response.connection and response.connection.transport:
        response.connection.transport.abort()
    response.close()


class _TlsObject(ssl.SSLObject):
    incoming: ssl.MemoryBIO

    @classmethod
    def _create(cls, incoming: ssl.MemoryBIO, *args: Any, **options: Any) -> _TlsObject:
        tls_object: _TlsObject = super()._create(incoming, *args, **options)  # type: ignore[misc]
        tls_object.incoming = incoming
        return tls_object


class VendorProtocol(ResponseHandler):
    """Records a reset, and recovers a response that arrived before a write failed."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(loop)
        self.was_reset = False
        self.on_data: Callable[[int], None] | None = None
        self.is_spare = False
        """True while it has carried no request."""
        self.idle_since: float | None = None
        self.idle_timeout: IdleTimeout | None = None
        self._duplicate: int | None = None
        self._tls_object: _TlsObject | None = None

    def start_upload(self) -> None:
        """Duplicates the socket: after a failed write, the event loop closes it without reading what it holds."""
        if self.transport and self._duplicate is None:
            self._tls_object = self.transport.get_extra_info("ssl_object")
            with suppress(OSError):
                self._duplicate = os.dup(self.transport.get_extra_info("socket").fileno())

    def end_upload(self) -> None:
        if self._duplicate is not None:
            os.close(self._duplicate)
        self._duplicate = self._tls_object = None

    def data_received(self, data: bytes) -> None:
        if data and self.idle_since is not None:
            # Such as a 408 before a close. aiohttp would take it for the response to the next request.
            self._record_idle_close()
            self.abort()
            return
        if self.on_data:
            self.on_data(len(data))
        super().data_received(data)

    def connection_lost(self, exc: BaseException | None) -> None:
        self.was_reset = exc is not None
        # aiohttp clears `transport` when this side closes.
        if self.transport:
            self._record_idle_close()
        try:
            if data := self._read_remainder():
                self.data_received(data)
        finally:
            self.end_upload()
            super().connection_lost(exc)

    def _record_idle_close(self) -> None:
        if self.idle_timeout and self.idle_since is not None:
            self.idle_timeout.record_close(time.monotonic() - self.idle_since)

    def _read_remainder(self) -> bytes:
        data = b""
        if self._duplicate is not None and self.was_reset:
            with suppress(OSError):
                data = os.read(self._duplicate, _MAX_RECOVERED_BYTES)
            if self._tls_object:
                ciphertext, data = data, b""
                with suppress(ssl.SSLError):
                    self._tls_object.incoming.write(ciphertext)
                    while chunk := self._tls_object.read(_MAX_RECOVERED_BYTES):
                        data += chunk
        return data


class VendorConnector(aiohttp.TCPConnector):
    """Uses `VendorProtocol`, reuses the newest idle connection, and closes the oldest when there are too many."""

    def __init__(self, tls: ssl.SSLContext, **options: Any) -> None:
        tls.sslobject_class = _TlsObject
        super().__init__(ssl=tls, limit=0, ttl_dns_cache=0, **options)
        self._factory = partial(VendorProtocol, loop=self._loop)  # type: ignore[assignment]
        self._max_idle_count = max(1, min(_MAX_IDLE_CONNECTIONS, read_descriptor_capacity() // 8))
        self._idle_timeouts: WeakValueDictionary[ConnectionKey, IdleTimeout] = WeakValueDictionary()

    async def connect(self, req: aiohttp.ClientRequest, *args: Any, **options: Any) -> Connection:
        self._prune_idle(key := req.connection_key)
        connection = await super().connect(req, *args, **options)
        protocol = connection.protocol
        assert isinstance(protocol, VendorProtocol)
        protocol.is_spare, protocol.idle_since = False, None
        protocol.idle_timeout = protocol.idle_timeout or self.get_idle_timeout(key)
        connection_callback.get()(protocol)
        return connection

    def get_idle_timeout(self, key: ConnectionKey) -> IdleTimeout:
        """The estimate lasts as long as a connection or the caller refers to it."""
        return self._idle_timeouts.setdefault(key, IdleTimeout())

    def get_idle_seconds(self, key: ConnectionKey) -> float | None:
        """Returns the idle time of the connection that the next request would use, or None if there is none."""
        self._prune_idle(key)
        return time.monotonic() - idle[0][1] if (idle := self._conns.get(key)) else None

    async def replace_spare(self, request: aiohttp.ClientRequest, timeout: aiohttp.ClientTimeout) -> None:
        """Adds to the pool a connection that is opened like the one for `request` would be. It sends no request."""
        protocol = await self._create_connection(request, [], timeout)
        assert isinstance(protocol, VendorProtocol)
        self.close_spare(key := request.connection_key)
        protocol.is_spare, protocol.idle_timeout = True, self.get_idle_timeout(key)
        self._release(key, protocol)

    def close_spare(self, key: ConnectionKey) -> None:
        self._prune_idle(key, keep_spare=False)

    def _prune_idle(self, key: ConnectionKey, *, keep_spare: bool = True) -> None:
        """Closes idle connections that are near the server's timeout, up to the first that a request can take."""
        now, idle = time.monotonic(), self._conns.get(key)
        if idle is None:
            return
        for entry in list(idle):
            protocol, release_time = entry
            assert isinstance(protocol, VendorProtocol) and protocol.idle_timeout
            is_usable = protocol.idle_timeout.is_usable(now - release_time, is_spare=protocol.is_spare)
            if not (is_usable and protocol.is_connected()) or (protocol.is_spare and not keep_spare):
                idle.remove(entry)
                protocol.abort()
            elif keep_spare:
                return
        if not idle:
            del self._conns[key]

    def _release(self, key: ConnectionKey, protocol: ResponseHandler, *, should_close: bool = False) -> None:
        if isinstance(protocol, VendorProtocol):
            protocol.end_upload()
        super()._release(key, protocol, should_close=should_close)
        if (idle := self._conns.get(key)) and idle[-1][0] is protocol and isinstance(protocol, VendorProtocol):
            protocol.idle_since = idle[-1][1]
            idle.rotate()
        if sum(map(len, self._conns.values())) > self._max_idle_count:
            oldest_key = min(filter(self._conns.get, self._conns), key=lambda key: self._conns[key][-1][1])
            self._conns[oldest_key].pop()[0].abort()
            if not self._conns[oldest_key]:
                del self._conns[oldest_key]
