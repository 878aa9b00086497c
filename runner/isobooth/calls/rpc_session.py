"""The RPC protocol with one worker. Everything that the worker sends is untrusted."""

import asyncio
import json
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from pydantic import ValidationError

from isobooth.calls.messages import (
    FailedMessage,
    FinalMessage,
    IgnoredOptionMessage,
    LogMessage,
    NotificationMessage,
    ReadHandleMessage,
    RequestMessage,
    ReturnedMessage,
    SettingReadMessage,
    ThrownMessage,
)
from isobooth.sandbox.channel import Channel
from isobooth.sandbox.frames import Frame, FrameDecoder, create_protocol_error
from isobooth.sandbox.stacks import MAX_MESSAGE_LENGTH
from isobooth_bridge.attachments import NO_ATTACHMENT, Content, IncomingAttachment, OutgoingAttachment, pack_bytes
from isobooth_bridge.auth.redaction import SecretRedactor
from isobooth_bridge.budget import Budget, HeldBuffer
from isobooth_bridge.errors import BridgeError, EgressDeniedError, InvalidArgumentError, NetworkError
from isobooth_bridge.host import OPERATIONS, HostApi
from isobooth_bridge.limits import KIB
from isobooth_bridge.schemas import Schema, format_validation_error

MAX_IN_FLIGHT = 128
# The bridge errors that a plugin can catch. Any other error ends the invocation.
_JAVASCRIPT_ERROR_NAMES: dict[type[BaseException], str] = {
    EgressDeniedError: "EgressError",
    NetworkError: "NetworkError",
    InvalidArgumentError: "TypeError",
}

type MessageTable = dict[str, type[Schema]]

# What a worker may send in each state. A microtask can still log, throw or use `host` after the method has returned.
_IDLE: MessageTable = {"log": LogMessage, "read": SettingReadMessage, "threw": ThrownMessage}
_IDLE |= dict.fromkeys(OPERATIONS, RequestMessage)
_RUNNING: MessageTable = _IDLE | {"returned": ReturnedMessage, "failed": FailedMessage}
_RUNNING |= {"unsendable": ThrownMessage, "stalled": ThrownMessage, "ignoreOption": IgnoredOptionMessage}
_MESSAGES_BY_STATE: dict[str, MessageTable] = {
    "idle": _IDLE,
    "voices": _RUNNING,
    "speak": _RUNNING | {"emit": RequestMessage},
    "speakStream": _RUNNING | {"emit": RequestMessage},
    "transcribeStream": _RUNNING | {"emit": RequestMessage},
    "transcribe": _RUNNING | {"readHandle": ReadHandleMessage},
}


class WorkerExitedError(Exception):
    """The worker closed its socket. The kernel has the cause."""


class Output(NamedTuple):
    """An emitted chunk or the method's final message, with the bytes that came beside it."""

    message: RequestMessage | FinalMessage
    attachment: IncomingAttachment


