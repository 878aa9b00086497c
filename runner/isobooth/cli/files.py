"""Incremental and bounded input, and atomic file output."""

import codecs
import io
import os
import select
import shutil
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from isobooth.errors import InvalidRequest

_CHUNK_BYTES = 1 << 16


def read_chunks(file: BinaryIO) -> Iterator[bytes]:
    """Yields the bytes of `file` as they arrive. Nothing else may have read from `file`."""
    # A thread that is blocked in a buffered read of stdin holds its lock, which aborts the interpreter's shutdown.
    raw_file = getattr(file, "raw", file)
    while (chunk := raw_file.read(_CHUNK_BYTES)) != b"":
        if chunk is None:
            # The parent process left the descriptor in non-blocking mode.
            select.select([raw_file], [], [])
        else:
            yield chunk


def decode_text(chunks: Iterable[bytes], name: str) -> Iterator[str]:
    """Yields the UTF-8 text of `chunks`, without a byte order mark or carriage returns. Raises `InvalidRequest`,
    mentioning `name`, if it is empty or not UTF-8.
    """
    newline_decoder, is_empty = io.IncrementalNewlineDecoder(None, translate=True), True
    try:
        for text in codecs.iterdecode(chunks, "utf-8-sig"):
            if "\0" in text:
                raise InvalidRequest(f"{name} contains a NUL character, as UTF-16 does; save it as UTF-8")
            is_empty = is_empty and text.isspace()
            yield newline_decoder.decode(text)
    except UnicodeDecodeError:
        raise InvalidRequest(f"{name} is not UTF-8 text; save it as UTF-8") from None
    # Empty input usually means that the command that writes it failed.
    if is_empty:
        raise InvalidRequest(f"{name} is empty")


def read_text(file: BinaryIO, name: str, max_bytes: int) -> str:
    """Returns the stripped text of `file`. Raises the errors of `decode_text`, or one for more than `max_bytes`."""
    data = file.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise InvalidRequest(f"{name} is longer than the limit of {max_bytes} bytes")
    return "\n".join("".join(decode_text([data], name)).strip().splitlines())


@contextmanager
def open_atomic_writer(path: Path) -> Iterator[BinaryIO]:
    """Yields a file that replaces `path` only if the block succeeds. An unwritable `path` raises `OSError` on entry."""
    if path.exists() and not path.is_file():
        # A device or a pipe can't be replaced, and opening a directory fails here.
        with path.open("wb") as file:
            yield file
        return
    target_path = Path(os.path.realpath(path))
    temporary_path = target_path.with_name(f".isobooth-{os.urandom(6).hex()}.part")
    try:
        file = temporary_path.open("xb")
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    # By default SIGTERM ends the process at once, and would leak the temporary file.
    previous_handler = signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    try:
        with file:
            if target_path.exists():
                shutil.copymode(target_path, temporary_path)
            yield file
        temporary_path.replace(target_path)
    finally:
        temporary_path.unlink(missing_ok=True)
        signal.signal(signal.SIGTERM, previous_handler)
