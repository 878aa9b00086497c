"""The script and the plugin requests shared by the JavaScript peers."""

import json
from typing import Any

import aiohttp

from benchmarks.builds import PluginBuild
from benchmarks.client import BenchmarkClient, SpeechOutput
from benchmarks.processes import BENCHMARK_DIRECTORY
from benchmarks.samples import SPEECH_MODEL, TRANSCRIPTION_MODEL, VOICE
from benchmarks.vendor import HOST, VendorController


def read_shim(name: str) -> str:
    return (BENCHMARK_DIRECTORY / "peers" / name).read_text(encoding="utf-8")


def build_script(build: PluginBuild, vendor: VendorController, entry_code: str) -> str:
    # Raw PCM, so that a peer has no WAV to unwrap.
    settings = build.settings | {"speechFormat": "pcm"}
    setup = {"settings": settings, "namedOrigin": f"https://{HOST}", "origin": vendor.origin}
    return "\n".join([f"const SETUP = {json.dumps(setup)};", read_shim("host.js"), build.bundle.code, entry_code])


def build_speak_request(text: str) -> dict[str, Any]:
    return {"text": text, "cues": [], "voiceId": VOICE, "model": SPEECH_MODEL}


def parse_voice_ids(page: bytes | str) -> list[str]:
    return [voice["id"] for voice in json.loads(page)["voices"]]


class JavaScriptClient(BenchmarkClient):
    async def call(self, method: str, request: dict[str, Any], clip: bytes = b"") -> bytes:
        """Calls the plugin's `method`, and returns the audio of `speak`, or the JSON of any other result."""
        raise NotImplementedError

    async def list_voices(self) -> list[str]:
        return parse_voice_ids(await self.call("voices", {}))

    async def speak(self, text: str) -> SpeechOutput:
        return SpeechOutput(await self.call("speak", build_speak_request(text)))

    async def transcribe(self, clip: bytes) -> str:
        request = {"mediaType": "audio/wav", "model": TRANSCRIPTION_MODEL}
        return str(json.loads(await self.call("transcribe", request, clip))["text"])


class WarmServerClient(JavaScriptClient):
    """One isolate that answers every call, over a kept-alive connection."""

    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session

    async def call(self, method: str, request: dict[str, Any], clip: bytes = b"") -> bytes:
        headers = {"call-method": method, "call-request": json.dumps(request), "Accept-Encoding": "identity"}
        async with self._session.post("/", headers=headers, data=clip, raise_for_status=True) as response:
            return await response.read()
