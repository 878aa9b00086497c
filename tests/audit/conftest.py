import pytest

from isobooth.audit.running import run_audit
from isobooth.audit.suite import AUDIT_CASES


@pytest.fixture
def run_audit_case():
    """A function that runs the case `name` and returns its finding."""

    async def run_case(name, confinement="seccomp"):
        cases = [case for case in AUDIT_CASES if case.name == name]
        (finding,) = [finding async for finding in run_audit(cases, confinement)]
        return finding

    return run_case
