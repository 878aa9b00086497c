"""The state of a running service, and the accessors and dependencies that routes use."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Annotated

from fastapi import Depends, Request
from starlette.requests import HTTPConnection

from isobooth import AsyncRunner
from isobooth.registry import Account, Caller, Calls, Registry
from isobooth.registry.usage_writer import UsageEntry
from isobooth.service.authentication import require_full_token, require_operator
from isobooth.service.context import get_context
from isobooth.service.errors import logger
from isobooth.service.metrics import ServiceMetrics
from isobooth.service.options import ServiceOptions
from isobooth.service.shares import ManagementPacer, SharedCapacity


class ServiceState:
    """The `options`, shares and metrics of one app. `registry`, `runner` and `calls` are set only in `run_lifespan`."""

    registry: Registry
    runner: AsyncRunner
    calls: Calls

    def __init__(self, options: ServiceOptions) -> None:
        self.options = options
        self.metrics = ServiceMetrics()
        self.uses_proxy_request_id = False
        """True behind a proxy that puts its own X-Request-Id in each HTTP request and response."""
        self.pacer = ManagementPacer()
        spool_bytes = options.effective_spool_bytes
        self.spool = SharedCapacity("upload disk", ("spool_bytes", spool_bytes), ("spool_bytes/2", spool_bytes // 2))

    @asynccontextmanager
    async def run_lifespan(self, registry: Registry | None) -> AsyncIterator[None]:
        """Starts the runner and closes it on exit. If `registry` is None, opens and closes the default one too."""
        async with AsyncExitStack() as stack:
            self.registry = registry or stack.enter_context(await asyncio.to_thread(Registry))
            self.runner = await stack.enter_async_context(AsyncRunner(**self.options.to_runner_options()))
            calls = Calls(self.registry, self.runner, observe=self._observe_call, cache_bytes=self.options.cache_bytes)
            self.calls = await stack.enter_async_context(calls)
            yield

    def _observe_call(self, entry: UsageEntry) -> None:
        self.metrics.record_call(entry)
        if entry.outcome in ("ok", "cancelled"):
            return
        # The error's message is omitted, because a vendor or a plugin may quote the user's text in it.
        logger.warning(
            "call failed: outcome=%s method=%s account=%s provider=%s model=%r seconds=%.3f vendor_statuses=%s",
            entry.outcome,
            entry.method,
            entry.caller.account,
            entry.target.name,
            entry.model,
            entry.receipt.seconds,
            [request.status for request in entry.receipt.requests[-8:]],
        )


def get_service(request: HTTPConnection) -> ServiceState:
    """Returns the state of the app that handles `request`."""
    service: ServiceState = request.app.state.service
    return service


def get_caller(request: HTTPConnection) -> Caller:
    """Returns the caller that `AdmissionMiddleware` authenticated. Raises `AttributeError` on a public path."""
    return get_context(request.scope).caller


async def run_cpu_job[T, *Arguments](request: HTTPConnection, job: Callable[[*Arguments], T], *args: *Arguments) -> T:
    """Returns `job(*args)`, run off the event loop in the turn of the account of `request`."""
    return await get_service(request).runner.run_cpu_job(get_caller(request).account_id, job, *args)


# These are async because FastAPI runs a synchronous dependency in a thread.
async def _get_caller_account(request: Request) -> Account:
    return get_service(request).registry.account(get_caller(request).account)


async def _get_operator_registry(request: Request) -> Registry:
    require_operator(get_caller(request), "this route")
    return get_service(request).registry


async def _require_full_token(request: Request) -> None:
    require_full_token(get_caller(request), "this route")


async def _pace_request(request: Request) -> AsyncIterator[None]:
    async with get_service(request).pacer.pace_request(get_caller(request).account_id):
        yield


FULL_TOKEN = Depends(_require_full_token)
# The turn ends with the handler, and does not include sending the response.
PACED = Depends(_pace_request, scope="function")
CallerAccount = Annotated[Account, Depends(_get_caller_account)]
OperatorRegistry = Annotated[Registry, Depends(_get_operator_registry)]
