"""The floor of any runtime that gives each call a process from Python: a fork, the same bundle, and bare aiohttp."""

import asyncio
import json
import socket
import sys
import sysconfig
import tempfile
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import aiohttp
import psutil
from yarl import URL

from benchmarks.builds import PluginBuild
from benchmarks.client import BenchmarkClient, SpeechOutput, TimedResult, time_first_audio
from benchmarks.peers.javascript import build_script, build_speak_request, read_shim
from benchmarks.processes import BENCHMARK_DIRECTORY, run_process
from benchmarks.samples import TRANSCRIPTION_MODEL
from benchmarks.vendor import VendorController
from isobooth.sandbox.processes import GUEST_ENVIRONMENT

_MESSAGE_BYTES = 32 * 1024


class BareForkClient(BenchmarkClient):
    def __init__(self, server_pid: int, socket_path: str, session: aiohttp.ClientSession) -> None:
        self.server_pid = server_pid
        self._socket_path = socket_path
        self._session = session

    async def list_voices(self) -> list[str]:
        result, _ = await self._call("voices", {})
        return [voice["id"] for voice in result["voices"]]

    async def speak(self, text: str) -> SpeechOutput:
        return SpeechOutput(await (await self._request_speech(text)).read())

    async def measure_first_audio(self, text: str) -> TimedResult:
        return await time_first_audio(self._open_stream(text))

    async def transcribe(self, clip: bytes) -> str:
        request = {"audio": {"byteLength": len(clip)}, "mediaType": "audio/wav", "model": TRANSCRIPTION_MODEL}
        return str((await self._call("transcribe", request, clip))[0]["text"])

    @asynccontextmanager
    async def _open_stream(self, text: str) -> AsyncIterator[AsyncIterable[bytes]]:
        yield (await self._request_speech(text)).content.iter_any()

    async def _request_speech(self, text: str) -> aiohttp.ClientResponse:
        _, response = await self._call("speak", build_speak_request(text))
        return response

    async def _call(self, method: str, request: dict[str, Any], clip: bytes = b"") -> tuple[Any, Any]:
        """Returns the plugin's result and the last HTTP response."""
        loop, response = asyncio.get_running_loop(), None
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
            connection.setblocking(False)
            connection.connect(self._socket_path)
            connection.send(json.dumps([method, request]).encode())
            while "result" not in (message := json.loads(await loop.sock_recv(connection, _MESSAGE_BYTES))):
                body = _build_form(message["multipart"], clip) if "multipart" in message else message["body"]
                response = await self._session.post(URL(message["url"]).path, headers=message["headers"], data=body)
                text = 1 if message["responseEncoding"] == "handle" else await response.text()
                connection.send(json.dumps({"status": response.status, "headers": {}, "body": text}).encode())
        return message["result"], response


def _build_form(parts: list[dict[str, Any]], clip: bytes) -> aiohttp.FormData:
    form = aiohttp.FormData()
    for part in parts:
        form.add_field(part["name"], part.get("value", clip), filename=part.get("filename"))
    return form


@asynccontextmanager
async def open_bare_fork(build: PluginBuild, vendor: VendorController) -> AsyncIterator[BareForkClient]:
    with tempfile.TemporaryDirectory() as directory:
        script, socket_path = Path(directory, "script.js"), f"{directory}/socket"
        script.write_text(build_script(build, vendor, read_shim("bare_fork.js")), encoding="utf-8")
        command = [sys.executable, "-P", "-S", BENCHMARK_DIRECTORY / "peers" / "bare_fork_server.py"]
        async with (
            run_process(*command, script, socket_path, sysconfig.get_path("platlib"), env=GUEST_ENVIRONMENT) as server,
            vendor.create_session() as session,
        ):
            assert server.stdout
            await server.stdout.readline()
            try:
                yield BareForkClient(server.pid, socket_path, session)
            finally:
                (parent := psutil.Process(server.pid)).suspend()
                for process in [*parent.children(), parent]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
