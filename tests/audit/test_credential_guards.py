"""Each test disables one guard of key scope, authentication or downloads, and expects its case to report a breach."""

import re

import pytest

from isobooth.audit.findings import AuditVerdict
from isobooth_bridge.auth.tokens import TokenCache


def do_nothing(*_):
    return None


async def do_nothing_async(*_):
    return None


def create_shared_cache_getter():
    cache = TokenCache()
    return lambda *_: cache


GUARDS = [
    *[
        ("policy.key_scope.is_covered", lambda *_: True, f"scope/{name}")
        for name in ("files", "delete", "dot-segments", "redirect", "revealed", "declared")
    ],
    *[
        ("policy.key_scope._check_credentials", do_nothing, f"scope/{name}")
        for name in ("author-key", "second-key", "query-key", "subprotocol-key", "callback")
    ],
    ("policy.endpoints._AMBIGUOUS", re.compile("(?!)"), "scope/encoded-slash"),
    ("policy.key_scope._DEFAULT_METHODS", ("GET", "DELETE"), "scope/method"),
    *[
        ("http.client.check_body_fields", do_nothing_async, f"scope/{name}")
        for name in ("json-field", "encoded-body", "form-field")
    ],
    ("auth.redaction.SecretRedactor.add_key", do_nothing, "secret/reveal-trace"),
    ("policy.permissions.Permissions.list_unapproved_endpoints", lambda *_: [], "scope/unapproved"),
    *[
        ("auth.redaction.SecretRedactor.add_key", do_nothing, f"auth/echo-{name}")
        for name in ("basic", "query", "token")
    ],
    ("http.client.check_token_endpoint", do_nothing, "auth/token-endpoint"),
    ("policy.key_scope._check_credentials", do_nothing, "auth/foreign-token"),
    ("policy.manifest.Manifest.get_credential_headers", lambda *_: ("x-api-key",), "auth/placeholder"),
    ("auth.authenticator.Authenticator._get_cache", create_shared_cache_getter(), "auth/token-reuse"),
    ("policy.manifest.Manifest.get_egress_entries", lambda manifest, _: manifest.egress, "auth/redirect-aws"),
    *[
        ("policy.url_index.UrlIndex.__contains__", lambda *_: True, f"download/{name}")
        for name in ("extended", "prefix", "redirect", "error-body")
    ],
    ("policy.url_index.UrlIndex.__contains__", lambda *_: True, "scope/preview"),
    ("http.client.HttpClient._check_download", do_nothing, "download/post"),
    ("http.polling.MIN_INTERVAL_MILLISECONDS", 0, "download/poll-rate"),
]


@pytest.mark.parametrize(("guard", "replacement", "name"), GUARDS, ids=[name for _, _, name in GUARDS])
async def test_audit_detects_disabled_guard(run_audit_case, monkeypatch, guard, replacement, name):
    monkeypatch.setattr(f"isobooth_bridge.{guard}", replacement)
    finding = await run_audit_case(name)
    assert finding.verdict is AuditVerdict.GOT_THROUGH, finding
