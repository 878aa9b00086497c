"""What every request passes through: its id, the default headers and the stall timeout; then admission control."""

import asyncio
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from isobooth.bundling.bundle import MAX_BUNDLE_BYTES
from isobooth.service.authentication import authenticate_request
from isobooth.service.bodies import buffer_json_body, create_too_large_error, limit_body
from isobooth.service.context import CONTEXT_KEY, RequestContext, current_request_id, get_context
from isobooth.service.errors import build_error_response, logger
from isobooth.service.shares import SharedCapacity
from isobooth.service.state import ServiceState
from isobooth.service.uploads import MAX_FIELD_BYTES
from isobooth.service.websocket_session import send_websocket_error
from isobooth_bridge.limits import KIB, MIB

# Static content with no account data. Every other path requires a token, even a path with no route.
PUBLIC_PATHS = ("/", "/healthz", "/openapi.json", "/docs", "/console", "/favicon.ico")
_PUBLIC_PATH_PREFIXES = ("/docs/", "/console/")
# Available under overload.
_SLOTLESS_PATHS = ("/metrics", "/api/me")
_AUDIO_UPLOAD_PATHS = ("/v1/audio/transcriptions", "/api/transcriptions")
_PLUGIN_UPLOAD_PATH = "/api/plugins/review"
_DEFAULT_HEADERS = (
    # OpenAI's SDKs retry after a 409, 429, 5xx or truncated 200, although the vendor may have billed the request.
    (b"x-should-retry", b"false"),
    (b"cache-control", b"no-store"),
    (b"x-content-type-options", b"nosniff"),
)
_REQUEST_ID_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}")
_RESPONSE_START_TYPES = ("http.response.start", "websocket.accept", "websocket.http.response.start")


class ContextMiddleware:
    """Gives each request of `app` a `RequestContext` and the default headers, and ends it if the client stalls."""

    def __init__(self, app: ASGIApp, service: ServiceState) -> None:
        self._app = app
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        context = scope.setdefault("state", {})[CONTEXT_KEY] = RequestContext()
        uses_proxy_id = self._service.uses_proxy_request_id and scope["type"] == "http"
        proxy_id = Headers(scope=scope).get("x-request-id", "") if uses_proxy_id else ""
        # The proxy passes on an id that the client chose.
        if has_proxy_id := bool(_REQUEST_ID_PATTERN.fullmatch(proxy_id)):
            context.request_id = proxy_id
        id_headers = [] if has_proxy_id else [(b"x-request-id", context.request_id.encode())]
        # Never reset: the server logs in this task after the app returns.
        current_request_id.set(context.request_id)
        stall_seconds = self._service.options.stall_seconds

        async def send_with_defaults(message: Message) -> None:
            if message["type"] in _RESPONSE_START_TYPES:
                self._start_response(context, message, id_headers)
            # Socket buffers can hold minutes of compressed audio, so a real-time reader blocks a send for that long.
            timeout = stall_seconds + max(0.0, context.playback_ends_at - time.monotonic())
            try:
                async with asyncio.timeout(timeout):
                    await send(message)
            except TimeoutError:
                logger.warning("client stopped reading the response (stall_seconds=%g)", stall_seconds)
                raise ClientDisconnect from None

        with suppress(ClientDisconnect):
            await self._app(scope, receive, send_with_defaults)

    def _start_response(self, context: RequestContext, message: Message, id_headers: list[tuple[bytes, bytes]]) -> None:
        context.is_response_started = True
        headers = list(message.get("headers", ()))
        header_names = {name for name, _ in headers}
        headers += [header for header in _DEFAULT_HEADERS if header[0] not in header_names]
        message["headers"] = headers + id_headers
        self._service.metrics.responses.labels(message.get("status", 101)).inc()


class AdmissionMiddleware:
    """Authenticates each request of `app`, gives it a slot, and limits its body, all before the body is read."""

    def __init__(self, app: ASGIApp, service: ServiceState) -> None:
        self._app = app
        self._service = service
        limit = ("slots", service.options.slots)
        account_limit = ("account_slots", service.options.effective_account_slots)
        self._slots = SharedCapacity("concurrent request", limit, account_limit)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        try:
            await self._admit_request(scope, receive, send)
        except ClientDisconnect:
            raise
        except Exception as error:
            if scope["type"] == "websocket":
                await send_websocket_error(error, scope, receive, send)
            elif get_context(scope).is_response_started:
                raise
            else:
                await build_error_response(error)(scope, receive, send)

    async def _admit_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"].removeprefix(scope.get("root_path", "").rstrip("/"))
        is_read = scope["type"] == "http" and scope["method"] in ("GET", "HEAD")
        if is_read and (path in PUBLIC_PATHS or path.startswith(_PUBLIC_PATH_PREFIXES)):
            return await self._app(scope, receive, send)
        await authenticate_request(self._service.calls, scope)
        if is_read and path in _SLOTLESS_PATHS:
            return await self._app(scope, receive, send)
        context = get_context(scope)
        if scope["type"] == "websocket":
            with self._acquire_slot(context):
                return await self._app(scope, receive, send)
        receive = self._limit_body(receive, Headers(scope=scope), path)
        with self._acquire_slot(context):
            if path not in (*_AUDIO_UPLOAD_PATHS, _PLUGIN_UPLOAD_PATH):
                receive = await buffer_json_body(Request(scope, receive), context.reservation)
            return await self._app(scope, receive, send)

    @contextmanager
    def _acquire_slot(self, context: RequestContext) -> Iterator[None]:
        account_id = context.caller.account_id
        with (
            self._slots.reserve(account_id, 1),
            self._service.metrics.slots_in_use.track_inprogress(),
            self._service.runner.open_reservation(account_id) as context.reservation,
        ):
            context.is_admitted = True
            yield

    def _limit_body(self, receive: Receive, headers: Headers, path: str) -> Receive:
        options = self._service.options
        if path in _AUDIO_UPLOAD_PATHS:
            error = create_too_large_error("recording", options.recording_bytes)
            max_bytes = options.recording_bytes + MAX_FIELD_BYTES
        else:
            # An escaped surrogate pair takes 12 bytes of JSON.
            max_json_bytes = max(MIB, 12 * options.limits.text_length + 64 * KIB)
            max_bytes = 2 * MAX_BUNDLE_BYTES if path == _PLUGIN_UPLOAD_PATH else max_json_bytes
            error = create_too_large_error("request body", max_bytes)
        if int(headers.get("content-length", 0)) > max_bytes:
            raise error
        return limit_body(receive, error, max_bytes, options.upload_seconds)
