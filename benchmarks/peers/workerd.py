"""workerd: one warm isolate."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp

from benchmarks.builds import PluginBuild
from benchmarks.client import BenchmarkClient
from benchmarks.peers.javascript import WarmServerClient, build_script, read_shim
from benchmarks.processes import BENCHMARK_DIRECTORY, find_free_port, run_server
from benchmarks.vendor import VendorController

WORKERD = BENCHMARK_DIRECTORY / "node_modules" / ".bin" / "workerd"

_CONFIG = """
using Workerd = import "/workerd/workerd.capnp";
const config :Workerd.Config = (
  services = [
    (name = "plugin", worker = (
      modules = [(name = "plugin.js", esModule = embed "{script}")],
      compatibilityDate = "2026-06-01",
      globalOutbound = "vendor",
    )),
    (name = "vendor", external = (
      address = "127.0.0.1:{vendor_port}",
      https = (certificateHost = "localhost", tlsOptions = (trustedCertificates = [embed "{ca_file}"])),
    )),
  ],
  sockets = [(name = "calls", address = "127.0.0.1:{port}", http = (), service = "plugin")],
);
"""


@asynccontextmanager
async def open_warm_workerd(build: PluginBuild, vendor: VendorController) -> AsyncIterator[BenchmarkClient]:
    port = find_free_port()
    script, config = build.file.with_suffix(".worker.js"), build.file.with_suffix(".capnp")
    script.write_text(build_script(build, vendor, read_shim("web.js") + "export default { fetch: handleRequest };"))
    ca_file = Path(vendor.ca_file).relative_to(config.parent)
    config.write_text(_CONFIG.format(script=script.name, ca_file=ca_file, vendor_port=vendor.port, port=port))
    async with run_server(port, WORKERD, "serve", config) as origin, aiohttp.ClientSession(origin) as session:
        yield WarmServerClient(session)
