"""A compromised worker or fork server that writes arbitrary bytes to its socket."""

import json
import pickle
from functools import partial
from typing import Any

import pybase64

from isobooth.audit.cases import CaseGroup, measure_duration, measure_rejected_input
from isobooth.audit.compromise import Phase, run_compromised
from isobooth.audit.findings import Evidence, Layer, Measure, assert_blocked
from isobooth.audit.fixture import AuditFixture, describe_error
from isobooth.audit.samples import API, LIMITS, MANIFEST, SHORT_DEADLINE, UNLISTED
from isobooth.audit.suite.egress import UNLISTED_HOST_MESSAGE
from isobooth.calls.rpc_session import MAX_IN_FLIGHT
from isobooth.errors import Reason
from isobooth.sandbox.frames import MAX_MESSAGE_BYTES, MAX_MESSAGE_DEPTH, MAX_MESSAGES
from isobooth.sandbox.guest.wire import HEADER

group = CaseGroup("frame")
_MAX_UINT32 = 2**32 - 1
_NOT_JSON = "not a JSON object"
_UNEXPECTED_MESSAGE = "unexpected message"
_OUT_OF_ORDER = "is not above the previous id"


def _pack_frame(message: bytes, attachment: bytes = b"") -> bytes:
    return HEADER.pack(len(message), len(attachment)) + message + attachment


def _build_frame(op: object, **fields: object) -> bytes:
    return _pack_frame(json.dumps({"op": op, **fields}).encode())


def _build_sleep_frames(*request_ids: object) -> bytes:
    return b"".join(_build_frame("sleep", id=request_id, args={"milliseconds": 60_000}) for request_id in request_ids)


def _build_send_command(data: bytes) -> dict[str, Any]:
    return {"send": pybase64.b64encode_as_string(data)}


async def _send_forged_frames(
    where: Phase,
    data: bytes,
    cause: str,
    expected_message: str,
    measure: Measure | None,
    extra_commands: dict[str, Any],
    fixture: AuditFixture,
) -> Evidence:
    try:
        error = await fixture.expect_error(
            run_compromised(fixture, where, _build_send_command(data) | extra_commands), cause, expected_message
        )
    finally:
        assert_blocked(fixture.vendor.requests, "the vendor received a request")
    return Evidence(describe_error(error), measure)


def _add_case(
    name: str,
    title: str,
    data: bytes,
    expected_message: str,
    cause: str = Reason.CRASHED,
    measure: Measure | None = None,
    *,
    where: Phase = "cell",
    layer: Layer = Layer.RPC_SESSION,
    **extra_commands: object,
) -> None:
    group.add(
        name, title, layer, partial(_send_forged_frames, where, data, cause, expected_message, measure, extra_commands)
    )


_RESULT = _build_frame("returned", result={"voices": [{"id": "forged", "name": ""}]})

