"""The vendor's process: OpenAI's audio endpoints and Deepgram's live transcription over TLS, and control endpoints.

To minimise work while a call is timed, request bodies are only stored. A request for `/seen` parses them.
"""

import asyncio
import base64
import hashlib
import io
import json
import re
import sys
import wave
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cache

from aiohttp import WSMsgType, web

from benchmarks import samples
from isobooth.mock_server import MockServer, create_tls_context

LIVE_HOST, LIVE_MODEL = "api.deepgram.com", "nova-3"
REJECTED_MODEL = "retired"
"""A request for speech with this model gets a 400, and is not recorded."""
_ACCESS_TOKEN = "token-7c1e5a9d3f2b8e604a1d"
_AUTHORIZATIONS = (
    *(f"Bearer {samples.KEY}", f"Token {samples.KEY}", f"Bearer {_ACCESS_TOKEN}"),
    f"Basic {base64.b64encode(f'bench:{samples.KEY}'.encode()).decode()}",
)
# The signature is not verified here. The bridge's tests compare it with botocore's.
_SIGV4_AUTHORIZATION = re.compile(r"AWS4-HMAC-SHA256 Credential=AKIDBENCH/.+, Signature=[0-9a-f]{64}")
_CHUNK_BYTES = 4800
"""100 ms of speech."""
_CHUNK_DELAY_SECONDS = 0.01


@dataclass(frozen=True)
class VendorConfig:
    """The response configuration, in effect until the next request for `/script`."""

    seconds: int = 1
    rate: int = samples.RATE
    delay_seconds: float = 0
    paced: bool = False
    """The first audio chunk is sent immediately, and the remainder after a delay."""
    held: bool = False
    """Responses block until the next script."""
    echoes: int = 0
    codec: str = ""
    """Speech is compressed in this format, whatever the request asks for."""
    counts_samples: bool = False
    """An upload is recorded as the sample count of its WAV, in place of its hash."""


class BenchmarkVendor(MockServer):
    """Serves the audio and control endpoints over TLS, and writes its CA certificate to `ca_file`."""

    def __init__(self, ca_file: str) -> None:
        super().__init__(create_tls_context(ca_file))
        self._script = VendorConfig()
        self._released = asyncio.Event()
        # Bodies stay in chunks, since `record_request` would join them while a call is timed.
        self._bodies: list[tuple[str, list[bytes]]] = []
        self._handlers: dict[tuple[str, str], Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]] = {
            ("POST", "/v1/audio/speech"): self._handle_speech,
            ("POST", "/v1/audio/transcriptions"): self._handle_transcription,
            ("POST", "/v1/audio/translations"): self._handle_lines,
            ("GET", "/v1/realtime"): self._handle_realtime,
            ("GET", "/v1/listen"): self._handle_listen,
            ("POST", "/token"): self._issue_token,
            ("POST", "/script"): self._set_script,
            ("POST", "/count"): self._count_requests,
            ("POST", "/seen"): self._drain_requests,
        }

    async def handle_request(self, request: web.BaseRequest) -> web.StreamResponse:
        """Returns the response of the handler for the method and path of `request`, or 404."""
        handler = self._handlers.get((request.method, request.path))
        return await handler(request) if handler else web.Response(status=404)

    async def _set_script(self, request: web.BaseRequest) -> web.Response:
        self._script = VendorConfig(**await request.json())
        self._released.set()
        self._released = asyncio.Event()
        return web.json_response(None)

    async def _count_requests(self, _: web.BaseRequest) -> web.Response:
        return web.json_response(len(self._bodies))

    async def _drain_requests(self, _: web.BaseRequest) -> web.Response:
        requests, self._bodies = self._bodies, []
        counts_samples = self._script.counts_samples
        return web.json_response(
            [_summarize_body(content_type, b"".join(chunks), counts_samples) for content_type, chunks in requests]
        )

    async def _issue_token(self, request: web.BaseRequest) -> web.Response:
        if (await request.post()).get("client_secret") != samples.KEY:
            raise web.HTTPUnauthorized
        return web.json_response({"access_token": _ACCESS_TOKEN, "expires_in": 3600})

    async def _receive_request(self, request: web.BaseRequest) -> tuple[VendorConfig, list[bytes]]:
        script, released = self._script, self._released
        _require_key(request)
        chunks = [chunk async for chunk in request.content.iter_any()]
        self._bodies.append((request.headers["Content-Type"], chunks))
        if script.held:
            await released.wait()
        if script.delay_seconds:
            await asyncio.sleep(script.delay_seconds)
        return script, chunks

    async def _handle_speech(self, request: web.BaseRequest) -> web.StreamResponse:
        script, chunks = await self._receive_request(request)
        fields = json.loads(b"".join(chunks))
        if fields.get("model") == REJECTED_MODEL:
            self._bodies.pop()
            return web.json_response({"error": {"message": "no such model", "code": "model_not_found"}}, status=400)
        if script.codec:
            return web.Response(body=encode_tone(script.seconds, script.codec), content_type=f"audio/{script.codec}")
        audio_format = fields["response_format"]
        audio = (samples.generate_wav if audio_format == "wav" else samples.generate_pcm)(script.seconds, script.rate)
        if not script.paced:
            return web.Response(body=audio, content_type=f"audio/{audio_format}")
        response = web.StreamResponse(headers={"Content-Type": f"audio/{audio_format}"})
        await response.prepare(request)
        await response.write(audio[:_CHUNK_BYTES])
        await asyncio.sleep(_CHUNK_DELAY_SECONDS)
        await response.write_eof(audio[_CHUNK_BYTES:])
        return response

    async def _handle_transcription(self, request: web.BaseRequest) -> web.Response:
        script, _ = await self._receive_request(request)
        return web.Response(body=_encode_transcript(script.seconds, script.echoes), content_type="application/json")

    async def _handle_lines(self, request: web.BaseRequest) -> web.Response:
        script, _ = await self._receive_request(request)
        return web.Response(text="\n".join(_encode_audio_events(script.seconds)), content_type="application/x-ndjson")

    async def _handle_realtime(self, request: web.BaseRequest) -> web.WebSocketResponse:
        _require_key(request)
        socket = web.WebSocketResponse(compress=False)
        await socket.prepare(request)
        await socket.receive_json()
        create_event = await socket.receive_json()
        text = json.loads(create_event["response"]["input"][0]["content"][0]["text"])["read_aloud"]
        self._bodies.append(("application/json", [json.dumps({"input": text}).encode()]))
        for event in _encode_audio_events(self._script.seconds):
            await socket.send_str(event)
        await socket.send_json({"type": "response.output_audio_transcript.done", "transcript": text})
        await socket.send_json({"type": "response.done", "response": {"status": "completed"}})
        await socket.receive()
        return socket

    async def _handle_listen(self, request: web.BaseRequest) -> web.WebSocketResponse:
        """Sends a final result for each second of audio, whose transcript is the number of seconds so far."""
        _require_key(request)
        socket, byte_count, seconds = web.WebSocketResponse(compress=False), 0, 0
        await socket.prepare(request)
        while (message := await socket.receive()).type is WSMsgType.BINARY:
            byte_count += len(message.data)
            while byte_count >= (seconds + 1) * 2 * samples.CLIP_RATE:
                seconds += 1
                channel = {"alternatives": [{"transcript": str(seconds)}]}
                span = {"start": seconds - 1, "duration": 1}
                await socket.send_json({"type": "Results", "channel": channel, "is_final": True} | span)
        await socket.close()
        return socket


