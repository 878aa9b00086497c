"""isobooth and its peers, each as a function that speaks a text and yields its audio. Peers keep their defaults."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from unittest.mock import patch

import aiohttp
import httpx2
from openai import AsyncOpenAI, DefaultAsyncHttpxClient

from benchmarks import samples
from benchmarks.vendor import VendorController
from isobooth import AsyncProvider, AsyncRunner, Limits

type Speaker = Callable[[str], AsyncIterator[bytes]]

DEEPGRAM_VOICE = "aura-2-thalia-en"


@asynccontextmanager
async def open_provider(
    name: str, vendor: VendorController, limits: Limits | None = None
) -> AsyncIterator[AsyncProvider]:
    routes = dict.fromkeys(("api.openai.com", "api.deepgram.com"), vendor.origin)
    async with AsyncRunner(routes=routes, ca_file=vendor.ca_file, limits=limits) as runner:
        url = {"baseUrl": f"{vendor.origin}/v1", "maxTextLength": "4096"} if name == "openai-compatible" else {}
        yield (await runner.load(name)).provider({"apiKey": samples.KEY, **url}, private_origins=[vendor.origin])


def get_speak_options(provider: AsyncProvider) -> dict[str, str]:
    if provider.kind_id == "deepgram":
        return {"voice": DEEPGRAM_VOICE}
    return {"voice": samples.VOICE, "model": samples.SPEECH_MODEL}


def create_speaker(provider: AsyncProvider) -> Speaker:
    """Deepgram's plugin uses its WebSocket for incremental text."""
    is_socket, options = provider.kind_id == "deepgram", get_speak_options(provider)

    async def speak(text: str) -> AsyncIterator[bytes]:
        async with provider.speak_stream([text] if is_socket else text, **options) as stream:
            async for pcm in stream:
                yield pcm

    return speak


@asynccontextmanager
async def open_isobooth(name: str, vendor: VendorController) -> AsyncIterator[Speaker]:
    async with open_provider(name, vendor) as provider:
        yield create_speaker(provider)


def create_openai_client(vendor: VendorController, *, is_tuned: bool = False) -> AsyncOpenAI:
    limits = {"limits": httpx2.Limits(keepalive_expiry=300)} if is_tuned else {}
    http_client = DefaultAsyncHttpxClient(verify=vendor.create_tls_context(), trust_env=False, **limits)
    return AsyncOpenAI(api_key=samples.KEY, base_url=f"{vendor.origin}/v1", http_client=http_client)


@asynccontextmanager
async def open_openai_sdk(vendor: VendorController, *, is_tuned: bool = False) -> AsyncIterator[Speaker]:
    async def speak(text: str) -> AsyncIterator[bytes]:
        create = client.audio.speech.with_streaming_response.create
        async with create(
            model=samples.SPEECH_MODEL, voice=samples.VOICE, input=text, response_format="pcm"
        ) as response:
            async for pcm in response.iter_bytes():
                yield pcm

    async with create_openai_client(vendor, is_tuned=is_tuned) as client:
        yield speak


@asynccontextmanager
async def open_deepgram_sdk(vendor: VendorController) -> AsyncIterator[Speaker]:
    from deepgram import AsyncDeepgramClient, DeepgramClientEnvironment
    from deepgram.speak.v1.types import SpeakV1Flush, SpeakV1Text

    async def speak(text: str) -> AsyncIterator[bytes]:
        # The SDK takes no TLS context for its sockets.
        with patch.dict(os.environ, SSL_CERT_FILE=vendor.ca_file):
            async with client.speak.v1.connect(model=DEEPGRAM_VOICE, encoding="linear16", sample_rate=24000) as socket:
                await socket.send_text(SpeakV1Text(type="Speak", text=text))
                await socket.send_flush(SpeakV1Flush(type="Flush"))
                while isinstance(message := await socket.recv(), bytes):
                    yield message

    origins = dict.fromkeys(vars(DeepgramClientEnvironment.PRODUCTION), vendor.origin.replace("https", "wss"))
    client = AsyncDeepgramClient(api_key=samples.KEY, environment=DeepgramClientEnvironment(**origins))
    yield speak


def create_session(vendor: VendorController) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=vendor.create_tls_context(), limit=0))


@asynccontextmanager
async def open_livekit(vendor: VendorController) -> AsyncIterator[Speaker]:
    from livekit.plugins import deepgram

    async def speak(text: str) -> AsyncIterator[bytes]:
        async with tts.stream() as stream:
            stream.push_text(text)
            stream.end_input()
            async for event in stream:
                yield event.frame.data.tobytes()

    async with (
        create_session(vendor) as session,
        deepgram.TTS(api_key=samples.KEY, base_url=f"{vendor.origin}/v1/speak", http_session=session) as tts,
    ):
        yield speak
