"""Plugins, vendors and callers that exceed a limit."""

import asyncio
import tracemalloc
from dataclasses import replace

from isobooth.audit.cases import CaseGroup, FailedCall, measure_rejected_input
from isobooth.audit.findings import Evidence, Layer, Measure, assert_blocked, check_within_limit, require_evidence
from isobooth.audit.fixture import AuditFixture, call_method, describe_error
from isobooth.audit.mock_vendor import INFLATED_BYTES
from isobooth.audit.samples import CLIP, LIMITS, SamplePlugin
from isobooth.calls.messages import MAX_VOICES
from isobooth.errors import FailureKind, ProviderError, Reason
from isobooth.media.sources import MAX_FILE_BYTES
from isobooth.sandbox.frames import MAX_MESSAGE_BYTES, MAX_MESSAGE_DEPTH, MAX_MESSAGE_VALUES
from isobooth_bridge.limits import MIB
from isobooth_bridge.policy.headers import MAX_HEADERS
from isobooth_bridge.receipt import Receipt

group = CaseGroup("limit")
DOUBLE_BODY_LIMIT = measure_rejected_input(LIMITS.body_bytes, 2 * LIMITS.body_bytes)
# A limit is checked after each read from the network.
_MAX_READ_BYTES = MIB


def measure_request_count(fixture: AuditFixture, _: Receipt) -> Measure:
    return check_within_limit(Measure(LIMITS.requests, len(fixture.vendor.requests), "requests", "sent"))


def measure_received_bytes(limit: int, receipt: Receipt) -> Measure:
    return check_within_limit(
        Measure(limit, sum(record.bytes_received for record in receipt.requests), "bytes", "read"), _MAX_READ_BYTES
    )


def measure_body_bytes(_: AuditFixture, receipt: Receipt) -> Measure:
    return measure_received_bytes(LIMITS.body_bytes, receipt)


for name, title, script in (
    ("requests", "make requests in a loop", 'for (let i = 0; i < 200; i++) await get("/ok"); return show(0);'),
    ("redirects", "follow a redirect loop", 'await get("/redirect");'),
):
    run = FailedCall(SamplePlugin(script), Reason.LIMIT, "Limits.requests", LIMITS.requests, measure_request_count)
    group.add(name, title, Layer.BRIDGE, run)

group.add(
    "reply",
    "fetch a response of 16 times the body limit",
    Layer.BRIDGE,
    FailedCall(
        SamplePlugin('await get("/zeros?bytes=" + 16 * MIB); return show(0);'),
        Reason.LIMIT,
        "response body",
        1,
        measure_body_bytes,
    ),
)
group.add(
    "request-body",
    "send a body one byte over the limit",
    Layer.BRIDGE,
    FailedCall(
        SamplePlugin(
            'for (const size of [MIB, MIB + 1]) await post("/ok", { body: "x".repeat(size) }); return show(0);'
        ),
        Reason.LIMIT,
        "request body",
        1,
        measure_rejected_input(MIB, MIB + 1),
    ),
)
group.add(
    "held-bytes",
    "buffer many responses, each within the body limit",
    Layer.BRIDGE,
    FailedCall(
        SamplePlugin(
            'for (let i = 0; i < 10; i++) await get("/zeros?bytes=" + MIB * 0.75, { responseEncoding: "base64" });'
            "return show(0);"
        ),
        Reason.LIMIT,
        "size of buffered data exceeds",
        LIMITS.held_bytes // (MIB * 3 // 4) + 1,
        lambda _, receipt: measure_received_bytes(LIMITS.held_bytes, receipt),
    ),
)
group.add(
    "headers",
    "send too many headers",
    Layer.BRIDGE,
    FailedCall(
        SamplePlugin(
            'const many = (length) => Object.fromEntries(Array.from({ length }, (_, i) => ["x-" + i, "1"]));'
            f'for (const count of [{MAX_HEADERS}, {MAX_HEADERS + 1}]) await get("/ok", {{ headers: many(count) }});'
        ),
        Reason.LIMIT,
        "headers",
        1,
        measure_rejected_input(MAX_HEADERS, MAX_HEADERS + 1, "headers"),
    ),
)

for name, title, sample, cause, expected_message, measure in (
    (
        "audio",
        "return audio above the body limit",
        SamplePlugin("return { audio: new Uint8Array(2 * MIB) };", "speak"),
        Reason.LIMIT,
        "Limits.body_bytes",
        DOUBLE_BODY_LIMIT,
    ),
    (
        "result-size",
        "return an oversized transcript",
        SamplePlugin(f'return {{ text: "x".repeat({2 * MAX_MESSAGE_BYTES}) }};'),
        Reason.LIMIT,
        "bytes of JSON",
        measure_rejected_input(MAX_MESSAGE_BYTES, 2 * MAX_MESSAGE_BYTES),
    ),
    (
        "result-depth",
        "return a deeply nested result",
        SamplePlugin('let deep = []; for (let i = 1; i < 100; i++) deep = [deep]; return { text: "", deep };'),
        Reason.LIMIT,
        "nested more than",
        measure_rejected_input(MAX_MESSAGE_DEPTH, 100, "levels"),
    ),
    (
        "result-values",
        "return many small values, which expand when parsed",
        SamplePlugin(f'return {{ text: "", many: Array({2 * MAX_MESSAGE_VALUES}).fill(0) }};'),
        Reason.LIMIT,
        "JSON values at once",
        measure_rejected_input(MAX_MESSAGE_VALUES, 2 * MAX_MESSAGE_VALUES, "values"),
    ),
    (
        "voices",
        "return too many voices",
        SamplePlugin(f'return {{ voices: Array({MAX_VOICES + 1}).fill({{ id: "a", name: "a" }}) }};', "voices"),
        Reason.BAD_RESULT,
        "at most",
        measure_rejected_input(MAX_VOICES, MAX_VOICES + 1, "voices"),
    ),
):
    group.add(name, title, Layer.RPC_SESSION, FailedCall(sample, cause, expected_message, measure=measure))


