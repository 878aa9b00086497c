"""Joins chunks into one `bytes`, copying each once at most."""

import io

from isobooth_bridge.limits import MIB

_MAX_GROWN_BYTES = 8 * MIB
# glibc may copy a smaller block to grow it, which would block the event loop. One of this size is a mapping: its pages
# take memory only once they are written, and it is resized without a copy.
_MAPPED_BYTES = 33 * MIB


class ByteBuffer:
    """An append-only buffer that holds `size` bytes."""

    def __init__(self) -> None:
        self._buffer = io.BytesIO()
        self.size = 0

    def add(self, chunk: bytes) -> None:
        """Appends `chunk`."""
        if not self.size:
            # Shares the chunk until something else is written.
            self._buffer = io.BytesIO(chunk)
        elif self.size <= _MAX_GROWN_BYTES < self.size + len(chunk):
            contents, self._buffer = self._buffer.getbuffer()[: self.size], io.BytesIO(bytes(_MAPPED_BYTES))
            self._buffer.writelines((contents, chunk))
        else:
            self._buffer.seek(self.size)
            self._buffer.write(chunk)
        self.size += len(chunk)

    def overwrite(self, start: int, data: bytes) -> None:
        """Replaces the bytes from `start` with `data`, which must fit within `size`."""
        self._buffer.seek(start)
        self._buffer.write(data)

    def read_range(self, start: int, end: int) -> bytes:
        """Returns a copy of the bytes from `start` to `end`."""
        self._buffer.seek(start)
        return self._buffer.read(max(0, min(end, self.size) - start))

    def to_bytes(self) -> bytes:
        """Returns the contents."""
        self._buffer.truncate(self.size)
        return self._buffer.getvalue()