class RpcSession:
    """Runs `host` operations itself. Notifications go to `on_notification`, and fatal errors to `on_error`."""

    def __init__(
        self,
        channel: Channel,
        host: HostApi,
        budget: Budget,
        redactor: SecretRedactor,
        on_notification: Callable[[NotificationMessage], None],
        on_error: Callable[[BaseException], None],
    ) -> None:
        self._channel: Channel | None = channel
        self._host = host
        self._budget = budget
        self._redactor = redactor
        self._on_notification = on_notification
        self._on_error = on_error
        self._state = "idle"
        self._outputs: deque[Output] = deque()
        self._output_ready = asyncio.Event()
        self._operations: set[asyncio.Task[None]] = set()
        self._held_outputs = HeldBuffer(budget)
        self._last_id = 0
        self._in_flight_count = 0
        self.operation_errors: dict[int, tuple[type[BridgeError], str]] = {}
        """By request id: the type and redacted message of each error that the plugin was given."""
        base64_body_bytes = budget.limits.body_bytes * 4 // 3 + KIB
        channel.listen(FrameDecoder(base64_body_bytes), self._handle_frame, self._handle_disconnect)

    def start_method(self, method: str, fields: dict[str, Any]) -> None:
        self._state = method
        self._send({"op": method, **fields})

    async def receive_output(self) -> Output:
        # The previous output has been processed.
        self._held_outputs.resize(sum(output.attachment.size for output in self._outputs))
        while not self._outputs:
            self._output_ready.clear()
            await self._output_ready.wait()
        return self._outputs.popleft()

    def respond(self, request_id: int, body: dict[str, Any], attachment: OutgoingAttachment = NO_ATTACHMENT) -> None:
        self._in_flight_count -= 1
        self._send({"id": request_id, **body}, attachment)

    def renew_limits(self) -> None:
        """Forgets the errors of past requests, except the first denial, so that a live session stays bounded."""
        denials = [entry for entry in self.operation_errors.items() if entry[1][0] is EgressDeniedError]
        self.operation_errors = dict(denials[:1] + list(self.operation_errors.items())[-MAX_IN_FLIGHT:])

    def close(self) -> None:
        if self._channel:
            self._channel.stop_listening()
            self._channel = None
        for task in self._operations:
            task.cancel()

    def _send(self, message: dict[str, Any], attachment: OutgoingAttachment = NO_ATTACHMENT) -> None:
        if self._channel:
            self._channel.send(json.dumps(message).encode(), attachment)

    def _handle_disconnect(self, error: BaseException | None) -> None:
        if error or self._state != "idle":
            self._on_error(error or WorkerExitedError())

    def _handle_frame(self, frame: Frame) -> None:
        try:
            self._budget.count_bytes(len(frame.attachment))
            self._dispatch(self._parse_message(frame.message), IncomingAttachment(frame.attachment))
        except Exception as error:
            self._on_error(error)

    def _parse_message(self, fields: dict[str, Any]) -> Schema:
        op = fields.get("op")
        if not isinstance(op, str) or not (schema := _MESSAGES_BY_STATE[self._state].get(op)):
            raise create_protocol_error(f"unexpected message op={op!r:.40} in state {self._state!r}")
        try:
            return schema.model_validate(fields)
        except ValidationError as error:
            raise create_protocol_error(f"invalid message {format_validation_error(error, op)}") from None

    def _dispatch(self, message: Schema, attachment: IncomingAttachment) -> None:
        match message:
            case LogMessage() | SettingReadMessage() | IgnoredOptionMessage():
                self._on_notification(message)
            case ReadHandleMessage():
                self._send_handle(message.handle, attachment)
            case RequestMessage():
                self._register_request(message.id)
                if message.op == "emit":
                    self._queue_output(Output(message, attachment))
                else:
                    task = asyncio.create_task(self._run_operation(message, attachment))
                    self._operations.add(task)
                    task.add_done_callback(self._operations.discard)
            case ReturnedMessage() | FailedMessage() | ThrownMessage():
                self._state = "idle"
                self._queue_output(Output(message, attachment))

    def _queue_output(self, output: Output) -> None:
        self._held_outputs.resize(self._held_outputs.size + output.attachment.size)
        self._outputs.append(output)
        self._output_ready.set()

    def _register_request(self, request_id: int) -> None:
        if request_id <= self._last_id:
            raise create_protocol_error(f"request id={request_id} is not above the previous id={self._last_id}")
        if self._in_flight_count >= MAX_IN_FLIGHT:
            raise create_protocol_error(f"more than {MAX_IN_FLIGHT} requests are in flight")
        self._in_flight_count += 1
        self._last_id = request_id

    def _send_handle(self, handle: int, attachment: IncomingAttachment) -> None:
        data = self._host.resolve_content(Content(handle=handle), attachment)
        if not isinstance(data, bytes) or not self._channel:
            raise create_protocol_error(f"handle {handle} is not the request's audio")
        self._budget.count_bytes(len(data))
        self._channel.send(b"", pack_bytes(data))

    async def _run_operation(self, request: RequestMessage, attachment: IncomingAttachment) -> None:
        schema, operation = OPERATIONS[request.op]
        try:
            try:
                arguments = schema.model_validate(request.args)
            except ValidationError as error:
                raise InvalidArgumentError(format_validation_error(error, request.op)) from None
            result = await operation(self._host, arguments, attachment)
            self.respond(request.id, {"value": result.value}, result.attachment)
        except (EgressDeniedError, NetworkError, InvalidArgumentError) as error:
            message = self._redactor.redact_message(str(error), MAX_MESSAGE_LENGTH)
            self.operation_errors[request.id] = type(error), message
            self.respond(request.id, {"error": {"name": _JAVASCRIPT_ERROR_NAMES[type(error)], "message": message}})
        except Exception as error:
            self._on_error(error)
