"""Deno: a new process for each call, or one warm process."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
from deno import find_deno_bin  # type: ignore[import-untyped]

from benchmarks.builds import PluginBuild
from benchmarks.client import BenchmarkClient
from benchmarks.peers.javascript import WarmServerClient, build_script, parse_voice_ids, read_shim
from benchmarks.processes import check_output, find_free_port, run_server
from benchmarks.vendor import VendorController

_RUN_COMMAND = (find_deno_bin(), "run", "--quiet", "--no-config", "--no-lock", "--no-remote", "--no-npm", "--no-prompt")


def _build_env(build: PluginBuild) -> dict[str, str]:
    """DENO_DIR holds V8's code cache, which lasts from one process to the next."""
    return {"DENO_DIR": str(build.file.with_name("deno-cache")), "DENO_NO_UPDATE_CHECK": "1", "NO_COLOR": "1"}


class DenoProcessClient(BenchmarkClient):
    def __init__(self, script: Path, env: dict[str, str]) -> None:
        self._script = script
        self._env = env

    async def list_voices(self) -> list[str]:
        return parse_voice_ids(await check_output(*_RUN_COMMAND, self._script, env=self._env))

    async def load_and_list_voices(self) -> list[str]:
        return await self.list_voices()


@asynccontextmanager
async def open_new_deno(build: PluginBuild, vendor: VendorController) -> AsyncIterator[BenchmarkClient]:
    script = build.file.with_suffix(".once.js")
    script.write_text(build_script(build, vendor, 'console.log(JSON.stringify(await callPlugin("voices", {})));'))
    yield DenoProcessClient(script, _build_env(build))


@asynccontextmanager
async def open_warm_deno(build: PluginBuild, vendor: VendorController) -> AsyncIterator[BenchmarkClient]:
    port = find_free_port()
    script = build.file.with_suffix(".deno.js")
    listen = f'Deno.serve({{ hostname: "127.0.0.1", port: {port}, onListen() {{}} }}, handleRequest);'
    script.write_text(build_script(build, vendor, read_shim("web.js") + listen))
    options = (f"--allow-net=127.0.0.1:{port},127.0.0.1:{vendor.port}", f"--cert={vendor.ca_file}")
    async with (
        run_server(port, *_RUN_COMMAND, *options, script, env=_build_env(build)) as origin,
        aiohttp.ClientSession(origin) as session,
    ):
        yield WarmServerClient(session)
