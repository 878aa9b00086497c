"""The set-up messages of the Makefile, and CI's skip policy."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SUBPROCESS_IMPORT = "import subprocess, sys; subprocess.run([sys.executable, '-c', 'import absent'], check=True)"
SHARED_FIXTURE = f"""
import pytest
@pytest.fixture(scope="module")
def server(): {SUBPROCESS_IMPORT}
def test_a(server): pass
def test_b(server): pass
"""


@pytest.mark.parametrize(
    ("files", "missing_modules", "expected"),
    [
        ({"test_a.py": "def test_a(): import absent"}, "absent", "1 skipped"),
        ({"test_a.py": "import absent.child"}, "absent", "1 skipped"),
        ({"a/conftest.py": "import absent", "a/test_a.py": "def test_a(): pass"}, "absent", "1 skipped"),
        ({"test_a.py": f"def test_a(): {SUBPROCESS_IMPORT}"}, "absent", "1 skipped"),
        ({"test_a.py": SHARED_FIXTURE}, "absent", "2 skipped"),
        ({"test_a.py": "def test_a(): import absent"}, "", "1 failed"),
        ({"test_a.py": "def test_a(): import unlisted"}, "absent", "1 failed"),
        ({"test_a.py": "def test_a(): assert False"}, "absent", "1 failed"),
        ({"test_a.py": "import pytest\ndef test_a(): pytest.skip()"}, "absent", "1 failed"),
        ({"test_a.py": "import pytest\n@pytest.mark.skip\ndef test_a(): pass"}, "", "1 error"),
        ({"test_a.py": "import pytest; pytest.importorskip('absent')"}, "", "1 error"),
    ],
)
def test_skip_policy_skips_only_tests_that_import_a_listed_module(tmp_path, files, missing_modules, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    shutil.copy(ROOT / "tests/support/skip_policy.py", tmp_path)
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "skip_policy", f"--missing-modules={missing_modules}"],
        cwd=tmp_path,
        env={"PYTHONPATH": str(tmp_path), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert result.stdout.splitlines()[-1].startswith(f"{expected} in"), result.stdout


def test_make_explains_how_to_install_the_required_python(tmp_path):
    shutil.copy(ROOT / "Makefile", tmp_path)
    (tmp_path / ".python-version").write_text("3.99\n")
    result = subprocess.run(
        ["make", "build", f"PYTHON={sys.executable}"],
        cwd=tmp_path,
        env={"PATH": os.environ["PATH"]},
        capture_output=True,
        text=True,
    )
    assert result.returncode != 0
    assert "uv python install 3.99" in result.stderr
    assert not (tmp_path / ".venv").exists()


def test_package_installer_names_missing_packages_without_apt(tmp_path):
    (tmp_path / "chromium").touch(0o755)
    command = [shutil.which("bash"), ROOT / ".ci/install-system-packages", "chromium"]
    options = {"env": {"PATH": str(tmp_path)}, "capture_output": True, "text": True}
    assert subprocess.run(command, **options).returncode == 0
    result = subprocess.run([*command, "runsc"], **options)
    assert result.returncode == 1
    assert "(Debian's names): runsc. This machine has no apt-get." in result.stderr
