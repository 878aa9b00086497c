"""`host.poll`: repeats a GET until a JSON field has one of some values."""

import asyncio
import json
import time
from typing import Annotated, Any

from pydantic import Field

from isobooth_bridge.http.client import HttpClient, PluginRequest
from isobooth_bridge.http.response import Response
from isobooth_bridge.limits import KIB
from isobooth_bridge.schemas import ClosedSchema, Items

MIN_INTERVAL_MILLISECONDS = 250
# Parsing more would block the event loop, so the worker examines a larger body itself.
MAX_PARSED_BYTES = 128 * KIB


class PollArguments(ClosedSchema):
    """The arguments of `host.poll`."""

    url: str
    headers: dict[str, str] = {}  # noqa: RUF012 (pydantic copies defaults)
    field: Annotated[str, Field(min_length=1, max_length=200)]
    until: Annotated[Items[str | bool | float], Field(min_length=1, max_length=32)]
    interval_milliseconds: Annotated[float, Field(ge=MIN_INTERVAL_MILLISECONDS)] = 1000


class Poller:
    """Runs one invocation's polls. The minimum interval applies to all of their repetitions together."""

    def __init__(self, client: HttpClient) -> None:
        self._client = client
        self._next_repetition_time = 0.0

    async def poll(self, arguments: PollArguments) -> Response:
        """Returns the last response, with its body read. Raises a BridgeError."""
        is_first = True
        while True:
            response = await self._client.send(
                PluginRequest("GET", arguments.url, arguments.headers, is_counted=is_first)
            )
            body = await response.read(as_text=True)
            if not response.ok or len(body) > MAX_PARSED_BYTES or _is_final(body, arguments):
                return response
            response.release_body()
            is_first = False
            await asyncio.sleep(arguments.interval_milliseconds / 1000)
            start_time = max(time.monotonic(), self._next_repetition_time)
            self._next_repetition_time = start_time + MIN_INTERVAL_MILLISECONDS / 1000
            await asyncio.sleep(start_time - time.monotonic())


def _is_final(body: bytes, arguments: PollArguments) -> bool:
    try:
        value: Any = json.loads(body)
    except ValueError, RecursionError:
        return True
    for name in arguments.field.split("."):
        if isinstance(value, list) and name.isdecimal() and int(name) < len(value):
            value = value[int(name)]
        else:
            value = value.get(name) if isinstance(value, dict) else None
    return any(value == final and isinstance(value, bool) == isinstance(final, bool) for final in arguments.until)
