"""The host's side of the media worker. The worker parses untrusted files, so all that it sends is untrusted too."""

import asyncio
import json
import resource
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from typing import Annotated, Any, Literal, Protocol

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from isobooth.audio.formats import InvalidAudioError
from isobooth.audio.wav import SAMPLE_BYTES
from isobooth.bundling import Bundle
from isobooth.errors import LoadError, PluginError, Reason
from isobooth.sandbox.filters import compile_filters
from isobooth.sandbox.fork_server import SandboxSpec
from isobooth.sandbox.frames import Frame, FrameDecoder
from isobooth.sandbox.monitor import WorkerOwner, WorkerReservation
from isobooth.sandbox.processes import ProcessGroup
from isobooth.sandbox.supervisor import Supervisor
from isobooth_bridge.attachments import OutgoingAttachment
from isobooth_bridge.errors import OverloadError
from isobooth_bridge.limits import KIB, MIB, Limits
from isobooth_bridge.schemas import ClosedSchema

MEDIA_GUEST_MODULE = "isobooth.media.guest.main"
IDLE_SECONDS = 60
RESPONSE_TIMEOUT_SECONDS = 60
MAX_CHUNK_BYTES = 256 * KIB
BASE_CPU_SECONDS = 3
BASE_MEMORY_BYTES = 48 * MIB
# Each job lowers these in proportion to its input. The resource budget, not a slot count, limits concurrency.
_MAX_LIMITS = Limits(cpu_seconds=3600, memory_bytes=384 * MIB, concurrent_calls=1 << 20)
# Far below the slowest decoder's speed.
_INPUT_BYTES_PER_CPU_SECOND = 128 * KIB
_AUDIO_SECONDS_PER_CPU_SECOND = 20
_ERROR_MESSAGES = {
    "unreadable": "its container is unknown, damaged or truncated",
    "noAudioTrack": "it has no audio track",
    "unsupportedCodec": "its audio codec is not supported",
    "damaged": "its audio data is damaged",
}


class JobRunner(Protocol):
    """Runs CPU-heavy `job` off the event loop, in the turn of `account`."""

    def __call__[T](self, account: Any, job: Callable[[], T], /) -> Awaitable[T]: ...


class ReservationProtocol(WorkerReservation, Protocol):
    def create_sibling(self) -> ReservationProtocol: ...


class ReadMessage(ClosedSchema):
    """Asks for a range of the job's file."""

    op: Literal["read"]
    offset: Annotated[int, Field(ge=0)]
    length: Annotated[int, Field(gt=0, le=MAX_CHUNK_BYTES)]


class SignalMessage(ClosedSchema):
    """`next` asks for the next chunk of a stream, `audio` carries PCM, and `decoded` ends the job."""

    op: Literal["next", "audio", "decoded"]


class MeasuredMessage(ClosedSchema):
    op: Literal["measured"]
    seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)]
    sample_rate: int
    media_type: Literal["audio/mpeg", "audio/mp4", "audio/ogg", "audio/webm", "audio/flac"] | None


class ErrorCodeMessage(ClosedSchema):
    """Has a code and no text, so that a worker can't write into the caller's error."""

    op: Literal["failed"]
    code: Literal["unreadable", "noAudioTrack", "unsupportedCodec", "damaged"]


type WorkerMessage = ReadMessage | SignalMessage | MeasuredMessage

_MESSAGE_ADAPTER: TypeAdapter[WorkerMessage | ErrorCodeMessage] = TypeAdapter(
    Annotated[ReadMessage | SignalMessage | MeasuredMessage | ErrorCodeMessage, Field(discriminator="op")],
    config=ConfigDict(defer_build=True),
)


def compute_cpu_limit(input_bytes: int, audio_seconds: float) -> float:
    """Returns the CPU seconds allowed for `input_bytes` that decode to `audio_seconds`."""
    seconds = input_bytes / _INPUT_BYTES_PER_CPU_SECOND + audio_seconds / _AUDIO_SECONDS_PER_CPU_SECOND
    return min(BASE_CPU_SECONDS + seconds, _MAX_LIMITS.cpu_seconds)


