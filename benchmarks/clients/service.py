"""isobooth's HTTP service, in a process of its own, with a registry in SQLite."""

import asyncio
import json
import os
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
import pybase64

from benchmarks.builds import PluginBuild
from benchmarks.client import BenchmarkClient, SpeechOutput
from benchmarks.clients.cli import CLI_COMMAND, build_vendor_options
from benchmarks.processes import find_free_port, run_server
from benchmarks.samples import CLIP_RATE, TRANSCRIPTION_MODEL, VOICE
from benchmarks.vendor import VendorController
from benchmarks.vendor_server import LIVE_MODEL, REJECTED_MODEL
from isobooth.audio.wav import build_wav_header
from isobooth.registry import AliasTarget, Registry

PROVIDER = "main"
FALLBACK_ALIAS = "fallback"
"""Its first target is `REJECTED_MODEL`."""
_WAV_HEADER_BYTES = len(build_wav_header(0))


class RegistryFixture(NamedTuple):
    """A registry with one provider."""

    registry: Registry
    kind: str
    env: dict[str, str]


class ServiceClient(BenchmarkClient):
    def __init__(self, session: aiohttp.ClientSession, fixture: RegistryFixture, speech_model: str) -> None:
        self.session = session
        self.fixture = fixture
        self._speech_fields = {"model": speech_model, "voice": VOICE}

    async def get_json(self, path: str) -> Any:
        async with self.session.get(path) as response:
            return await response.json()

    async def list_voices(self) -> list[str]:
        return [voice["id"] for voice in (await self.get_json(f"/api/providers/{PROVIDER}/voices"))["voices"]]

    async def speak(self, text: str, **options: Any) -> SpeechOutput:
        """The result has the response body as it is, which is PCM unless `options` select another format."""
        body = self._speech_fields | {"input": text, "response_format": "pcm"} | options
        async with self.session.post("/v1/audio/speech", json=body) as response:
            return SpeechOutput(await response.read())

    async def speak_with_words(self, text: str) -> SpeechOutput:
        async with self.session.post("/api/speech", json=self._speech_fields | {"input": text}) as response:
            body = await response.json()
        pcm = pybase64.b64decode(body["audio_base64"])[_WAV_HEADER_BYTES:]
        return SpeechOutput(pcm, [word["start_seconds"] for word in body["words"]])

    async def speak_tokens(self, tokens: list[str]) -> SpeechOutput:
        inputs = [{"type": "text", "text": token} for token in tokens]
        messages = await self._exchange_messages("/api/speech/stream", self._speech_fields, inputs)
        return SpeechOutput(b"".join(message for message in messages if isinstance(message, bytes)))

    async def transcribe(self, clip: bytes) -> str:
        return str(json.loads(await self.post_recording(clip))["text"])

    async def transcribe_to_srt(self, clip: bytes) -> str:
        return await self.post_recording(clip, response_format="srt")

    async def transcribe_frames(self, frames: list[bytes], model: str) -> list[str]:
        start_fields = {"model": f"{PROVIDER}/{model}", "sample_rate": CLIP_RATE}
        events = map(json.loads, await self._exchange_messages("/api/transcriptions/stream", start_fields, frames))
        return [event["text"] for event in events if event["type"] == "transcript"]

    async def post_recording(self, clip: bytes, **fields: str) -> str:
        """Returns the response body of the transcription of `clip`, with the extra form `fields`."""
        form = aiohttp.FormData({"model": f"{PROVIDER}/{TRANSCRIPTION_MODEL}"} | fields)
        form.add_field("file", clip, filename="audio.wav", content_type="audio/wav")
        async with self.session.post("/v1/audio/transcriptions", data=form) as response:
            return (await response.read()).decode()

    async def _exchange_messages(self, path: str, start_fields: dict[str, Any], inputs: Sequence[Any]) -> list[Any]:
        """Sends `inputs` as one call on the WebSocket at `path`, and returns the messages that it receives."""

        async def send_messages() -> None:
            for message in ({"type": "start"} | start_fields, *inputs, {"type": "end"}):
                await (socket.send_bytes if isinstance(message, bytes) else socket.send_json)(message)

        async with self.session.ws_connect(path) as socket, asyncio.TaskGroup() as tasks:
            tasks.create_task(send_messages())
            return [message.data async for message in socket]


def _create_registry_fixture(directory: Path, build: PluginBuild) -> RegistryFixture:
    # An explicit URL and a filtered environment keep the benchmark away from any configured database.
    master_key = pybase64.b64encode(os.urandom(32)).decode()
    env = {name: value for name, value in os.environ.items() if not name.startswith("ISOBOOTH_")}
    registry = Registry(directory, database_url=f"sqlite:///{directory / 'registry.db'}", master_key=master_key)
    review = registry.plugins.review(build.file)
    registry.plugins.install(review.sha256)
    kind = review.kind
    account = registry.account()
    account.providers.add(PROVIDER, kind=kind, settings=build.settings, private_origins=build.private_origins)
    speech_models = [account.models.add(PROVIDER, name, type="tts") for name in (REJECTED_MODEL, build.speech_model)]
    account.aliases.set(FALLBACK_ALIAS, [AliasTarget(model=model.id) for model in speech_models])
    for name in (TRANSCRIPTION_MODEL, LIVE_MODEL) if "transcribe" in review.methods else ():
        account.models.add(PROVIDER, name, type="stt")
    return RegistryFixture(registry, kind, env | {"ISOBOOTH_HOME": str(directory), "ISOBOOTH_MASTER_KEY": master_key})


@asynccontextmanager
async def open_service_client(
    build: PluginBuild, vendor: VendorController, *, alias: str = "", options: Sequence[str] = ()
) -> AsyncIterator[ServiceClient]:
    """Starts `isobooth serve` with `options`. The client speaks with `alias`, or else with the model of `build`."""
    fixture = _create_registry_fixture(Path(tempfile.mkdtemp(dir=build.file.parent)), build)
    port = find_free_port()
    with fixture.registry:
        headers = {"Authorization": f"Bearer {fixture.registry.tokens.new().token}"}
        async with (
            run_server(
                port,
                *CLI_COMMAND,
                "serve",
                "--port",
                str(port),
                *options,
                *build_vendor_options(vendor),
                env=fixture.env,
            ) as origin,
            aiohttp.ClientSession(origin, headers=headers, raise_for_status=True) as session,
        ):
            yield ServiceClient(session, fixture, alias or f"{PROVIDER}/{build.speech_model}")
