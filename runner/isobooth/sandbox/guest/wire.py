"""Constants shared by host and guest, and the guest's socket. A frame is two lengths, a message and an attachment."""

import os
import struct
from os import read, write

HEADER = struct.Struct("<II")
SOCKET = 0
PARENT_DEATH_PIPE = 1
# The setup handshake: the guest sends READY after each step, or SETUP_FAILED followed by the error text.
READY = b"."
SETUP_FAILED = b"!"
# Sent before exiting, because a host application that reaps children discards the exit status.
OUT_OF_MEMORY_HEADER = HEADER.pack(2**32 - 2, 0)
EXIT_OUT_OF_MEMORY = 70
# CLONE_PARENT | SIGCHLD: a worker is the host's child, so the kernel reports its exit status to the host.
CLONE_FLAGS = 0x8000 | 17
ITIMER_PROF = 2
_MAX_COPIED_BYTES = 16 * 1024
_TEXT_CHUNK_BYTES = 192 * 1024


def exit_out_of_memory() -> None:
    """Reports a failed allocation to the host and exits, without allocating."""
    try:
        os.write(SOCKET, OUT_OF_MEMORY_HEADER)
    finally:
        os._exit(EXIT_OUT_OF_MEMORY)


class Wire:
    """The guest's blocking end of the socket. A read exits the process if the host has disconnected.

    It is unbuffered, because each object that a worker touches costs it a page fault.
    """

    def read_frame(self) -> tuple[bytes, bytes]:
        """Returns the next frame's message and attachment."""
        message, attachment_length = self.read_message()
        return message, self.read_bytes(attachment_length)

    def read_message(self) -> tuple[bytes, int]:
        """Returns the next frame's message and the length of its unread attachment."""
        message_length, attachment_length = HEADER.unpack(self.read_bytes(HEADER.size))
        return self.read_bytes(message_length), attachment_length

    def read_bytes(self, length: int) -> bytes:
        """Returns exactly `length` bytes."""
        data = read(SOCKET, length) if length else b""
        if len(data) == length:
            return data
        buffer = bytearray(data)
        while len(buffer) < length:
            if not (data := read(SOCKET, length - len(buffer))):
                os._exit(0)
            buffer += data
        return bytes(buffer)

    def write_frame(self, message: bytes, attachment: bytes = b"") -> None:
        """Sends `message` and `attachment` as one frame."""
        prefix = HEADER.pack(len(message), len(attachment)) + message
        if len(attachment) <= _MAX_COPIED_BYTES:
            self.write_bytes(prefix + attachment)
        else:
            self.write_bytes(prefix)
            self.write_bytes(attachment)

    def write_text_frame(self, message: bytes, text: str) -> None:
        """Like `write_frame`. Long ASCII `text` is encoded in chunks, since each page of a whole copy would fault."""
        if len(text) <= _TEXT_CHUNK_BYTES or not text.isascii():
            self.write_frame(message, text.encode())
            return
        self.write_bytes(HEADER.pack(len(message), len(text)) + message)
        for start in range(0, len(text), _TEXT_CHUNK_BYTES):
            self.write_bytes(text[start : start + _TEXT_CHUNK_BYTES].encode())

    def write_bytes(self, data: bytes) -> None:
        """Sends all of `data`."""
        sent_bytes = write(SOCKET, data)
        while sent_bytes < len(data):
            sent_bytes += write(SOCKET, memoryview(data)[sent_bytes:])
