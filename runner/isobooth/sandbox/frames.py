"""Decodes what a guest process sends. It does no I/O, and trusts no length."""

from typing import Any, NamedTuple

from isobooth.errors import PluginError, Reason
from isobooth.sandbox.guest.wire import HEADER, OUT_OF_MEMORY_HEADER
from isobooth.sandbox.json_parser import ParseSteps, TooDeepError, parse_in_steps
from isobooth_bridge.buffers import ByteBuffer
from isobooth_bridge.limits import MIB

MAX_MESSAGE_BYTES = 2 * MIB
MAX_MESSAGE_DEPTH = 32
MAX_MESSAGE_VALUES = 200_000
# Per load, invocation or minute of a live invocation: these bound the host's work on a guest's behalf.
MAX_MESSAGES = 100_000
MAX_TOTAL_MESSAGE_BYTES = 16 * MIB
MAX_TOTAL_VALUES = 1_000_000


class Frame(NamedTuple):
    """A parsed JSON message and its raw attachment."""

    message: dict[str, Any]
    attachment: bytes


class GuestOutOfMemoryError(PluginError):
    """The guest reported a failed allocation and is exiting."""


def create_protocol_error(violation: str) -> PluginError:
    """Returns the `crashed` error for a guest that committed the protocol `violation`."""
    return PluginError(Reason.CRASHED, f"the plugin's process violated the protocol: {violation}")


class FrameDecoder:
    """Splits one guest's byte stream into frames, with attachments of at most `max_attachment_bytes`."""

    def __init__(self, max_attachment_bytes: int) -> None:
        self._max_attachment_bytes = max_attachment_bytes
        self._buffer = bytearray()
        # The frame in progress.
        self._message: bytes | None = None
        self._attachment = ByteBuffer()
        self._missing_attachment_bytes = 0
        self._parse_steps: ParseSteps | None = None
        self.renew_limits()

    @property
    def is_parsing(self) -> bool:
        """Whether `decode_frame` has more work to do on a large message, without further input."""
        return self._parse_steps is not None

    @property
    def buffered_bytes(self) -> int:
        """The size of the frames that are not yet decoded."""
        return len(self._buffer) + len(self._message or b"") + self._attachment.size

    def renew_limits(self) -> None:
        """Restarts the totals of messages, bytes and values from zero."""
        self._message_count = 0
        self._message_bytes = 0
        self._total_value_count = 0

    def feed(self, data: bytes | memoryview) -> None:
        """Appends `data` to the buffer."""
        self._buffer += data

    def decode_frame(self) -> Frame | None:
        """Does a bounded amount of work, and returns the next frame if that completes it.

        Call it again without input while `is_parsing`. Raises PluginError, after which the stream is unusable.
        """
        if not self._parse_steps:
            if self._message is None:
                self._message = self._read_message()
            if self._message is None or not self._read_attachment():
                return None
            self._count_message(self._message)
            self._parse_steps = parse_in_steps(self._message, MAX_MESSAGE_DEPTH)
        try:
            next(self._parse_steps)
        except StopIteration as result:
            message = result.value
        except TooDeepError:
            raise PluginError(
                Reason.LIMIT, f"a result or request is nested more than {MAX_MESSAGE_DEPTH} deep"
            ) from None
        except ValueError:
            message = None
        else:
            return None
        if not isinstance(message, dict):
            raise create_protocol_error("a message is not a JSON object")
        frame = Frame(message, self._attachment.to_bytes())
        self._message, self._attachment, self._parse_steps = None, ByteBuffer(), None
        return frame

    def _read_message(self) -> bytes | None:
        if len(self._buffer) < HEADER.size:
            return None
        message_length, attachment_length = HEADER.unpack_from(self._buffer)
        if message_length > MAX_MESSAGE_BYTES:
            if self._buffer.startswith(OUT_OF_MEMORY_HEADER):
                raise GuestOutOfMemoryError(Reason.MEMORY, "the plugin's process ran out of memory")
            raise PluginError(Reason.LIMIT, f"a result or request has more than {MAX_MESSAGE_BYTES:,} bytes of JSON")
        if attachment_length > self._max_attachment_bytes:
            raise PluginError(
                Reason.LIMIT, f"an attachment of {attachment_length:,} bytes is larger than Limits.body_bytes allows"
            )
        end = HEADER.size + message_length
        if len(self._buffer) < end:
            return None
        message = bytes(self._buffer[HEADER.size : end])
        del self._buffer[:end]
        self._missing_attachment_bytes = attachment_length
        return message

    def _read_attachment(self) -> bool:
        """Returns whether the attachment is complete."""
        if self._missing_attachment_bytes:
            with memoryview(self._buffer) as view:
                byte_count = min(len(view), self._missing_attachment_bytes)
                self._attachment.add(view[:byte_count].tobytes())
            del self._buffer[:byte_count]
            self._missing_attachment_bytes -= byte_count
        return not self._missing_attachment_bytes

    def _count_message(self, message: bytes) -> None:
        # An upper bound. Parsed, a tiny value takes twenty times its bytes.
        value_count = len(message) - len(message.translate(None, b",[{"))
        self._message_count += 1
        self._message_bytes += len(message)
        self._total_value_count += value_count
        for amount, limit, unit in (
            (value_count, MAX_MESSAGE_VALUES, "JSON values at once"),
            (self._message_count, MAX_MESSAGES, "messages"),
            (self._message_bytes, MAX_TOTAL_MESSAGE_BYTES, "bytes of JSON"),
            (self._total_value_count, MAX_TOTAL_VALUES, "JSON values"),
        ):
            if amount > limit:
                raise PluginError(Reason.LIMIT, f"the plugin sent more than {limit:,} {unit}")
