"""Runs the service on loopback, in a thread or as an `isobooth serve` subprocess."""

import asyncio
import json
import re
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager

import httpx
import uvicorn
from aiohttp import web
from websockets.sync.client import connect

from isobooth.service import create_app
from isobooth.service.server import UVICORN_SETTINGS
from tests.support.platform import HOST, PCM
from tests.support.polling import wait_until


@contextmanager
def run_service(options, registry=None, **uvicorn_settings):
    """Serves `options` and `registry` in a thread, and yields the origin."""
    app = create_app(options, registry=registry)
    server = uvicorn.Server(
        uvicorn.Config(
            app, port=0, log_config=None, timeout_graceful_shutdown=10, **UVICORN_SETTINGS | uvicorn_settings
        )
    )
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        wait_until(lambda: server.started or not thread.is_alive())
        yield f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
    finally:
        server.should_exit = True
        thread.join()


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_healthy(origin):
    try:
        return httpx.get(f"{origin}/healthz", trust_env=False).status_code == 200
    except httpx.TransportError:
        return False


@contextmanager
def run_serve_command(*arguments, launcher=(), stderr=None):
    """Runs `isobooth serve` with `arguments` under the command `launcher`, and yields the process and its origin."""
    port = find_free_port()
    origin = f"http://127.0.0.1:{port}"
    command = [*launcher, sys.executable, "-m", "isobooth.cli", "serve", "--port", str(port), *arguments]
    with subprocess.Popen(command, stderr=stderr) as process:
        try:
            wait_until(lambda: process.poll() is not None or is_healthy(origin), 90)
            assert process.returncode is None
            yield process, origin
        finally:
            process.terminate()


def build_route_arguments(vendor, host=HOST):
    return "--route", f"{host}={vendor.origin}", "--ca-file", str(vendor.ca_file)


def create_client(origin, token):
    return httpx.Client(base_url=origin, headers={"Authorization": f"Bearer {token}"}, timeout=60, trust_env=False)


SPEECH_BODY = {"model": "main/tts", "input": "Hello", "voice": "ann", "response_format": "pcm"}


class BlockingHandler:
    """A mock vendor handler that sends `first_chunk`, if any, and blocks until `unblock_event` is set.

    It then sends `last_chunk`, or aborts the connection if `abort_connection` is true.
    """

    def __init__(self, first_chunk=b"", last_chunk=PCM, *, abort_connection=False):
        self._first_chunk, self._last_chunk, self._abort_connection = first_chunk, last_chunk, abort_connection
        self.unblock_event = threading.Event()
        self.request_count = self.disconnect_count = 0

    async def handle_request(self, request):
        self.request_count += 1
        response = web.StreamResponse()
        if self._first_chunk:
            await response.prepare(request)
            await response.write(self._first_chunk)
        try:
            while not self.unblock_event.is_set() and request.transport:
                await asyncio.sleep(0.005)
        finally:
            self.disconnect_count += not self.unblock_event.is_set()
        if request.transport and self._abort_connection:
            request.transport.abort()
        elif request.transport:
            await response.prepare(request)
            await response.write(self._last_chunk)
        return response


LIVE_METHODS = """
modelProvider.transcribe = async (request, tools) => {
  const { prompt, keywords, language } = request;
  await postToVendor("/listen", { body: JSON.stringify({ prompt, keywords, language }) }, tools);
  const words = [
    { text: "Hello.", startSeconds: 0, endSeconds: 0.25, speaker: "7", confidence: 0.5 },
    { text: "Hi.", startSeconds: 0.5, endSeconds: 0.75, speaker: "3" },
  ];
  return { text: "Hello. Hi.", language: "en", durationSeconds: 1, words };
};
modelProvider.transcribeStream = async (request, tools) => {
  if (request.prompt === "fail") throw tools.fail("noCredit", "no credit");
  let byteCount = 0, words = [];
  for await (const handle of request.audio) {
    byteCount += handle.byteLength;
    const seconds = byteCount / request.sampleRate / 2;
    words.push(`at${seconds}`);
    await tools.emit({ text: words.join(" "), isFinal: Number.isInteger(seconds) });
    if (Number.isInteger(seconds)) words = [];
  }
  if (words.length) await tools.emit({ text: words.join(" "), isFinal: true });
  return {};
};
"""
"""Each live frame adds a word that names the seconds received so far. A whole second makes the result final."""


def connect_websocket(origin, path, token=None, **options):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return connect(origin.replace("http", "ws", 1) + path, additional_headers=headers, proxy=None, **options)


def send_message(websocket, message_type, **fields):
    websocket.send(json.dumps({"type": message_type, **fields}))


def receive_until(websocket, message_type):
    """Returns the messages up to the first of `message_type`, with each text message parsed."""
    messages = []
    while True:
        data = websocket.recv(30)
        messages.append(message := data if isinstance(data, bytes) else json.loads(data))
        if isinstance(message, dict) and message["type"] in (message_type, "error"):
            assert message["type"] == message_type, message
            return messages


def open_socket(origin, *, receive_buffer_bytes=None):
    connection = socket.socket()
    connection.settimeout(30)
    if receive_buffer_bytes:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer_bytes)
    connection.connect(("127.0.0.1", httpx.URL(origin).port))
    return connection


def send_raw_request(
    origin, token, *, content_length, body=b"", path="/v1/audio/speech", media_type="application/json", **socket_options
):
    """Returns a socket that has sent the headers and `body`, which may be shorter than `content_length`."""
    head = f"POST {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\nContent-Type: {media_type}\r\n"
    connection = open_socket(origin, **socket_options)
    connection.sendall(f"{head}Content-Length: {content_length}\r\n\r\n".encode() + body)
    return connection


def read_status(connection):
    return int(connection.recv(12).split()[1])


def get_slots_in_use(client):
    return float(re.search(r"^isobooth_slots_in_use (\S+)", client.get("/metrics").text, re.MULTILINE)[1])


def get_error(response):
    """Returns the status and the error code of `response`."""
    return response.status_code, response.json()["error"]["code"]
