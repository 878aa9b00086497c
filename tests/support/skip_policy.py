"""A pytest plugin for CI: a test may be skipped only because it imports a module listed in `--missing-modules`.

Every test runs, so a new test needs no marker. A failure becomes a skip when its traceback, or the output of a process
that it started, reports a listed module as not found. Any other skip becomes a failure.
"""

import re

import pytest

NOT_FOUND_MESSAGE = "ModuleNotFoundError: No module named '%s'"


def pytest_addoption(parser):
    parser.addoption("--missing-modules", default="", help="comma-separated modules that this environment lacks")


def apply_skip_policy(report, node, exception_info=None):
    if report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"tests must not be skipped in CI: {report.longrepr[2]}"
    elif report.failed:
        output = "\n".join([report.longreprtext, report.capstdout, report.capstderr])
        not_found = set(re.findall(NOT_FOUND_MESSAGE % r"(\w+)", output))
        if not_found and not_found <= set(node.config.getoption("--missing-modules").split(",")):
            report.outcome = "skipped"
            report.longrepr = (str(node.path), 1, f"needs {', '.join(sorted(not_found))}")
            if exception_info:
                # pytest raises a shared fixture's exception again for later tests, without the captured output.
                exception_info.value.add_note("\n".join(NOT_FOUND_MESSAGE % name for name in not_found))
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return apply_skip_policy((yield), collector)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item, call):
    return apply_skip_policy((yield), item, call.excinfo)
