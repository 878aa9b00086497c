"""Each test disables one guard of live calls, and expects the audit case that relies on it to report a breach."""

import pytest

from isobooth.audit.findings import AuditVerdict

GUARDS = [
    ("isobooth_bridge.auth.placeholders.Placeholders.reject_placeholder", lambda *_: None, "pipe-secret-template"),
    ("isobooth_bridge.auth.placeholders.Placeholders.reject_placeholder", lambda *_: None, "pipe-secret-keep-alive"),
    ("isobooth_bridge.budget.Budget.check_body_size", lambda *_: None, "pipe-amplify"),
    ("isobooth_bridge.budget.RequestMeter.check_sent", lambda *_: None, "pipe-size"),
    ("isobooth_bridge.budget.Budget.check_body_size", lambda *_: None, "base64-amplify"),
    ("isobooth_bridge.budget.Budget.count_request", lambda *_: None, "requests"),
    ("isobooth_bridge.host._MAX_LIVE_HANDLE_BYTES", 1 << 30, "old-audio"),
    ("isobooth.calls.transcribe_stream._FREE_CHARACTERS", 1 << 30, "transcript-flood"),
]


@pytest.mark.parametrize(("guard", "replacement", "name"), GUARDS, ids=[name for _, _, name in GUARDS])
async def test_case_reports_breach_without_guard(run_audit_case, monkeypatch, guard, replacement, name):
    monkeypatch.setattr(guard, replacement)
    finding = await run_audit_case(f"live/{name}")
    assert finding.verdict is AuditVerdict.GOT_THROUGH, finding
