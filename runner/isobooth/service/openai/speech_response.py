"""Streams speech to an HTTP client, as audio or as server-sent events."""

from collections.abc import AsyncIterable

import pybase64
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from isobooth.audio.wav import build_wav_header
from isobooth.errors import IsoboothError
from isobooth.registry.calls import AudioStream
from isobooth.results import get_pcm_seconds
from isobooth.service.context import get_context
from isobooth.service.disconnect import run_until_disconnect
from isobooth.service.encoding import MEDIA_TYPES, AudioEncoder, split_pcm
from isobooth.service.errors import StreamAbortedError, report_error
from isobooth.service.openai.schemas import LenientRequestBody, OpenAISpeechRequest, format_ignored_names
from isobooth.service.serialization import format_server_sent_event
from isobooth.service.state import get_service, run_cpu_job
from isobooth_bridge.receipt import Receipt

# Clients require these counts. Usage here is in characters and seconds, not tokens.
_DONE_EVENT = {"type": "speech.audio.done", "usage": {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}}


def build_call_headers(body: LenientRequestBody, receipt: Receipt) -> dict[str, str]:
    """Returns the headers that name what the call of `receipt` ignored in `body`, and that mark a cache hit."""
    # A fallback provider copies these fields from its last attempt only when the call ends.
    attempt = receipt.attempts[-1] if receipt.attempts else receipt
    ignored_names = format_ignored_names([*body.list_ignored_fields(), *attempt.ignored_options])
    headers = {"isobooth-ignored": ", ".join(ignored_names)} if ignored_names else {}
    return headers | ({"isobooth-cache": "hit"} if receipt.cache_hit or attempt.cache_hit else {})


class StreamingSpeechResponse(Response):
    """Streams `speech` to the client of `request` in the format of `body`, and cancels it on a disconnect.

    Headers are sent with the first audio: an earlier error keeps its status, and a later one raises
    `StreamAbortedError`. The body ends after the usage record is committed, so a complete response implies a record.
    """

    def __init__(self, request: Request, speech: AudioStream, body: OpenAISpeechRequest) -> None:
        self._request = request
        self._context = get_context(request.scope)
        self._speech = speech
        self._receipt = speech.receipt
        self._request_body = body
        self._format = body.response_format or "mp3"
        self._is_event_stream = body.stream_format == "sse"
        self._headers_sent = False
        self.background = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        try:
            await self._send_chunk(await run_until_disconnect(self._stream_speech(), receive))
        except IsoboothError as error:
            if not self._headers_sent:
                raise
            detail = report_error(error).detail
            if self._is_event_stream:
                await self._send_body(format_server_sent_event({"type": "error", "error": detail}))
            # Omits the message of `error`, which may contain the user's text.
            raise StreamAbortedError(f"speech stream aborted by {type(error).__name__}") from None
        await self._send_body(format_server_sent_event(_DONE_EVENT) if self._is_event_stream else b"", is_last=True)

    async def _stream_speech(self) -> bytes:
        stream_chunks = self._stream_uncompressed if self._format in ("pcm", "wav") else self._stream_encoded
        async with self._speech as stream:
            return await stream_chunks(stream)

    async def _stream_uncompressed(self, stream: AsyncIterable[bytes]) -> bytes:
        header = build_wav_header(None) if self._format == "wav" else b""
        async for chunk in stream:
            for pcm in split_pcm(chunk, 10):
                await self._send_chunk(pcm if self._headers_sent else header + pcm)
                self._context.add_playback_seconds(get_pcm_seconds(len(pcm)))
        return build_wav_header(0) if header and not self._headers_sent else b""

    async def _stream_encoded(self, stream: AsyncIterable[bytes]) -> bytes:
        encoder = await run_cpu_job(self._request, AudioEncoder, self._format)
        async for chunk in stream:
            # Short slices reduce the time to first byte.
            for pcm in split_pcm(chunk, 1):
                await self._send_chunk(await run_cpu_job(self._request, encoder.encode_chunk, pcm))
                self._context.add_playback_seconds(get_pcm_seconds(len(pcm)))
        return await run_cpu_job(self._request, encoder.finish_stream)

    async def _send_chunk(self, audio: bytes) -> None:
        if not audio:
            return
        if self._is_event_stream:
            event = {"type": "speech.audio.delta", "audio": pybase64.b64encode_as_string(audio)}
            await self._send_body(format_server_sent_event(event))
        else:
            await self._send_body(audio)

    async def _send_body(self, data: bytes, *, is_last: bool = False) -> None:
        if not self._headers_sent:
            self._headers_sent = True
            get_service(self._request).metrics.record_first_audio(self._receipt, self._context.started_at)
            media_type = "text/event-stream" if self._is_event_stream else MEDIA_TYPES[self._format]
            headers = {"content-type": media_type, "x-accel-buffering": "no"}
            self.init_headers(headers | build_call_headers(self._request_body, self._receipt))
            await self._send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        await self._send({"type": "http.response.body", "body": data, "more_body": not is_last})
