"""The baselines of a CLI call: scripts that start an interpreter, make one `speak` request and exit."""

import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from benchmarks.builds import PluginBuild
from benchmarks.client import BenchmarkClient, SpeechOutput
from benchmarks.processes import check_output
from benchmarks.samples import KEY, SPEECH_MODEL, VOICE
from benchmarks.vendor import VendorController

# Like the CLI, each script trusts the system's certificate authorities and the vendor's.
_SETUP = """
import os, ssl, sys

origin, ca_file, model, voice = sys.argv[1:]
tls = ssl.create_default_context()
tls.load_verify_locations(ca_file)
"""

_SDK_SCRIPT = f"""{_SETUP}
from openai import DefaultHttpxClient, OpenAI

client = OpenAI(base_url=origin + "/v1", http_client=DefaultHttpxClient(verify=tls, trust_env=False))
speech = client.audio.speech.create(model=model, voice=voice, input=sys.stdin.read(), response_format="pcm")
sys.stdout.buffer.write(speech.content)
"""

# What the CLI's libraries cost under its interpreter settings, with no argument parser, plugin or sandbox.
_FLOOR_SCRIPT = f"""
from isobooth.cli.startup import configure_interpreter, exit_without_teardown

configure_interpreter()
{_SETUP}
import asyncio, aiohttp, pydantic

class SpeechRequest(pydantic.BaseModel):
    model: str
    voice: str
    input: str
    response_format: str = "pcm"

async def request_speech():
    body = SpeechRequest(model=model, voice=voice, input=sys.stdin.read()).model_dump()
    async with aiohttp.ClientSession(origin, raise_for_status=True) as session:
        headers = dict(Authorization="Bearer " + os.environ["OPENAI_API_KEY"])
        async with session.post("/v1/audio/speech", json=body, headers=headers, ssl=tls) as response:
            sys.stdout.buffer.write(await response.read())

asyncio.run(request_speech())
exit_without_teardown(0)
"""


class ScriptClient(BenchmarkClient):
    """Runs `script` in a new interpreter for each call, with the text on stdin and the PCM on stdout."""

    def __init__(self, script: str, vendor: VendorController) -> None:
        self._command = (sys.executable, "-c", script, vendor.origin, vendor.ca_file, SPEECH_MODEL, VOICE)
        self._env = os.environ | {"OPENAI_API_KEY": KEY}

    async def speak(self, text: str) -> SpeechOutput:
        return SpeechOutput(await check_output(*self._command, stdin=text.encode(), env=self._env))


@asynccontextmanager
async def open_sdk_script(_: PluginBuild, vendor: VendorController) -> AsyncIterator[BenchmarkClient]:
    yield ScriptClient(_SDK_SCRIPT, vendor)


@asynccontextmanager
async def open_floor_script(_: PluginBuild, vendor: VendorController) -> AsyncIterator[BenchmarkClient]:
    yield ScriptClient(_FLOOR_SCRIPT, vendor)