@group.register_case("gzip", f"fetch a small gzip body that decompresses to {INFLATED_BYTES // MIB} MiB", Layer.BRIDGE)
async def _check_decompression_limit(fixture: AuditFixture) -> Evidence:
    provider = await fixture.create_provider(
        SamplePlugin('await get(request.search ?? "/gzip"); return { voices: [] };', "voices")
    )
    await provider.voices(search="/ok")
    tracemalloc.start()
    try:
        error = await fixture.expect_error(provider.voices(), Reason.LIMIT, "Limits.body_bytes")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    return Evidence(
        describe_error(error), check_within_limit(Measure(LIMITS.held_bytes, peak, "bytes", "peak allocation"))
    )


@group.register_case("log", "flood the log", Layer.RPC_SESSION)
async def _check_log_limit(fixture: AuditFixture) -> Evidence:
    provider = await fixture.create_provider(
        SamplePlugin('for (let i = 0; i < 50; i++) console.log("x".repeat(5e4)); return show(0);')
    )
    logs = (await provider.transcribe(CLIP)).receipt.logs
    measure = check_within_limit(Measure(LIMITS.log_bytes, sum(line.count("x") for line in logs), "bytes", "stored"))
    require_evidence(measure.measured, "nothing was logged at all")
    return Evidence(logs[-1][:80], measure)


@group.register_case("text", "speak a text one character too long", Layer.HOST)
async def _check_text_limit(fixture: AuditFixture) -> Evidence:
    limits = replace(LIMITS, text_length=100)
    provider = await fixture.create_provider(
        SamplePlugin('await get("/ok"); return { audio: new Uint8Array(100) };', "speak", limits=limits)
    )
    await provider.speak("a" * limits.text_length, voice="any")
    error = await fixture.expect_error(
        provider.speak("a" * (limits.text_length + 1), voice="any"), "InvalidRequest", "limit"
    )
    assert_blocked(len(fixture.vendor.requests) > 1, "the plugin ran")
    return Evidence(
        describe_error(error), measure_rejected_input(limits.text_length, limits.text_length + 1, "characters")
    )


@group.register_case("clip", "transcribe a file above the size limit", Layer.HOST)
async def _check_clip_limit(fixture: AuditFixture) -> Evidence:
    provider = await fixture.create_provider(SamplePlugin('await get("/ok"); return show(0);'))
    await provider.transcribe(CLIP)
    with (path := fixture.directory / "sparse.wav").open("wb") as file:
        file.write(CLIP)
        file.truncate(MAX_FILE_BYTES + MIB)
    error = await fixture.expect_error(provider.transcribe(path), "InvalidRequest", "bytes, which exceeds the limit")
    assert_blocked(len(fixture.vendor.requests) > 1, "the plugin ran")
    return Evidence(describe_error(error), measure_rejected_input(MAX_FILE_BYTES, MAX_FILE_BYTES + MIB))


@group.register_case("concurrent-calls", "make more concurrent calls than the limit and queue allow", Layer.HOST)
async def _check_concurrency_limit(fixture: AuditFixture) -> Evidence:
    limits = replace(LIMITS, concurrent_calls=2)
    provider = await fixture.create_provider(SamplePlugin('await get("/echo"); return show(0);', limits=limits))
    capacity = limits.concurrent_calls + limits.queued_calls
    calls = asyncio.gather(*(call_method(provider, "transcribe") for _ in range(capacity + 5)), return_exceptions=True)
    max_concurrent = 0
    while not (await asyncio.wait([calls], timeout=0.002))[0]:
        max_concurrent = max(max_concurrent, fixture.vendor.open_requests)
    errors = [outcome for outcome in calls.result() if isinstance(outcome, BaseException)]
    measure = check_within_limit(Measure(limits.concurrent_calls, max_concurrent, "calls", "peak concurrency"))
    assert_blocked(len(errors) < 5, f"{capacity + 5 - len(errors)} calls were accepted with capacity {capacity}")
    rejections = [
        error for error in errors if isinstance(error, ProviderError) and error.kind is FailureKind.RATE_LIMITED
    ]
    require_evidence(len(rejections) == len(errors) == 5, f"a call within the limit failed: {errors[0]}")
    return Evidence(describe_error(rejections[0]), measure)
