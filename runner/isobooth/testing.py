"""Test support for plugin authors. Requires the `testing` extra."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import Any, Unpack

import httpx
import respx

from isobooth.api.blocking import Runner
from isobooth.config import RunnerOptions
from isobooth_bridge.errors import NetworkError
from isobooth_bridge.transports.base import CloseFrame, TransportSocket
from isobooth_bridge.transports.httpx_transport import WEBSOCKET_EXTENSION

__all__ = ["MockWebSocket", "VendorSocket", "mock_runner"]

type SocketHandler = Callable[[VendorSocket], Awaitable[None]]


def mock_runner(router: respx.Router, **options: Unpack[RunnerOptions]) -> Runner:
    """Returns a `Runner(**options)` that sends its requests to `router`. The sandbox, egress and secret rules apply.

    Closing it raises the first exception of the handler of a `MockWebSocket` in `router`.
    """
    options["transport"] = httpx.MockTransport(router.async_handler)
    return _MockRunner(router, **options)


class _MockRunner(Runner):
    def __init__(self, router: respx.Router, **options: Unpack[RunnerOptions]) -> None:
        super().__init__(**options)
        self._router = router

    def close(self) -> None:
        super().close()
        for route in self._router.routes:
            if isinstance(socket := route.side_effect, MockWebSocket) and socket._errors:
                error, socket._errors = socket._errors[0], []
                raise error


class MockWebSocket:
    """A respx side effect that accepts a WebSocket: `router.get(path).mock(side_effect=MockWebSocket(handler))`.

    Each connection runs `handler`. It is closed with code 1000 when that returns, and dropped if that raises.
    """

    def __init__(self, handler: SocketHandler) -> None:
        self._handler = handler
        self._errors: list[Exception] = []
        self.messages: list[str | bytes] = []
        """What the plugin has sent on all connections, whether or not `handler` has read it."""

    def __call__(self, request: httpx.Request) -> httpx.Response:
        """Returns the response to the handshake `request`."""
        return httpx.Response(101, extensions={WEBSOCKET_EXTENSION: self._open_socket})

    def _open_socket(self) -> TransportSocket:
        return _PluginSocket(self._run_handler, self.messages)

    async def _run_handler(self, socket: VendorSocket) -> None:
        try:
            await self._handler(socket)
            await socket.close()
        except Exception as error:
            self._errors.append(error)
            await socket.abort()


class VendorSocket:
    """The vendor's end of a `MockWebSocket`."""

    def __init__(self) -> None:
        self._incoming: asyncio.Queue[str | bytes] = asyncio.Queue()
        self._outgoing: asyncio.Queue[tuple[bytes, bool] | CloseFrame | NetworkError] = asyncio.Queue()

    async def receive(self) -> str | bytes:
        """Returns the plugin's next message. The handler is cancelled when the plugin disconnects."""
        return await self._incoming.get()

    async def receive_json(self) -> Any:
        """Returns the plugin's next message, parsed as JSON."""
        return json.loads(await self.receive())

    async def send(self, message: object) -> None:
        """Sends `message`: bytes as binary, a string as text, and any other value as JSON."""
        if isinstance(message, bytes):
            self._outgoing.put_nowait((message, False))
        else:
            self._outgoing.put_nowait(((message if isinstance(message, str) else json.dumps(message)).encode(), True))
        # A handler that only sends must not block the event loop.
        await asyncio.sleep(0)

    async def close(self, code: int = 1000, reason: str = "") -> None:
        """Sends a close frame with `code` and `reason`."""
        self._outgoing.put_nowait(CloseFrame(code, reason))

    async def abort(self) -> None:
        """Drops the connection without a close frame."""
        self._outgoing.put_nowait(NetworkError("the connection broke"))


class _PluginSocket(TransportSocket):
    headers = ()

    def __init__(self, handler: SocketHandler, messages: list[str | bytes]) -> None:
        self._messages = messages
        self._vendor = VendorSocket()
        self._task = asyncio.ensure_future(handler(self._vendor))

    async def send(self, data: bytes, *, is_text: bool) -> None:
        self._messages.append(message := data.decode() if is_text else bytes(data))
        self._vendor._incoming.put_nowait(message)

    async def receive(self) -> tuple[bytes, bool] | CloseFrame:
        if isinstance(item := await self._vendor._outgoing.get(), NetworkError):
            raise item
        return item

    async def send_close_frame(self) -> None:
        # Lets the handler read the plugin's last messages.
        await asyncio.sleep(0)

    def close(self) -> None:
        self._task.cancel()
