"""An open WebSocket of the aiohttp transport."""

import asyncio
import os
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import aiohttp
from aiohttp._websocket.helpers import websocket_mask

from isobooth_bridge.errors import BridgeError, LimitExceededError, NetworkError
from isobooth_bridge.limits import MIB
from isobooth_bridge.transports.aiohttp_connections import (
    VendorProtocol,
    abort_response,
    map_errors,
)
from isobooth_bridge.transports.base import CloseFrame, TransportSocket

_PING_TYPES = (aiohttp.WSMsgType.PING, aiohttp.WSMsgType.PONG)
_MAX_PINGS = 1000
_PING_WINDOW_SECONDS = 60
_IDLE_PING_SECONDS = 15
_MAX_FRAME_HEADER_BYTES = 14
_MAX_FRAME_BYTES = 2 * MIB
# The most that a 16-bit length can state.
_FRAGMENT_BYTES = 0xFFFF
_FINAL_BINARY_FRAME = 0x80 | aiohttp.WSMsgType.BINARY


def _encode_frame(first_byte: int, data: bytes | memoryview) -> bytes:
    """Returns a masked frame (RFC 6455, section 5.2) for at most `_FRAGMENT_BYTES` of `data`."""
    payload, mask, size = bytearray(data), os.urandom(4), len(data)
    websocket_mask(mask, payload)
    header = struct.pack("!BB", first_byte, 0x80 | size) if size < 126 else struct.pack("!BBH", first_byte, 0xFE, size)
    return header + mask + payload


class AiohttpSocket(TransportSocket):
    def __init__(
        self,
        websocket: aiohttp.ClientWebSocketResponse[bool],
        handshake: aiohttp.ClientResponse,
        protocol: VendorProtocol,
        resize_buffer: Callable[[int], None],
    ) -> None:
        self._socket = websocket
        self._handshake = handshake
        self._protocol = protocol
        self._resize_buffer = resize_buffer
        self._buffered_bytes = 0
        self._buffer_error: BridgeError | None = None
        self._ping_count = 0
        self._ping_window_start = self._last_send_time = time.monotonic()
        self._pinger = asyncio.create_task(self._send_idle_pings())
        self.headers = handshake.raw_headers
        protocol.on_data = self._count_buffered

    async def send(self, data: bytes, *, is_text: bool) -> None:
        self._last_send_time = time.monotonic()
        message_type = aiohttp.WSMsgType.TEXT if is_text else aiohttp.WSMsgType.BINARY
        send_message = self._send_fragments if len(data) > _MAX_FRAME_BYTES else self._socket.send_frame
        await map_errors(send_message(data, message_type))

    def can_write(self, size: int) -> bool:
        """Whether `write_binary` can take `size` bytes now."""
        transport = self._protocol.transport
        is_open = transport is not None and not transport.is_closing() and not self._socket.closed
        return is_open and size <= _FRAGMENT_BYTES and not self._protocol.writing_paused

    def write_binary(self, data: bytes) -> None:
        assert self._protocol.transport
        self._last_send_time = time.monotonic()
        self._protocol.transport.write(_encode_frame(_FINAL_BINARY_FRAME, data))

    async def _send_fragments(self, data: bytes, message_type: aiohttp.WSMsgType) -> None:
        """aiohttp never fragments, and would mask and encrypt the whole message at once (RFC 6455, section 5.4)."""
        writer = aiohttp.http.StreamWriter(self._protocol, asyncio.get_running_loop())
        for start in range(0, len(data), _FRAGMENT_BYTES):
            first_byte = (0x80 if start + _FRAGMENT_BYTES >= len(data) else 0) | (0 if start else message_type)
            await writer.write(_encode_frame(first_byte, memoryview(data)[start : start + _FRAGMENT_BYTES]))
            await asyncio.sleep(0)

    async def _send_idle_pings(self) -> None:
        """Some vendors have no keep-alive message, and close a socket that sends nothing."""
        with suppress(NetworkError):
            while True:
                await asyncio.sleep(self._last_send_time + _IDLE_PING_SECONDS - time.monotonic())
                if time.monotonic() >= self._last_send_time + _IDLE_PING_SECONDS:
                    self._last_send_time = time.monotonic()
                    await map_errors(self._socket.ping())

    def _count_buffered(self, size: int) -> None:
        self._buffered_bytes = max(0, self._buffered_bytes + size)
        try:
            self._resize_buffer(self._buffered_bytes)
        except BridgeError as error:
            self._buffer_error = error
            self.close()

    async def _receive_frame(self) -> Any:
        message = await map_errors(self._socket.receive())
        if self._buffer_error:
            raise self._buffer_error
        if isinstance(message.data, bytes | bytearray):
            self._count_buffered(-len(message.data) - _MAX_FRAME_HEADER_BYTES)
        return message

    async def receive(self) -> tuple[bytes, bool] | CloseFrame:
        while (message := await self._receive_frame()).type in _PING_TYPES:
            # aiohttp's autoping would answer unlimited pings without counting them or yielding.
            if time.monotonic() > self._ping_window_start + _PING_WINDOW_SECONDS:
                self._ping_window_start, self._ping_count = time.monotonic(), 0
            self._ping_count += 1
            if self._ping_count > _MAX_PINGS:
                raise NetworkError(f"received more than {_MAX_PINGS:,} WebSocket pings in {_PING_WINDOW_SECONDS} s")
            if message.type is aiohttp.WSMsgType.PING:
                # Messages behind the ping stay readable if the vendor has closed already.
                with suppress(NetworkError):
                    await map_errors(self._socket.pong(message.data))
            await asyncio.sleep(0)
        if message.type in (aiohttp.WSMsgType.TEXT, aiohttp.WSMsgType.BINARY):
            return bytes(message.data), message.type is aiohttp.WSMsgType.TEXT
        if message.type is aiohttp.WSMsgType.CLOSE:
            return CloseFrame(message.data or 1005, message.extra or "")
        if getattr(message.data, "code", None) == aiohttp.WSCloseCode.MESSAGE_TOO_BIG:
            raise LimitExceededError("WebSocket message size exceeds body_bytes")
        raise NetworkError("the connection broke")

    async def send_close_frame(self) -> None:
        await self._socket.close()

    def close(self) -> None:
        self._pinger.cancel()
        self._protocol.on_data = None
        self._resize_buffer(0)
        abort_response(self._handshake)
