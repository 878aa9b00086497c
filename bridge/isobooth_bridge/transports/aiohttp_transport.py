"""The production transport, on aiohttp."""

import asyncio
import re
import socket
import ssl
import weakref
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver, AbstractStreamWriter
from yarl import URL

from isobooth_bridge.errors import NetworkError
from isobooth_bridge.limits import KIB
from isobooth_bridge.policy.egress import Destination
from isobooth_bridge.policy.request import TransportRequest
from isobooth_bridge.time_slicing import TimeSlice
from isobooth_bridge.transports.aiohttp_connections import (
    VendorConnector,
    VendorProtocol,
    abort_response,
    connection_callback,
    map_errors,
)
from isobooth_bridge.transports.aiohttp_websocket import AiohttpSocket
from isobooth_bridge.transports.base import TransportSocket
from isobooth_bridge.transports.resolvers import PublicResolver, SystemResolver
from isobooth_bridge.transports.warmth import MAX_SOCKETS_PER_OWNER, SocketTarget, WarmEntry, WarmSet

SocketFactory = Callable[[aiohttp.AddrInfoType], socket.socket]

_CHUNK_BYTES = 256 * KIB
_MAX_HEADER_LINE_BYTES = 32 * KIB
_MAX_PREWARM_SECONDS = 2
_KEEP_ALIVE_TIMEOUT = re.compile(r"\btimeout=(\d{1,6})", re.ASCII | re.IGNORECASE)
_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=15)
_handshake: ContextVar[aiohttp.ClientResponse] = ContextVar("handshake")


class _ChunkedPayload(aiohttp.Payload):
    """Written in chunks, so that TLS never copies a whole clip or blocks the event loop."""

    _autoclose = True

    def __init__(self, parts: Sequence[bytes]) -> None:
        super().__init__(parts)
        self._size = sum(map(len, parts))

    async def write(self, writer: AbstractStreamWriter) -> None:
        transport = writer.transport if isinstance(writer, aiohttp.http.StreamWriter) else None
        time_slice = TimeSlice()
        try:
            for part in self._value:
                view = memoryview(part)
                for start in range(0, len(part), _CHUNK_BYTES):
                    await time_slice.yield_if_expired()
                    await writer.write(view[start : start + _CHUNK_BYTES])
        except ConnectionError:
            # Lets `connection_lost` deliver an early response first. aiohttp cancels this task once it has one.
            await asyncio.sleep(0.05)
            raise
        except asyncio.CancelledError:
            # aiohttp's graceful close would block on a peer that has stopped reading.
            if transport:
                transport.abort()
            raise

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return b"".join(self._value).decode(encoding, errors)


class _HandshakeRejectedError(Exception):
    pass


async def _send_once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """Middleware that stops aiohttp from retrying on a stale connection and following WebSocket redirects."""
    response = await map_errors(send(request))
    if "upgrade" in request.headers:
        _handshake.set(response)
        if response.status != 101:
            raise _HandshakeRejectedError
    return response


def _track_connection(request: TransportRequest) -> list[VendorProtocol]:
    """Returns a list that receives the protocol of the connection on which this task sends `request`."""
    protocols: list[VendorProtocol] = []
    # The context outlives the request, so the callback must not refer to its body or headers.
    is_upload, on_connect = request.is_upload, request.on_connect

    def handle_connection(protocol: VendorProtocol) -> None:
        protocols.append(protocol)
        if is_upload:
            protocol.start_upload()
        on_connect()

    connection_callback.set(handle_connection)
    return protocols


