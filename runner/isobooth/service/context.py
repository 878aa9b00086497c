"""The state of one request, shared by the server's protocol, the middleware, the routes and the log."""

import asyncio
import secrets
import time
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from isobooth.registry import Caller
from isobooth.runtime.resources import Reservation

CONTEXT_KEY = "isobooth_context"
current_request_id: ContextVar[str] = ContextVar("isobooth_request_id", default="-")


@dataclass(slots=True)
class RequestContext:
    """One HTTP request or WebSocket. Admission sets `caller` and `reservation`. Times are `time.monotonic()`."""

    request_id: str = field(default_factory=lambda: f"req_{secrets.token_hex(12)}")
    started_at: float = field(default_factory=time.monotonic)
    is_admitted: bool = False
    is_response_started: bool = False
    playback_ends_at: float = 0.0
    """When a client that plays the audio in real time would finish what has been sent."""
    drain_started: asyncio.Event = field(default_factory=asyncio.Event)
    """Set for a WebSocket when the server begins to shut down."""
    caller: Caller = field(init=False, repr=False)
    reservation: Reservation = field(init=False, repr=False)

    def add_playback_seconds(self, seconds: float) -> None:
        """Records that `seconds` more of audio are being sent."""
        self.playback_ends_at = max(self.playback_ends_at, time.monotonic()) + seconds


def get_context(scope: Mapping[str, Any]) -> RequestContext:
    """Returns the context of the ASGI `scope`. It is stored under "state", which copies of a scope share."""
    context: RequestContext = scope["state"][CONTEXT_KEY]
    return context


def is_admitted(scope: Mapping[str, Any]) -> bool:
    """Returns True if the request of `scope` was authenticated and given a slot."""
    return CONTEXT_KEY in scope["state"] and get_context(scope).is_admitted
