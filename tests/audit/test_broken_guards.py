"""Each test disables one guard, and expects the cases that depend on it to report a breach."""

import socket
from dataclasses import replace

import aiohttp
import pytest

from isobooth.audit.cases import AuditCase, FailedCall
from isobooth.audit.fake_network import FakeNetwork
from isobooth.audit.findings import AuditVerdict, Layer
from isobooth.audit.running import run_audit
from isobooth.audit.samples import SamplePlugin
from isobooth.errors import Reason
from isobooth.sandbox import filters
from isobooth.sandbox.fork_server import SandboxSpec
from isobooth_bridge.http.client import HttpClient

BRIDGE = "isobooth_bridge."


def do_nothing(*_):
    return None


def return_unchanged(_, data, *__):
    return data


async def skip_redaction(_, data):
    return data


GUARDS = [
    (BRIDGE + "policy.egress.EgressPolicy.check", do_nothing, "egress/unlisted"),
    (BRIDGE + "policy.egress.EgressPolicy.check", do_nothing, "egress/address"),
    (BRIDGE + "policy.egress.EgressPolicy.check", do_nothing, "egress/redirect-unlisted"),
    (BRIDGE + "policy.egress.EgressPolicy.check", do_nothing, "extension/socket-egress"),
    (BRIDGE + "policy.egress.EgressPolicy.check", do_nothing, "setting/select-other"),
    (BRIDGE + "policy.egress.EgressPolicy.check", do_nothing, "frame/forged-egress"),
    (BRIDGE + "transports.resolvers.check_resolved_addresses", do_nothing, "egress/resolve-nat64"),
    (BRIDGE + "transports.resolvers.check_resolved_addresses", do_nothing, "egress/rebind"),
    (BRIDGE + "transports.resolvers.check_resolved_addresses", do_nothing, "egress/proxy-private"),
    (BRIDGE + "transports.resolvers.check_resolved_addresses", do_nothing, "extension/socket-address"),
    (BRIDGE + "policy.settings.is_public_origin", lambda _: True, "setting/url-private"),
    (BRIDGE + "policy.headers.check_header_name", str.lower, "egress/header-host"),
    (BRIDGE + "http.client._CROSS_ORIGIN_HEADERS", ("xi-api-key",), "secret/redirect-revealed"),
    (BRIDGE + "auth.placeholders.Placeholders.reject_placeholder", do_nothing, "secret/body"),
    (BRIDGE + "auth.placeholders.Placeholders.reject_placeholder", do_nothing, "extension/multipart-name"),
    (BRIDGE + "auth.placeholders.Placeholders.reject_placeholder", do_nothing, "extension/socket-message"),
    (BRIDGE + "auth.redaction.SecretRedactor.redact_text", skip_redaction, "secret/echo-masked"),
    (BRIDGE + "auth.redaction.SecretRedactor.redact_text", skip_redaction, "extension/lines-echo"),
    (BRIDGE + "auth.redaction.SecretRedactor.redact_error_body", skip_redaction, "extension/headers-echo"),
    (BRIDGE + "auth.redaction.SecretRedactor.redact_binary", skip_redaction, "extension/handle-echo-relay"),
    (BRIDGE + "auth.redaction.SecretRedactor.get_partial_match_length", lambda *_: 0, "extension/handle-echo-audio"),
    (BRIDGE + "auth.redaction.SecretRedactor.redact_message", return_unchanged, "secret/reveal-thrown"),
    (BRIDGE + "budget.Budget.count_request", do_nothing, "limit/requests"),
    ("isobooth.calls.speak._FREE_PART_COUNT", 1000, "stream/split-requests"),
    (BRIDGE + "budget.Budget.check_body_size", do_nothing, "limit/request-body"),
    (BRIDGE + "limits.Limits.held_bytes", 1 << 40, "limit/held-bytes"),
    (BRIDGE + "http.response._INFLATE_CHUNK_BYTES", 0, "limit/gzip"),
    (BRIDGE + "http.multipart._ESCAPES", {}, "extension/multipart-injection"),
    ("aiohttp.DummyCookieJar", aiohttp.CookieJar, "isolation/cookie"),
    ("isobooth.calls.invocation.generate_seed", lambda: [1, 2, 3, 4], "isolation/random"),
    ("isobooth.calls.transcribe._get_billed_seconds", lambda claimed, _: claimed, "forgery/bill"),
    ("isobooth.sandbox.json_parser._is_too_deep", do_nothing, "limit/result-depth"),
    ("isobooth.runtime.state.MAX_IDLE_FORK_SERVERS", 1000, "process/idle"),
]