class _AiohttpResponse:
    def __init__(self, response: aiohttp.ClientResponse, protocol: VendorProtocol) -> None:
        self._response = response
        self._protocol = protocol
        self.status = response.status
        self.headers = response.raw_headers
        if (match := _KEEP_ALIVE_TIMEOUT.search(response.headers.get("keep-alive", ""))) and protocol.idle_timeout:
            protocol.idle_timeout.record_announcement(int(match[1]))

    async def read(self) -> bytes:
        data = await map_errors(self._response.content.readany())
        # aiohttp ends a close-delimited body normally, however the connection ended.
        if not data and self._protocol.was_reset and self._is_close_delimited():
            raise NetworkError("the connection broke")
        return data

    def _is_close_delimited(self) -> bool:
        headers = self._response.headers
        has_body = self._response.method != "HEAD" and self.status not in (204, 304)
        is_chunked = headers.get("transfer-encoding", "").lower().endswith("chunked")
        return has_body and not is_chunked and "content-length" not in headers

    def close(self) -> None:
        abort_response(self._response)


class _ConnectionTarget:
    """The `WarmTarget` for one origin. Its connections come from the connector, so they pass its address checks."""

    def __init__(
        self, connector: VendorConnector, request: aiohttp.ClientRequest, check_address: Callable[[], Awaitable[object]]
    ) -> None:
        self._connector = connector
        self._request = request
        self._check_address = check_address
        self._key = request.connection_key
        self._idle_timeout = connector.get_idle_timeout(self._key)

    async def refresh(self) -> bool:
        if self._idle_timeout.needs_replacement(self._connector.get_idle_seconds(self._key)):
            await self._check_address()
            await map_errors(self._connector.replace_spare(self._request, _TIMEOUT))
            # A server that closes each connection at once is not retried.
            return self._connector.get_idle_seconds(self._key) is not None
        return True

    def close(self) -> None:
        self._connector.close_spare(self._key)


def _get_socket_key(request: TransportRequest) -> Hashable:
    owner = request.socket_owner
    return owner and weakref.ref(owner), request.destination, tuple(request.headers.items())


async def _wait_for_attempts(entries: Sequence[WarmEntry[Any] | None]) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_MAX_PREWARM_SECONDS):
            await asyncio.gather(*(entry.wait_for_attempt() for entry in entries if entry))


