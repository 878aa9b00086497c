"""The `host.*` operations of one invocation, and the handles that they return."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from isobooth_bridge.arguments import ConnectArguments, FetchArguments, SendArguments, SleepArguments, StreamArguments
from isobooth_bridge.attachments import (
    NO_ATTACHMENT,
    Content,
    IncomingAttachment,
    OutgoingAttachment,
    call_when_sent,
    pack_bytes,
    pack_large_text,
    pack_messages,
)
from isobooth_bridge.bodies import BodyBuilder
from isobooth_bridge.budget import Budget
from isobooth_bridge.errors import InvalidArgumentError
from isobooth_bridge.http.client import HttpClient, PluginRequest
from isobooth_bridge.http.polling import MAX_PARSED_BYTES, PollArguments, Poller
from isobooth_bridge.http.response import BYTE_ORDER_MARK, LineReader, Response
from isobooth_bridge.http.websocket import WebSocket
from isobooth_bridge.limits import KIB, MIB
from isobooth_bridge.live_audio import AudioInput, AudioPipe, PipeArguments
from isobooth_bridge.schemas import ClosedSchema, Schema
from isobooth_bridge.transports.base import CloseFrame

_ERROR_TEXT_BYTES = 8 * KIB
# What a response or socket takes behind its handle, without its headers and its body.
_HANDLE_BYTES = 4 * KIB
_MAX_LIVE_HANDLE_BYTES = MIB
_SMALL_ATTACHMENT_BYTES = 64 * KIB


class OperationResult(NamedTuple):
    """The JSON `value` and the `attachment` that are returned to the worker."""

    value: dict[str, Any]
    attachment: OutgoingAttachment = NO_ATTACHMENT


class HostApi:
    """Runs one call's operations with `client`. Each operation takes validated `arguments` and the message's
    attachment, and raises a BridgeError on failure.
    """

    def __init__(self, client: HttpClient, budget: Budget) -> None:
        self._client = client
        self._budget = budget
        self._send_locks: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()
        self._poller = Poller(client)
        self.text_input: Callable[[], Awaitable[dict[str, Any] | None]] | None = None
        self.audio_input: AudioInput | None = None
        self._input_lock = asyncio.Lock()
        self._live_handles: deque[tuple[int, int]] = deque()
        self._live_handle_bytes = 0
        self._next_handle = 0
        # Handles index this per-call table, so a forged handle cannot refer to another call's resource.
        self._handles: dict[int, bytes | Response | LineReader | WebSocket] = {}

    def create_handle(self, resource: bytes | Response | LineReader | WebSocket) -> int:
        """Stores `resource` and returns its handle."""
        self._handles[self._next_handle] = resource
        self._next_handle += 1
        return self._next_handle - 1

    def resolve_content(self, content: Content, attachment: IncomingAttachment) -> bytes | Response:
        """Returns what `content` refers to, by handle or in `attachment`. Raises InvalidArgumentError."""
        return attachment.read_content(content) if content.handle is None else self._get_data(content.handle)

    def close(self) -> None:
        """Releases all handles and closes all connections."""
        self._handles.clear()
        self.text_input = self.audio_input = None
        self._client.close()

    async def fetch(self, arguments: FetchArguments, attachment: IncomingAttachment) -> OperationResult:
        """Sends a request. Returns the status, the headers and the body in `arguments.response_encoding`."""
        with BodyBuilder(attachment, self._get_data, self._budget) as builder:
            response = await self._client.send(await builder.build_request(arguments))
        metadata = await self._build_metadata(response)
        if arguments.response_encoding == "utf8":
            return OperationResult(metadata, await self._pack_body_text(response))
        self._hold_handle(response)
        if arguments.response_encoding == "lines":
            return OperationResult({**metadata, "stream": self.create_handle(response.create_line_reader())})
        body = pack_bytes(await response.read()) if arguments.response_encoding == "base64" else NO_ATTACHMENT
        return OperationResult({**metadata, "handle": self.create_handle(response)}, body)

    async def poll(self, arguments: PollArguments, _: IncomingAttachment) -> OperationResult:
        """Returns the last response of a poll. `isUnparsed` tells that its field was not examined."""
        response = await self._poller.poll(arguments)
        metadata = await self._build_metadata(response)
        metadata["isUnparsed"] = response.ok and len(await response.read()) > MAX_PARSED_BYTES
        return OperationResult(metadata, await self._pack_body_text(response))

    async def read_lines(self, arguments: StreamArguments, _: IncomingAttachment) -> OperationResult:
        """Returns the next complete lines of `arguments.stream`, or `done` at its end."""
        lines = self._handles.get(arguments.stream)
        if not isinstance(lines, LineReader):
            raise InvalidArgumentError(f"stream {arguments.stream} is not a line reader of this call")
        batch = await lines.read_batch()
        return OperationResult({"done": batch is None}, await self._pack_message(batch or b"", is_text=True))

    async def connect(self, arguments: ConnectArguments, _: IncomingAttachment) -> OperationResult:
        """Opens a WebSocket. Returns the handshake's status and headers, and a handle if it succeeded."""
        request = PluginRequest(
            "GET", arguments.url, arguments.headers, is_websocket=True, is_prewarmed=arguments.prewarm
        )
        connection = await self._client.connect(request)
        if isinstance(connection, Response):
            metadata = await self._build_metadata(connection)
            connection.close()
            connection.release_body()
            return OperationResult(metadata)
        self._hold_handle(connection)
        handle = self.create_handle(connection)
        return OperationResult({"status": connection.status, "headers": connection.headers, "stream": handle})

    async def send_message(self, arguments: SendArguments, attachment: IncomingAttachment) -> OperationResult:
        """Sends `arguments.message` on the WebSocket `arguments.stream`."""
        with BodyBuilder(attachment, self._get_data, self._budget) as builder:
            # Messages are sent in the order of the plugin's calls, however long each takes to prepare.
            async with self._send_locks.setdefault(arguments.stream, asyncio.Lock()):
                data = await builder.read_content(arguments.message)
                for part in builder.plugin_bytes:
                    await self._client.placeholders.reject_placeholder_in_bytes("a WebSocket message", part)
                await self._get_socket(arguments).send(data, is_text=arguments.message.encoding == "utf8")
        return OperationResult({})

    async def receive_message(self, arguments: StreamArguments, _: IncomingAttachment) -> OperationResult:
        """Returns the next messages of the WebSocket `arguments.stream`, or its close code and reason."""
        messages = await self._get_socket(arguments).receive()
        if isinstance(messages, CloseFrame):
            return OperationResult({"closeCode": messages.code, "closeReason": messages.reason})
        if len(messages) > 1:
            attachment = self._hold_until_sent(packed := pack_messages(messages), packed.length)
        else:
            attachment = await self._pack_message(messages[0][0], is_text=messages[0][1])
        return OperationResult({"textFlags": [is_text for _, is_text in messages]}, attachment)

    async def close_stream(self, arguments: StreamArguments, _: IncomingAttachment) -> OperationResult:
        """Closes the line reader or WebSocket `arguments.stream`."""
        stream = self._handles.get(arguments.stream)
        if isinstance(stream, LineReader):
            stream.close()
        else:
            async with self._send_locks.setdefault(arguments.stream, asyncio.Lock()):
                await self._get_socket(arguments).send_close_frame()
        return OperationResult({})

    async def sleep(self, arguments: SleepArguments, _: IncomingAttachment) -> OperationResult:
        """Waits for `arguments.milliseconds`."""
        await asyncio.sleep(arguments.milliseconds / 1000)
        return OperationResult({})

    async def read_text(self, _arguments: Schema, _: IncomingAttachment) -> OperationResult:
        """Returns the next sentence of `speakStream`, or no `part` at the end."""
        if not self.text_input:
            raise InvalidArgumentError("there is no text input outside speakStream")
        async with self._input_lock:
            return OperationResult({"part": await self.text_input()})

    async def read_audio(self, _arguments: Schema, _: IncomingAttachment) -> OperationResult:
        """Returns a handle to the next live audio, or none at the end. The oldest of those handles expire."""
        async with self._input_lock:
            pcm = await self._get_audio_input().read_pcm()
        if not pcm:
            return OperationResult({})
        while self._live_handle_bytes > _MAX_LIVE_HANDLE_BYTES:
            handle, size = self._live_handles.popleft()
            self._live_handle_bytes -= size
            del self._handles[handle]
        handle, size = self.create_handle(pcm), len(pcm)
        self._live_handles.append((handle, size))
        self._live_handle_bytes += size
        return OperationResult({"handle": handle, "byteLength": size})

    async def pipe_audio(self, arguments: PipeArguments, _: IncomingAttachment) -> OperationResult:
        """Forwards the live audio to the WebSocket `arguments.stream` until it ends."""
        socket, audio = self._get_socket(arguments), self._get_audio_input()
        pipe = AudioPipe(socket, arguments, audio.sample_rate)
        for text in (arguments.prefix, arguments.suffix, arguments.utterance_end_message, arguments.keep_alive_message):
            self._client.placeholders.reject_placeholder("a socket's message", text or "")
        async with self._input_lock:
            await pipe.forward_audio(audio)
        return OperationResult({"seconds": pipe.byte_count / 2 / audio.sample_rate, "utterances": pipe.utterance_count})

    def _hold_handle(self, resource: Response | WebSocket) -> None:
        """A handle lasts as long as the invocation, so a live one must not accumulate them uncounted."""
        self._budget.hold_bytes(_HANDLE_BYTES + sum(map(len, resource.headers.values())))

    async def _pack_body_text(self, response: Response) -> OutgoingAttachment:
        text = await response.read(as_text=True)
        start = len(BYTE_ORDER_MARK) if text.startswith(BYTE_ORDER_MARK) else 0
        return call_when_sent(await pack_large_text(text, start), response.release_body)

    async def _pack_message(self, data: bytes, *, is_text: bool) -> OutgoingAttachment:
        return self._hold_until_sent(await pack_large_text(data) if is_text else pack_bytes(data), len(data))

    def _hold_until_sent(self, attachment: OutgoingAttachment, size: int) -> OutgoingAttachment:
        # The channel copies a small attachment at once, so its reservation would end as it began.
        if attachment.length < _SMALL_ATTACHMENT_BYTES:
            return attachment
        self._budget.hold_bytes(size)
        return call_when_sent(attachment, lambda: self._budget.release_bytes(size))

    def _get_audio_input(self) -> AudioInput:
        if not self.audio_input:
            raise InvalidArgumentError("there is no audio input outside transcribeStream")
        return self.audio_input

    def _get_data(self, handle: int) -> bytes | Response:
        resource = self._handles.get(handle)
        if not isinstance(resource, bytes | Response):
            raise InvalidArgumentError(f"handle {handle} is not a data handle of this call")
        return resource

    def _get_socket(self, arguments: StreamArguments | PipeArguments) -> WebSocket:
        socket = self._handles.get(arguments.stream)
        if not isinstance(socket, WebSocket):
            raise InvalidArgumentError(f"stream {arguments.stream} is not an open socket of this call")
        return socket

    async def _build_metadata(self, response: Response) -> dict[str, Any]:
        metadata: dict[str, Any] = {"status": response.status, "headers": response.headers}
        if not response.ok:
            metadata["errorText"] = (await response.read())[:_ERROR_TEXT_BYTES].decode("utf-8-sig", errors="replace")
        return metadata


OPERATIONS: dict[str, tuple[type[Schema], Callable[[HostApi, Any, IncomingAttachment], Awaitable[OperationResult]]]] = {
    "fetch": (FetchArguments, HostApi.fetch),
    "poll": (PollArguments, HostApi.poll),
    "lines": (StreamArguments, HostApi.read_lines),
    "connect": (ConnectArguments, HostApi.connect),
    "send": (SendArguments, HostApi.send_message),
    "receive": (StreamArguments, HostApi.receive_message),
    "closeStream": (StreamArguments, HostApi.close_stream),
    "pipe": (PipeArguments, HostApi.pipe_audio),
    "readAudio": (ClosedSchema, HostApi.read_audio),
    "readText": (ClosedSchema, HostApi.read_text),
    "sleep": (SleepArguments, HostApi.sleep),
}
