"""The limits an operator can change. Each has a row in docs/security.md."""

import math
from dataclasses import dataclass, field, fields

from isobooth_bridge.system_limits import read_memory_capacity

KIB = 1024
MIB = 1024 * KIB


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Resource limits. Raises ValueError unless each is a finite positive number of its declared type."""

    cpu_seconds: float = 5
    deadline_seconds: float = 120
    memory_bytes: int = 256 * MIB
    body_bytes: int = 32 * MIB
    requests: int = 64
    concurrent_calls: int = 256
    text_length: int = 100_000
    log_bytes: int = 64 * KIB
    session_seconds: float = 4 * 3600
    total_memory_bytes: int = field(default_factory=read_memory_capacity)

    def __post_init__(self) -> None:
        for limit in fields(self):
            value = getattr(self, limit.name)
            if isinstance(value, bool) or not isinstance(value, (int, limit.type)) or not 0 < value < math.inf:  # type: ignore[arg-type]
                type_name = "an integer" if limit.type is int else "a number"
                raise ValueError(f"Limits.{limit.name} must be {type_name} above zero, not {value!r}")

    @property
    def held_bytes(self) -> int:
        """The maximum total of bytes that the host buffers for one invocation."""
        return 4 * self.body_bytes + MIB

    @property
    def queued_calls(self) -> int:
        """The maximum number of calls that wait for one of a plugin's `concurrent_calls` slots."""
        return max(16, 4 * self.concurrent_calls)
