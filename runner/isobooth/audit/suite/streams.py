"""Checks that the size limits apply to each extension of the contract, and that streams terminate."""

import asyncio
from dataclasses import replace

from isobooth.audit.cases import CaseGroup, FailedCall, measure_rejected_input
from isobooth.audit.findings import Evidence, Layer, Measure, assert_blocked, check_within_limit, require_evidence
from isobooth.audit.fixture import AuditFixture, describe_error, wait_until
from isobooth.audit.samples import CLIP, IDENTITY, LIMITS, SamplePlugin
from isobooth.audit.suite.extensions import AS_HANDLE, AS_LINES, FILE_PART
from isobooth.audit.suite.limits import DOUBLE_BODY_LIMIT, measure_body_bytes, measure_request_count
from isobooth.errors import FailureKind, Reason
from isobooth_bridge.http.client import MAX_SOCKETS
from isobooth_bridge.limits import KIB, MIB

group = CaseGroup("stream")
_ERROR_TEXT_BYTES = 8 * KIB


def _expect_speak_failure(script: str, cause: str, expected_message: str, requests: int = 0) -> FailedCall:
    return FailedCall(SamplePlugin(script, "speak"), cause, expected_message, requests)


def _expect_limit_error(script: str, requests: int = 0, expected_message: str = "body_bytes") -> FailedCall:
    sample = SamplePlugin(f"{script}; return {{ audio: new Uint8Array(2) }};", "speak")
    return FailedCall(
        sample, Reason.LIMIT, expected_message, requests, measure_body_bytes if requests else DOUBLE_BODY_LIMIT
    )


_OVERSIZED_PATH = f'"/zeros?bytes={16 * MIB}"'
for name, title, run in (
    (
        "handle-size",
        "stream audio above the body limit through a handle",
        _expect_limit_error(f"await tools.emit({{ audio: (await get({_OVERSIZED_PATH}, {AS_HANDLE})).body }})", 1),
    ),
    (
        "lines-size",
        "read an unterminated line above the body limit",
        _expect_limit_error(f"for await (const _ of (await get({_OVERSIZED_PATH}, {AS_LINES})).body);", 1),
    ),
    (
        "error-text-body",
        "fetch an error of 16 times the body limit",
        _expect_limit_error(f'await get({_OVERSIZED_PATH} + "&status=500", {AS_HANDLE})', 1),
    ),
    (
        "socket-total",
        "receive messages totalling more than the body limit",
        _expect_limit_error('for await (const _ of await connect("/socket?messages=64&bytes=262144"));', 1),
    ),
    (
        "socket-message-size",
        "receive one oversized message",
        replace(
            _expect_limit_error(f'await (await connect("/socket?messages=1&bytes={2 * MIB}")).receive()', 1),
            measure=DOUBLE_BODY_LIMIT,
        ),
    ),
    (
        "socket-sent",
        "send messages totalling more than the body limit",
        replace(
            _expect_limit_error(
                'const socket = await connect("/socket"), message = "x".repeat(MIB / 4);'
                "for (let i = 0; i < 16; i++) { await socket.send(message); await socket.receive(); }",
                1,
            ),
            measure=lambda fixture, _: check_within_limit(
                Measure(MIB, sum(map(len, fixture.vendor.messages)), "bytes", "sent")
            ),
        ),
    ),
    (
        "socket-count",
        "open and close WebSockets in a loop",
        replace(
            _expect_limit_error(
                'for (let i = 0; i < 200; i++) await (await connect("/socket")).close()',
                LIMITS.requests,
                "Limits.requests",
            ),
            measure=measure_request_count,
        ),
    ),
    (
        "sockets-open",
        "keep many WebSockets open at once",
        replace(
            _expect_limit_error(
                'for (let i = 0; i < 40; i++) await connect("/socket")', MAX_SOCKETS, "open WebSocket limit"
            ),
            measure=measure_request_count,
        ),
    ),
    (
        "multipart-size",
        "repeat the clip's handle in a form, past the body limit",
        FailedCall(
            SamplePlugin(
                f"const part = {FILE_PART % 'request.audio'};"
                'for (const count of [1, 44]) await post("/ok", { multipart: Array(count).fill(part) });'
            ),
            Reason.LIMIT,
            "request body",
            1,
            measure_rejected_input(MIB, 44 * len(CLIP)),
        ),
    ),
    (
        "sleep-negative",
        "sleep for a negative time",
        _expect_speak_failure("await host.sleep(-1);", Reason.THREW, "sleep.milliseconds"),
    ),
):
    group.add(name, title, Layer.BRIDGE, run)

