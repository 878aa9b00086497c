"""What the invocations of one call share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic.alias_generators import to_camel

from isobooth.errors import InvalidRequest
from isobooth.runtime.deadline import Deadline
from isobooth.runtime.loading import LoadedPlugin
from isobooth.runtime.resources import Reservation
from isobooth.runtime.state import Runtime
from isobooth_bridge.limits import Limits
from isobooth_bridge.policy.egress import Origin
from isobooth_bridge.policy.settings import Settings
from isobooth_bridge.receipt import Receipt

_LOG_LINE_OVERHEAD_BYTES = 16


@dataclass(slots=True)
class CallContext:
    plugin: LoadedPlugin
    settings: Settings
    routes: Mapping[str, Origin]
    limits: Limits
    runtime: Runtime
    reservation: Reservation
    receipt: Receipt
    timeout: Deadline
    """The caller's `timeout`. Each method starts and stops it."""
    trace: Callable[[str], object] | None = None
    is_dry_run: bool = False
    """Ends the call at its first request, which is not sent."""
    _log_bytes: int = field(default=0, init=False)

    async def run_cpu_job[T, *Arguments](self, job: Callable[[*Arguments], T], *args: *Arguments) -> T:
        return await self.runtime.executor.run_job(self.reservation.account, job, *args)

    def select_hints(self, **hints: Any) -> dict[str, Any]:
        """Returns the hints that are set and that the plugin lists as features, under their names in the contract."""
        selected = {}
        for name, value in hints.items():
            if value and to_camel(name) in self.plugin.manifest.model_provider.features:
                selected[to_camel(name)] = value
            elif value and name == "diarize":
                raise InvalidRequest(f"diarize is not a feature of {self.receipt.plugin}")
            elif value:
                self.record_ignored_option(name)
        return selected

    def record_ignored_option(self, name: str) -> None:
        # The host provides these two itself.
        if name not in ("speed", "word_timestamps", *self.receipt.ignored_options):
            self.receipt.ignored_options.append(name)

    def record_setting(self, key: str) -> None:
        if key not in self.receipt.settings_read:
            self.receipt.settings_read.append(key)

    def record_log(self, line: str) -> None:
        """`line` must be redacted already."""
        if (remaining_bytes := self.limits.log_bytes - self._log_bytes) < 0:
            return
        data = line.encode(errors="replace")
        self.receipt.logs.append(data[:remaining_bytes].decode(errors="ignore"))
        self._log_bytes += len(data) + _LOG_LINE_OVERHEAD_BYTES
        if self._log_bytes > self.limits.log_bytes:
            self.receipt.logs.append("[the rest of the log is past Limits.log_bytes]")