def _require_key(request: web.BaseRequest) -> None:
    authorization = request.headers.get("Authorization", "")
    if not (
        authorization in _AUTHORIZATIONS
        or request.query.get("api_key") == samples.KEY
        or _SIGV4_AUTHORIZATION.fullmatch(authorization)
    ):
        raise web.HTTPUnauthorized


@cache
def encode_tone(seconds: int, codec: str) -> bytes:
    """Returns `samples.generate_pcm(seconds)` as a file in the format `codec`."""
    from isobooth.service.encoding import AudioEncoder  # Slow to import, and most runs need no encoder.

    encoder = AudioEncoder(codec)
    return encoder.encode_chunk(samples.generate_pcm(seconds)) + encoder.finish_stream()


@cache
def _encode_transcript(seconds: int, echoes: int) -> bytes:
    return json.dumps({"text": samples.generate_transcript(seconds, echoes), "duration": seconds}).encode()


@cache
def _encode_audio_events(seconds: int) -> list[str]:
    audio = samples.generate_pcm(seconds)
    chunks = (base64.b64encode(audio[start : start + _CHUNK_BYTES]) for start in range(0, len(audio), _CHUNK_BYTES))
    return [json.dumps({"type": "response.output_audio.delta", "delta": chunk.decode()}) for chunk in chunks]


def _summarize_body(content_type: str, body: bytes, counts_samples: bool) -> str:
    """Returns the input text, or the SHA-256 or the sample count of the uploaded file."""
    if not (boundary := re.search(r'boundary="?([^";]+)', content_type)):
        return str(json.loads(body)["input"])
    for part in (b"\r\n" + body).split(b"\r\n--" + boundary[1].encode())[1:-1]:
        head, _, content = part.partition(b"\r\n\r\n")
        if b'name="file"' in head and counts_samples:
            with wave.open(io.BytesIO(content)) as file:
                return str(file.getnframes())
        if b'name="file"' in head:
            return hashlib.sha256(content).hexdigest()
    return "no file"


async def _serve(ca_file: str) -> None:
    async with BenchmarkVendor(ca_file).serve() as vendor:
        print(vendor.port, flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(_serve(sys.argv[1]))
