"""OpenTelemetry spans for a call, its invocations and their requests. None holds a key, a path or the user's text."""

import sys
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from isobooth_bridge.budget import RequestMeter
from isobooth_bridge.receipt import Receipt

if TYPE_CHECKING:
    from opentelemetry.trace import Span


def _is_tracing() -> bool:
    # An application that traces has imported the API and set a provider. No other pays for the import or for spans.
    if not (trace := sys.modules.get("opentelemetry.trace")):
        return False
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider)


class CallSpan:
    """The current span from its creation until `end`."""

    def __init__(self, method: str) -> None:
        from opentelemetry import context, trace

        self._span = trace.get_tracer("isobooth").start_span(f"isobooth {method}")
        self._token = context.attach(trace.set_span_in_context(self._span))

    def end(self, receipt: Receipt) -> None:
        from opentelemetry import context

        context.detach(self._token)
        for name in ("plugin", "method", "outcome", "characters", "audio_seconds", "cpu_seconds", "cache_hit"):
            self._span.set_attribute(f"isobooth.{name}", getattr(receipt, name))
        _end_span(self._span, None if receipt.outcome in ("ok", "cancelled") else receipt.outcome)


def start_call_span(method: str) -> CallSpan | None:
    return CallSpan(method) if _is_tracing() else None


def record_invocation_span(start_time_ns: int, meters: Iterable[RequestMeter], error: BaseException | None) -> None:
    """Records an invocation that has just ended, and each of its requests."""
    if not _is_tracing():
        return
    from opentelemetry import trace

    tracer = trace.get_tracer("isobooth")
    span = tracer.start_span("isobooth invocation", start_time=start_time_ns)
    for meter in meters:
        record = meter.record
        request_span = tracer.start_span(
            record.method, trace.set_span_in_context(span), trace.SpanKind.CLIENT, start_time=meter.start_time_ns
        )
        request_span.set_attribute("http.request.method", "GET" if record.method == "WEBSOCKET" else record.method)
        # A denied host is the plugin's own text.
        if not record.refused:
            request_span.set_attribute("server.address", record.host)
        if record.status:
            request_span.set_attribute("http.response.status_code", record.status)
        is_rejected = record.status and record.status >= 400
        error_type = "denied" if record.refused else "network" if record.error else is_rejected and str(record.status)
        _end_span(request_span, error_type or None, meter.start_time_ns + int(record.seconds * 1e9))
    _end_span(span, type(error).__name__ if isinstance(error, Exception) else None)


def _end_span(span: Span, error_type: str | None, end_time_ns: int | None = None) -> None:
    from opentelemetry.trace import StatusCode

    # The error's message is left out, since it can quote the user's text.
    if error_type:
        span.set_attribute("error.type", error_type)
        span.set_status(StatusCode.ERROR)
    span.end(end_time_ns or time.time_ns())
