"""The mock vendor's responses: those in `replies.json`, the defaults, and the injected faults."""

import json
import math
import struct
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from isobooth.audio.wav import SAMPLE_RATE
from isobooth.errors import FailureKind, InvalidRequest
from isobooth.mock_server import RecordedRequest
from isobooth_bridge.limits import MIB

MAX_REPLIES_BYTES = 32 * MIB


def generate_tone(seconds: float) -> bytes:
    """Returns `seconds` of a 440 Hz sine wave as 16-bit mono PCM."""
    samples = [
        int(8000 * math.sin(math.tau * 440 * index / SAMPLE_RATE)) for index in range(int(seconds * SAMPLE_RATE))
    ]
    return struct.pack(f"<{len(samples)}h", *samples)


class MockBody(BaseModel):
    """A response body or one WebSocket message."""

    model_config = ConfigDict(extra="forbid", frozen=True, val_json_bytes="base64")

    json_value: Any = Field(default=None, alias="json")
    text: str | None = None
    data: bytes = Field(default=b"", alias="base64")
    audio_seconds: float | None = Field(default=None, alias="audioSeconds", gt=0, le=60)

    def encode_content(self) -> tuple[str | bytes, str]:
        """Returns the content and its media type."""
        if self.json_value is not None:
            return json.dumps(self.json_value), "application/json"
        if self.text is not None:
            return self.text, "text/plain"
        return (generate_tone(self.audio_seconds) if self.audio_seconds else self.data), "application/octet-stream"


class MockMessage(MockBody):
    """One WebSocket message of the vendor."""

    after: str | None = None
    """The message waits until the plugin has sent one that contains this text. "" does not wait at all."""


class MockResponse(MockBody):
    """One entry of `replies.json`."""

    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD"] | None = None
    path: str | None = None
    query: dict[str, str] = {}
    body_contains: str | None = Field(default=None, alias="bodyContains")
    status: int = Field(default=200, ge=200, le=599)
    headers: dict[str, str] = {}
    messages: list[MockMessage] | None = None
    """Makes this the response to a WebSocket handshake."""

    @property
    def selector(self) -> tuple[object, ...]:
        """The fields that select the requests that get this response."""
        return self.method, self.path, frozenset(self.query.items()), self.body_contains, self.messages is None

    @property
    def specificity(self) -> tuple[bool, int]:
        return self.path is not None, len(self.query) + (self.method is not None) + (self.body_contains is not None)

    def matches_request(self, request: RecordedRequest) -> bool:
        return (
            self.method in (None, request.method)
            and self.path in (None, request.path)
            and all(pair in request.query.items() for pair in self.query.items())
            and (self.body_contains or "").encode() in request.body
            and (self.status != 200 or (self.messages is not None) == is_websocket(request))
        )


def is_websocket(request: RecordedRequest) -> bool:
    return "upgrade" in request.headers


class ResponseSelector:
    """Selects from `responses` for one call. Those with equal selectors are a sequence, whose last one repeats."""

    def __init__(self, responses: Sequence[MockResponse]) -> None:
        self._responses = responses
        self._request_counts: Counter[tuple[object, ...]] = Counter()

    def select_response(self, request: RecordedRequest) -> MockResponse | None:
        """Returns the next response of the most specific sequence that matches `request`, or None."""
        matches = [response for response in self._responses if response.matches_request(request)]
        if not matches:
            return None
        selector = max(matches, key=lambda response: response.specificity).selector
        sequence = [response for response in matches if response.selector == selector]
        self._request_counts[selector] += 1
        return sequence[min(self._request_counts[selector], len(sequence)) - 1]


@dataclass(frozen=True)
class Fault:
    """A vendor failure to inject, and the failure kind that a plugin is `expected` to report."""

    name: str
    expected: FailureKind
    response: MockResponse | None = None
    """None drops the connection."""
    midway: bool = False
    close_code: int | None = None
    """If set, a WebSocket is closed with this code before its last result. Other requests are not affected."""


def _build_json_error(status: int, message: str, **headers: str) -> MockResponse:
    return MockResponse(status=status, json={"error": {"message": message}}, headers=headers)


def _build_html_page(status: int) -> MockResponse:
    html = "<!DOCTYPE html>\n<html><head><title>Gateway</title></head><body><h1>Try again later</h1></body></html>\n"
    return MockResponse(status=status, text=html, headers={"Content-Type": "text/html"})


FAULTS = (
    Fault("401", FailureKind.KEY_REJECTED, _build_json_error(401, "Invalid API key")),
    Fault("402", FailureKind.NO_CREDIT, _build_json_error(402, "Payment required")),
    Fault("429", FailureKind.RATE_LIMITED, _build_json_error(429, "Too many requests", **{"Retry-After": "1"})),
    Fault("500", FailureKind.UNAVAILABLE, _build_json_error(500, "Internal server error")),
    Fault("502 with HTML", FailureKind.UNAVAILABLE, _build_html_page(502)),
    Fault("200 with HTML", FailureKind.UNAVAILABLE, _build_html_page(200)),
    Fault("dropped connection", FailureKind.UNAVAILABLE),
    Fault("dropped midway", FailureKind.UNAVAILABLE, midway=True),
    Fault("closed with 1011", FailureKind.UNAVAILABLE, close_code=1011),
)


def generate_default_response(method: str, *, first_page: bool = True) -> MockResponse:
    """Returns a success response for `method` in the most common schema. Only the `first_page` has voices."""
    if method.startswith("speak"):
        return MockResponse(audioSeconds=0.5)
    if method.startswith("transcribe"):
        return MockResponse(json={"text": "Hello.", "transcript": "Hello.", "duration": 1})
    voices = [{"id": "check", "voice_id": "check", "name": "Check"}] if first_page else []
    return MockResponse(json={"voices": voices, "data": voices, "has_more": False})


def read_replies(path: Path) -> list[MockResponse]:
    """Parses the `replies.json` at `path`. Raises `InvalidRequest` if it is missing, too large or invalid."""
    if not path.is_file():
        raise InvalidRequest(f"replies file not found: {path}")
    if path.stat().st_size > MAX_REPLIES_BYTES:
        raise InvalidRequest(f"{path} is larger than the limit of {MAX_REPLIES_BYTES // MIB} MiB")
    try:
        return TypeAdapter(Annotated[list[MockResponse], Field(min_length=1)]).validate_json(
            path.read_bytes().decode("utf-8-sig")
        )
    except UnicodeDecodeError:
        raise InvalidRequest(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except ValidationError as error:
        first_error = error.errors()[0]
        location = "".join(
            f"[{segment}]" if isinstance(segment, int) else f".{segment}" for segment in first_error["loc"]
        )
        raise InvalidRequest(f"{path}{location}: {first_error['msg']}") from None
