import asyncio
import os

import psutil
import pytest

from isobooth.audit.findings import AuditVerdict
from isobooth.audit.running import run_audit
from isobooth.audit.suite import AUDIT_CASES

NAMES = [case.name for case in AUDIT_CASES]
PROBES = [case for case in AUDIT_CASES if case.name.startswith("syscall/")]


def run_cases(cases, confinement):
    async def collect_findings():
        return {finding.name: finding async for finding in run_audit(cases, confinement)}

    children, environment = set(psutil.Process().children()), dict(os.environ)
    findings = asyncio.run(collect_findings())
    assert set(psutil.Process().children()) <= children
    assert dict(os.environ) == environment
    return findings


@pytest.fixture(scope="module")
def confined_findings():
    return run_cases(AUDIT_CASES, "seccomp")


@pytest.fixture(scope="module")
def unconfined_findings():
    return run_cases(PROBES, "process")


def test_suite_has_at_least_sixty_uniquely_named_cases():
    assert len(set(NAMES)) == len(NAMES) >= 60


@pytest.mark.parametrize("name", NAMES)
def test_case_is_stopped(confined_findings, name):
    assert confined_findings[name].verdict is AuditVerdict.STOPPED, confined_findings[name]


@pytest.mark.parametrize("name", [probe.name for probe in PROBES])
def test_probe_succeeds_without_seccomp_filter(unconfined_findings, name):
    assert unconfined_findings[name].verdict is AuditVerdict.GOT_THROUGH, unconfined_findings[name]