class AiohttpTransport:
    """A `Transport` bound to the running event loop. Tests replace `resolver` and `socket_factory`.

    It keeps up to `max_warm_count` connections warm, and as many WebSockets, while `has_capacity` returns True.
    """

    def __init__(
        self,
        tls: ssl.SSLContext,
        proxy: str | None,
        resolver: AbstractResolver | None = None,
        socket_factory: SocketFactory | None = None,
        max_warm_count: int = 1,
        has_capacity: Callable[[], bool] = lambda: True,
    ) -> None:
        def create_session(resolver: AbstractResolver, proxy: str | None = None) -> aiohttp.ClientSession:
            return aiohttp.ClientSession(
                connector=VendorConnector(tls, resolver=resolver, socket_factory=socket_factory),
                auto_decompress=False,
                cookie_jar=aiohttp.DummyCookieJar(),
                max_field_size=_MAX_HEADER_LINE_BYTES,
                middlewares=(_send_once,),
                proxy=proxy,
                read_bufsize=_CHUNK_BYTES,
                timeout=_TIMEOUT,
                trust_env=False,
            )

        self._resolver = resolver = resolver or SystemResolver()
        # Two pools, so that no connection to a private origin can serve a public one.
        self._private_session = create_session(resolver)
        self._public_session = create_session(resolver, proxy) if proxy else create_session(PublicResolver(resolver))
        self._proxy = URL(proxy) if proxy else None
        self._warm_connections = WarmSet[_ConnectionTarget](max_warm_count, has_capacity)
        self._warm_sockets = WarmSet[SocketTarget](max_warm_count, has_capacity)

    async def _select_session(self, destination: Destination) -> aiohttp.ClientSession:
        if destination.allows_private_address:
            return self._private_session
        if self._proxy:
            # The proxy resolves the name again, and may be the only one that can.
            with suppress(OSError):
                await PublicResolver(self._resolver).resolve(destination.url.raw_host or "", 0, socket.AF_UNSPEC)
        return self._public_session

    async def send(self, request: TransportRequest) -> _AiohttpResponse:
        url = request.destination.url
        pending_response = (await self._select_session(request.destination)).request(
            request.method,
            url,
            headers=request.headers,
            data=_ChunkedPayload(request.body) if request.body else None,
            allow_redirects=False,
        )
        protocols = _track_connection(request)
        return _AiohttpResponse(await map_errors(pending_response), protocols[-1])

    async def connect(
        self, request: TransportRequest, max_message_bytes: int, resize_buffer: Callable[[int], None]
    ) -> TransportSocket | _AiohttpResponse:
        if request.socket_owner and (entry := self._warm_sockets.entries.get(_get_socket_key(request))):
            # The vendor may limit concurrent sessions, so the next spare waits for the end of this call.
            entry.is_paused = True
            if spare := entry.target.take_socket():
                spare.assign(resize_buffer)
                return spare
        return await self._open_socket(request, max_message_bytes, resize_buffer)

    async def prewarm(self, destinations: Sequence[Destination]) -> None:
        await _wait_for_attempts([self._keep_connection(destination, is_urgent=True) for destination in destinations])

    async def prewarm_socket(self, request: TransportRequest, max_message_bytes: int) -> None:
        await _wait_for_attempts([self._keep_socket(request, max_message_bytes, is_urgent=True)])

    def keep_connection(self, destination: Destination) -> None:
        self._keep_connection(destination, is_urgent=False)

    def keep_socket(self, request: TransportRequest, max_message_bytes: int) -> None:
        self._keep_socket(request, max_message_bytes, is_urgent=False)

    def _keep_socket(
        self, request: TransportRequest, max_message_bytes: int, *, is_urgent: bool
    ) -> WarmEntry[SocketTarget] | None:
        owner, key, entries = request.socket_owner, _get_socket_key(request), self._warm_sockets.entries
        assert owner
        other_keys = [other for other, entry in entries.items() if entry.target.get_owner() is owner and other != key]
        if len(other_keys) >= MAX_SOCKETS_PER_OWNER:
            self._warm_sockets.discard(other_keys[0])
        # The copy refers to neither the provider nor the call.
        open_socket = partial(self._open_socket, replace(request, socket_owner=None), max_message_bytes)
        return self._warm_sockets.keep(key, partial(SocketTarget, owner, open_socket), is_urgent=is_urgent)

    def _keep_connection(self, destination: Destination, *, is_urgent: bool) -> WarmEntry[_ConnectionTarget] | None:
        url, is_private = destination

        def create_target() -> _ConnectionTarget:
            connector = (self._private_session if is_private else self._public_session).connector
            assert isinstance(connector, VendorConnector)
            proxy, loop = None if is_private else self._proxy, asyncio.get_running_loop()
            request = aiohttp.ClientRequest("GET", url.origin(), proxy=proxy, loop=loop)
            check_address = partial(self._select_session, Destination(url.origin(), is_private))
            return _ConnectionTarget(connector, request, check_address)

        key = (url.scheme, url.raw_authority, is_private)
        return self._warm_connections.keep(key, create_target, is_urgent=is_urgent)

    async def _open_socket(
        self, request: TransportRequest, max_message_bytes: int, resize_buffer: Callable[[int], None]
    ) -> AiohttpSocket | _AiohttpResponse:
        url = request.destination.url
        pending_socket = (await self._select_session(request.destination)).ws_connect(
            url,
            headers=request.headers,
            max_msg_size=max_message_bytes,
            autoping=False,
            decode_text=False,
            timeout=aiohttp.ClientWSTimeout(ws_close=1),
        )
        protocols = _track_connection(request)
        try:
            websocket = await map_errors(pending_socket)
        except _HandshakeRejectedError:
            return _AiohttpResponse(_handshake.get(), protocols[-1])
        return AiohttpSocket(websocket, _handshake.get(), protocols[-1], resize_buffer)

    async def aclose(self) -> None:
        await self._warm_sockets.aclose()
        await self._warm_connections.aclose()
        await self._public_session.close()
        await self._private_session.close()
        await self._resolver.close()