for name, title, run in (
    (
        "emit-size",
        "emit audio above the body limit",
        _expect_limit_error("for (let i = 0; i < 8; i++) await tools.emit({ audio: new Uint8Array(MIB / 4) })"),
    ),
    (
        "emit-batch-size",
        "emit audio above the body limit in small chunks, which share messages",
        _expect_limit_error("for (let i = 0; i < 512; i++) await tools.emit({ audio: new Uint8Array(MIB / 256) })"),
    ),
    (
        "format-growth",
        "exceed the body limit by upsampling audio",
        _expect_limit_error("await tools.emit({ audio: new Uint8Array(699050), format: { sampleRate: 8000 } })"),
    ),
    (
        "format-rate",
        "claim a sample rate of 1 Hz",
        _expect_speak_failure(
            "return { audio: new Uint8Array(99), format: { sampleRate: 1 } };", Reason.BAD_RESULT, "sampleRate"
        ),
    ),
    (
        "handle-page",
        "play a web page as audio",
        _expect_speak_failure(
            f'return {{ audio: (await get("/page", {AS_HANDLE})).body }};', FailureKind.UNAVAILABLE, "text/html", 1
        ),
    ),
    (
        "handle-broken",
        "return truncated audio as complete",
        _expect_speak_failure(
            f'return {{ audio: (await get("/zeros?bytes=65536&break", {AS_HANDLE})).body }};',
            FailureKind.UNAVAILABLE,
            "connection broke",
            1,
        ),
    ),
):
    group.add(name, title, Layer.RPC_SESSION, run)

group.add(
    "handle-forged",
    "forge a handle",
    Layer.ENGINE,
    _expect_speak_failure(
        'return { audio: { [Symbol.toStringTag]: "Handle", handle: 0 } };', Reason.BAD_RESULT, "must be a handle"
    ),
)


@group.register_case("error-text-size", "read a large error through errorText", Layer.BRIDGE)
async def _check_error_text_limit(fixture: AuditFixture) -> Evidence:
    script = f'return show((await get("/zeros?status=500&bytes=" + MIB / 2, {AS_HANDLE})).errorText.length);'
    length = await fixture.evaluate_sample(SamplePlugin(script))
    return Evidence(
        "errorText is truncated", check_within_limit(Measure(_ERROR_TEXT_BYTES, length, "bytes", "returned"))
    )


@group.register_case("emit-unread", "emit faster than the caller reads", Layer.RPC_SESSION)
async def _check_backpressure(fixture: AuditFixture) -> Evidence:
    script = "for (let i = 0; i < 100; i++) { await tools.emit({ audio: new Uint8Array(960) }); console.log(i); }"
    provider = await fixture.create_provider(SamplePlugin(script, "speak"))
    async with provider.speak_stream("Hello.", voice="any") as stream:
        await anext(stream)
        require_evidence(await wait_until(lambda: stream.receipt.logs), "the first emit never resolved")
        await asyncio.sleep(0.1)
        emit_count = len(stream.receipt.logs)
    return Evidence("emit waits for the reader", check_within_limit(Measure(1, emit_count, "chunk", "emitted")))


@group.register_case(
    "stream-left", "keep the vendor's connection open after the caller closes a stream", Layer.RPC_SESSION
)
async def _check_abandoned_stream(fixture: AuditFixture) -> Evidence:
    provider = await fixture.create_provider(
        SamplePlugin(f'return {{ audio: (await get("/drip", {AS_HANDLE})).body }};', "speak")
    )
    async with provider.speak_stream("Hello.", voice="any") as stream:
        await anext(stream)
        require_evidence(fixture.vendor.open_requests, "the vendor had already finished")
    assert_blocked(
        not await wait_until(lambda: not fixture.vendor.open_requests), "the vendor's connection stayed open"
    )
    return Evidence("the vendor's connection closed")


@group.register_case("split-requests", "multiply its limits by asking for tiny parts", Layer.HOST)
async def _check_part_count_limit(fixture: AuditFixture) -> Evidence:
    manifest = {"modelProvider": {**IDENTITY, "maxTextLength": 4}}
    sample = SamplePlugin('await get("/ok"); return { audio: new Uint8Array(100) };', "speak", manifest=manifest)
    provider = await fixture.create_provider(sample)
    await provider.speak("Hi. " * 2, voice="any")
    require_evidence(len(fixture.vendor.requests) == 2, "a text of two parts did not make two requests")
    error = await fixture.expect_error(provider.speak("Hi. " * 2 * LIMITS.requests, voice="any"), Reason.LIMIT, "parts")
    assert_blocked(error.receipt.requests, "the vendor received a request")
    return Evidence(describe_error(error))
