"""Random access to the input of `transcribe`: bytes, a file or a pipe."""

import asyncio
import os
import stat
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress

from isobooth.audio.formats import InvalidAudioError
from isobooth.errors import InvalidRequest
from isobooth.media.worker import ReservationProtocol
from isobooth_bridge.limits import MIB

MAX_FILE_BYTES = 16 * 1024 * MIB
# A pipe can't seek, so it is held in memory.
MAX_PIPE_BYTES = 128 * MIB
PIPE_TIMEOUT_SECONDS = 60

type AudioInput = bytes | bytearray | memoryview | str | os.PathLike[str]


class Source:
    """`size` bytes of `content`, which is a buffer or the descriptor of a regular file. `name` is for errors."""

    def __init__(self, content: memoryview | int, size: int, name: str) -> None:
        self._content = content
        self.size = size
        self.name = name
        self.is_in_memory = isinstance(content, memoryview)

    def read_blocking(self, offset: int, length: int) -> bytes:
        """Returns fewer than `length` bytes only at the end. The whole of a `bytes` object is not copied."""
        length = min(length, self.size - offset)
        if length <= 0:
            return b""
        if isinstance(content := self._content, memoryview):
            if type(content.obj) is bytes and length == len(content.obj):
                return content.obj
            return bytes(content[offset : offset + length])
        try:
            data = os.pread(content, length, offset)
        except OSError as error:
            raise InvalidAudioError(f"reading at offset {offset} failed ({error.strerror})") from None
        if len(data) < length:
            raise InvalidAudioError(f"the file became shorter than its {self.size:,} bytes while it was read")
        return data

    async def read_range(self, offset: int, length: int) -> bytes:
        if self.is_in_memory:
            return self.read_blocking(offset, length)
        return await asyncio.to_thread(self.read_blocking, offset, length)


def wrap_buffer(data: bytes | bytearray | memoryview, name: str = "the clip") -> Source:
    view = memoryview(data)
    view = view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())
    return Source(view, len(view), name)


@asynccontextmanager
async def open_source(audio: AudioInput, reservation: ReservationProtocol) -> AsyncIterator[Source]:
    """Raises InvalidRequest if `audio` is unreadable, oversized or endless."""
    if isinstance(audio, bytes | bytearray | memoryview):
        yield wrap_buffer(audio)
        return
    if not isinstance(audio, str | os.PathLike):
        raise InvalidRequest(f"the clip must be bytes or a path, not {type(audio).__name__}")
    name = repr(os.fspath(audio)[:300])
    with ExitStack() as exit_stack:
        share = reservation.create_sibling()
        exit_stack.callback(share.release_all)
        share.reserve("descriptors", 1)
        try:
            # Without O_NONBLOCK, opening a FIFO blocks until it has a writer.
            descriptor = os.open(audio, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        except (OSError, ValueError) as error:
            raise InvalidRequest(f"cannot read the clip {name}: {getattr(error, 'strerror', error)}") from error
        exit_stack.callback(os.close, descriptor)
        status = os.fstat(descriptor)
        if stat.S_ISFIFO(status.st_mode):
            yield wrap_buffer(await _read_pipe(descriptor, name, share), name)
        elif not stat.S_ISREG(status.st_mode):
            file_type = "directory" if stat.S_ISDIR(status.st_mode) else "device"
            raise InvalidRequest(f"cannot read the clip {name}: it is a {file_type}; expected a file or a pipe")
        elif status.st_size > MAX_FILE_BYTES:
            raise InvalidRequest(f"{name} has {status.st_size:,} bytes, which exceeds the limit of {MAX_FILE_BYTES:,}")
        else:
            yield Source(descriptor, status.st_size, name)


async def _read_pipe(descriptor: int, name: str, reservation: ReservationProtocol) -> bytearray:
    loop, is_readable, data = asyncio.get_running_loop(), asyncio.Event(), bytearray()
    loop.add_reader(descriptor, is_readable.set)
    try:
        while len(data) <= MAX_PIPE_BYTES:
            await asyncio.wait_for(is_readable.wait(), PIPE_TIMEOUT_SECONDS)
            is_readable.clear()
            with suppress(BlockingIOError):
                if not (chunk := os.read(descriptor, MIB)):
                    return data
                reservation.reserve("memory", len(chunk))
                data += chunk
    except TimeoutError:
        raise InvalidRequest(f"the pipe {name} delivered nothing for {PIPE_TIMEOUT_SECONDS:g} s") from None
    finally:
        loop.remove_reader(descriptor)
    raise InvalidRequest(f"the pipe {name} exceeds the limit of {MAX_PIPE_BYTES:,} bytes; save it to a file first")