def compute_memory_limit(input_bytes: int) -> int:
    """Returns the memory allowed for a file of `input_bytes`, whose index and cover art a demuxer holds."""
    return min(BASE_MEMORY_BYTES + input_bytes // 4, _MAX_LIMITS.memory_bytes)


def create_violation_error(violation: str) -> InvalidAudioError:
    return InvalidAudioError(f"the media worker violated the protocol: {violation}")


class MediaJob:
    """One worker, in lockstep with the host. An exchange raises InvalidAudioError or OverloadError."""

    def __init__(self) -> None:
        self._exit_stack = ExitStack()
        self._cpu_seconds = self._memory_bytes = 0
        self._overload_error: OverloadError | None = None

    async def lease_worker(self, supervisor: Supervisor, reservation: ReservationProtocol) -> None:
        """Charges the worker to `reservation` until `close`. Raises OverloadError if it does not fit."""
        await supervisor.acquire_slot()
        self._exit_stack.callback(supervisor.release_slot)
        try:
            self._lease = await supervisor.lease_worker(WorkerOwner(reservation.create_sibling(), self._abort))
        except PluginError as error:
            raise LoadError(f"the media worker failed to start (reason={error.reason.value})") from error
        self._exit_stack.callback(self._lease.release)

    def close(self) -> None:
        """Kills the worker, and releases its resources."""
        self._exit_stack.close()

    def get_cpu_seconds(self) -> float:
        return self._lease.process.get_cpu_seconds()

    def set_cpu_limit(self, seconds: float) -> None:
        """Sets the worker's total CPU time. The seccomp filter keeps it from raising a limit or handling SIGXCPU."""
        if (whole_seconds := int(seconds)) != self._cpu_seconds:
            self._cpu_seconds = whole_seconds
            self._change_soft_limit(resource.RLIMIT_CPU, lambda _: whole_seconds)

    def lower_memory_limit(self, memory_bytes: int) -> None:
        """Call it once. The fork server's limit is what it had mapped, plus the largest job's memory."""
        self._memory_bytes = memory_bytes
        self._change_soft_limit(resource.RLIMIT_AS, lambda limit: limit - _MAX_LIMITS.memory_bytes + memory_bytes)

    async def start(self, request: dict[str, Any]) -> tuple[WorkerMessage, bytes]:
        """Sends the job's `request`, and returns the worker's first message and its PCM."""
        self._lease.channel.send(json.dumps(request).encode())
        return await self._receive_message()

    async def respond(self, data: bytes = b"") -> tuple[WorkerMessage, bytes]:
        """Answers the previous message with `data`, and returns the next one and its PCM."""
        self._lease.channel.send(b"", OutgoingAttachment(len(data), [data]))
        return await self._receive_message()

    def _abort(self, error: OverloadError) -> None:
        self._overload_error = error
        self._lease.process.kill()

    def _change_soft_limit(self, limit_id: int, get_new_limit: Callable[[int], int]) -> None:
        # A worker that has died is reported by the next exchange.
        if sys.platform == "linux" and not (process := self._lease.process).check_reaped():
            with suppress(ProcessLookupError):
                soft_limit, hard_limit = resource.prlimit(process.pid, limit_id)
                resource.prlimit(process.pid, limit_id, (get_new_limit(soft_limit), hard_limit))

    async def _receive_message(self) -> tuple[WorkerMessage, bytes]:
        frame = await self._receive_frame()
        try:
            message = _MESSAGE_ADAPTER.validate_python(frame.message)
        except ValidationError:
            raise create_violation_error("a message does not match its schema") from None
        if isinstance(message, ErrorCodeMessage):
            raise InvalidAudioError(_ERROR_MESSAGES[message.code])
        if bool(frame.attachment) != (message.op == "audio") or len(frame.attachment) % SAMPLE_BYTES:
            raise create_violation_error(f"op={message.op!r} has an attachment of {len(frame.attachment)} bytes")
        return message, frame.attachment

    async def _receive_frame(self) -> Frame:
        channel = self._lease.channel
        outcome: asyncio.Future[Frame | PluginError | None] = asyncio.get_running_loop().create_future()

        def set_outcome(result: Frame | PluginError | None) -> None:
            channel.stop_listening()
            if not outcome.done():
                outcome.set_result(result)

        channel.listen(FrameDecoder(MAX_CHUNK_BYTES), set_outcome, set_outcome)
        try:
            async with asyncio.timeout(RESPONSE_TIMEOUT_SECONDS):
                frame = await outcome
        except TimeoutError:
            # A worker that has had little CPU time is starved, and its file is not at fault.
            error_type = OverloadError if self.get_cpu_seconds() < RESPONSE_TIMEOUT_SECONDS / 2 else InvalidAudioError
            raise error_type(f"the media worker sent nothing for {RESPONSE_TIMEOUT_SECONDS:g} s") from None
        if isinstance(frame, PluginError):
            raise create_violation_error("a frame is malformed or oversized")
        if frame is None:
            raise self._overload_error or await self._wait_for_exit_error()
        return frame

    async def _wait_for_exit_error(self) -> InvalidAudioError:
        error = await self._lease.process.wait_for_exit_error(Limits(cpu_seconds=self._cpu_seconds))
        if error.reason is Reason.MEMORY:
            return InvalidAudioError(f"decoding it needs more than {self._memory_bytes:,} bytes of memory")
        if error.reason is Reason.CPU:
            return InvalidAudioError(f"decoding it takes more than {self._cpu_seconds} s of CPU")
        return InvalidAudioError("the media worker crashed while reading it")


class MediaWorkers:
    """The media fork server of one event loop, started on first use. `on_start` receives its process groups."""

    def __init__(self, is_confined: bool, on_start: Callable[[ProcessGroup], None], program: str) -> None:
        self._is_confined = is_confined
        self._on_start = on_start
        self._program = program
        self._supervisor: Supervisor | None = None

    async def start_job(self, reservation: ReservationProtocol, cpu_seconds: float, memory_bytes: int) -> MediaJob:
        """Leases a fresh worker with these limits. The job's `close` stops it."""
        job = MediaJob()
        try:
            await job.lease_worker(self._supervisor or await self._create_supervisor(), reservation)
            job.set_cpu_limit(cpu_seconds)
            job.lower_memory_limit(memory_bytes)
        except BaseException:
            job.close()
            raise
        return job

    def evict_idle(self) -> None:
        """Stops a fork server that has had no job for `IDLE_SECONDS`, or that has stopped forking."""
        if supervisor := self._supervisor:
            if not supervisor.call_count and time.monotonic() - supervisor.last_used >= IDLE_SECONDS:
                supervisor.stop_pool()
            supervisor.check_health()

    def stop(self) -> None:
        """Stops the fork server and its spare workers."""
        if self._supervisor:
            self._supervisor.stop_pool()

    async def _create_supervisor(self) -> Supervisor:
        filters = await asyncio.to_thread(compile_filters) if self._is_confined else None
        spec = SandboxSpec(Bundle(""), _MAX_LIMITS, filters, self._program)
        self._supervisor = self._supervisor or Supervisor(spec, self._on_start)
        return self._supervisor
