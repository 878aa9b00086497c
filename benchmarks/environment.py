"""The benchmark environment: the mock vendor, the plugin builds, the temporary directory and the machine."""

import json
import os
import platform
import re
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from datetime import date
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks.builds import PluginBuild, build_plugin
from benchmarks.client import BenchmarkClient
from benchmarks.processes import BENCHMARK_DIRECTORY
from benchmarks.vendor import VendorController, run_vendor

ClientFactory = Callable[[PluginBuild, VendorController], AbstractAsyncContextManager[BenchmarkClient]]
_PACKAGES = ("isobooth", "quickjs-ng", "aiohttp", "mini-racer", "deno", "openai")


class BenchmarkEnvironment:
    """State shared by one run."""

    def __init__(self, directory: Path, vendor: VendorController) -> None:
        self.directory = directory
        self.vendor = vendor
        self._builds: dict[str, PluginBuild] = {}

    def get_build(self, name: str) -> PluginBuild:
        """Returns the build of the plugin `name`, and builds it on first use."""
        if name not in self._builds:
            self._builds[name] = build_plugin(name, self.vendor, self.directory)
        return self._builds[name]


@asynccontextmanager
async def create_environment() -> AsyncIterator[BenchmarkEnvironment]:
    with tempfile.TemporaryDirectory(prefix="isobooth-bench-") as directory:
        async with run_vendor(Path(directory)) as vendor:
            yield BenchmarkEnvironment(Path(directory), vendor)


def describe_machine() -> str:
    """Returns the date, hardware and package versions of this run, as prose."""
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    versions = [f"{name} {version(name)}" for name in _PACKAGES]
    pinned = json.loads((BENCHMARK_DIRECTORY / "package.json").read_text())["devDependencies"]
    versions += [f"{name} {pinned_version}" for name, pinned_version in pinned.items()]
    return (
        f"Measured on {date.today()}: {len(os.sched_getaffinity(0))} cores of "
        f"{model[1] if model else platform.machine()}, {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"Linux {platform.release().partition('-')[0]}, load average {os.getloadavg()[0]:.1f} at the start. "
        f"Python {platform.python_version()}, {', '.join(versions)}."
    )
