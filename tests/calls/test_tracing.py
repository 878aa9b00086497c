import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from isobooth import PluginError
from tests.support.scripts import API, KEY, RELAY_SPEAK, generate_tone, load_provider


@pytest.fixture
def exporter(monkeypatch):
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return exporter


def test_spans_nest_under_callers_span(runner, vendor, exporter):
    vendor.add_response("POST", "/", generate_tone(0.1))
    provider = load_provider(runner, RELAY_SPEAK, provider={"maxTextLength": 10})
    with trace.get_tracer("test").start_as_current_span("caller"):
        provider.speak("One part. Two parts.", voice="v")
    spans = {span.context.span_id: span for span in exporter.get_finished_spans()}
    edges = sorted((span.name, spans[span.parent.span_id].name) for span in spans.values() if span.parent)
    assert edges == [
        *[("POST", "isobooth invocation")] * 2,
        *[("isobooth invocation", "isobooth speak")] * 2,
        ("isobooth speak", "caller"),
    ]
    attributes = {span.name: span.attributes for span in spans.values()}
    assert (attributes["isobooth speak"]["isobooth.outcome"], attributes["isobooth speak"]["isobooth.characters"]) == (
        "ok",
        19,
    )
    assert (attributes["POST"]["server.address"], attributes["POST"]["http.response.status_code"]) == (
        "api.vendor.test",
        200,
    )


def test_spans_of_failed_call_hold_no_key_or_text(runner, exporter):
    method = f"""async speak({{text}}) {{
      const headers = {{authorization: await host.settings.getSecret("apiKey")}};
      await host.fetch({{url: "{API}/" + text, headers}});
      await host.fetch({{url: `https://${{text}}.test/`}});
    }}"""
    with pytest.raises(PluginError, match="confidential"):
        load_provider(runner, method).speak("confidential", voice="v")
    spans = exporter.get_finished_spans()
    assert [span.attributes["error.type"] for span in spans] == ["404", "denied", "PluginError", "egressDenied"]
    assert not any(text in span.to_json() for span in spans for text in ("confidential", KEY))
