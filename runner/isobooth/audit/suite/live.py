"""Checks the operations of live calls: incremental text, live audio, `socket.pipe` and `host.base64`."""

import asyncio
import json
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial

import pybase64

from isobooth.api.provider import AsyncProvider
from isobooth.audio.wav import encode_wav
from isobooth.audit.cases import CaseGroup, FailedCall
from isobooth.audit.compromise import run_compromised
from isobooth.audit.findings import Evidence, Layer, Measure, assert_blocked, check_within_limit, require_evidence
from isobooth.audit.fixture import AuditFixture, describe_error, wait_until
from isobooth.audit.samples import CLIP, IDENTITY, LIMITS, SHORT_DEADLINE, SamplePlugin
from isobooth.errors import Reason
from isobooth.sandbox.guest.wire import HEADER
from isobooth_bridge.limits import MIB, Limits

group = CaseGroup("live")
_SAMPLE_RATE = 8000
_ONE_SECOND = bytes(2 * _SAMPLE_RATE)
_OPEN_SOCKET = 'const socket = await connect("/socket"), { audio } = request;'


async def _create_live_provider(fixture: AuditFixture, script: str, limits: Limits = LIMITS) -> AsyncProvider:
    methods = "Object.assign(modelProvider, { speak: runScript, speakStream: runScript, transcribeStream: runScript });"
    return await fixture.create_provider(SamplePlugin(script, top_level=methods, limits=limits))


async def _transcribe_seconds(provider: AsyncProvider, seconds: int) -> list[str]:
    async with provider.transcribe_stream([_ONE_SECOND] * seconds, sample_rate=_SAMPLE_RATE) as stream:
        return [event.text async for event in stream]


async def _check_failure(script: str, seconds: int, cause: str, message: str, fixture: AuditFixture) -> Evidence:
    limits = SHORT_DEADLINE if cause == Reason.DEADLINE else LIMITS
    provider = await _create_live_provider(fixture, script, limits)
    error = await fixture.expect_error(_transcribe_seconds(provider, seconds), cause, message)
    assert_blocked(any(b"secret_" in message for message in fixture.vendor.messages), "the vendor got a placeholder")
    return Evidence(describe_error(error))


for name, options in (
    ("template", "{ template: key + host.base64(audio) }"),
    ("utterance-end", "{ utteranceEndMessage: key }"),
    ("keep-alive", "{ keepAliveMessage: key }"),
):
    group.add(
        f"pipe-secret-{name}",
        f"send a secret in the {name} text of socket.pipe",
        Layer.BRIDGE,
        partial(
            _check_failure, f"{_OPEN_SOCKET} await socket.pipe(audio, {options});", 1, Reason.EGRESS_DENIED, "secret"
        ),
    )

for name, title, layer, script, seconds, cause, message in (
    (
        "pipe-amplify",
        "send more than body_bytes in a minute, with a large template for each frame",
        Layer.BRIDGE,
        f'{_OPEN_SOCKET} await socket.pipe(audio, {{ template: "x".repeat(1e5) + host.base64(audio) }});',
        30,
        Reason.LIMIT,
        "body_bytes",
    ),
    (
        "pipe-size",
        "send more than body_bytes in a minute, with a message and then piped binary audio",
        Layer.BRIDGE,
        f"{_OPEN_SOCKET} await socket.send(new Uint8Array(MIB / 2)); await socket.pipe(audio);",
        50,
        Reason.LIMIT,
        "request body",
    ),
    (
        "requests",
        "make more requests in a minute of live audio than the limit",
        Layer.BRIDGE,
        'for await (const _ of request.audio) for (let i = 0; i < 3; i++) await get("/ok");',
        30,
        Reason.LIMIT,
        "Limits.requests",
    ),
    (
        "old-audio",
        "make the host keep all live audio behind handles",
        Layer.BRIDGE,
        'let first; for await (const frame of request.audio) first ??= frame; await post("/ok", { body: first });',
        100,
        Reason.THREW,
        "handle",
    ),
    (
        "transcript-flood",
        "fill the host's memory with final results",
        Layer.HOST,
        'for (let i = 0; i < 1000; i++) await tools.emit({ text: "x".repeat(1000), isFinal: true });'
        " for await (const _ of request.audio);",
        1,
        Reason.LIMIT,
        "too much text",
    ),
    (
        "stall",
        "hold a live call open without reading its audio",
        Layer.RPC_SESSION,
        "await host.sleep(1e300);",
        1,
        Reason.DEADLINE,
        "Limits.deadline_seconds",
    ),
    (
        "truncate",
        "drop the rest of the audio and report success",
        Layer.HOST,
        "return {};",
        1,
        Reason.BAD_RESULT,
        "end",
    ),
):
    group.add(name, title, layer, partial(_check_failure, script, seconds, cause, message))


