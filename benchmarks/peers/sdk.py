"""OpenAI's Python SDK with no sandbox, on each of its two HTTP back ends."""

from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager

import httpx2
from openai import AsyncOpenAI, DefaultAioHttpClient, DefaultAsyncHttpxClient

from benchmarks.builds import PluginBuild
from benchmarks.client import BenchmarkClient, SpeechOutput, TimedResult, time_first_audio
from benchmarks.samples import KEY, SPEECH_MODEL, TRANSCRIPTION_MODEL, VOICE
from benchmarks.vendor import VendorController

# The default pool keeps 100 connections for 5 s, which would force new TLS handshakes between batches.
_LIMITS = httpx2.Limits(max_connections=1000, max_keepalive_connections=1000, keepalive_expiry=60)


class SdkClient(BenchmarkClient):
    def __init__(self, client: AsyncOpenAI) -> None:
        self._audio = client.audio

    async def speak(self, text: str) -> SpeechOutput:
        response = await self._audio.speech.create(model=SPEECH_MODEL, voice=VOICE, input=text, response_format="pcm")
        return SpeechOutput(response.content)

    async def measure_first_audio(self, text: str) -> TimedResult:
        return await time_first_audio(self._open_stream(text))

    async def transcribe(self, clip: bytes) -> str:
        file = ("audio.wav", clip, "audio/wav")
        return (await self._audio.transcriptions.create(model=TRANSCRIPTION_MODEL, file=file)).text

    @asynccontextmanager
    async def _open_stream(self, text: str) -> AsyncIterator[AsyncIterable[bytes]]:
        create = self._audio.speech.with_streaming_response.create
        async with create(model=SPEECH_MODEL, voice=VOICE, input=text, response_format="pcm") as response:
            yield response.iter_bytes()


@asynccontextmanager
async def _open_sdk(vendor: VendorController, on_aiohttp: bool) -> AsyncIterator[BenchmarkClient]:
    client_class = DefaultAioHttpClient if on_aiohttp else DefaultAsyncHttpxClient
    http_client = client_class(verify=vendor.create_tls_context(), limits=_LIMITS, trust_env=False)
    async with AsyncOpenAI(
        api_key=KEY, base_url=f"{vendor.origin}/v1", http_client=http_client, max_retries=0
    ) as client:
        yield SdkClient(client)


@asynccontextmanager
async def open_httpx_sdk(_: PluginBuild, vendor: VendorController) -> AsyncIterator[BenchmarkClient]:
    async with _open_sdk(vendor, on_aiohttp=False) as client:
        yield client


@asynccontextmanager
async def open_aiohttp_sdk(_: PluginBuild, vendor: VendorController) -> AsyncIterator[BenchmarkClient]:
    async with _open_sdk(vendor, on_aiohttp=True) as client:
        yield client
