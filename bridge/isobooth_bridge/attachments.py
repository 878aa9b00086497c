"""Binary payloads sent with a JSON message. They are encoded: the engine's binding truncates strings at NUL."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Annotated, Literal, NamedTuple

import pybase64
from pydantic import Field

from isobooth_bridge.buffers import ByteBuffer
from isobooth_bridge.errors import InvalidArgumentError
from isobooth_bridge.schemas import ClosedSchema
from isobooth_bridge.time_slicing import WINDOW_BYTES, TimeSlice, iter_windows

# A multiple of three, so that only the last base64 chunk is padded.
_CHUNK_BYTES = 96 * 1024
_BASE64_WINDOW_BYTES = 4 * 1024 * 1024
_INVALID_BASE64 = "the string is not valid base64 (the standard alphabet, padded, with no line breaks)"


class Content(ClosedSchema):
    """A reference to bytes: a `handle`, or the next `length` characters of the attachment in `encoding`."""

    handle: int | None = None
    encoding: Literal["utf8", "base64"] = "base64"
    length: Annotated[int, Field(ge=0)] = 0
    base64_marker: Annotated[str, Field(pattern=r"^[a-z0-9_]{8,64}$")] | None = None
    """In the text, this marker, a handle's number and `_` stand for that handle's bytes in base64."""


class OutgoingAttachment(NamedTuple):
    """An attachment of `length` bytes for the sandbox, encoded lazily as the socket becomes writable."""

    length: int = 0
    chunks: Iterable[bytes] = ()


def pack_text(text: bytes) -> OutgoingAttachment:
    """Returns UTF-8 `text` as an attachment, with bytes 0x00 and 0x01 escaped."""
    escaped = _escape_text(text)
    return OutgoingAttachment(len(escaped), [escaped])


async def pack_large_text(text: bytes, start: int = 0) -> OutgoingAttachment:
    """Like `pack_text` for `text[start:]`, but it escapes one window at a time, as the attachment is sent."""
    if len(text) <= WINDOW_BYTES:
        return pack_text(text[start:])
    length = len(text) - start
    async for window in iter_windows(text):
        length += sum(window.count(byte) for byte in (0, 1) if byte in window)
    offsets = range(start, len(text), WINDOW_BYTES)
    return OutgoingAttachment(
        length, (chunk for offset in offsets for chunk in pack_text(text[offset : offset + WINDOW_BYTES]).chunks)
    )


def call_when_sent(attachment: OutgoingAttachment, callback: Callable[[], None]) -> OutgoingAttachment:
    """Returns `attachment`, which calls `callback` after its last chunk has been taken."""

    def iter_chunks() -> Iterator[bytes]:
        yield from attachment.chunks
        callback()

    return OutgoingAttachment(attachment.length, iter_chunks())


def pack_bytes(data: bytes) -> OutgoingAttachment:
    """Returns `data` as a base64 attachment."""
    view = memoryview(data)
    chunks = (pybase64.b64encode(view[start : start + _CHUNK_BYTES]) for start in range(0, len(data), _CHUNK_BYTES))
    return OutgoingAttachment((len(data) + 2) // 3 * 4, chunks)


def pack_messages(messages: Iterable[tuple[bytes, bool]]) -> OutgoingAttachment:
    """Returns small `messages`, each paired with whether it is text, joined by bytes that neither encoding yields."""
    packed = b"\x01\x04".join(_escape_text(data) if is_text else pybase64.b64encode(data) for data, is_text in messages)
    return OutgoingAttachment(len(packed), [packed])


NO_ATTACHMENT = OutgoingAttachment()


class IncomingAttachment:
    """The attachment `data` of a worker's message, read sequentially."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._offset = 0
        self.size = len(data)

    async def read_large_content(self, content: Content) -> bytes:
        """Like `read_content`, but it decodes one window at a time."""
        buffer, time_slice = ByteBuffer(), TimeSlice()
        if content.encoding == "base64":
            for start in range(0, content.length, _BASE64_WINDOW_BYTES):
                await time_slice.yield_if_expired()
                if buffer.size % 3:
                    raise InvalidArgumentError(_INVALID_BASE64)
                buffer.add(self._read_base64(min(_BASE64_WINDOW_BYTES, content.length - start)))
            return buffer.to_bytes()
        if len(self._data) <= WINDOW_BYTES or 1 not in self._data:
            return self.read_content(content)
        text, self._data, carry = self._data, b"", b""
        async for window in iter_windows(text):
            joined = carry + window
            carry = b"\x01" if joined.endswith(b"\x01") else b""
            buffer.add(_unescape_text(joined.removesuffix(carry)))
        return buffer.to_bytes()

    def read_content(self, content: Content) -> bytes:
        """Consumes and decodes the bytes that `content` refers to. Raises InvalidArgumentError for invalid base64."""
        if content.encoding == "utf8":
            text, self._data = self._data, b""
            return _unescape_text(text)
        return self._read_base64(content.length)

    def _read_base64(self, length: int) -> bytes:
        encoded = memoryview(self._data)[self._offset : self._offset + length]
        self._offset += length
        with suppress(ValueError):
            if len(encoded) == length:
                return pybase64.b64decode(encoded, validate=True)
        raise InvalidArgumentError(_INVALID_BASE64)


def _escape_text(text: bytes) -> bytes:
    return text.replace(b"\x01", b"\x01\x02").replace(b"\x00", b"\x01\x03")


def _unescape_text(text: bytes) -> bytes:
    # A search for one byte is many times faster than one for two.
    return text.replace(b"\x01\x03", b"\x00").replace(b"\x01\x02", b"\x01") if 1 in text else text
