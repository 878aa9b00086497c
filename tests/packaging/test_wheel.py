"""Installs isobooth as users do. Each install reuses this environment's dependencies, and so needs no index."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from isobooth.bundling import bundle_plugin, list_shipped_plugins
from tests.bundling.landlock import BLOCK_LANDLOCK
from tests.support.command import write_plugin

ROOT = Path(__file__).parents[2]
SOURCE_ROOTS = ("runner/", "bridge/")
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE_OPTIONS = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]


def run_command(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The work tree as a repository of its own, with nothing built."""
    directory = tmp_path_factory.mktemp("repository")
    run_command("git", "init", directory)
    git = ["git", "--git-dir", directory / ".git", "--work-tree", ROOT]
    run_command(*git, "add", ".", cwd=ROOT)
    run_command(*git, "-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "-m", "Copy", cwd=ROOT)
    run_command("git", "checkout", ".", cwd=directory)
    return directory


@pytest.fixture(scope="module")
def build_environment():
    """The environment of a build: npm finds esbuild in its cache, which `make setup` populated."""
    return os.environ | {"npm_config_prefer_offline": "true"}


@pytest.fixture(scope="module")
def wheel(repository, build_environment, tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    run_command(*PIP, "wheel", *OFFLINE_OPTIONS, "--wheel-dir", directory, repository, env=build_environment)
    (path,) = directory.iterdir()
    return path


def test_wheel_has_platform_tag_and_every_file(wheel, repository):
    files = run_command("git", "ls-files", "-z", cwd=repository).split("\0")
    assert "-py3-none-" in wheel.name
    assert not wheel.name.endswith("any.whl")
    with zipfile.ZipFile(wheel) as archive:
        wheel_files = {name for name in archive.namelist() if ".dist-info/" not in name}
    sources = {name.partition("/")[2] for name in files if name.startswith(SOURCE_ROOTS)}
    artifacts = ["esbuild", "esbuild.LICENSE.md", "plugin.d.ts", "prelude.js", "isobooth/web.js", "isobooth/web.d.ts"]
    artifacts += [f"isobooth/{path.name}" for path in (ROOT / "plugin_src/isobooth").glob("*.ts")]
    artifacts += [f"plugins/{name}.{suffix}" for name in list_shipped_plugins() for suffix in ("js", "replies.json")]
    assert wheel_files == sources | {f"isobooth/_built/{name}" for name in artifacts}
    assert {"isobooth/py.typed", "isobooth_bridge/py.typed"} <= wheel_files


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installation_runs_shipped_and_typescript_plugins_without_node(
    origin, wheel, repository, build_environment, tmp_path
):
    environment = tmp_path / "environment"
    venv.create(environment, symlinks=True)
    site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": environment}))
    # A directory named in a .pth file has its own .pth files ignored, so the checkout's editable install is excluded.
    (site_packages / "dependencies.pth").write_text(str(Path(pytest.__file__).parents[1]))
    python, isobooth = environment / "bin/python", environment / "bin/isobooth"
    source = wheel if origin == "wheel" else f"git+{repository.as_uri()}"
    run_command(python, *PIP[1:], "install", *OFFLINE_OPTIONS, "--ignore-installed", source, env=build_environment)

    isolated_options = {"cwd": tmp_path, "env": {"PATH": str(environment / "bin"), "KEY": "not-a-real-key"}}
    assert run_command(python, "-c", "import isobooth; print(isobooth.__file__)", **isolated_options).startswith(
        str(site_packages)
    )
    assert (
        run_command(isobooth, "voices", "openai-voice", "--search", "no", "--set", "apiKey=env:KEY", **isolated_options)
        == "nova  Nova\n"
    )
    assert bundle_plugin("openai").sha256 in run_command(isobooth, "review", "openai", **isolated_options)

    write_plugin(tmp_path / "mine", 'voices: () => ({ voices: [{ id: "a" as string, name: "Mine" }] })')
    assert run_command(isobooth, "voices", "mine", **isolated_options) == "a  Mine\n"
    run_command(isobooth, "new", "acme", **isolated_options)
    assert bundle_plugin(tmp_path / "acme").sha256 in run_command(isobooth, "review", "acme", **isolated_options)


def test_build_py_without_landlock_explains_option_and_keeps_bundles(repository, build_environment, tmp_path):
    checkout = shutil.copytree(repository, tmp_path / "checkout", symlinks=True)
    run_command(sys.executable, checkout / "build.py", env=build_environment)
    script = 'import runpy; runpy.run_path("build.py", run_name="__main__")'
    command = [sys.executable, "-c", BLOCK_LANDLOCK + script]
    result = subprocess.run(command, cwd=checkout, capture_output=True, text=True)
    assert result.returncode == 1
    assert "Landlock is not available" in result.stderr
    assert "BUILD_OPTIONS=--confinement=process" in result.stderr
    assert (checkout / "runner/isobooth/_built/plugins/openai.js").exists()
    assert "openai" in run_command(*command, "--confinement=process", cwd=checkout)


def test_build_py_reports_broken_plugin_and_deletes_its_stale_bundle(repository, build_environment, tmp_path):
    checkout = shutil.copytree(repository, tmp_path / "checkout", symlinks=True)
    plugin = write_plugin(checkout / "plugin_src/extra", "")
    assert "extra" in run_command(sys.executable, checkout / "build.py", env=build_environment)

    (plugin / "index.ts").write_text('import "../../package.json";')
    result = subprocess.run([sys.executable, checkout / "build.py"], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, f"built: {', '.join(list_shipped_plugins())}\n")
    assert result.stderr.startswith("extra: index.ts:1:8: ")
