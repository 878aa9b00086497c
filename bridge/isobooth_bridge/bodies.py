"""Builds the body of a request or a WebSocket message from a plugin's attachment and handles."""

import re
from collections.abc import Callable
from typing import Self

from isobooth_bridge.arguments import FetchArguments, FormPart
from isobooth_bridge.attachments import Content, IncomingAttachment, pack_bytes
from isobooth_bridge.budget import Budget, HeldBuffer
from isobooth_bridge.buffers import ByteBuffer
from isobooth_bridge.errors import InvalidArgumentError
from isobooth_bridge.http.client import PluginRequest
from isobooth_bridge.http.multipart import MultipartField, build_multipart
from isobooth_bridge.http.response import Response
from isobooth_bridge.time_slicing import TimeSlice, iter_windows

_MAX_BASE64_MARKERS = 1000


class BodyBuilder:
    """Its `with` block holds the memory of `attachment` and of the body in `budget`. `get_data` resolves a handle."""

    def __init__(
        self, attachment: IncomingAttachment, get_data: Callable[[int], bytes | Response], budget: Budget
    ) -> None:
        self._attachment = attachment
        self._get_data = get_data
        self._budget = budget
        self._held = HeldBuffer(budget)
        self.plugin_bytes: list[bytes] = []
        """The parts of the body that the plugin wrote, which must not contain a placeholder."""

    def __enter__(self) -> Self:
        self._held.resize(self._attachment.size)
        return self

    def __exit__(self, *_: object) -> None:
        self._held.resize(0)

    async def read_content(self, content: Content) -> bytes:
        """Returns the bytes that `content` refers to, with each marker of `host.base64` expanded."""
        if content.handle is not None:
            resource = self._get_data(content.handle)
            return await resource.read() if isinstance(resource, Response) else resource
        self.plugin_bytes.append(data := await self._attachment.read_large_content(content))
        if content.base64_marker:
            return await self._expand_base64_markers(data, content.base64_marker)
        return data

    async def _build_field(self, part: FormPart) -> MultipartField:
        if (part.value is None) == (part.data is None):
            raise InvalidArgumentError("each multipart entry must have either value or data")
        self.plugin_bytes.append(f"{part.name} {part.filename} {part.content_type}".encode(errors="replace"))
        if part.data:
            data = await self.read_content(part.data)
        else:
            self.plugin_bytes.append(data := (part.value or "").encode(errors="replace"))
        return MultipartField(part.name, part.filename, part.content_type, data)

    async def build_request(self, arguments: FetchArguments) -> PluginRequest:
        request = PluginRequest(arguments.method, arguments.url, arguments.headers, plugin_bytes=self.plugin_bytes)
        if arguments.body and arguments.multipart is not None:
            raise InvalidArgumentError("a request can't have both body and multipart")
        if arguments.body and (body := await self.read_content(arguments.body)):
            request.body = [body]
        if arguments.multipart is not None:
            parts = [await self._build_field(part) for part in arguments.multipart]
            content_type, request.body = build_multipart(parts)
            headers = {name: value for name, value in arguments.headers.items() if name.lower() != "content-type"}
            request.headers = {**headers, "content-type": content_type}
        if request.body and request.method in ("GET", "HEAD"):
            # A server that ignores this body would parse it as a second request on a shared connection.
            raise InvalidArgumentError(f"a {request.method} request can't have a body; set method")
        return request

    async def _expand_base64_markers(self, text: bytes, marker: str) -> bytes:
        chunks = re.split(marker.encode() + rb"(\d{1,9})_", text, maxsplit=_MAX_BASE64_MARKERS + 1)
        if len(chunks) > 2 * _MAX_BASE64_MARKERS + 1:
            raise InvalidArgumentError(f"a text has more than {_MAX_BASE64_MARKERS:,} values of host.base64")
        size, buffer, time_slice = len(text), ByteBuffer(), TimeSlice()
        self._held.resize(self._held.size + size)
        for literal, handle in zip(chunks[::2], [*chunks[1::2], None], strict=True):
            async for window in iter_windows(literal):
                buffer.add(window)
            if handle:
                encoded = pack_bytes(await self.read_content(Content(handle=int(handle))))
                size += encoded.length
                self._budget.check_body_size(size, "a text with host.base64")
                self._budget.count_bytes(encoded.length)
                self._held.resize(self._held.size + encoded.length)
                for chunk in encoded.chunks:
                    await time_slice.yield_if_expired()
                    buffer.add(chunk)
        return buffer.to_bytes()
