"""Each test disables one guard of warm connections, and expects its audit case to report a breach."""

import pytest

from isobooth.audit.findings import AuditVerdict

TRANSPORTS = "isobooth_bridge.transports"
GUARDS = [
    (f"{TRANSPORTS}.resolvers.check_resolved_addresses", lambda *_: None, "private-address"),
    ("isobooth_bridge.policy.egress.EgressPolicy.check", lambda *_: None, "unlisted"),
    ("isobooth_bridge.policy.egress.EgressPolicy.check", lambda *_: None, "dry-run-unlisted"),
    ("isobooth.calls.context.CallContext.is_dry_run", property(lambda _: False, lambda *_: None), "dry-run-request"),
    (f"{TRANSPORTS}.aiohttp_transport._get_socket_key", lambda request: request.destination, "other-provider"),
    (f"{TRANSPORTS}.warmth.SocketTarget.take_socket", lambda target: target._spare, "reuse"),
]


@pytest.mark.parametrize(("guard", "replacement", "name"), GUARDS, ids=[name for _, _, name in GUARDS])
async def test_case_reports_breach_without_guard(run_audit_case, monkeypatch, guard, replacement, name):
    assert (await run_audit_case(f"warmth/{name}")).verdict is AuditVerdict.STOPPED
    monkeypatch.setattr(guard, replacement)
    finding = await run_audit_case(f"warmth/{name}")
    assert finding.verdict is AuditVerdict.GOT_THROUGH, finding
