"""The transport interface. A transport sends exactly one request, with no redirect, retry or cookie."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from isobooth_bridge.policy.egress import Destination
from isobooth_bridge.policy.request import TransportRequest


class TransportResponse(Protocol):
    """A raw response whose body is unread."""

    @property
    def status(self) -> int: ...

    @property
    def headers(self) -> Sequence[tuple[bytes, bytes]]: ...

    async def read(self) -> bytes:
        """Returns the next chunk, not decompressed. It is empty at the end of the body. Raises NetworkError."""

    def close(self) -> None:
        """Releases the connection."""


class CloseFrame(NamedTuple):
    """The status `code` and `reason` of a WebSocket closure."""

    code: int
    reason: str


class TransportSocket(ABC):
    """A raw open WebSocket. I/O raises NetworkError."""

    headers: Sequence[tuple[bytes, bytes]]

    @abstractmethod
    async def send(self, data: bytes, *, is_text: bool) -> None:
        """Sends `data`, as a text message if `is_text`."""

    @abstractmethod
    async def receive(self) -> tuple[bytes, bool] | CloseFrame:
        """Returns the next message and whether it is text, or the close frame."""

    @abstractmethod
    async def send_close_frame(self) -> None:
        """Performs the closing handshake."""

    @abstractmethod
    def close(self) -> None:
        """Aborts the connection."""


class Transport(Protocol):
    """Sends requests. Raises NetworkError on failure, and EgressDeniedError for a non-public address."""

    async def send(self, request: TransportRequest) -> TransportResponse:
        """Sends `request` and returns the response once its headers arrive."""

    async def connect(
        self, request: TransportRequest, max_message_bytes: int, resize_buffer: Callable[[int], None]
    ) -> TransportSocket | TransportResponse:
        """Returns a WebSocket limited to `max_message_bytes`, or the response if the handshake is rejected.
        `resize_buffer` takes the size of the data that the socket has buffered, and raises a BridgeError to abort it.
        """

    async def prewarm(self, destinations: Sequence[Destination]) -> None:
        """Opens a connection to each of `destinations` and keeps it warm. It sends nothing and raises nothing."""

    async def prewarm_socket(self, request: TransportRequest, max_message_bytes: int) -> None:
        """Like `keep_socket`, but it opens the WebSocket now and waits for the handshake. It raises nothing."""

    def keep_connection(self, destination: Destination) -> None:
        """Keeps a connection to `destination` warm, for a limited time."""

    def keep_socket(self, request: TransportRequest, max_message_bytes: int) -> None:
        """Keeps one unused WebSocket for the next `connect` with an equal `request`, for a limited time."""

    async def aclose(self) -> None:
        """Closes all pooled connections."""
