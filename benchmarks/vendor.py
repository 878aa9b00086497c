"""Starts and controls the mock vendor process."""

import ssl
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import aiohttp

from benchmarks.processes import run_process
from benchmarks.vendor_server import VendorConfig

HOST = "api.openai.com"
"""The host that the plugins name. Every client sends its requests to the vendor on loopback instead."""


@dataclass(frozen=True)
class VendorController:
    port: int
    ca_file: str

    @property
    def origin(self) -> str:
        return f"https://127.0.0.1:{self.port}"

    def create_tls_context(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self.ca_file)

    def create_session(self) -> aiohttp.ClientSession:
        connector = aiohttp.TCPConnector(ssl=self.create_tls_context(), limit=0)
        return aiohttp.ClientSession(self.origin, connector=connector)

    async def set_script(self, script: VendorConfig) -> None:
        await self._send_control_request("/script", asdict(script))

    async def get_request_count(self) -> int:
        """Returns the number of requests received since the last `take_requests`."""
        return int(await self._send_control_request("/count"))

    async def take_requests(self) -> list[str]:
        """Returns and clears the recorded requests: the text of each, or the SHA-256 of its file."""
        return list(await self._send_control_request("/seen"))

    async def _send_control_request(self, path: str, body: object = None) -> Any:
        async with self.create_session() as session, session.post(path, json=body, raise_for_status=True) as response:
            return await response.json()


@asynccontextmanager
async def run_vendor(directory: Path) -> AsyncIterator[VendorController]:
    ca_file = str(directory / "vendor-ca.pem")
    async with run_process(sys.executable, "-m", "benchmarks.vendor_server", ca_file) as process:
        assert process.stdout
        yield VendorController(int(await process.stdout.readline()), ca_file)
