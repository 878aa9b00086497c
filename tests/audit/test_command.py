import json
import subprocess
import sys

from isobooth.cli.main import main
from isobooth.sandbox.filters import create_confinement_error


def test_audit_prints_case_layer_limit_and_measure(capsys):
    assert main(["audit", "limit/requests"]) == 0
    first, second, _, summary = capsys.readouterr().out.splitlines()
    assert first.split(maxsplit=1) == ["stopped", "limit/requests: make requests in a loop"]
    assert second.strip().startswith("bridge [limit 64 requests, sent 64 requests]: limit: ")
    assert summary.startswith("1 stopped, 0 got through, 0 unproven")


def test_audit_json_lists_findings(capsys):
    assert main(["audit", "--json", "forgery/bill", "load/wildcard"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["passed"] is True
    assert [
        (finding["name"], finding["layer"], finding["verdict"], finding["measure"]) for finding in report["findings"]
    ] == [
        ("forgery/bill", "monitor", "stopped", {"limit": 1, "measured": 1, "unit": "s", "what": "billed"}),
        ("load/wildcard", "manifest", "stopped", None),
    ]


def test_audit_exits_1_on_breach(capsys):
    assert main(["audit", "syscall/cell-socket", "--confinement", "process"]) == 1
    assert capsys.readouterr().out.startswith("GOT THROUGH  syscall/cell-socket")


def test_audit_rejects_unknown_case_name(capsys):
    assert main(["audit", "egres/"]) == 2
    assert "the areas are auth, build, " in capsys.readouterr().err


def test_audit_reports_confinement_error_once(capsys, monkeypatch):
    def raise_confinement_error():
        raise create_confinement_error("no seccomp")

    monkeypatch.setattr("isobooth.runtime.loading.compile_filters", raise_confinement_error)
    assert main(["audit"]) == 3
    output = capsys.readouterr()
    assert not output.out
    assert "no seccomp" in output.err


def test_audit_runs_without_optional_dependencies():
    blocked_modules = ["cryptography", "fastapi", "httpx", "psutil", "pytest", "respx", "trustme"]
    script = f"import sys; sys.modules.update(dict.fromkeys({blocked_modules})); from isobooth.cli.main import main; "
    script += "sys.exit(main(['audit', 'secret/read', 'process/priority']))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0
