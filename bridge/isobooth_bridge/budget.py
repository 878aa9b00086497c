"""Counts one invocation's requests and bytes, against its limits and for its receipt."""

import time
from types import TracebackType
from typing import Literal, Protocol, Self

from isobooth_bridge.errors import LimitExceededError, NetworkError
from isobooth_bridge.limits import MIB, Limits
from isobooth_bridge.receipt import RequestRecord

type Resource = Literal["memory", "descriptors", "processes"]

CONNECTION_BYTES = MIB
"""The most that the HTTP and TLS layers buffer for one connection."""


class SharedResources(Protocol):
    """An invocation's part of the budget that all calls share. What is still reserved is released when it ends."""

    def reserve(self, name: Resource, amount: int) -> None:
        """Raises OverloadError if `amount` does not fit."""

    def release(self, name: Resource, amount: int) -> None: ...


class Budget:
    """One invocation's resource usage. Each method raises LimitExceededError when one of `limits` is exceeded."""

    def __init__(self, limits: Limits, shared: SharedResources) -> None:
        self.limits = limits
        self.shared = shared
        self.period = 0
        """The number of times that the allowances were renewed."""
        self.pending_meters: list[RequestMeter] = []
        """The requests that are waiting for the network."""
        self._request_count = 0
        self._byte_count = 0
        self._held_byte_count = 0

    def renew(self) -> None:
        """Starts the next minute of a live invocation. Held bytes stay counted."""
        self.period += 1
        self._request_count = self._byte_count = 0

    def count_request(self) -> None:
        """Counts one request against `Limits.requests`."""
        self._request_count += 1
        if self._request_count > self.limits.requests:
            raise LimitExceededError(f"request count exceeds {self.limits.requests} (Limits.requests)")

    def count_bytes(self, size: int) -> None:
        """Counts `size` bytes against `Limits.held_bytes`, which bounds work. It reserves no memory."""
        self._byte_count += size
        if self._byte_count > self.limits.held_bytes:
            raise LimitExceededError(
                f"total transfer size exceeds {self.limits.held_bytes:,} bytes (4 x Limits.body_bytes)"
            )

    def hold_bytes(self, size: int) -> None:
        """Reserves `size` bytes of memory until `release_bytes` or the invocation's end. Raises OverloadError too."""
        if self._held_byte_count + size > self.limits.held_bytes:
            raise LimitExceededError(
                f"total size of buffered data exceeds {self.limits.held_bytes:,} bytes (4 x Limits.body_bytes)"
            )
        if size:
            self.shared.reserve("memory", size)
            self._held_byte_count += size

    def release_bytes(self, size: int) -> None:
        """Releases `size` bytes of `hold_bytes`."""
        if size:
            self._held_byte_count -= size
            self.shared.release("memory", size)

    def check_body_size(self, size: int, description: str) -> None:
        """Checks `size` against `Limits.body_bytes`. `description` names the body in the error message."""
        if size > self.limits.body_bytes:
            raise LimitExceededError(f"{description} exceeds {self.limits.body_bytes:,} bytes (Limits.body_bytes)")


class HeldBuffer:
    """Memory that is held in `budget` for a buffer of changing size. Leaving its `with` block releases it."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.resize(0)

    def resize(self, size: int) -> None:
        """Holds exactly `size` bytes. Raises LimitExceededError or OverloadError."""
        if size > self.size:
            self._budget.hold_bytes(size - self.size)
        else:
            self._budget.release_bytes(self.size - size)
        self.size = size


class RequestMeter:
    """Counts one request's traffic in `record` and `budget`. As a context manager around network I/O, it records the
    elapsed time and any NetworkError.
    """

    def __init__(self, record: RequestRecord, budget: Budget) -> None:
        self.record = record
        self.budget = budget
        self._start_time = self.wait_start_time = time.perf_counter()
        self.start_time_ns = time.time_ns()
        self._descriptor_count = 0
        self._period = budget.period
        self._earlier_sent = self._earlier_received = 0

    def __enter__(self) -> None:
        self.wait_start_time = time.perf_counter()
        self.budget.pending_meters.append(self)

    def __exit__(self, error_type: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.budget.pending_meters.remove(self)
        self.record.seconds = time.perf_counter() - self._start_time
        if isinstance(error, NetworkError):
            # The requested host, not the route's target, which is private to the operator.
            self.record.error = f"{self.record.host}: {error}"
            error.args = (self.record.error,)

    def reserve_connection(self, descriptor_count: int) -> None:
        """Reserves descriptors and buffers until `release_connection`. Raises OverloadError."""
        self.budget.shared.reserve("descriptors", descriptor_count)
        self.budget.shared.reserve("memory", CONNECTION_BYTES)
        self._descriptor_count = descriptor_count

    def release_connection(self) -> None:
        if self._descriptor_count:
            self.budget.shared.release("descriptors", self._descriptor_count)
            self.budget.shared.release("memory", CONNECTION_BYTES)
            self._descriptor_count = 0

    def count_received(self, size: int) -> None:
        """Counts `size` received bytes. Raises LimitExceededError above a byte limit."""
        self._follow_period()
        self.record.bytes_received += size
        self.budget.check_body_size(
            self.record.bytes_received - self._earlier_received, f"response body from {self.record.host}"
        )
        self.budget.count_bytes(size)

    def check_sent(self, size: int) -> None:
        """Raises LimitExceededError if sending `size` more bytes would exceed `Limits.body_bytes`."""
        self._follow_period()
        self.budget.check_body_size(
            self.record.bytes_sent - self._earlier_sent + size, f"request body for {self.record.host}"
        )

    def _follow_period(self) -> None:
        if self._period != self.budget.period:
            self._period = self.budget.period
            self._earlier_sent, self._earlier_received = self.record.bytes_sent, self.record.bytes_received
