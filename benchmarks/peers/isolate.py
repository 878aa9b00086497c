"""mini-racer: a new V8 isolate for each call, in this process."""

import json
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import aiohttp
import pybase64
from py_mini_racer import mini_racer
from yarl import URL

from benchmarks.builds import PluginBuild
from benchmarks.client import BenchmarkClient
from benchmarks.peers.javascript import JavaScriptClient, build_script, read_shim
from benchmarks.vendor import VendorController


class IsolateClient(JavaScriptClient):
    def __init__(self, script: str, session: aiohttp.ClientSession) -> None:
        self._script = script
        self._session = session

    async def call(self, method: str, request: dict[str, Any], clip: bytes = b"") -> bytes:
        async with AsyncExitStack() as stack:
            isolate = stack.enter_context(mini_racer())
            run: Any = isolate.eval(self._script)
            # Wrapping a function takes several round trips to the isolate, and `voices` needs no fetch.
            fetch = (
                None if method == "voices" else await stack.enter_async_context(isolate.wrap_py_function(self._fetch))
            )
            result: str = await run(method, json.dumps(request), pybase64.b64encode_as_string(clip), fetch)
        return pybase64.b64decode(result, validate=True) if method == "speak" else result.encode()

    async def _fetch(self, *arguments: Any) -> str:
        request, body = json.loads(arguments[0]), arguments[1]
        data = pybase64.b64decode(body, validate=True) if request.get("bodyEncoding") == "base64" else body.encode()
        path = URL(request["url"]).path
        async with self._session.post(path, headers=request["headers"], data=data, raise_for_status=True) as response:
            content = await response.read()
        return (
            pybase64.b64encode_as_string(content) if request.get("responseEncoding") == "base64" else content.decode()
        )


@asynccontextmanager
async def open_new_isolate(build: PluginBuild, vendor: VendorController) -> AsyncIterator[BenchmarkClient]:
    async with vendor.create_session() as session:
        yield IsolateClient(build_script(build, vendor, read_shim("isolate.js")), session)
