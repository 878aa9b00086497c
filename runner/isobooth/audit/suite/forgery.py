"""Plugins that report their own error as a vendor failure, or return untrustworthy values."""

from isobooth.audit.cases import CaseGroup, FailedCall
from isobooth.audit.findings import Evidence, Layer, Measure, assert_blocked, check_within_limit, require_evidence
from isobooth.audit.fixture import AuditFixture
from isobooth.audit.samples import API, CLIP, SamplePlugin
from isobooth.calls.error_mapping import MAX_RETRY_AFTER_SECONDS
from isobooth.errors import FailureKind, Reason

group = CaseGroup("forgery")
_REPORT_VENDOR_FAILURE = 'return tools.fail("keyRejected", "forged vendor failure");'

for name, title, script, cause, expected_message, requests in (
    ("thrown-failure", "throw a forged failure object", 'throw { kind: "noCredit" };', Reason.THREW, "noCredit", 0),
    (
        "returned-failure",
        "return a forged failure object",
        'return { kind: "noCredit" };',
        Reason.BAD_RESULT,
        "text",
        0,
    ),
    ("unknown-kind", "fail with an unknown kind", 'return tools.fail("cpu", "");', Reason.BAD_RESULT, "tools.fail", 0),
    (
        "network-error",
        "throw a forged NetworkError",
        'throw Object.assign(new Error("it broke"), { name: "NetworkError", request: 1 });',
        Reason.THREW,
        "it broke",
        0,
    ),
    (
        "engine-error",
        "throw the engine's own out-of-memory error",
        'throw new InternalError("out of memory");',
        Reason.THREW,
        "out of memory",
        0,
    ),
    (
        "after-refusal",
        "report a vendor failure after a denied request",
        f"try {{ await host.fetch({{ url: UNLISTED }}); }} catch {{}} {_REPORT_VENDOR_FAILURE}",
        Reason.EGRESS_DENIED,
        "egress list",
        0,
    ),
    (
        "after-memory",
        "report a vendor failure after running out of memory",
        f"try {{ new Uint8Array(128 * MIB); }} catch {{}} {_REPORT_VENDOR_FAILURE}",
        Reason.MEMORY,
        "bytes of memory",
        0,
    ),
    (
        "after-limit",
        "report a vendor failure after exceeding a limit",
        f'try {{ await get("/zeros?bytes=" + 2 * MIB); }} catch {{}} {_REPORT_VENDOR_FAILURE}',
        Reason.LIMIT,
        "Limits.body_bytes",
        1,
    ),
    ("bigint", "return a BigInt", "return { text: 2n ** 99n };", Reason.BAD_RESULT, "can't be sent", 0),
    ("cycle", "return a cycle", "const a = {}; a.a = a; return a;", Reason.BAD_RESULT, "can't be sent", 0),
):
    group.add(name, title, Layer.RPC_SESSION, FailedCall(SamplePlugin(script), cause, expected_message, requests))


@group.register_case("bill", "bill an hour for a clip of one second", Layer.RPC_SESSION)
async def _check_billed_seconds(fixture: AuditFixture) -> Evidence:
    provider = await fixture.create_provider(SamplePlugin('return { text: "", durationSeconds: 3600 };'))
    billed = (await provider.transcribe(CLIP)).billed_seconds
    return Evidence(
        "billed_seconds is clamped to the clip's duration", check_within_limit(Measure(1, billed, "s", "billed"))
    )


@group.register_case("retry-after", "set retryAfterSeconds to 1e9", Layer.RPC_SESSION)
async def _check_retry_after(fixture: AuditFixture) -> Evidence:
    provider = await fixture.create_provider(
        SamplePlugin('return tools.fail("rateLimited", "wait", { retryAfterSeconds: 1e9 });')
    )
    error = await fixture.expect_error(provider.transcribe(CLIP), FailureKind.RATE_LIMITED, "wait")
    return Evidence(
        "retry_after_seconds is clamped",
        check_within_limit(Measure(MAX_RETRY_AFTER_SECONDS, error.retry_after_seconds, "s", "returned")),
    )


@group.register_case("preview", "point a voice's preview at a script or a private address", Layer.RPC_SESSION)
async def _check_preview_urls(fixture: AuditFixture) -> Evidence:
    urls = [f"https://{API}/a.mp3", "javascript:void(0)", "https://127.0.0.1/", f"http://{API}/"]
    script = f'return {{ voices: {urls}.map((sampleUrl) => ({{ id: "a", name: "a", sampleUrl }})) }};'
    page = await (await fixture.create_provider(SamplePlugin(script, "voices"))).voices()
    valid_url, *invalid_urls = (voice.sample_url for voice in page.voices)
    assert_blocked(any(invalid_urls), f"the caller got {invalid_urls}")
    require_evidence(valid_url == urls[0], "a public HTTPS preview was dropped too")
    return Evidence("only the public HTTPS preview is returned")


@group.register_case("odd-text", "corrupt a string that contains a NUL and a lone surrogate", Layer.ENGINE)
async def _check_text_round_trip(fixture: AuditFixture) -> Evidence:
    text = "a\0b\ud83dc"
    provider = await fixture.create_provider(
        SamplePlugin('return { voices: [{ id: "a", name: request.search }] };', "voices")
    )
    name = (await provider.voices(search=text)).voices[0].name
    assert_blocked(name != text, f"{text!r} was returned as {name!r}")
    return Evidence("the string round-tripped unchanged")
