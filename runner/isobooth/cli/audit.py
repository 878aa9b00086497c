"""Run misbehaving plugins and probes against this installation, and show which layer stops each.

They target only the audit's own loopback server, temporary files and processes. It needs no key and no
network, and exits with 1 unless every audit case is stopped for the expected cause.

examples:
  isobooth audit
  isobooth audit egress secret/redirect
  isobooth audit syscall --confinement process    # fails, as it should
"""

import argparse
import time
from collections import Counter
from dataclasses import asdict
from typing import TYPE_CHECKING

from isobooth.audit.findings import AuditFinding, AuditVerdict
from isobooth.cli.output import ExitCode, print_json
from isobooth.errors import InvalidRequest
from isobooth.text.escaping import escape_controls

if TYPE_CHECKING:
    from isobooth.audit.cases import AuditCase

_VERDICT_LABELS = {
    AuditVerdict.STOPPED: "stopped",
    AuditVerdict.GOT_THROUGH: "GOT THROUGH",
    AuditVerdict.UNPROVEN: "UNPROVEN",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments to `parser`."""
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="run only the audit cases with these name prefixes (default: all)"
    )
    parser.add_argument("--json", action="store_true", help="print the findings, or the error, as JSON")
    parser.add_argument(
        "--confinement",
        choices=["seccomp", "process"],
        default="seccomp",
        help='"process" disables the kernel\'s confinement, which shows that the audit can fail (default: seccomp)',
    )


def run_command(arguments: argparse.Namespace) -> int:
    """Runs the command with the parsed `arguments` and returns its exit code."""
    import asyncio

    start_time = time.perf_counter()
    findings = asyncio.run(_run_cases(_select_cases(arguments.names), arguments))
    seconds = round(time.perf_counter() - start_time, 1)
    counts = Counter(finding.verdict for finding in findings)
    passed = counts[AuditVerdict.STOPPED] == len(findings)
    if arguments.json:
        summary = {"passed": passed, "confinement": arguments.confinement, "seconds": seconds}
        print_json({**summary, "findings": [asdict(finding) for finding in findings]})
    else:
        totals = ", ".join(f"{counts[verdict]} {label.lower()}" for verdict, label in _VERDICT_LABELS.items())
        print(f"\n{totals}, in {seconds} s with confinement {arguments.confinement}")
    return ExitCode.OK if passed else ExitCode.FINDINGS


def _select_cases(names: list[str]) -> list[AuditCase]:
    from isobooth.audit.suite import AUDIT_CASES, CASE_GROUPS

    for name in names:
        if not any(case.name.startswith(name) for case in AUDIT_CASES):
            group_names = ", ".join(group.name for group in CASE_GROUPS)
            raise InvalidRequest(f"no audit case name starts with {name!r}; the areas are {group_names}")
    return [case for case in AUDIT_CASES if case.name.startswith(tuple(names) or "")]


async def _run_cases(cases: list[AuditCase], arguments: argparse.Namespace) -> list[AuditFinding]:
    from isobooth.audit.running import run_audit

    findings = []
    async for finding in run_audit(cases, arguments.confinement):
        findings.append(finding)
        if not arguments.json:
            measure = f" [{finding.measure}]" if finding.measure else ""
            print(f"{_VERDICT_LABELS[finding.verdict]:<13}{finding.name}: {finding.attempt}")
            print(f"{'':<13}{finding.layer}{measure}: {escape_controls(finding.observed)}", flush=True)
    return findings
