"""Limits on the size, arrival rate and parsing cost of a request body."""

import asyncio
import time

from starlette.requests import Request
from starlette.types import Message, Receive

from isobooth.runtime.resources import Reservation
from isobooth.service.errors import ServiceError
from isobooth_bridge.limits import KIB

_MIN_BYTES_PER_SECOND = 16 * KIB
_MAX_JSON_STRUCTURE_BYTES = 16 * KIB
_MAX_JSON_STRING_COUNT = 2048
# The body, its decoded text, and the parsed strings.
_JSON_COPY_COUNT = 3


def create_too_large_error(subject: str, max_bytes: int) -> ServiceError:
    """Returns the 413 error for `subject`, which exceeds `max_bytes`."""
    message = f"{subject} exceeds the limit of {max_bytes:,} bytes"
    return ServiceError(413, "tooLarge", message, details={"max_bytes": max_bytes})


def limit_body(receive: Receive, too_large_error: ServiceError, max_bytes: int, upload_seconds: float) -> Receive:
    """Wraps `receive` to raise `too_large_error` after `max_bytes`, or a 408 error after `upload_seconds` of waiting.

    Each 16 KiB received restores one second of the timeout, so a large upload may take any time at that rate.
    """
    remaining_seconds = upload_seconds
    received_bytes = 0
    is_complete = False

    async def receive_with_limits() -> Message:
        nonlocal remaining_seconds, received_bytes, is_complete
        if is_complete:
            return await receive()
        started_at = time.monotonic()
        try:
            async with asyncio.timeout(remaining_seconds):
                message = await receive()
        except TimeoutError:
            reason = f"request body timed out (upload_seconds={upload_seconds:g})"
            raise ServiceError(408, "uploadTooSlow", reason) from None
        byte_count = len(message.get("body", b""))
        received_bytes += byte_count
        if received_bytes > max_bytes:
            raise too_large_error
        remaining_seconds += byte_count / _MIN_BYTES_PER_SECOND - (time.monotonic() - started_at)
        remaining_seconds = min(remaining_seconds, upload_seconds)
        is_complete = not message.get("more_body")
        return message

    return receive_with_limits


async def buffer_json_body(request: Request, reservation: Reservation) -> Receive:
    """Reads and checks the body of `request`, charged to `reservation`. Returns a `receive` that replays it."""
    parts = []
    async for chunk in request.stream():
        if chunk:
            reservation.reserve("memory", _JSON_COPY_COUNT * len(chunk))
            parts.append(chunk)
    body = b"".join(parts)
    check_json_structure(body)
    pending: list[Message] = [{"type": "http.request", "body": body, "more_body": False}]

    async def replay_body() -> Message:
        return pending.pop() if pending else await request.receive()

    return replay_body


def check_json_structure(data: bytes) -> None:
    """Raises a 413 error if `data` has too many JSON values. Parsing holds the GIL, and costs time per value."""
    if len(data) <= _MAX_JSON_STRUCTURE_BYTES:
        return
    # Python's parser also accepts UTF-16 and UTF-32, whose quotes this scan would miscount.
    if b"\0" in data:
        raise ServiceError(400, "invalidRequest", "request body is not UTF-8 JSON")
    parts = data.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', 2 * _MAX_JSON_STRING_COUNT)
    if len(parts) > 2 * _MAX_JSON_STRING_COUNT or sum(map(len, parts[::2])) > _MAX_JSON_STRUCTURE_BYTES:
        message = (
            f"JSON has too many values: the limits are {_MAX_JSON_STRING_COUNT:,} strings "
            f"and {_MAX_JSON_STRUCTURE_BYTES:,} bytes outside strings"
        )
        raise ServiceError(413, "tooLarge", message)
