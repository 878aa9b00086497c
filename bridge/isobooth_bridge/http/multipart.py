"""Builds multipart/form-data without copying the parts."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from isobooth_bridge.errors import InvalidArgumentError

# Percent-encoded as in browsers, so that a name cannot terminate its header.
_ESCAPES = str.maketrans({'"': "%22", "\r": "%0D", "\n": "%0A", "\\": "%5C"})


class MultipartField(NamedTuple):
    """One form field. It is a file if `filename` is set."""

    name: str
    filename: str | None
    content_type: str | None
    data: bytes


def build_multipart(parts: Sequence[MultipartField]) -> tuple[str, list[bytes]]:
    """Returns the content type and body chunks for `parts`. Raises InvalidArgumentError for a bad content type."""
    boundary = os.urandom(16).hex()
    chunks = []
    text = bytearray()
    for part in parts:
        headers = f'--{boundary}\r\nContent-Disposition: form-data; name="{part.name.translate(_ESCAPES)}"'
        if part.filename is not None:
            headers += f'; filename="{part.filename.translate(_ESCAPES)}"'
        if part.content_type is not None:
            if not part.content_type.isprintable():
                raise InvalidArgumentError("multipart contentType contains a line break or another control character")
            headers += f"\r\nContent-Type: {part.content_type}"
        text += f"{headers}\r\n\r\n".encode(errors="replace")
        if part.filename is None and len(part.data) < 4096:
            text += part.data
        else:
            chunks += [bytes(text), part.data]
            text.clear()
        text += b"\r\n"
    chunks.append(bytes(text) + f"--{boundary}--\r\n".encode())
    return f"multipart/form-data; boundary={boundary}", chunks
