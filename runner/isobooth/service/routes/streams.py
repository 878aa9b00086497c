"""The native WebSockets: incremental speech with word times, and live transcription. Each carries one call."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, NoReturn

from fastapi import APIRouter, WebSocket
from pydantic import BaseModel

from isobooth import AsyncSpeechStream
from isobooth.audio.wav import SAMPLE_RATE
from isobooth.errors import InvalidRequest
from isobooth.results import get_pcm_seconds
from isobooth.service.disconnect import run_with_watchers
from isobooth.service.encoding import split_pcm
from isobooth.service.errors import validate_input
from isobooth.service.schemas import (
    SpeechMetadata,
    SpeechStartMessage,
    TextMessage,
    TranscriptEventSchema,
    TranscriptionStartMessage,
    TranscriptResponse,
    WordSchema,
)
from isobooth.service.serialization import serialize_json, serialize_result
from isobooth.service.state import run_cpu_job
from isobooth.service.websocket_session import WebSocketSession

router = APIRouter(prefix="/api")

_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.02, 1.0
_MAX_POLL_DUTY_CYCLE = 0.1


@router.websocket("/speech/stream")
async def serve_speech_socket(websocket: WebSocket) -> None:
    await WebSocketSession(websocket).serve(lambda session: _SpeechSocket(session).run())


@router.websocket("/transcriptions/stream")
async def serve_transcription_socket(websocket: WebSocket) -> None:
    await WebSocketSession(websocket).serve(_stream_transcripts)


class _SpeechSocket:
    def __init__(self, session: WebSocketSession) -> None:
        self._session = session
        self._first_text_at: float | None = None
        self._sent_word_count = 0
        self._audio_sent = asyncio.Event()

    async def run(self) -> None:
        session = self._session
        start = await _receive_start(session, SpeechStartMessage)
        self._first_text_at = None if start.input is None else time.monotonic()
        text = self._generate_text() if start.input is None else start.input
        async with session.service.calls.speak_stream(
            start.model, text, voice=start.voice, keep_audio=False, account=session.context.caller, **start.to_options()
        ) as stream:
            await session.send_message("started", sample_rate=SAMPLE_RATE, request_id=session.context.request_id)
            await run_with_watchers(self._send_audio(stream), self._poll_words(stream))
            await self._send_new_words(stream)
            await _send_done(session, SpeechMetadata, stream.speech)

    async def _generate_text(self) -> AsyncIterator[str]:
        while not _is_end(message := await self._session.receive_message()):
            if isinstance(message, bytes):
                raise InvalidRequest('expected a message of type "text" or "end", not a binary message')
            self._first_text_at = self._first_text_at or time.monotonic()
            yield validate_input(TextMessage, message).text

    async def _send_audio(self, stream: AsyncSpeechStream) -> None:
        session, is_first = self._session, True
        async for chunk in stream:
            if is_first and self._first_text_at:
                session.service.metrics.record_first_audio(stream.receipt, self._first_text_at)
            is_first = False
            for pcm in split_pcm(chunk, 1):
                await session.websocket.send_bytes(pcm)
                session.context.add_playback_seconds(get_pcm_seconds(len(pcm)))
            self._audio_sent.set()

    async def _poll_words(self, stream: AsyncSpeechStream) -> NoReturn:
        """A sentence's times can become known after its last audio, with no event on the stream."""
        await self._audio_sent.wait()
        while True:
            self._audio_sent.clear()
            delay = _MIN_POLL_SECONDS
            while not self._audio_sent.is_set():
                await asyncio.sleep(await self._send_new_words(stream) / _MAX_POLL_DUTY_CYCLE + _MIN_POLL_SECONDS)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._audio_sent.wait(), delay)
                delay = min(2 * delay, _MAX_POLL_SECONDS)

    async def _send_new_words(self, stream: AsyncSpeechStream) -> float:
        """Returns the CPU seconds that finding them took."""

        def serialize_new_words() -> tuple[int, str, float]:
            started_at = time.thread_time()
            words = [WordSchema.model_validate(word) for word in stream.words[self._sent_word_count :]]
            return len(words), serialize_json({"type": "words", "words": words}), time.thread_time() - started_at

        word_count, text, cpu_seconds = await run_cpu_job(self._session.websocket, serialize_new_words)
        if word_count:
            await self._session.websocket.send_text(text)
            self._sent_word_count += word_count
        return cpu_seconds


async def _stream_transcripts(session: WebSocketSession) -> None:
    async def generate_frames() -> AsyncIterator[bytes]:
        while not _is_end(message := await session.receive_message()):
            if not isinstance(message, bytes):
                raise InvalidRequest('expected a binary message of PCM, or a message of type "end"')
            yield message

    start = await _receive_start(session, TranscriptionStartMessage)
    async with session.service.calls.transcribe_stream(
        start.model,
        generate_frames(),
        sample_rate=start.sample_rate,
        account=session.context.caller,
        **start.to_options(),
    ) as stream:
        await session.send_message("started", request_id=session.context.request_id)
        async for event in stream:
            await session.send_message("transcript", **vars(TranscriptEventSchema.model_validate(event)))
        await _send_done(session, TranscriptResponse, stream.transcript)


async def _receive_start[Schema: BaseModel](session: WebSocketSession, schema: type[Schema]) -> Schema:
    message = await session.receive_message(is_first=True)
    if isinstance(message, bytes) or message.get("type") != "start":
        raise InvalidRequest('the first message must be JSON of type "start"')
    return validate_input(schema, message)


def _is_end(message: dict[str, Any] | bytes) -> bool:
    return isinstance(message, dict) and message.get("type") == "end"


async def _send_done(session: WebSocketSession, schema: type[BaseModel], result: object) -> None:
    body = await run_cpu_job(session.websocket, serialize_result, schema, result)
    await session.websocket.send_text('{"type": "done", ' + body[1:].decode())