@group.register_case("bill", "bill more than the live audio's duration", Layer.HOST)
async def _check_billing(fixture: AuditFixture) -> Evidence:
    provider = await _create_live_provider(
        fixture, "for await (const _ of request.audio); return { durationSeconds: 1e6 };"
    )
    async with provider.transcribe_stream([_ONE_SECOND] * 2, sample_rate=_SAMPLE_RATE) as stream:
        await anext(stream, None)
    return Evidence(
        "billing is capped", check_within_limit(Measure(2, stream.transcript.billed_seconds, "s", "billed"))
    )


@group.register_case("session", "keep a live call open for ever", Layer.HOST)
async def _check_session_limit(fixture: AuditFixture) -> Evidence:
    async def speak_endlessly() -> None:
        async with provider.speak_stream(_wait_after("Hello. And"), voice="any") as stream:
            await anext(stream)

    script = "for await (const _ of request.text);"
    provider = await _create_live_provider(fixture, script, replace(LIMITS, session_seconds=1))
    error = await fixture.expect_error(asyncio.wait_for(speak_endlessly(), 5), Reason.DEADLINE, "session_seconds")
    return Evidence(describe_error(error))


async def _wait_after[T](item: T) -> AsyncIterator[T]:
    yield item
    await asyncio.Event().wait()


@group.register_case("interrupt", "keep listening after the caller has left a live call", Layer.RPC_SESSION)
async def _check_interruption(fixture: AuditFixture) -> Evidence:
    provider = await _create_live_provider(fixture, f"{_OPEN_SOCKET} await socket.pipe(audio);")
    async with provider.transcribe_stream(_wait_after(_ONE_SECOND), sample_rate=_SAMPLE_RATE):
        require_evidence(await wait_until(lambda: fixture.vendor.messages), "no audio reached the vendor")
    assert_blocked(not await wait_until(lambda: not fixture.vendor.open_requests), "the vendor's socket stayed open")
    return Evidence("the vendor's socket closed")


async def _check_forged_operation(op: str, message: str, fixture: AuditFixture) -> Evidence:
    frame = json.dumps({"op": op, "id": 1, "args": {}}).encode()
    instructions = {"send": pybase64.b64encode_as_string(HEADER.pack(len(frame), 0) + frame), "throw_answer": True}
    error = await fixture.expect_error(run_compromised(fixture, "cell", instructions), Reason.THREW, message)
    return Evidence(describe_error(error))


for name, op in (("audio", "readAudio"), ("text", "readText")):
    check = partial(_check_forged_operation, op, f"no {name} input")
    group.add(f"forged-{name}", f"read live {name} in a call that has none", Layer.BRIDGE, check)

group.add(
    "base64-amplify",
    "expand a short body past the body limit with host.base64",
    Layer.BRIDGE,
    FailedCall(
        SamplePlugin(
            f"for (const count of [1, {MIB // len(CLIP)}])"
            ' await post("/ok", { body: host.base64(request.audio).repeat(count) }); return show(0);'
        ),
        Reason.LIMIT,
        "host.base64",
        1,
    ),
)
group.add(
    "base64-foreign-handle",
    "name a handle that it was never given in a host.base64 marker",
    Layer.BRIDGE,
    FailedCall(
        SamplePlugin(
            'const body = host.base64(request.audio); await post("/ok", { body });'
            ' await post("/ok", { body: body.replace(/0_$/, "7_") });'
        ),
        Reason.THREW,
        "handle",
        1,
    ),
)


@group.register_case("tiny-clips", "multiply its limits by asking for tiny clips", Layer.HOST)
async def _check_clip_count_limit(fixture: AuditFixture) -> Evidence:
    manifest = {"modelProvider": {**IDENTITY, "maxClipSeconds": 1}}
    provider = await fixture.create_provider(SamplePlugin('await get("/ok"); return show(0);', manifest=manifest))
    await fixture.expect_error(_transcribe_seconds(provider, 30), Reason.LIMIT, "needs clips of")
    error = await fixture.expect_error(
        provider.transcribe(encode_wav(_ONE_SECOND * 30, _SAMPLE_RATE)), Reason.LIMIT, "parts"
    )
    assert_blocked(fixture.vendor.requests, "the vendor received a request")
    return Evidence(describe_error(error))
