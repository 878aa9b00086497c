"""Live transcription in the protocol of OpenAI's Realtime API."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, NoReturn

import pybase64
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field

from isobooth import AsyncTranscriptStream, TranscriptEvent
from isobooth.audio.decoding import SampleStream
from isobooth.audio.formats import SampleEncoding, SampleFormat
from isobooth.audio.wav import SAMPLE_BYTES
from isobooth.errors import InvalidRequest, IsoboothError
from isobooth.service.authentication import authenticate_request
from isobooth.service.disconnect import run_with_watchers
from isobooth.service.errors import ServiceError, describe_error, validate_input
from isobooth.service.openai.schemas import (
    LenientRequestBody,
    TranscriptionHints,
    format_ignored_names,
)
from isobooth.service.openai.transcripts import build_duration_usage, build_language_fields
from isobooth.service.state import run_cpu_job
from isobooth.service.websocket_session import WebSocketSession

_TRANSCRIPTION_EVENT = "conversation.item.input_audio_transcription"
_G711_RATE = 8000
_G711_ENCODINGS = {"audio/pcmu": SampleEncoding.MU_LAW, "audio/pcma": SampleEncoding.A_LAW}

type _Command = bytes | Literal["commit", "clear", "restart"]


class _AudioFormat(BaseModel):
    type: Literal["audio/pcm", "audio/pcmu", "audio/pcma"] = "audio/pcm"
    rate: int = Field(default=24_000, ge=8000, le=48_000)

    @property
    def sample_rate(self) -> int:
        return self.rate if self.type == "audio/pcm" else _G711_RATE


class _Transcription(TranscriptionHints):
    model: str | None = None


_HINT_FIELDS = set(_Transcription.model_fields)


class _AudioInput(LenientRequestBody):
    format: _AudioFormat = _AudioFormat()
    transcription: _Transcription = _Transcription()
    turn_detection: dict[str, Any] | None = Field(default={"type": "server_vad"})


class _SessionAudio(BaseModel):
    input: dict[str, Any] = {}


class _SessionUpdate(LenientRequestBody):
    type: Literal["transcription"] = "transcription"
    audio: _SessionAudio = _SessionAudio()


@dataclass(slots=True)
class _Item:
    """One turn. `sent_text` is the concatenation of its deltas."""

    id: str = field(default_factory=lambda: _create_id("item"))
    sent_text: str = ""
    is_started: bool = False


class _BufferClearedError(Exception):
    """The client discarded the audio of the call in progress."""


class _DrainStartedError(Exception):
    """The server is shutting down."""


@dataclass(slots=True)
class _CallState:
    detects_turns: bool
    start_seconds: float
    """The offset of the call's audio in the session's."""
    is_committed: bool = False
    cleared: asyncio.Event = field(default_factory=asyncio.Event)

    async def watch_clear(self) -> NoReturn:
        await self.cleared.wait()
        raise _BufferClearedError


class RealtimeTranscriber:
    """A transcription session. A call starts with the first audio, and ends at a commit or a clear.

    With turn detection, each final result of the call is an item. Without it, the whole call is one item.
    Raises `InvalidRequest` unless `query` has `intent=transcription`.
    """

    def __init__(self, query: Mapping[str, str]) -> None:
        if query.get("intent") != "transcription":
            raise InvalidRequest("only transcription sessions are supported: connect with ?intent=transcription")
        self._input = _AudioInput(transcription=_Transcription(model=query.get("model")))
        self._session_id = _create_id("sess")
        self._ignored_names: list[str] = []
        self._item = _Item()
        self._previous_item_id: str | None = None
        self._has_received_message = False
        self._audio_seconds = 0.0

    async def run(self, session: WebSocketSession) -> None:
        """Serves `session` until the client disconnects, a call fails, or the server drains."""
        self._session = session
        await self._send_session("session.created")
        with suppress(_DrainStartedError):
            while True:
                match await run_with_watchers(self._receive_command(), self._watch_drain()):
                    case bytes() as pcm:
                        await self._run_call(pcm)
                    case "commit":
                        message = "the audio buffer is empty: send input_audio_buffer.append before a commit"
                        await self._send_error(ServiceError(400, "input_audio_buffer_commit_empty", message), None)
                    case "clear":
                        await self._send_event("input_audio_buffer.cleared")

    async def _watch_drain(self) -> NoReturn:
        await self._session.context.drain_started.wait()
        raise _DrainStartedError

    async def _run_call(self, first_pcm: bytes) -> None:
        session, settings = self._session, self._input
        if not (model := settings.transcription.model):
            raise InvalidRequest("no model: send session.update with session.audio.input.transcription.model first")
        await authenticate_request(session.service.calls, session.websocket.scope)
        call = _CallState(settings.turn_detection is not None, self._audio_seconds)
        try:
            async with session.service.calls.transcribe_stream(
                model,
                self._generate_frames(first_pcm, call),
                sample_rate=settings.format.sample_rate,
                account=session.context.caller,
                **settings.transcription.to_options(),
            ) as stream:
                await run_with_watchers(self._forward_results(stream, call), call.watch_clear())
        except _BufferClearedError:
            self._item = _Item()
            await self._send_event("input_audio_buffer.cleared")
        except IsoboothError as error:
            await self._send_item_event("failed", error=describe_error(error).detail)
            raise

    async def _generate_frames(self, first_pcm: bytes, call: _CallState) -> AsyncIterator[bytes]:
        bytes_per_second = self._input.format.sample_rate * SAMPLE_BYTES
        command: _Command = first_pcm
        while isinstance(command, bytes):
            self._audio_seconds += len(command) / bytes_per_second
            yield command
            command = await self._receive_command()
        call.is_committed = command == "commit"
        if command == "clear":
            call.cleared.set()
            # Ending the input would send the discarded audio to the vendor.
            await asyncio.Future()
        if not call.detects_turns:
            await self._send_committed()

    async def _forward_results(self, stream: AsyncTranscriptStream, call: _CallState) -> None:
        is_commit_answered = False
        final_text = ""
        async for event in stream:
            if not call.detects_turns:
                text = f"{final_text} {event.text.strip()}".strip()
                final_text = text if event.is_final else final_text
                await self._send_delta(text)
            elif event.text.strip() or self._item.is_started:
                await self._forward_turn_result(event, call.start_seconds)
                is_commit_answered |= call.is_committed and event.is_final
        if not call.detects_turns:
            transcript = stream.transcript
            await self._complete_item(transcript.text, transcript.billed_seconds, transcript.language)
        elif self._item.is_started or (call.is_committed and not is_commit_answered):
            await self._send_committed()
            await self._complete_item("", 0, None)

    async def _forward_turn_result(self, event: TranscriptEvent, offset_seconds: float) -> None:
        if not self._item.is_started:
            self._item.is_started = True
            start_ms = round(1000 * (offset_seconds + event.start_seconds))
            await self._send_event("input_audio_buffer.speech_started", item_id=self._item.id, audio_start_ms=start_ms)
        if event.is_final:
            end_ms = round(1000 * (offset_seconds + event.end_seconds))
            await self._send_event("input_audio_buffer.speech_stopped", item_id=self._item.id, audio_end_ms=end_ms)
            await self._send_committed()
        await self._send_delta(event.text.strip())
        if event.is_final:
            await self._complete_item(event.text.strip(), event.end_seconds - event.start_seconds, event.language)

    async def _send_delta(self, text: str) -> None:
        """A delta cannot retract text, so after a revision only the words beyond those already sent follow."""
        sent_text = self._item.sent_text
        if text.startswith(sent_text):
            delta = text[len(sent_text) :]
        else:
            delta = "".join(f" {word}" for word in text.split()[len(sent_text.split()) :])
        if delta:
            self._item.sent_text += delta
            await self._send_item_event("delta", delta=delta)

    async def _send_committed(self) -> None:
        ids = {"item_id": self._item.id, "previous_item_id": self._previous_item_id}
        await self._send_event("input_audio_buffer.committed", **ids)

    async def _complete_item(self, text: str, seconds: float, language: str | None) -> None:
        usage = build_duration_usage(seconds)
        await self._send_item_event("completed", transcript=text, usage=usage, **build_language_fields(language))
        self._previous_item_id, self._item = self._item.id, _Item()

    async def _receive_command(self) -> _Command:
        """Answers an invalid event with an error, which leaves the session open."""
        while True:
            event_id = None
            try:
                is_first, self._has_received_message = not self._has_received_message, True
                event = await self._session.receive_message(is_first=is_first)
                if isinstance(event, bytes):
                    raise InvalidRequest("binary messages are not supported: send input_audio_buffer.append")
                event_id = event.get("event_id")
                if command := await self._handle_event(event):
                    return command
            except (InvalidRequest, RequestValidationError) as error:
                await self._send_error(error, event_id if isinstance(event_id, str) else None)

    async def _handle_event(self, event: dict[str, Any]) -> _Command | None:
        match event.get("type"):
            case "input_audio_buffer.append":
                return await self._decode_audio(event.get("audio"))
            case "input_audio_buffer.commit":
                return "commit"
            case "input_audio_buffer.clear":
                return "clear"
            case "session.update":
                return await self._update_session(validate_input(_SessionUpdate, event.get("session", {})))
        raise InvalidRequest(
            f"unsupported event type={event.get('type')!r:.60}: "
            "expected session.update, or input_audio_buffer.append, .commit or .clear"
        )

    async def _decode_audio(self, text: Any) -> bytes:
        try:
            data = pybase64.b64decode(text, validate=True)
        except ValueError, TypeError:
            raise InvalidRequest("audio must be a base64 string") from None
        if encoding := _G711_ENCODINGS.get(self._input.format.type):
            decoder = SampleStream(SampleFormat(_G711_RATE, sample_bytes=1, encoding=encoding), _G711_RATE)
            return await run_cpu_job(self._session.websocket, decoder.feed, data)
        return data

    async def _update_session(self, update: _SessionUpdate) -> Literal["restart"] | None:
        """Returns "restart" if a call in progress cannot continue with the new settings."""
        previous, changes = self._input, update.audio.input
        if isinstance(transcription := changes.get("transcription"), dict):
            changes["transcription"] = previous.transcription.model_dump(include=_HINT_FIELDS) | transcription
        settings = validate_input(_AudioInput, previous.model_dump(include=set(_AudioInput.model_fields)) | changes)
        if (model := settings.transcription.model) and model != previous.transcription.model:
            await self._session.service.calls.prewarm(model, account=self._session.context.caller)
        self._input = settings
        parts = (update, settings, settings.transcription)
        self._ignored_names = [name for part in parts for name in part.list_ignored_fields()]
        self._ignored_names += [name for name in settings.turn_detection or () if name != "type"]
        await self._send_session("session.updated")
        return None if _get_call_settings(settings) == _get_call_settings(previous) else "restart"

    async def _send_session(self, event_type: str) -> None:
        settings = self._input
        audio_input = {
            "format": settings.format.model_dump(exclude=None if settings.format.type == "audio/pcm" else {"rate"}),
            "transcription": settings.transcription.model_dump(include=_HINT_FIELDS),
            "turn_detection": None if settings.turn_detection is None else {"type": "server_vad"},
        }
        session = {"type": "transcription", "id": self._session_id, "audio": {"input": audio_input}}
        await self._send_event(event_type, session=session, ignored=format_ignored_names(self._ignored_names))

    async def _send_error(self, error: Exception, event_id: str | None) -> None:
        await self._send_event("error", error=vars(describe_error(error).detail) | {"event_id": event_id})

    async def _send_item_event(self, name: str, **fields: object) -> None:
        await self._send_event(f"{_TRANSCRIPTION_EVENT}.{name}", item_id=self._item.id, content_index=0, **fields)

    async def _send_event(self, event_type: str, **fields: object) -> None:
        await self._session.send_message(event_type, event_id=_create_id("event"), **fields)


def _get_call_settings(settings: _AudioInput) -> tuple[object, ...]:
    transcription = settings.transcription
    return settings.format, transcription.model, transcription.to_options(), settings.turn_detection is None


def _create_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"
