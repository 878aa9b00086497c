"""A QuickJS context that runs the prelude and receives its messages from the socket."""

import _codecs
import ctypes
import errno
import io
import sys

import _quickjs

from isobooth.sandbox.guest.wire import Wire, exit_out_of_memory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_STACK_BYTES = 4 * 1024 * 1024
_CHUNK_BYTES = 48 * 1024


class Engine:
    """Evaluates `prelude` and connects it to `wire`. Enforces `memory_bytes` itself only off Linux."""

    def __init__(self, wire: Wire, prelude: str, memory_bytes: int) -> None:
        self._wire = wire
        self._deferred_frames: list[tuple[bytes, bytes]] = []
        self._start_attachment(wire.read_bytes, 0)
        self._context = context = _quickjs.Context()
        context.set_max_stack_size(_STACK_BYTES)
        if sys.platform == "linux":
            get_errno_address = ctypes.CDLL(None)["__errno_location"]
            get_errno_address.restype = ctypes.c_void_p
            self._errno = ctypes.c_int.from_address(get_errno_address())
        else:
            self._errno = ctypes.c_int()
            context.set_memory_limit(memory_bytes)
        context.add_callable("nativeSend", self._send_frame)
        context.add_callable("nativeNextPiece", self._read_chunk)
        context.add_callable("nativeWait", self._wait_for_attachment)
        context.add_callable("nativeEncode", lambda text: text.encode().hex())
        context.add_callable("nativeDecode", lambda digits: bytes.fromhex(digits).decode(errors="replace"))
        context.eval(prelude)
        self._receive_message = context.eval("nativeReceive")
        self._settle_call = context.eval("nativeSettle")
        context.eval("for (const name of Object.keys(globalThis)) if (/^native/.test(name)) delete globalThis[name]")

    def load_plugin(self) -> None:
        """Handles the `load` message, which runs the plugin's top-level code."""
        self._dispatch_message(self._read_message())

    def serve_call(self) -> None:
        """Handles messages until the host disconnects or kills the process."""
        while True:
            self._dispatch_message(self._read_message())

    def _read_message(self) -> bytes:
        if self._deferred_frames:
            message, attachment = self._deferred_frames.pop(0)
            self._start_attachment(io.BytesIO(attachment).read, len(attachment))
        else:
            message, length = self._wire.read_message()
            self._start_attachment(self._wire.read_bytes, length)
        return message

    def _start_attachment(self, read: Callable[[int], bytes], length: int) -> None:
        self._read_bytes, self._remaining_bytes, self._undecoded = read, length, b""

    def _dispatch_message(self, message: bytes) -> None:
        uncaught_error = ""
        try:
            self._receive_message(message.decode(), self._remaining_bytes > 0)
            while self._context.execute_pending_job():
                pass
        except _quickjs.JSException as error:
            # Thrown in a microtask, or an InternalError, which JavaScript can't catch.
            uncaught_error = str(error).replace("\0", "").encode(errors="replace").decode() or "Error"
        finally:
            self._exit_if_out_of_memory()
        self._settle_call(uncaught_error)

    def _exit_if_out_of_memory(self) -> None:
        # The engine reports a failed allocation in ways that a plugin can catch or fake. The C library doesn't.
        if self._errno.value == errno.ENOMEM:
            exit_out_of_memory()

    def _send_frame(self, message: str, attachment: str) -> None:
        self._exit_if_out_of_memory()
        try:
            self._wire.write_text_frame(message.encode(), attachment)
        except MemoryError:
            exit_out_of_memory()

    def _read_chunk(self) -> str:
        """Returns an empty string at the attachment's end. Chunking keeps a full copy out of Python's heap."""
        if not self._remaining_bytes:
            return ""
        self._exit_if_out_of_memory()
        size = min(self._remaining_bytes, _CHUNK_BYTES)
        self._remaining_bytes -= size
        chunk = self._undecoded + self._read_bytes(size)
        text, decoded_length = _codecs.utf_8_decode(chunk, "replace", not self._remaining_bytes)
        self._undecoded = chunk[decoded_length:]
        return text

    def _wait_for_attachment(self) -> None:
        """Blocks until a frame with an empty message brings the attachment that JavaScript needs synchronously."""
        self._exit_if_out_of_memory()
        while (header := self._wire.read_message())[0]:
            self._deferred_frames.append((header[0], self._wire.read_bytes(header[1])))
        self._start_attachment(self._wire.read_bytes, header[1])
