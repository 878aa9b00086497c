"""Adapts an httpx transport, so that respx can mock the vendor."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import httpx

from isobooth_bridge.errors import NetworkError
from isobooth_bridge.policy.egress import Destination
from isobooth_bridge.policy.request import TransportRequest
from isobooth_bridge.transports.base import TransportSocket

WEBSOCKET_EXTENSION = "isobooth.websocket"
"""The extension of a mock response that accepts a WebSocket. Its value is a callable that returns the socket."""


class _HttpxResponse:
    def __init__(self, response: httpx.Response) -> None:
        assert isinstance(response.stream, httpx.AsyncByteStream)
        self._chunks = aiter(response.stream)
        self.status = response.status_code
        self.headers = response.headers.raw
        self.open_socket: Callable[[], TransportSocket] | None = response.extensions.get(WEBSOCKET_EXTENSION)

    async def read(self) -> bytes:
        try:
            async for chunk in self._chunks:
                if chunk:
                    return chunk
        except httpx.TransportError, OSError:
            pass
        else:
            return b""
        raise NetworkError("the connection broke")

    def close(self) -> None:
        """A mock holds no connection."""


class HttpxTransport:
    """A `Transport` that delegates to `transport`. A WebSocket handshake is a GET of the http(s) URL."""

    def __init__(self, transport: httpx.AsyncBaseTransport) -> None:
        self._transport = transport

    async def send(self, request: TransportRequest) -> _HttpxResponse:
        url = httpx.URL(str(request.destination.url))
        headers = {name.encode(): value.encode() for name, value in request.headers.items()}
        httpx_request = httpx.Request(request.method, url, headers=headers, content=b"".join(request.body))
        is_connected = True
        try:
            response = _HttpxResponse(await self._transport.handle_async_request(httpx_request))
        except httpx.ConnectError, httpx.ConnectTimeout:
            is_connected = False
        except httpx.TransportError, OSError:
            pass
        else:
            return response
        finally:
            if is_connected:
                request.on_connect()
        # Raised outside the handler, with no context: httpx's errors contain the request headers.
        raise NetworkError("the connection broke")

    async def connect(
        self, request: TransportRequest, max_message_bytes: int, resize_buffer: Callable[[int], None]
    ) -> TransportSocket | _HttpxResponse:
        headers = {**request.headers, "connection": "upgrade", "upgrade": "websocket"}
        response = await self.send(replace(request, headers=headers))
        if response.open_socket:
            return response.open_socket()
        if response.status == 101:
            raise NetworkError("an httpx transport can accept a WebSocket only with isobooth.testing.MockWebSocket")
        return response

    async def prewarm(self, destinations: Sequence[Destination]) -> None:
        """Does nothing, like the next three methods: a mock holds no connection."""

    async def prewarm_socket(self, request: TransportRequest, max_message_bytes: int) -> None:
        pass

    def keep_connection(self, destination: Destination) -> None:
        pass

    def keep_socket(self, request: TransportRequest, max_message_bytes: int) -> None:
        pass

    async def aclose(self) -> None:
        """Does nothing: the caller owns `transport`."""
