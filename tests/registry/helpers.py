"""Helpers that the registry's tests share."""

import asyncio
import subprocess
import sys
import threading

from aiohttp import web

from isobooth.audio.wav import encode_wav
from tests.support.platform import PCM


class BlockedCall:
    """A call whose request the mock vendor has received, and does not respond to until `release_response`."""

    def __init__(self, calls, vendor, status=200):
        self._request_received, self._response_allowed = threading.Event(), threading.Event()

        async def handle_request(request):
            self._request_received.set()
            await asyncio.to_thread(self._response_allowed.wait, 30)
            return web.Response(body=b'"heard"', status=status)

        vendor.add_handler("POST", "/listen", handle_request)
        self.task = asyncio.create_task(calls.transcribe("main/stt", encode_wav(PCM)))

    async def wait_for_request(self):
        assert await asyncio.to_thread(self._request_received.wait, 30)
        return self

    async def release_response(self):
        self._response_allowed.set()
        (result,) = await asyncio.gather(self.task, return_exceptions=True)
        return result


def start_python_process(code, *arguments):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", code, *arguments], text=True, **pipes)


def list_usage_fields(registry, *names):
    """Returns the fields `names` of every account's usage records, oldest first."""
    return [tuple(getattr(record, name) for name in names) for record in reversed(registry.usage.recent(limit=1000))]


async def speak_text(calls, text="Hello", model="main/tts", **options):
    return await calls.speak(model, text, **{"voice": "ann"} | options)


async def read_stream(stream_context):
    async with stream_context as stream:
        return [item async for item in stream]
