"""Forwards a call's live audio to a WebSocket, so that no frame wakes the worker."""

import asyncio
from typing import Annotated, Protocol

import pybase64
from pydantic import Field

from isobooth_bridge.errors import InvalidArgumentError
from isobooth_bridge.http.websocket import WebSocket
from isobooth_bridge.schemas import ClosedSchema

KEEP_ALIVE_SECONDS = 5
_SAMPLE_BYTES = 2


class PipeArguments(ClosedSchema):
    """The arguments of `socket.pipe`. With `prefix`, audio goes as text: `prefix`, its base64, and `suffix`."""

    stream: int
    prefix: str | None = None
    suffix: str = ""
    min_milliseconds: Annotated[float, Field(ge=0, le=10_000)] = 0
    max_milliseconds: Annotated[float, Field(ge=10, le=10_000)] = 1000
    utterance_end_message: str | None = None
    keep_alive_message: str | None = None


class AudioInput(Protocol):
    """The live audio of a call, as 16-bit mono PCM at `sample_rate`."""

    sample_rate: int

    async def read_pcm(self) -> bytes:
        """Returns the next chunk, which is empty at the end."""

    async def forward_pcm(self, pipe: AudioPipe, *, detect_utterances: bool) -> None:
        """Sends each chunk to `pipe` in turn, to the end."""


class AudioPipe:
    def __init__(self, socket: WebSocket, arguments: PipeArguments, sample_rate: int) -> None:
        if arguments.min_milliseconds > arguments.max_milliseconds:
            raise InvalidArgumentError("pipe: minMilliseconds is above maxMilliseconds")
        self._socket = socket
        self._arguments = arguments
        self._min_bytes, self._max_bytes = (
            int(milliseconds * sample_rate / 1000) * _SAMPLE_BYTES
            for milliseconds in (arguments.min_milliseconds, arguments.max_milliseconds)
        )
        self._is_binary = arguments.prefix is None
        self._loop = asyncio.get_running_loop()
        self._pending = b""
        self._last_send_time = 0.0
        self.byte_count = 0
        self.utterance_count = 0

    async def forward_audio(self, audio: AudioInput) -> None:
        """Returns when the input has ended."""
        end_message, keep_alive_message = self._arguments.utterance_end_message, self._arguments.keep_alive_message
        keep_alive = asyncio.create_task(self._send_keep_alives(keep_alive_message)) if keep_alive_message else None
        try:
            await audio.forward_pcm(self, detect_utterances=end_message is not None)
            await self.send_chunk(b"", ends_utterance=False, is_last=True)
        finally:
            if keep_alive:
                keep_alive.cancel()
                # A failed send also fails the next receive, which reports it.
                await asyncio.gather(keep_alive, return_exceptions=True)

    def try_send_chunk(self, chunk: bytes) -> bool:
        """Sends `chunk` if it is one binary message and needs no wait. Otherwise returns False, for `send_chunk`."""
        is_message = self._is_binary and not self._pending and (self._min_bytes or 1) <= len(chunk) <= self._max_bytes
        if not is_message or not self._socket.try_send_audio(chunk):
            return False
        self.byte_count += len(chunk)
        self._last_send_time = self._loop.time()
        return True

    async def send_chunk(self, chunk: bytes, *, ends_utterance: bool, is_last: bool = False) -> None:
        self.byte_count += len(chunk)
        self._pending += chunk
        while self._pending and (ends_utterance or is_last or len(self._pending) >= self._min_bytes):
            pcm = self._pending[: self._max_bytes].ljust(self._min_bytes, b"\0")
            self._pending = self._pending[self._max_bytes :]
            self._last_send_time = self._loop.time()
            if (prefix := self._arguments.prefix) is None:
                await self._socket.send(pcm, is_text=False, has_plugin_bytes=False)
            else:
                text = f"{prefix}{pybase64.b64encode_as_string(pcm)}{self._arguments.suffix}"
                await self._send_text(text.encode(errors="replace"))
        if ends_utterance and (end_message := self._arguments.utterance_end_message) is not None:
            self.utterance_count += 1
            await self._send_text(end_message.encode(errors="replace"))

    async def _send_text(self, text: bytes) -> None:
        await self._socket.send(text, is_text=True)

    async def _send_keep_alives(self, message: str) -> None:
        loop = self._loop
        self._last_send_time = loop.time()
        while True:
            await asyncio.sleep(self._last_send_time + KEEP_ALIVE_SECONDS - loop.time())
            if loop.time() >= self._last_send_time + KEEP_ALIVE_SECONDS:
                self._last_send_time = loop.time()
                await self._send_text(message.encode(errors="replace"))