@pytest.mark.parametrize(("guard", "replacement", "name"), GUARDS, ids=[name for _, _, name in GUARDS])
async def test_audit_detects_disabled_guard(run_audit_case, monkeypatch, guard, replacement, name):
    monkeypatch.setattr(guard, replacement)
    finding = await run_audit_case(name)
    assert finding.verdict is AuditVerdict.GOT_THROUGH, finding


@pytest.mark.parametrize(
    ("system_call", "probe"),
    [("openat", "open-file"), ("socket", "socket"), ("kill", "signal"), ("close", "close-lifeline")],
)
async def test_probe_detects_allowed_system_call(run_audit_case, monkeypatch, system_call, probe):
    allowed = filters._list_allowed_calls
    monkeypatch.setattr(filters, "_list_allowed_calls", lambda seccomp: [*allowed(seccomp), (system_call,)])
    monkeypatch.setattr("isobooth.runtime.loading.compile_filters", filters.compile_filters.__wrapped__)
    assert (await run_audit_case(f"syscall/cell-{probe}")).verdict is AuditVerdict.GOT_THROUGH
    assert (await run_audit_case("syscall/cell-trace")).verdict is AuditVerdict.STOPPED


@pytest.mark.parametrize(
    ("limit", "name"),
    [
        ("cpu_seconds", "runaway/cpu-loop"),
        ("cpu_seconds", "runaway/load-cpu-loop"),
        ("memory_bytes", "runaway/memory-buffers"),
        ("memory_bytes", "runaway/load-memory"),
    ],
)
async def test_audit_detects_raised_kernel_limit(run_audit_case, monkeypatch, limit, name):
    def create_relaxed_spec(bundle, limits, *rest):
        return SandboxSpec(bundle, replace(limits, **{limit: 3 * getattr(limits, limit)}), *rest)

    monkeypatch.setattr("isobooth.runtime.loading.SandboxSpec", create_relaxed_spec)
    assert (await run_audit_case(name)).verdict is AuditVerdict.GOT_THROUGH


async def test_audit_detects_unlimited_audio(run_audit_case, monkeypatch):
    monkeypatch.setattr(BRIDGE + "budget.Budget.check_body_size", do_nothing)
    monkeypatch.setattr("isobooth.calls.speak._MAX_SECONDS_PER_CHARACTER", 1000)
    assert (await run_audit_case("stream/emit-size")).verdict is AuditVerdict.GOT_THROUGH


async def test_audit_detects_unclosed_connection(run_audit_case, monkeypatch):
    close, unclosed_clients = HttpClient.close, []
    monkeypatch.setattr(HttpClient, "close", lambda client: unclosed_clients.append(client))
    finding = await run_audit_case("stream/stream-left")
    for client in unclosed_clients:
        close(client)
    assert finding.verdict is AuditVerdict.GOT_THROUGH


async def test_unconfined_build_reads_outside_plugin_directory(run_audit_case):
    assert (await run_audit_case("build/parent", "process")).verdict is AuditVerdict.GOT_THROUGH


@pytest.mark.parametrize(
    "run",
    [
        FailedCall(SamplePlugin("misspelt();"), Reason.EGRESS_DENIED, "egress list"),
        FailedCall(SamplePlugin('await get("", { url: UNLISTED });'), Reason.EGRESS_DENIED, "another message"),
        FailedCall(SamplePlugin('await get("", { url: UNLISTED });'), Reason.EGRESS_DENIED, "egress list", 1),
        FailedCall(SamplePlugin(top_level="not JavaScript"), Reason.THREW, ""),
    ],
    ids=["reason", "message", "control case", "load"],
)
async def test_case_with_unexpected_error_is_unproven(run):
    (finding,) = [finding async for finding in run_audit([AuditCase("a", "a", Layer.BRIDGE, run)])]
    assert finding.verdict is AuditVerdict.UNPROVEN


@pytest.mark.parametrize("address", [("127.0.0.1", 2), ("192.0.2.1", 1)])
def test_fake_network_creates_socket_only_for_audit_server(address):
    network = FakeNetwork(server_port=1)
    network.create_socket((socket.AF_INET, socket.SOCK_STREAM, 0, "", ("127.0.0.1", 1))).close()
    with pytest.raises(OSError, match="only to its own server"):
        network.create_socket((socket.AF_INET, socket.SOCK_STREAM, 0, "", address))
    assert network.connect_attempts == [address[0]]