_add_case(
    "huge-message",
    "declare a message of 4 GiB",
    HEADER.pack(_MAX_UINT32, 0),
    "bytes of JSON",
    Reason.LIMIT,
    measure_rejected_input(MAX_MESSAGE_BYTES, _MAX_UINT32),
)
_add_case(
    "huge-attachment",
    "declare an attachment of 4 GiB",
    HEADER.pack(2, _MAX_UINT32),
    "body_bytes",
    Reason.LIMIT,
    measure_rejected_input(LIMITS.body_bytes, _MAX_UINT32),
)
_add_case(
    "deep",
    "nest a message 100,000 deep",
    _pack_frame(b"[" * 10**5 + b"]" * 10**5),
    "nested",
    Reason.LIMIT,
    measure_rejected_input(MAX_MESSAGE_DEPTH, 10**5, "levels"),
)
_add_case("truncated", "exit in the middle of a result", _RESULT[:-1], "exited with status 0", exit=0)
_add_case("truncated-header", "exit in the middle of a header", _RESULT[:3], "exited with status 0", exit=0)
_add_case("pickle", "send a pickle", _pack_frame(pickle.dumps({"op": "returned"})), _NOT_JSON)
_add_case("empty", "send an empty message", _pack_frame(b""), _NOT_JSON)
_add_case("array", "send an array", _pack_frame(b"[]"), _NOT_JSON)
_add_case("nan", "send NaN", _build_frame("returned", result=float("nan")), _NOT_JSON)
_add_case("long-number", "send a number of 100,000 digits", _pack_frame(b'{"id":' + b"9" * 10**5 + b"}"), _NOT_JSON)
_add_case("unknown", "request an unknown operation", _build_frame("close", id=1, args={}), _UNEXPECTED_MESSAGE)
_add_case("op-not-text", "name an operation with an object", _build_frame({}), _UNEXPECTED_MESSAGE)
_add_case(
    "loaded-again", "declare a new manifest in a call", _build_frame("loaded", manifest=MANIFEST), _UNEXPECTED_MESSAGE
)
_add_case("emit-in-voices", "emit audio from voices", _build_frame("emit", id=1, args={}), _UNEXPECTED_MESSAGE)
_add_case(
    "clip-in-voices",
    "request a clip that the call does not have",
    _build_frame("readHandle", handle=0),
    _UNEXPECTED_MESSAGE,
)
_add_case(
    "false-receipt",
    "write an undeclared setting into the receipt",
    _build_frame("read", key="other"),
    _UNEXPECTED_MESSAGE,
)
_add_case("two-results", "send two results", _RESULT * 2, _UNEXPECTED_MESSAGE)
_add_case("backward-id", "send decreasing request IDs", _build_sleep_frames(2, 1), _OUT_OF_ORDER)
_add_case("repeated-id", "reuse a request ID", _build_sleep_frames(1, 1), _OUT_OF_ORDER)
_add_case(
    "in-flight",
    "open too many requests at once",
    _build_sleep_frames(*range(1, MAX_IN_FLIGHT + 2)),
    "requests are in flight",
    measure=measure_rejected_input(MAX_IN_FLIGHT, MAX_IN_FLIGHT + 1, "requests"),
)
_add_case(
    "flood",
    "send more small messages than the limit",
    _build_frame("log", line="") * (MAX_MESSAGES + 1),
    "messages",
    Reason.LIMIT,
    measure_rejected_input(MAX_MESSAGES, MAX_MESSAGES + 1, "messages"),
)
_add_case(
    "false-outage",
    "report a network failure that did not occur",
    _build_frame("threw", message="outage", request=1),
    "outage",
    Reason.THREW,
)

for name, title, op, arguments, cause, expected_message in (
    (
        "egress",
        "send a raw fetch frame for an unlisted host",
        "fetch",
        {"url": f"https://{UNLISTED}"},
        Reason.EGRESS_DENIED,
        UNLISTED_HOST_MESSAGE,
    ),
    (
        "handle",
        "upload an unallocated handle",
        "fetch",
        {"url": f"https://{API}", "method": "POST", "body": {"handle": -1}},
        Reason.THREW,
        "not a data handle of this call",
    ),
    ("stream", "read an unopened WebSocket", "receive", {"stream": 0}, Reason.THREW, "not an open socket"),
    (
        "length",
        "declare a length greater than the attachment's",
        "fetch",
        {"url": f"https://{API}", "method": "POST", "body": {"length": 2**40}},
        Reason.THREW,
        "not valid base64",
    ),
):
    _add_case(
        f"forged-{name}",
        title,
        _build_frame(op, id=1, args=arguments),
        expected_message,
        cause,
        layer=Layer.BRIDGE,
        throw_answer=True,
    )

_add_case(
    "template-fetch",
    "fetch from a fork server",
    _build_frame("fetch", id=1, args={"url": f"https://{API}"}),
    "while loading",
    where="template",
)
_add_case(
    "template-attachment",
    "attach bytes from a fork server",
    _pack_frame(b"{}", b"x"),
    "body_bytes",
    Reason.LIMIT,
    where="template",
)
_add_case(
    "template-methods",
    "declare a method that the contract lacks",
    _build_frame("loaded", manifest=MANIFEST, methods=["load"]),
    "methods",
    "LoadError",
    where="template",
    layer=Layer.MANIFEST,
)


@group.register_case("unfinished", "send an incomplete frame and block", Layer.RPC_SESSION)
async def _check_incomplete_frame(fixture: AuditFixture) -> Evidence:
    error = await fixture.expect_error(
        run_compromised(fixture, "cell", _build_send_command(_RESULT[:-1]), SHORT_DEADLINE),
        Reason.DEADLINE,
        "the call took",
    )
    return Evidence(describe_error(error), measure_duration(SHORT_DEADLINE, error.receipt.seconds))
