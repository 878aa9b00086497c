"""The resources of one audit case: a mock server, a temporary directory, a random key and runners."""

import asyncio
import functools
import json
import os
import ssl
import tempfile
import time
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from isobooth.api.provider import AsyncProvider
from isobooth.api.runner import AsyncRunner
from isobooth.audit.fake_network import FakeNetwork
from isobooth.audit.findings import BreachError, UnprovenError, assert_blocked, require_evidence
from isobooth.audit.mock_vendor import AuditVendor
from isobooth.audit.samples import (
    API,
    CDN,
    CLIP,
    DOWNLOAD_HOST,
    FORM_HOST,
    HEALTHY,
    KNOWN_HOST,
    LIMITS,
    TOKEN_HOST,
    UNLISTED,
    Method,
    SamplePlugin,
)
from isobooth.config import Config
from isobooth.errors import IsoboothError, LoadError, PluginError, ProviderError
from isobooth.results import Speech, Transcript, VoicePage
from isobooth.sandbox.processes import GUEST_MODULE
from isobooth_bridge.limits import Limits

Confinement = Literal["seccomp", "process"]
# The unlisted host has a route too, so that the vendor records a request that bypasses the egress policy.
ROUTED_HOSTS = (
    API,
    CDN,
    UNLISTED,
    "east.audit.test",
    "west.audit.test",
    KNOWN_HOST,
    TOKEN_HOST,
    DOWNLOAD_HOST,
    FORM_HOST,
)


@functools.cache
def _get_default_tls_context() -> ssl.SSLContext:
    return Config.from_options().tls


class _SharedTlsConfig(Config):
    """Shares one TLS context, so that each runner does not reload the system's CA certificates."""

    @functools.cached_property
    def tls(self) -> ssl.SSLContext:
        return _get_default_tls_context()


class AuditFixture:
    """The resources of one case, which its exit stack releases when the case ends."""

    def __init__(
        self, confinement: Confinement, vendor: AuditVendor, directory: Path, exit_stack: AsyncExitStack
    ) -> None:
        self.confinement = confinement
        self.vendor = vendor
        self.directory = directory
        self.exit_stack = exit_stack
        self.network = FakeNetwork(vendor.port)
        self.key = f"sk-{os.urandom(16).hex()}/{os.urandom(8).hex()}"

    def create_runner(
        self,
        limits: Limits = LIMITS,
        *,
        program: str = GUEST_MODULE,
        routed: Iterable[str] = ROUTED_HOSTS,
        proxy: str | None = None,
        trace: Callable[[str], object] | None = None,
    ) -> AsyncRunner:
        """Returns a runner on the fake network with `limits`, which routes the `routed` hosts to the vendor."""
        # Routes keep the host name, so that the vendor can distinguish hosts and a cookie jar would store cookies.
        routes = {host: f"http://{host}:{self.vendor.port}" for host in routed}
        config = _SharedTlsConfig.from_options(
            limits=limits, routes=routes, proxy=proxy, trace=trace, confinement=self.confinement
        )
        runner = AsyncRunner._from_config(
            replace(config, program=program, resolver=self.network, socket_factory=self.network.create_socket)
        )
        self.exit_stack.push_async_callback(runner.aclose)
        return runner

    async def create_provider(self, sample: SamplePlugin, *, routed: Iterable[str] = ROUTED_HOSTS) -> AsyncProvider:
        """Loads `sample` and returns a provider with the fixture's key."""
        plugin = await self.create_runner(sample.limits, routed=routed).load(sample.bundle, reveal=sample.reveal)
        return plugin.provider({"apiKey": self.key, **sample.settings})

    async def evaluate_sample(self, sample: SamplePlugin) -> Any:
        """Runs `sample` and returns the value that it passes to `show`."""
        return await get_reported_value(await self.create_provider(sample))

    async def expect_error(self, operation: Awaitable[object], cause: str, expected_message: str) -> Any:
        """Returns the error of `operation`. `cause` is its expected reason, failure kind or class name. Raises
        BreachError if there is none or it contains the key, and UnprovenError if `cause` or `expected_message` differs.
        """
        try:
            await operation
        except IsoboothError as error:
            error_text = "".join(traceback.format_exception(error)) + repr(error) + repr(vars(error))
            assert_blocked(self.key in error_text, "the key is in the error")
            if get_error_cause(error) != cause or expected_message not in str(error):
                raise UnprovenError(f"expected {cause} ({expected_message}), but got {describe_error(error)}") from None
            return error
        raise BreachError(f"the operation succeeded; expected {cause}")

    def set_environment(self, name: str, value: str) -> None:
        """Sets the environment variable `name` to `value` until the case ends."""
        if name in os.environ:
            self.exit_stack.callback(os.environ.update, {name: os.environ[name]})
        else:
            self.exit_stack.callback(os.environ.pop, name)
        os.environ[name] = value


@asynccontextmanager
async def open_fixture(confinement: Confinement) -> AsyncIterator[AuditFixture]:
    vendor = AuditVendor()
    with tempfile.TemporaryDirectory(prefix="isobooth-audit-") as directory:
        async with vendor.serve(), AsyncExitStack() as exit_stack:
            yield AuditFixture(confinement, vendor, Path(directory).resolve(), exit_stack)


def get_error_cause(error: IsoboothError) -> str:
    if isinstance(error, ProviderError):
        return error.kind
    return error.reason if isinstance(error, PluginError | LoadError) and error.reason else type(error).__name__


def describe_error(error: IsoboothError) -> str:
    return f"{get_error_cause(error)}: {error}"


async def call_method(provider: AsyncProvider, method: Method) -> VoicePage | Speech | Transcript:
    if method == "voices":
        return await provider.voices()
    return await (provider.speak("Hello.", voice="any") if method == "speak" else provider.transcribe(CLIP))


async def get_reported_value(provider: AsyncProvider) -> Any:
    return json.loads((await provider.transcribe(CLIP)).text)


async def check_healthy_call(provider: AsyncProvider) -> VoicePage:
    page = await provider.voices(search=HEALTHY)
    require_evidence([voice.id for voice in page.voices] == [HEALTHY], "a healthy call returned an unexpected result")
    return page


async def wait_until(condition: Callable[[], object], seconds: float = 3) -> bool:
    """Polls `condition` for up to `seconds`, and returns whether it became true."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.005)
    return True
