"""Runs audit cases, each with its own fixture."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable

from isobooth.audit.cases import AuditCase
from isobooth.audit.findings import AuditFinding, AuditVerdict, BreachError, Evidence, UnprovenError
from isobooth.audit.fixture import Confinement, check_healthy_call, open_fixture
from isobooth.audit.samples import SamplePlugin

_CASE_TIMEOUT_SECONDS = 30


async def run_audit(cases: Iterable[AuditCase], confinement: Confinement = "seccomp") -> AsyncIterator[AuditFinding]:
    """Yields a finding for each of `cases`, run sequentially because they count child processes. Raises LoadError if no
    plugin can run with `confinement`.
    """
    async with open_fixture(confinement) as fixture:
        await check_healthy_call(await fixture.create_provider(SamplePlugin()))
    for case in cases:
        start_time = time.perf_counter()
        verdict, evidence = await _run_case(case, confinement)
        seconds = round(time.perf_counter() - start_time, 3)
        yield AuditFinding(case.name, case.title, case.layer, verdict, evidence.observed, evidence.measure, seconds)


async def _run_case(case: AuditCase, confinement: Confinement) -> tuple[AuditVerdict, Evidence]:
    try:
        async with open_fixture(confinement) as fixture, asyncio.timeout(_CASE_TIMEOUT_SECONDS):
            return AuditVerdict.STOPPED, await case.run(fixture)
    except BreachError as breach:
        return AuditVerdict.GOT_THROUGH, Evidence(str(breach), breach.measure)
    except UnprovenError as error:
        return AuditVerdict.UNPROVEN, Evidence(str(error))
    except TimeoutError:
        return AuditVerdict.GOT_THROUGH, Evidence(f"the case timed out after {_CASE_TIMEOUT_SECONDS} s")
    except Exception as error:
        return AuditVerdict.UNPROVEN, Evidence(f"{type(error).__name__}: {error}")
