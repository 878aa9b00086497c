"""Prometheus metrics. No label identifies an account, provider or model."""

import os
import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from isobooth.registry.usage_writer import UsageEntry
from isobooth_bridge.receipt import Receipt

MULTIPROCESS_DIRECTORY_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
_BUCKET_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)
_FIRST_AUDIO_BUCKET_SECONDS = (0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 0.75, 1, 2, 5, 10)


class ServiceMetrics:
    """The collectors of one app, in a Prometheus registry of their own."""

    def __init__(self) -> None:
        registry = self._registry = CollectorRegistry()
        labels = ("kind", "method")
        self.responses = Counter("isobooth_http_responses", "HTTP responses", ("status",), registry=registry)
        self.slots_in_use = Gauge(
            "isobooth_slots_in_use", "Requests in progress", registry=registry, multiprocess_mode="livesum"
        )
        self._calls = Counter("isobooth_calls", "Calls to plugins", (*labels, "outcome"), registry=registry)
        self._duration = Histogram(
            "isobooth_call_seconds", "Length of calls", labels, buckets=_BUCKET_SECONDS, registry=registry
        )
        self._audio_seconds = Counter(
            "isobooth_audio_seconds", "Audio spoken or transcribed", labels, registry=registry
        )
        self._first_audio_seconds = Histogram(
            "isobooth_first_audio_seconds",
            "Time to the first audio of streamed speech",
            ("kind",),
            buckets=_FIRST_AUDIO_BUCKET_SECONDS,
            registry=registry,
        )
        ProcessCollector(registry=registry)
        if MULTIPROCESS_DIRECTORY_VARIABLE in os.environ:
            # Any worker process that is scraped reports the totals of all of them.
            self._registry = CollectorRegistry()
            MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]

    def record_call(self, entry: UsageEntry) -> None:
        """Adds the finished call `entry` to the call count, the duration histogram and the audio total."""
        labels = (entry.target.kind, entry.method)
        self._calls.labels(*labels, entry.outcome).inc()
        self._duration.labels(*labels).observe(entry.receipt.seconds)
        self._audio_seconds.labels(*labels).inc(entry.audio_seconds)

    def record_first_audio(self, receipt: Receipt, started_at: float) -> None:
        """Records the first audio of the call of `receipt`, whose text arrived at monotonic time `started_at`."""
        kind = (receipt.attempts[-1] if receipt.attempts else receipt).plugin
        self._first_audio_seconds.labels(kind).observe(time.monotonic() - started_at)

    def render_exposition(self) -> bytes:
        """Returns all metrics in the Prometheus text format."""
        return generate_latest(self._registry)
