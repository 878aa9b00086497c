"""What the WebSocket routes share: the handshake, a bounded read-ahead, token checks, and errors."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NoReturn

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect

from isobooth.errors import InvalidRequest
from isobooth.service.authentication import authenticate_request
from isobooth.service.bodies import check_json_structure, create_too_large_error
from isobooth.service.context import get_context
from isobooth.service.disconnect import run_with_watchers
from isobooth.service.errors import ServiceError, build_error_response, report_error
from isobooth.service.serialization import serialize_json
from isobooth.service.state import get_service, run_cpu_job
from isobooth_bridge.limits import KIB, MIB
from isobooth_bridge.time_slicing import TimeSlice

MAX_MESSAGE_BYTES = 4 * MIB
TOKEN_CHECK_SECONDS = 10
# The client's close frame follows its input, so reading ahead is what makes an interruption prompt.
_MAX_READ_AHEAD_BYTES = 4 * MIB
_MESSAGE_OVERHEAD_BYTES = 64
_MAX_INLINE_PARSE_BYTES = 64 * KIB
_SUBPROTOCOLS = ("isobooth", "realtime")
_POLICY_VIOLATION, _INTERNAL_ERROR, _SERVICE_RESTART, _TRY_AGAIN_LATER = 1008, 1011, 1012, 1013


class WebSocketSession:
    """The messages of an admitted `websocket`."""

    def __init__(self, websocket: WebSocket) -> None:
        self.websocket = websocket
        self.service = get_service(websocket)
        self.context = get_context(websocket.scope)
        self._messages: asyncio.Queue[str | bytes] = asyncio.Queue()
        self._queued_bytes = 0
        self._message_taken = asyncio.Event()
        self._time_slice = TimeSlice()

    async def serve(self, handler: Callable[[WebSocketSession], Awaitable[None]]) -> None:
        """Accepts the socket and runs `handler`, until a disconnect, an invalid token or `session_seconds`."""
        await self.websocket.accept(_select_subprotocol(self.websocket.scope))
        try:
            await run_with_watchers(handler(self), self._read_messages(), self._watch_token(), self._watch_duration())
            await self.websocket.close(_SERVICE_RESTART if self.context.drain_started.is_set() else 1000)
        except WebSocketDisconnect:
            raise ClientDisconnect from None

    async def receive_message(self, *, is_first: bool = False) -> dict[str, Any] | bytes:
        """Returns a binary message, or a text message's JSON object. `is_first` applies `upload_seconds`."""
        # `get` does not suspend while messages are queued.
        await self._time_slice.yield_if_expired()
        data = await (self._wait_for_first_message() if is_first else self._messages.get())
        self._adjust_queued_bytes(-len(data) - _MESSAGE_OVERHEAD_BYTES)
        self._message_taken.set()
        if isinstance(data, bytes):
            return data
        if len(data) > _MAX_INLINE_PARSE_BYTES:
            return await run_cpu_job(self.websocket, _parse_object, data)
        return _parse_object(data)

    async def send_message(self, message_type: str, **fields: object) -> None:
        """Sends a JSON message of `message_type` with `fields`."""
        await self.websocket.send_text(serialize_json({"type": message_type, **fields}))

    async def _wait_for_first_message(self) -> str | bytes:
        timeout = self.service.options.upload_seconds
        try:
            return await asyncio.wait_for(self._messages.get(), timeout)
        except TimeoutError:
            raise ServiceError(408, "uploadTooSlow", f"first message timed out (upload_seconds={timeout:g})") from None

    async def _read_messages(self) -> NoReturn:
        time_slice = TimeSlice()
        while (message := await self.websocket.receive())["type"] != "websocket.disconnect":
            data = message["bytes"] if message.get("text") is None else message["text"]
            # Ray's proxy has a larger limit.
            if len(data) > MAX_MESSAGE_BYTES:
                raise create_too_large_error("WebSocket message", MAX_MESSAGE_BYTES)
            self._adjust_queued_bytes(len(data) + _MESSAGE_OVERHEAD_BYTES)
            self._messages.put_nowait(data)
            while self._queued_bytes > _MAX_READ_AHEAD_BYTES:
                self._message_taken.clear()
                await self._message_taken.wait()
            await time_slice.yield_if_expired()
        raise ClientDisconnect

    def _adjust_queued_bytes(self, byte_count: int) -> None:
        self.context.reservation.reserve("memory", byte_count)
        self._queued_bytes += byte_count

    async def _watch_duration(self) -> NoReturn:
        """A realtime session makes many calls, so the limit on a call does not bound it."""
        seconds = self.service.options.limits.session_seconds
        await asyncio.sleep(seconds)
        raise ServiceError(408, "sessionExpired", f"the session took more than {seconds:g} s (Limits.session_seconds)")

    async def _watch_token(self) -> NoReturn:
        while True:
            await asyncio.sleep(TOKEN_CHECK_SECONDS)
            await authenticate_request(self.service.calls, self.websocket.scope)


async def send_websocket_error(error: Exception, scope: Scope, receive: Receive, send: Send) -> None:
    """Ends the WebSocket of `scope` with `error`: as an HTTP response where possible, or as a message and a close."""
    context, subprotocol = get_context(scope), _select_subprotocol(scope)
    with suppress(OSError):
        if not context.is_response_started:
            # A subprotocol marks a browser, which cannot read the response to a handshake.
            if not subprotocol and "websocket.http.response" in scope.get("extensions", {}):
                await build_error_response(error)(scope, receive, send)
                return
            await send({"type": "websocket.accept", "subprotocol": subprotocol})
        status, detail, _ = report_error(error)
        event = {"type": "error", "event_id": f"event_{context.request_id}", "status": status, "error": detail}
        await send({"type": "websocket.send", "text": serialize_json(event)})
        code = _TRY_AGAIN_LATER if status == 429 else _INTERNAL_ERROR if status >= 500 else _POLICY_VIOLATION
        await send({"type": "websocket.close", "code": code, "reason": detail.code})


def _select_subprotocol(scope: Scope) -> str | None:
    return next((name for name in scope.get("subprotocols", ()) if name in _SUBPROTOCOLS), None)


def _parse_object(text: str) -> dict[str, Any]:
    check_json_structure(text.encode())
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), dict):
            return value
    raise InvalidRequest("a text message must be a JSON object")
