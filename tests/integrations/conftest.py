import asyncio
import json

import pytest
from aiohttp import web

from isobooth import AsyncRunner, FallbackTarget
from tests.support.scripts import KEY, build_plugin, generate_tone


@pytest.fixture
async def provider(async_runner):
    return (await async_runner.load("openai-voice")).provider({"apiKey": KEY})


@pytest.fixture
async def streaming_provider(async_runner):
    """Unlike `provider`, it delivers audio before the vendor's response ends."""
    return (await async_runner.load("openai")).provider({"apiKey": KEY})


@pytest.fixture(params=["async", "blocking", "fallback", "cached"])
async def any_provider(request, provider, runner, async_runner):
    match request.param:
        case "blocking":
            return runner.load("openai-voice").provider({"apiKey": KEY})
        case "fallback":
            methods = "speak() { throw new Error('broken'); }, transcribe() { throw new Error('broken'); }"
            broken = (await async_runner.load(build_plugin(methods))).provider({"apiKey": KEY})
            return async_runner.create_fallback_provider([FallbackTarget(broken), FallbackTarget(provider)])
        case "cached":
            return provider.with_cache()
    return provider


@pytest.fixture
def set_speech(vendor):
    """Responds to speech requests with each of `statuses` in turn, and then with a second of audio."""

    def set_speech(*statuses):
        remaining = list(statuses)

        async def send_speech(request):
            return web.Response(status=remaining.pop(0)) if remaining else web.Response(body=generate_tone(1))

        vendor.add_handler("POST", "/v1/audio/speech", send_speech)

    set_speech()
    return set_speech


@pytest.fixture
def get_inputs(vendor):
    return lambda: [json.loads(request.body)["input"] for request in vendor.requests]


@pytest.fixture
def endless_speech(vendor):
    """The vendor sends a second of audio and stalls. Returns a list that gets an item when the client disconnects."""
    disconnections = []

    async def send_speech(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(generate_tone(1))
        try:
            await asyncio.Event().wait()
        finally:
            disconnections.append(True)

    vendor.add_handler("POST", "/v1/audio/speech", send_speech)
    return disconnections


@pytest.fixture
async def live_provider(async_runner, vendor):
    """Gives a partial and a final result for each second of audio. Each call starts with a GET of /open."""
    vendor.add_response("GET", "/open")
    methods = """transcribe() { throw new Error("not streamed"); },
      async transcribeStream(request, tools) {
        const { status } = await host.fetch({ url: "https://api.vendor.test/open" });
        if (status !== 200) throw tools.fail(status === 401 ? "keyRejected" : "unavailable", `HTTP ${status}`);
        let byteCount = 0, second = 0;
        for await (const audio of request.audio) {
          for (byteCount += audio.byteLength; byteCount >= (second + 1) * 2 * request.sampleRate; second++) {
            await tools.emit({ text: "Sec", isFinal: false });
            const times = { startSeconds: second, endSeconds: second + 1 };
            const word = { text: "Second", speaker: "A", confidence: 0.5, ...times };
            await tools.emit({ text: `Second ${second}`, isFinal: true, words: [word], language: request.language });
          }
        }
      }"""
    return (await async_runner.load(build_plugin(methods))).provider({"apiKey": KEY})


@pytest.fixture(scope="session")
def local_origin():
    from isobooth.local_speech import running_server

    with running_server() as origin:
        yield origin


@pytest.fixture
async def local_provider(local_origin):
    async with AsyncRunner(routes={"api.openai.com": local_origin}) as runner:
        yield (await runner.load("openai-voice")).provider({"apiKey": KEY})
