"""A vendor that takes time to work, and a relay in front of it that adds a round trip. It runs as its own process."""

import asyncio
import json
import struct
import sys
import time

from aiohttp import WSMsgType, web

from benchmarks import samples
from isobooth.mock_server import MockServer, create_tls_context

ROUND_TRIP_SECONDS = 0.1
FIRST_AUDIO_SECONDS = 0.075
SPEECH_BYTES_PER_CHARACTER = 3200
SPEECH_REAL_TIME_FACTOR = 100
TRANSCRIPTION_REAL_TIME_FACTOR = 400
FRAME_BYTES = 640
"""20 ms at 16 kHz. A frame that starts with `STAMP` is answered at once, with that time as its transcript."""
STAMP = struct.Struct("<8sd")
STAMP_MAGIC = b"STAMPED!"
_CHUNK_BYTES = 96_000


class NetworkVendor(MockServer):
    """OpenAI's audio endpoints and Deepgram's sockets. Speech starts with the time at which its request arrived."""

    async def handle_request(self, request: web.BaseRequest) -> web.StreamResponse:
        if samples.KEY not in request.headers.get("Authorization", ""):
            raise web.HTTPUnauthorized
        handlers = {
            "/v1/audio/speech": self._handle_speech,
            "/v1/audio/transcriptions": self._handle_transcription,
            "/v1/speak": self._handle_speech_socket,
            "/v1/listen": self._handle_listen_socket,
        }
        return await handlers[request.path](request)

    async def _handle_speech(self, request: web.BaseRequest) -> web.StreamResponse:
        text = (await request.json())["input"]
        response = web.StreamResponse(headers={"Content-Type": "audio/pcm"})
        await _produce_speech(text, lambda: response.prepare(request), response.write)
        return response

    async def _handle_transcription(self, request: web.BaseRequest) -> web.Response:
        byte_count = sum([len(chunk) async for chunk in request.content.iter_any()])
        seconds = byte_count / (2 * samples.CLIP_RATE)
        await asyncio.sleep(FIRST_AUDIO_SECONDS + seconds / TRANSCRIPTION_REAL_TIME_FACTOR)
        return web.json_response({"text": f"{seconds:.2f}", "duration": seconds})

    async def _handle_speech_socket(self, request: web.BaseRequest) -> web.WebSocketResponse:
        socket, text = web.WebSocketResponse(compress=False), ""
        await socket.prepare(request)
        async for message in socket:
            event = json.loads(message.data)
            text += event.get("text", "")
            if event["type"] == "Flush":
                await _produce_speech(text.strip(), lambda: asyncio.sleep(0), socket.send_bytes)
                await socket.send_json({"type": "Flushed", "sequence_id": 0})
                text = ""
            elif event["type"] == "Close":
                break
        return socket

    async def _handle_listen_socket(self, request: web.BaseRequest) -> web.WebSocketResponse:
        socket = web.WebSocketResponse(compress=False)
        await socket.prepare(request)
        async for message in socket:
            if message.type is WSMsgType.TEXT:
                if "CloseStream" in message.data:
                    break
            elif (index := message.data.find(STAMP_MAGIC)) >= 0 and len(message.data) >= index + STAMP.size:
                await socket.send_json(_build_result(f"{STAMP.unpack_from(message.data, index)[1]} {time.monotonic()}"))
        await socket.close()
        return socket


async def _produce_speech(text: str, start_response, write) -> None:
    arrival = STAMP.pack(STAMP_MAGIC, time.monotonic())
    await asyncio.sleep(FIRST_AUDIO_SECONDS)
    await start_response()
    byte_count, start = len(text) * SPEECH_BYTES_PER_CHARACTER, time.monotonic()
    for offset in range(0, byte_count, _CHUNK_BYTES):
        await asyncio.sleep(start + offset / (2 * samples.RATE) / SPEECH_REAL_TIME_FACTOR - time.monotonic())
        await write((b"" if offset else arrival).ljust(min(_CHUNK_BYTES, byte_count - offset), b"\0"))


def _build_result(transcript: str) -> dict[str, object]:
    words = [{"word": word, "start": 0, "end": 0, "confidence": 1} for word in transcript.split()]
    alternative = {"transcript": transcript, "confidence": 1, "words": words}
    flags = {"is_final": False, "speech_final": False}
    return {"type": "Results", "metadata": {"request_id": ""}, "channel": {"alternatives": [alternative]}, **flags}


async def _delay_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, connected_at: float) -> None:
    """Delivers each chunk half a round trip after it could have left, which is not before `connected_at`."""
    chunks: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

    async def read_chunks() -> None:
        data = b"."
        while data:
            try:
                data = await reader.read(1 << 20)
            except ConnectionError:
                data = b""
            chunks.put_nowait((max(time.monotonic(), connected_at) + ROUND_TRIP_SECONDS / 2, data))

    reading = asyncio.create_task(read_chunks())
    try:
        while True:
            due_time, data = await chunks.get()
            await asyncio.sleep(due_time - time.monotonic())
            if not data or writer.is_closing():
                return
            writer.write(data)
    finally:
        reading.cancel()
        writer.close()


async def _serve(ca_file: str) -> None:
    async def relay_connection(client_reader: asyncio.StreamReader, client_writer: asyncio.StreamWriter) -> None:
        # Loopback has completed the TCP handshake at once, so its round trip is charged to the first bytes.
        connected_at = time.monotonic() + ROUND_TRIP_SECONDS
        vendor_reader, vendor_writer = await asyncio.open_connection("127.0.0.1", vendor.port, limit=1 << 20)
        await asyncio.gather(
            _delay_stream(client_reader, vendor_writer, connected_at), _delay_stream(vendor_reader, client_writer, 0)
        )

    async with NetworkVendor(create_tls_context(ca_file)).serve() as vendor:
        relay = await asyncio.start_server(relay_connection, "127.0.0.1", 0, limit=1 << 20)
        print(vendor.port, relay.sockets[0].getsockname()[1], flush=True)
        await relay.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(sys.argv[1]))
