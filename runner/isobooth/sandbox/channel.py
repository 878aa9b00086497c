"""The host's end of the socket to a guest process. It never blocks the event loop."""

import asyncio
import socket
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain

from isobooth.errors import PluginError
from isobooth.sandbox.frames import Frame, FrameDecoder, GuestOutOfMemoryError
from isobooth.sandbox.guest.wire import HEADER
from isobooth.sandbox.processes import Process
from isobooth_bridge.attachments import NO_ATTACHMENT, OutgoingAttachment
from isobooth_bridge.limits import KIB, MIB

_READ_BYTES = 64 * KIB
# The most work in one iteration of the event loop.
_FRAMES_PER_ITERATION = 64
_SEND_BYTES_PER_ITERATION = 256 * KIB
# Older releases of macOS lack it.
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)


class Channel:
    """Sends and receives frames on `connection`, whose peer is `process`."""

    def __init__(self, connection: socket.socket, process: Process) -> None:
        connection.setblocking(False)
        # With a larger buffer, a large attachment takes fewer wake-ups on each side.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, MIB)
        self.socket = connection
        self._process = process
        self._descriptor = connection.fileno()
        self._loop = asyncio.get_running_loop()
        self._send_queue: deque[Iterator[bytes]] = deque()
        self._chunk = memoryview(b"")
        self._decoder: FrameDecoder | None = None
        self._continuation: asyncio.Handle | None = None

    @property
    def buffered_bytes(self) -> int:
        """The size of what has been received and not yet decoded."""
        return self._decoder.buffered_bytes if self._decoder else 0

    def renew_limits(self) -> None:
        """Restarts the totals of the decoder that is listening."""
        if self._decoder:
            self._decoder.renew_limits()

    def listen(
        self, decoder: FrameDecoder, on_frame: Callable[[Frame], None], on_end: Callable[[PluginError | None], None]
    ) -> None:
        """Passes each frame to `on_frame`. `on_end` gets a PluginError from it or `decoder`, or None on disconnect."""

        def read_data() -> None:
            # The worker's writes block until its earlier frames have been handled.
            if self._continuation:
                return
            try:
                data = self.socket.recv(_READ_BYTES)
            except BlockingIOError:
                return
            except OSError:
                data = b""
            if data:
                decoder.feed(data)
                dispatch_frames()
            else:
                report_end(None)

        def dispatch_frames() -> None:
            self._continuation = None
            try:
                for _ in range(_FRAMES_PER_ITERATION):
                    if frame := decoder.decode_frame():
                        on_frame(frame)
                    if self._decoder is not decoder or not (decoder.is_parsing or (frame and decoder.buffered_bytes)):
                        return
                    if decoder.is_parsing:
                        break
                self._continuation = self._loop.call_soon(dispatch_frames)
            except GuestOutOfMemoryError:
                self._process.is_out_of_memory = True
                report_end(None)
            except PluginError as error:
                report_end(error)

        def report_end(error: PluginError | None) -> None:
            self.stop_listening()
            on_end(error)

        self._decoder = decoder
        self._loop.add_reader(self._descriptor, read_data)

    def stop_listening(self) -> None:
        """Stops reading, without calling `on_end`."""
        if self._continuation:
            self._continuation.cancel()
            self._continuation = None
        if self._decoder:
            self._decoder = None
            self._loop.remove_reader(self._descriptor)

    def send(self, message: bytes, attachment: OutgoingAttachment = NO_ATTACHMENT) -> None:
        """Queues `message` and `attachment` as one frame. It is dropped if the peer has disconnected."""
        prefix = HEADER.pack(len(message), attachment.length) + message
        is_small = attachment.length < _READ_BYTES
        was_idle = not self._send_queue
        self._send_queue.append(
            iter([prefix + b"".join(attachment.chunks)]) if is_small else chain([prefix], attachment.chunks)
        )
        if was_idle and not self._flush_queue():
            self._loop.add_writer(self._descriptor, self._resume_sending)

    def _resume_sending(self) -> None:
        if self._flush_queue():
            self._loop.remove_writer(self._descriptor)

    def _flush_queue(self) -> bool:
        """Returns whether the queue is empty."""
        remaining_bytes = _SEND_BYTES_PER_ITERATION
        try:
            while self._send_queue:
                self._chunk = self._chunk or memoryview(next(self._send_queue[0], b""))
                if not self._chunk:
                    self._send_queue.popleft()
                elif not remaining_bytes:
                    return False
                else:
                    sent_bytes = self.socket.send(self._chunk[:remaining_bytes], _NO_SIGPIPE)
                    self._chunk = self._chunk[sent_bytes:]
                    remaining_bytes -= sent_bytes
        except BlockingIOError:
            return False
        except OSError:
            # The peer has disconnected, which the reader reports.
            self._send_queue.clear()
        return True

    def close(self) -> None:
        """Closes the socket and drops unsent frames."""
        self.stop_listening()
        if self._send_queue:
            self._send_queue.clear()
            self._loop.remove_writer(self._descriptor)
        self.socket.close()
