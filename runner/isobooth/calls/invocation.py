"""Runs one method of a plugin in one fresh worker, with its own limits, HTTP client, handles and placeholders."""

import asyncio
import time
from typing import Any, Self

from pydantic.alias_generators import to_snake

from isobooth.calls.context import CallContext
from isobooth.calls.error_mapping import convert_final_message, map_error
from isobooth.calls.messages import (
    IgnoredOptionMessage,
    LogMessage,
    NotificationMessage,
    RequestMessage,
    ReturnedMessage,
)
from isobooth.calls.parts import PartRejectedError
from isobooth.calls.rpc_session import Output, RpcSession, WorkerExitedError
from isobooth.calls.tracing import record_invocation_span
from isobooth.errors import FailureKind, PluginError, ProviderError, Reason
from isobooth.runtime.cancel_scope import CancelScope
from isobooth.runtime.deadline import Deadline
from isobooth.sandbox.fork_server import generate_seed
from isobooth.sandbox.frames import create_protocol_error
from isobooth.sandbox.monitor import WorkerOwner
from isobooth.sandbox.supervisor import WorkerLease
from isobooth_bridge.budget import Budget
from isobooth_bridge.errors import NetworkError, OverloadError
from isobooth_bridge.host import HostApi
from isobooth_bridge.http.client import HttpClient

RENEWAL_SECONDS = 60
# Their workers start without a CPU timer, so that `renew_limits` can extend them.
_LIVE_METHODS = ("transcribeStream",)
_MAX_SILENCE_SECONDS = 30
_MAX_BATCH_LENGTH = 128 * 1024


