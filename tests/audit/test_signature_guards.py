"""Each test disables one signature check, and expects its case to report a breach."""

from types import SimpleNamespace

import pytest

from isobooth.audit.findings import AuditVerdict


@pytest.mark.parametrize("name", ["changed-code", "appended-code", "changed-map", "changed-time", "claimed-key"])
async def test_case_reports_breach_without_verification(run_audit_case, monkeypatch, name):
    assert (await run_audit_case(f"signature/{name}")).verdict is AuditVerdict.STOPPED
    monkeypatch.setattr(
        "cryptography.hazmat.primitives.asymmetric.ed25519.Ed25519PublicKey.from_public_bytes",
        lambda _: SimpleNamespace(verify=lambda *_: None),
    )
    assert (await run_audit_case(f"signature/{name}")).verdict is AuditVerdict.GOT_THROUGH


@pytest.mark.parametrize("name", ["removed", "untrusted-key"])
async def test_case_reports_breach_without_publisher_check(run_audit_case, monkeypatch, name):
    assert (await run_audit_case(f"signature/{name}")).verdict is AuditVerdict.STOPPED
    monkeypatch.setattr("isobooth.bundling.signing.check_publisher", lambda *_: None)
    assert (await run_audit_case(f"signature/{name}")).verdict is AuditVerdict.GOT_THROUGH
