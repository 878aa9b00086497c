"""The base of the vendor mocks. Each records requests, and rejects those that its vendor's documentation forbids."""

import asyncio
import io
import json
import threading
import wave
from dataclasses import dataclass
from email import message_from_bytes, policy
from itertools import cycle

import numpy as np
from aiohttp import web

from isobooth.mock_server import drop_connection

KEY = "mockkey-0123456789abcdefghijklmnop"
TRANSCRIPT = "Grüße, 世界."
SECONDS_PER_CHARACTER = 0.01
# Headers that change what a vendor does.
_SIGNIFICANT_HEADERS = (
    *("authorization", "xi-api-key", "ocp-apim-subscription-key", "x-microsoft-outputformat"),
    *("cartesia-version", "x-goog-api-key", "x-amz-security-token"),
)


def synthesize_pcm(text, rate=24000):
    """Returns one short tone for each character of `text`, so that lost or reordered audio is detectable."""
    pitches = np.repeat([200 + ord(character) % 97 * 10 for character in text], int(rate * SECONDS_PER_CHARACTER))
    return (8000 * np.sin(2 * np.pi * np.cumsum(pitches) / rate)).astype("<i2").tobytes()


def encode_wav(pcm, rate, channels=1):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((channels, 2, rate, 0, "NONE", ""))
        writer.writeframes(pcm)
    return file.getvalue()


def get_duration(clip):
    """Returns the duration of a WAV `clip` in seconds, or 2.0 for any other container."""
    if not clip.startswith(b"RIFF"):
        return 2.0
    with wave.open(io.BytesIO(clip)) as reader:
        return reader.getnframes() / reader.getframerate()


def split_chunks(audio):
    """Yields `audio` in odd-sized chunks, so that boundaries fall inside samples."""
    start = 0
    for size in cycle((4063, 1697)):
        if start >= len(audio):
            return
        yield audio[start : start + size]
        start += size


def encode_events(events):
    """Returns each of `events` as a server-sent event."""
    return [f"data: {json.dumps(event)}\r\n\r\n".encode() for event in events]


@dataclass(frozen=True)
class UploadedFile:
    name: str
    media_type: str
    data: bytes


@dataclass(frozen=True)
class ParsedRequest:
    """A normalized request, so that two clients' requests can be compared."""

    method: str
    path: str
    query: dict
    headers: dict
    body: object


class VendorError(Exception):
    def __init__(self, status, code, message=""):
        self.status, self.code, self.message = status, code, message or code.replace("_", " ")


class VendorMock:
    """The handlers and recorded state of one vendor. `register_handlers` mounts them on a `MockVendor`."""

    plugin: str
    hosts: tuple[str, ...]
    voice: str
    max_length: int
    """The maximum text length of one request."""
    streaming_voice = None
    """A voice whose audio streams, if that of `voice` does not."""
    methods = ("voices", "speak", "transcribe")
    secret_key = "apiKey"
    credential = ("authorization", f"Bearer {KEY}")
    invalid_key_code = "invalid_api_key"

    def __init__(self):
        self.requests = []
        self.input_texts = []
        self.clips = []
        self.live_audio = bytearray()
        self.events = []
        """The text messages that the client sent over WebSockets, parsed."""
        self.sent_events = []
        """The JSON messages that the mock sent over WebSockets."""
        self.initial_messages = []
        """Sent to each WebSocket after the handshake."""
        self.socket_fault = None
        """How a WebSocket ends after its first result: "close" with a close frame, "drop" without one."""
        self.response_override = None
        """If set, the `web.Response` arguments for every request."""
        self.drops_connection = False
        """Whether to drop the connection after the first chunk."""
        self.resume_event = threading.Event()
        """While it is cleared, the response pauses after the first chunk."""
        self.resume_event.set()
        self.response_finished = threading.Event()
        self.client_disconnected = threading.Event()

    def get_endpoints(self):
        """Returns the handlers by (method, path). Each takes the request and its `ParsedRequest`."""
        raise NotImplementedError

    def build_error_body(self, code, message):
        raise NotImplementedError

    def build_error_headers(self, code):
        return {}

    async def authenticate(self, request, parsed):
        if self.credential and parsed.headers.get(self.credential[0]) != self.credential[1]:
            raise VendorError(401, self.invalid_key_code, f"Wrong key: {' '.join(parsed.headers.values())}")

    def parse_message(self, text):
        return json.loads(text)

    def get_settings(self, origin):
        return {"apiKey": KEY}

    def register_handlers(self, vendor):
        for (method, path), endpoint in self.get_endpoints().items():
            vendor.add_handler(method, path, self._wrap_endpoint(endpoint))

    def inject_error(self, status, code, message="No.", headers=None):
        self.response_override = self._build_error_response(VendorError(status, code, message))
        self.response_override["headers"] |= headers or {}

    def record_text(self, text):
        if not text.strip() or len(text) > self.max_length:
            raise VendorError(400, "bad_text_length")
        self.input_texts.append(text)

    async def stream_response(self, request, chunks, content_type):
        response = web.StreamResponse(headers={"Content-Type": content_type})
        await response.prepare(request)
        await self.send_paced(request, chunks, response.write)
        return response

    async def send_paced(self, request, chunks, send):
        """Passes each of `chunks` to `send`. Returns False if the connection closed before the last."""
        first, *remaining = chunks
        try:
            await send(first)
            while not self.resume_event.is_set():
                if request.transport is None or request.transport.is_closing():
                    raise ConnectionResetError
                await asyncio.sleep(0.005)
            if self.drops_connection:
                drop_connection(request, flush=True)
                return False
            for chunk in remaining:
                await send(chunk)
        except ConnectionError:
            self.client_disconnected.set()
            return False
        except asyncio.CancelledError:
            self.client_disconnected.set()
            raise
        self.response_finished.set()
        return True

    def _wrap_endpoint(self, endpoint):
        async def handle_request(request):
            headers = {name: request.headers[name] for name in _SIGNIFICANT_HEADERS if name in request.headers}
            parsed = ParsedRequest(
                request.method, request.path, _group_values(request.query.items()), headers, await _read_body(request)
            )
            self.requests.append(parsed)
            if self.response_override:
                return web.Response(**self.response_override)
            try:
                await self.authenticate(request, parsed)
                return await endpoint(request, parsed)
            except VendorError as error:
                return web.Response(**self._build_error_response(error))

        return handle_request

    def _build_error_response(self, error):
        body = json.dumps(self.build_error_body(error.code, error.message))
        headers = self.build_error_headers(error.code)
        return {"status": error.status, "text": body, "content_type": "application/json", "headers": headers}


async def _read_body(request):
    body = await request.read()
    if body and request.content_type == "application/json":
        return json.loads(body)
    if request.content_type != "multipart/form-data":
        return body
    form = message_from_bytes(
        f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode() + body, policy=policy.HTTP
    )
    return _group_values(
        (part.get_param("name", header="content-disposition"), _read_part(part)) for part in form.iter_parts()
    )


def _group_values(pairs):
    """Returns a dictionary in which a repeated name has the list of its values."""
    groups = {}
    for name, value in pairs:
        groups.setdefault(name, []).append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in groups.items()}


def _read_part(part):
    data = part.get_payload(decode=True)
    return UploadedFile(part.get_filename(), part.get_content_type(), data) if part.get_filename() else data.decode()
