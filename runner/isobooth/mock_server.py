"""The base of every mock vendor: a loopback HTTP and WebSocket server. Subclasses supply the handlers."""

import asyncio
import ssl
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple, Self

from aiohttp import web

from isobooth_bridge.limits import MIB

_LOOPBACK = "127.0.0.1"
_MAX_BODY_BYTES = 128 * MIB


class RecordedRequest(NamedTuple):
    """A request as the server received it."""

    method: str
    host: str
    path: str
    query: Mapping[str, str]
    headers: Mapping[str, str]
    body: bytes


class MockServer(ABC):
    """Serves `handle_request` on a free loopback port, over TLS if `tls_context` is set."""

    def __init__(self, tls_context: ssl.SSLContext | None = None) -> None:
        self.port = 0
        self.origin = ""
        self.requests: list[RecordedRequest] = []
        self._tls_context = tls_context

    @abstractmethod
    async def handle_request(self, request: web.BaseRequest) -> web.StreamResponse:
        """Returns the response to `request`. It is cancelled if the client disconnects."""

    async def record_request(self, request: web.BaseRequest) -> None:
        """Reads the body of `request`, and appends the request to `requests`."""
        body = b"" if "upgrade" in request.headers else await request.read()
        host = request.url.host or ""
        self.requests.append(RecordedRequest(request.method, host, request.path, request.query, request.headers, body))

    @property
    def open_connections(self) -> int:
        """The number of client connections to the running server."""
        return len(self._server.connections)

    @asynccontextmanager
    async def serve(self) -> AsyncIterator[Self]:
        """Starts listening, sets `port` and `origin`, and yields the server. Aborts every connection on exit."""
        create_request = partial(web.BaseRequest, loop=asyncio.get_running_loop(), client_max_size=_MAX_BODY_BYTES)
        self._server = web.Server(
            self.handle_request, request_factory=create_request, handler_cancellation=True, access_log=None
        )
        runner = web.ServerRunner(self._server, shutdown_timeout=0.01)
        await runner.setup()
        try:
            await web.TCPSite(runner, _LOOPBACK, 0, ssl_context=self._tls_context, backlog=2048).start()
            self.port = runner.addresses[0][1]
            self.origin = f"{'https' if self._tls_context else 'http'}://{_LOOPBACK}:{self.port}"
            yield self
        finally:
            # A TLS shutdown would wait for clients that keep their connections open.
            for connection in self._server.connections:
                if connection.transport:
                    connection.transport.abort()
            await runner.cleanup()


def drop_connection(request: web.BaseRequest, *, flush: bool = False) -> None:
    """Closes the connection of `request` without ending the response. `flush` first sends the buffered bytes."""
    if request.transport:
        (request.transport.close if flush else request.transport.abort)()


def create_tls_context(ca_file: str, hostnames: Sequence[str] = (_LOOPBACK, "localhost")) -> ssl.SSLContext:
    """Returns a server context for `hostnames`, and writes the certificate of its new CA to `ca_file`."""
    # A development dependency: only the tests and the benchmark use TLS.
    import trustme

    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca_file)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(*hostnames).configure_cert(context)
    return context
