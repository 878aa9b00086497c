"""The provider protocol, implemented by a plugin in the sandbox."""

import asyncio
import importlib
import time
from collections.abc import AsyncIterator, Hashable
from dataclasses import replace

from isobooth.calls.context import CallContext
from isobooth.calls.parts import PartRejectedError
from isobooth.calls.receipts import CallRecorder
from isobooth.calls.speak import SpeakCall
from isobooth.calls.transcribe import TranscribeCall
from isobooth.calls.transcribe_stream import TranscribeStreamCall
from isobooth.calls.validation import validate_request
from isobooth.calls.voices import run_voices
from isobooth.errors import FailureKind, InvalidRequest, PluginError, ProviderError, Reason, create_overload_error
from isobooth.models import (
    CallRequest,
    Event,
    EventSink,
    SpeakRequest,
    TranscribeRequest,
    TranscribeStreamRequest,
    VoicesRequest,
)
from isobooth.runtime.deadline import Deadline
from isobooth.runtime.loading import LoadedPlugin
from isobooth.runtime.resources import Reservation
from isobooth.runtime.state import RuntimeManager
from isobooth_bridge.errors import OverloadError
from isobooth_bridge.http.client import DryRunEndedError
from isobooth_bridge.policy.egress import ParsedUrl
from isobooth_bridge.policy.request import TransportRequest
from isobooth_bridge.policy.settings import Settings
from isobooth_bridge.receipt import Receipt

_MAX_PREWARMED_ORIGINS = 4
_MAX_DRY_RUN_SECONDS = 2


async def _generate_sample_text() -> AsyncIterator[str]:
    yield "Hello."


async def _discard_event(_: Event) -> None:
    pass


class SandboxProvider:
    def __init__(self, plugin: LoadedPlugin, settings: Settings, account: str | None, runtimes: RuntimeManager) -> None:
        self._plugin = plugin
        self._settings = settings
        self._account: Hashable = object() if account is None else account
        self._runtimes = runtimes
        self._config = runtimes.config
        settings.socket_owner.is_closed = lambda: plugin.is_closed

    async def run_call(self, request: CallRequest, receipt: Receipt, emit: EventSink) -> None:
        plugin = self._plugin
        receipt.plugin = plugin.manifest.model_provider.kind_id
        with CallRecorder(receipt):
            self._check_open()
            if request.method not in plugin.methods:
                raise InvalidRequest(f"{receipt.plugin} has no {request.method}; it has {', '.join(plugin.methods)}")
            try:
                await self._run_within_limits(validate_request(request, self._config.limits.text_length), receipt, emit)
            except OverloadError as error:
                raise create_overload_error(str(error)) from None
            except PartRejectedError as rejection:
                raise rejection.error from None

    async def prewarm(self, request: SpeakRequest | None = None) -> None:
        self._check_open()
        socket_request = await self._find_socket_request(request) if request else None
        runtime = self._runtimes.get_runtime()
        with runtime.open_scope():
            supervisor = runtime.get_supervisor(self._plugin.spec)
            supervisor.last_used = time.monotonic()
            (await supervisor.lease_worker()).release()
            destinations = [
                self._settings.egress.get_destination(ParsedUrl(origin, "/", "", False), self._config.routes)
                for origin in self._settings.list_primary_origins()[:_MAX_PREWARMED_ORIGINS]
            ]
            transport = await runtime.get_transport()
            handshakes = [transport.prewarm(destinations)]
            if socket_request:
                handshakes.append(transport.prewarm_socket(socket_request, self._config.limits.body_bytes))
            await asyncio.gather(*handshakes)
            if "speak" in self._plugin.methods:
                await asyncio.to_thread(importlib.import_module, "isobooth.text.streaming")

    async def _find_socket_request(self, request: SpeakRequest) -> TransportRequest | None:
        """Returns the first request that the plugin makes for `request`, if that is a socket that may be prewarmed."""
        sample_request = replace(request, text=_generate_sample_text())
        checked_request = replace(validate_request(sample_request, self._config.limits.text_length), timeout=None)
        if "speakStream" not in self._plugin.stream_methods:
            return None
        receipt = Receipt(self._plugin.manifest.model_provider.kind_id, request.method)
        try:
            # Not the request's `timeout`, which ends at the first audio.
            async with asyncio.timeout(_MAX_DRY_RUN_SECONDS):
                await self._run_within_limits(checked_request, receipt, _discard_event, is_dry_run=True)
        except DryRunEndedError as end:
            return end.request if end.request.socket_owner else None
        except PluginError, ProviderError, PartRejectedError, OverloadError, TimeoutError:
            pass  # The first real call reports a failure.
        return None

    def _check_open(self) -> None:
        if self._plugin.is_closed:
            raise InvalidRequest("the plugin is closed")

    async def _run_within_limits(
        self, request: CallRequest, receipt: Receipt, emit: EventSink, *, is_dry_run: bool = False
    ) -> None:
        runtime, limits = self._runtimes.get_runtime(), self._config.limits

        def expire_session() -> None:
            message = f"the call took more than {limits.session_seconds:g} s (Limits.session_seconds)"
            scope.cancel(PluginError(Reason.DEADLINE, message))

        def expire_timeout() -> None:
            scope.cancel(ProviderError(FailureKind.UNAVAILABLE, f"no response within timeout={request.timeout:g} s"))

        session, timeout = Deadline(limits.session_seconds, expire_session), Deadline(request.timeout, expire_timeout)
        reservation = Reservation(runtime.resources, self._account, self._plugin.spec)
        routes, trace = self._config.routes, None if is_dry_run else self._config.trace
        call = CallContext(
            self._plugin, self._settings, routes, limits, runtime, reservation, receipt, timeout, trace, is_dry_run
        )
        try:
            with runtime.open_scope() as scope, reservation:
                session.restart()
                match request:
                    case VoicesRequest():
                        timeout.restart()
                        await emit(await run_voices(request, call))
                    case SpeakRequest():
                        await SpeakCall(request, call, self._config.cues).run(emit)
                    case TranscribeRequest():
                        await TranscribeCall(request, call).run(emit)
                    case TranscribeStreamRequest():
                        await TranscribeStreamCall(request, call).run(emit)
        finally:
            session.stop()
            timeout.stop()
