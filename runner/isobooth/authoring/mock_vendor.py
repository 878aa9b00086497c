"""The mock vendor of `isobooth check`, for HTTP and WebSockets."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from aiohttp import WSMsgType, web

from isobooth.authoring.replies import Fault, MockMessage, MockResponse, generate_tone, is_websocket
from isobooth.mock_server import MockServer, RecordedRequest, drop_connection

_TOKEN = {"access_token": "isobooth-check-token", "token_type": "Bearer", "expires_in": 3600}
# Most protocols have the client send the first message, but not all.
_FIRST_MESSAGE_TIMEOUT_SECONDS = 0.5
_IDLE_TIMEOUT_SECONDS = 0.3


@dataclass
class MockSession:
    """What the vendor does during one call, and what it has received."""

    find_response: Callable[[RecordedRequest], MockResponse | None]
    fault: Fault | None = None
    fault_index: int = 0
    """The index of the first request that gets `fault`. Every later one gets it too, so a retry can't hide it."""
    sends_partial_results: bool = False
    """Whether a WebSocket sends all but its last message before `fault.close_code`."""
    requests: list[RecordedRequest] = field(default_factory=list)
    messages: list[str] = field(default_factory=list)
    """The plugin's text messages on all WebSockets."""
    unmatched_requests: list[RecordedRequest] = field(default_factory=list)
    awaited_text: str | None = None
    """The `after` of a message that was never sent."""


class CheckVendor(MockServer):
    """Serves `session`. A POST to one of `token_paths` gets a token, and is no part of the session."""

    def __init__(self) -> None:
        super().__init__()
        self.session = MockSession(lambda request: None)
        self.token_paths: Collection[str] = ()

    async def handle_request(self, request: web.BaseRequest) -> web.StreamResponse:
        """Returns the response to `request`: the fault's, the matching one, or 404."""
        # A plugin may disconnect before the response is complete.
        with suppress(ConnectionError):
            return await self._respond(request, self.session)
        return web.Response()

    async def _respond(self, request: web.BaseRequest, session: MockSession) -> web.StreamResponse:
        await self.record_request(request)
        recorded = self.requests.pop()
        if request.path in self.token_paths and b"grant_type=" in recorded.body:
            return web.json_response(_TOKEN)
        fault = session.fault if len(session.requests) >= session.fault_index else None
        session.requests.append(recorded)
        if fault and fault.response:
            return _build_response(fault.response)
        if fault and not fault.close_code:
            response = await _start_partial_response(request, recorded) if fault.midway else web.Response()
            drop_connection(request, flush=True)
            return response
        mock_response = session.find_response(recorded)
        messages = (mock_response and mock_response.messages) or []
        if fault and fault.close_code and is_websocket(recorded):
            messages = messages[:-1] if session.sends_partial_results else []
            return await _ScriptedSocket(session).play(request, messages, fault.close_code)
        if mock_response is None:
            session.unmatched_requests.append(recorded)
            return web.Response(status=404)
        if not is_websocket(recorded) or mock_response.status != 200:
            return _build_response(mock_response)
        return await _ScriptedSocket(session).play(request, messages, 1000)


class _ScriptedSocket:
    def __init__(self, session: MockSession) -> None:
        self._session = session
        self._socket = web.WebSocketResponse(timeout=_IDLE_TIMEOUT_SECONDS)
        self._texts: list[str] = []

    async def play(
        self, request: web.BaseRequest, messages: Sequence[MockMessage], close_code: int
    ) -> web.StreamResponse:
        """Accepts `request` and sends `messages`. Closes with `close_code` once the plugin is idle."""
        await self._socket.prepare(request)
        if not messages or messages[0].after is None:
            await self._receive_message(_FIRST_MESSAGE_TIMEOUT_SECONDS)
        for message in messages:
            while message.after and not any(message.after in text for text in self._texts):
                self._session.awaited_text = message.after
                if not await self._receive_message(None):
                    return self._socket
            self._session.awaited_text = None
            content, _ = message.encode_content()
            await (self._socket.send_str(content) if isinstance(content, str) else self._socket.send_bytes(content))
        # Closing while the plugin is still sending would fail its `send`.
        while await self._receive_message(_IDLE_TIMEOUT_SECONDS):
            pass
        await self._socket.close(code=close_code)
        return self._socket

    async def _receive_message(self, timeout_seconds: float | None) -> bool:
        """Returns False on a timeout, or if the plugin has closed the socket."""
        try:
            message = await self._socket.receive(timeout_seconds)
        except TimeoutError:
            return False
        if message.type is WSMsgType.TEXT:
            self._texts.append(message.data)
            self._session.messages.append(message.data)
        return message.type in (WSMsgType.TEXT, WSMsgType.BINARY)


def _build_response(mock_response: MockResponse) -> web.Response:
    content, media_type = mock_response.encode_content()
    response = web.Response(status=mock_response.status, body=content.encode() if isinstance(content, str) else content)
    response.content_type = media_type
    response.headers.update(mock_response.headers)
    return response


async def _start_partial_response(request: web.BaseRequest, recorded: RecordedRequest) -> web.StreamResponse:
    """Starts a successful response and leaves it incomplete."""
    if is_websocket(recorded):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        with suppress(TimeoutError):
            await socket.receive(timeout=_FIRST_MESSAGE_TIMEOUT_SECONDS)
        return socket
    first_chunk = generate_tone(0.1)
    response = web.StreamResponse(headers={"Content-Length": str(2 * len(first_chunk))})
    await response.prepare(request)
    await response.write(first_chunk)
    return response