class Invocation:
    """An async context manager. Leaving the block frees everything, and turns a failure into a public error."""

    def __init__(self, call: CallContext) -> None:
        self._call = call
        self._supervisor = call.runtime.get_supervisor(call.plugin.spec)
        self._reservation = call.reservation.create_sibling()
        self._scope = CancelScope()
        self._has_slot = False
        self._worker: WorkerLease | None = None
        self._session: RpcSession | None = None
        self._renewal_timer: asyncio.TimerHandle | None = None
        self.deadline = Deadline(call.limits.deadline_seconds, self._expire)
        """Enter it around each wait for the caller, which then does not count."""
        self.ignored_options: set[str] = set()
        self.has_output = False
        self.budget = Budget(call.limits, self._reservation)
        self.client = HttpClient(
            call.settings, call.routes, call.runtime.get_transport, self.budget, call.receipt, call.trace
        )
        self.client.is_dry_run = call.is_dry_run
        self.host = HostApi(self.client, self.budget)

    @property
    def has_reached_vendor(self) -> bool:
        """True if the vendor received a request and did not reject it, so that it may bill the input."""
        return any(
            record.bytes_sent if record.status in (None, 101) else record.status and record.status < 300
            for record in self.client.records
        )

    async def __aenter__(self) -> Self:
        self._scope.__enter__()
        self._start_time_ns = time.time_ns()
        self.deadline.restart()
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            self._scope.__exit__()
        except Exception as scope_error:
            error = scope_error
        self._close()
        if isinstance(error, WorkerExitedError):
            cpu_seconds = self._process.get_cpu_seconds()
            error = await self._process.wait_for_exit_error(self._call.limits)
            self._call.receipt.cpu_seconds += self._process.get_cpu_seconds() - cpu_seconds
        record_invocation_span(self._start_time_ns, self.client.meters, error)
        if not isinstance(error, Exception):
            return
        error = map_error(error, self._session.operation_errors if self._session else {}, self.client.redactor)
        is_rate_limited = isinstance(error, ProviderError) and error.kind is FailureKind.RATE_LIMITED
        if is_rate_limited and not self.has_output and not self.has_reached_vendor:
            assert isinstance(error, ProviderError)
            raise PartRejectedError(error)
        raise error

    async def start(self, method: str, arguments: dict[str, Any], *, is_streamed: bool = False) -> None:
        """Waits for a worker, and calls `method` with the arguments that are not None."""
        await self._supervisor.acquire_slot()
        self._has_slot = True
        owner = WorkerOwner(self._reservation.create_sibling(), self._abort, is_live=method in _LIVE_METHODS)
        self._worker = await self._supervisor.lease_worker(owner)
        self._process = self._worker.process
        self._session = RpcSession(
            self._worker.channel, self.host, self.budget, self.client.redactor, self._record, self._abort
        )
        fields = {
            "request": {name: value for name, value in arguments.items() if value is not None},
            "isStreamed": is_streamed,
            "seed": generate_seed(),
            "logBytes": self._call.limits.log_bytes,
            # With the chunk that fills it, a batch is less than twice as long.
            "batchLength": min(_MAX_BATCH_LENGTH, self._call.limits.body_bytes // 2),
            "settings": self._serialize_settings(),
        }
        self._session.start_method(method, fields)

    def renew_limits(self) -> None:
        """Makes the limits allowances for each minute, and starts the next minute now."""
        if self._renewal_timer:
            self._renewal_timer.cancel()
        if self._session and self._worker:
            self.budget.renew()
            self._session.renew_limits()
            self._worker.channel.renew_limits()
            self._worker.process.renew_cpu_limit(self._call.limits.cpu_seconds)
            self._renewal_timer = asyncio.get_running_loop().call_later(RENEWAL_SECONDS, self.renew_limits)

    async def receive_output(self) -> Output:
        """The next emitted chunk, which needs `acknowledge`, or the result. Raises if the method failed."""
        assert self._session
        output = await self._session.receive_output()
        if not isinstance(output.message, RequestMessage):
            # Responses that the host holds for the invocation stay readable.
            self._release_worker()
            if not isinstance(output.message, ReturnedMessage):
                errors, bundle = self._session.operation_errors, self._call.plugin.spec.bundle
                raise await convert_final_message(output.message, errors, bundle, self.client.redactor)
        self.has_output = True
        return output

    async def receive_result(self) -> Any:
        """The unvalidated result of a method that cannot emit."""
        message, _ = await self.receive_output()
        assert isinstance(message, ReturnedMessage)
        return message.result

    def acknowledge(self, chunk: RequestMessage) -> None:
        assert self._session
        self._session.respond(chunk.id, {"value": {}})

    def _serialize_settings(self) -> dict[str, dict[str, Any]]:
        plugin = self._call.plugin
        values = {**self._call.settings.plugin_values, **self.client.placeholders.get_plugin_values(plugin.reveal)}
        settings: dict[str, dict[str, Any]] = {"values": {}, "secrets": {}}
        for setting in plugin.manifest.settings:
            settings["secrets" if setting.type == "secret" else "values"][setting.key] = values.get(setting.key)
        return settings

    def _record(self, message: NotificationMessage) -> None:
        if isinstance(message, LogMessage):
            self._call.record_log(self.client.redactor.redact_message(message.line, self._call.limits.log_bytes + 1))
        elif isinstance(message, IgnoredOptionMessage):
            self.ignored_options.add(message.name)
            self._call.record_ignored_option(to_snake(message.name))
        elif self._call.plugin.manifest.get_setting(message.key):
            self._call.record_setting(message.key)
        else:
            raise create_protocol_error(f"unexpected message op='read' for undeclared key={message.key!r:.40}")

    def _expire(self) -> None:
        seconds = self._call.limits.deadline_seconds
        silent_since = time.perf_counter() - min(seconds / 2, _MAX_SILENCE_SECONDS)
        if not self._has_slot:
            self._abort(OverloadError(f"no slot became free in {seconds:g} s (Limits.concurrent_calls)"))
        elif meters := [meter for meter in self.budget.pending_meters if meter.wait_start_time < silent_since]:
            message = f"{meters[0].record.host}: no response within {seconds:g} s (Limits.deadline_seconds)"
            meters[0].record.error = message
            self._abort(NetworkError(message))
        else:
            self._abort(
                PluginError(Reason.DEADLINE, f"the call took more than {seconds:g} s (Limits.deadline_seconds)")
            )

    def _abort(self, error: BaseException) -> None:
        self._release_worker()
        self._scope.cancel(error)

    def _release_worker(self) -> None:
        if self._session:
            self._session.close()
        if worker := self._worker:
            self._worker = None
            self._call.receipt.cpu_seconds += worker.process.get_cpu_seconds()
            worker.release()

    def _close(self) -> None:
        self.deadline.stop()
        if self._renewal_timer:
            self._renewal_timer.cancel()
        self._release_worker()
        self.host.close()
        self._reservation.release_all()
        if self._has_slot:
            self._supervisor.release_slot()
            if self._call.plugin.is_closed and not self._supervisor.call_count:
                self._supervisor.stop_pool()
        # A worker can omit that it read a secret, but not that it sent one.
        for key in sorted(self.client.placeholders.used_keys):
            self._call.record_setting(key)
