"""The esbuild process: its limits, its lifetime, and platforms without Landlock."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest

from isobooth.bundling import bundle_plugin, esbuild, launcher
from isobooth.errors import LoadError
from tests.bundling.landlock import BLOCK_LANDLOCK
from tests.support.polling import wait_until

BUILD = "import sys; from isobooth.bundling import bundle_plugin; bundle_plugin(sys.argv[1])"
GVISOR = ["runsc", "--network=none", "--ignore-cgroups", *(["--rootless"] if os.geteuid() else []), "do"]


def reap_children(*_):
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


@pytest.fixture(params=[signal.SIG_DFL, signal.SIG_IGN, reap_children], ids=["default", "ignored", "reaped"])
def sigchld_handler(request):
    previous = signal.signal(signal.SIGCHLD, request.param)
    yield
    signal.signal(signal.SIGCHLD, previous)


@pytest.fixture
def blocking_plugin(write_files):
    """A plugin whose build blocks on opening a FIFO."""
    directory = write_files({"plugin/index.ts": 'import "./pipe.ts";'})
    os.mkfifo(directory / "pipe.ts")
    return directory


@pytest.mark.usefixtures("sigchld_handler")
class TestBuildOutcome:
    def test_valid_source(self, write_files):
        assert "built" in bundle_plugin(write_files({"plugin/index.ts": "console.log('built')"})).code

    def test_syntax_error(self, write_files):
        with pytest.raises(LoadError, match=r'^index\.ts:1:11: Unexpected ";"$'):
            bundle_plugin(write_files({"plugin/index.ts": "const b = ;"}))

    def test_timeout(self, blocking_plugin, monkeypatch):
        monkeypatch.setattr(esbuild, "TIMEOUT_SECONDS", 0.5)
        with pytest.raises(LoadError, match=r"exceeded its timeout of 0\.5 seconds"):
            bundle_plugin(blocking_plugin)

    def test_cpu_limit(self, write_files, monkeypatch):
        # esbuild tries each `<` as the start of type arguments, which takes quadratic time and little memory.
        directory = write_files({"plugin/index.ts": ("x = " + "a < " * 5000 + "1;\n") * 50})
        monkeypatch.setattr(esbuild, "CPU_SECONDS", 1)
        monkeypatch.setattr(esbuild, "TIMEOUT_SECONDS", 200)
        with pytest.raises(LoadError, match="1 seconds of CPU"):
            bundle_plugin(directory)

    def test_memory_limit(self, write_files):
        directory = write_files({"plugin/index.ts": 'import "./huge.js";', "plugin/huge.js": ""})
        os.truncate(directory / "huge.js", 2 * esbuild.MEMORY_BYTES)
        with pytest.raises(LoadError, match="1024 MiB of memory"):
            bundle_plugin(directory)

    def test_bundle_size_limit(self, write_files):
        source = 'import text from "./big.txt"; console.log(text);'
        with pytest.raises(LoadError, match="bundle is larger than the limit of 16 MiB"):
            bundle_plugin(write_files({"plugin/index.ts": source, "plugin/big.txt": "x" * (17 << 20)}))


def test_timeout_applies_when_the_calling_thread_blocks_signals(blocking_plugin, monkeypatch):
    monkeypatch.setattr(esbuild, "TIMEOUT_SECONDS", 0.2)
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
    try:
        with pytest.raises(LoadError, match="exceeded its timeout"):
            bundle_plugin(blocking_plugin)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


@contextmanager
def start_host(directory, confined=True, **options):
    """Yields a host process and its esbuild process."""
    script = BUILD.replace("[1]", f"[1], confined={confined}")
    with subprocess.Popen([sys.executable, "-c", script, directory], **options) as host:
        try:
            list_descendants = psutil.Process(host.pid).children
            [process] = wait_until(lambda: [child for child in list_descendants(True) if child.name() == "esbuild"])
            yield host, process
        finally:
            host.kill()


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("confined", [True, False])
def test_launcher_and_esbuild_exit_with_the_host(blocking_plugin, confined):
    with start_host(blocking_plugin, confined) as (host, process):
        launcher_process = process.parent()
        host.kill()
        wait_until(lambda: has_exited(process) and has_exited(launcher_process), timeout=esbuild.TIMEOUT_SECONDS / 2)


def test_launcher_starts_nothing_if_the_host_has_already_exited():
    other_pid = os.getppid()
    arguments = [str(other_pid), "5", "5", str(1 << 30), "100", "--", "/bin/echo", "started"]
    result = subprocess.run([sys.executable, launcher.__file__, *arguments], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("", f"parent process {other_pid} has exited\n")


def test_killed_launcher_fails_the_build_and_ends_esbuild(blocking_plugin):
    with start_host(blocking_plugin, stderr=subprocess.PIPE, text=True) as (host, process):
        process.parent().kill()
        assert "LoadError: the esbuild launcher ended without reporting an exit code" in host.stderr.read()
        wait_until(lambda: has_exited(process))


@pytest.mark.parametrize("confined", [True, False])
def test_esbuild_inherits_no_host_descriptor(blocking_plugin, tmp_path, confined):
    with (
        (tmp_path / "host-file").open("w") as file,
        start_host(blocking_plugin, confined, pass_fds=[file.fileno()], stdin=file, stdout=file) as (_, process),
    ):
        assert file.name not in [open_file.path for open_file in process.open_files()]
        assert os.readlink(f"/proc/{process.pid}/fd/0") == os.devnull


def run_script(script, *arguments, prefix=()):
    return subprocess.run([*prefix, sys.executable, "-c", script, *arguments], capture_output=True, text=True)


@pytest.mark.parametrize(("prefix", "setup"), [((), BLOCK_LANDLOCK), (GVISOR, "")], ids=["old kernel", "gVisor"])
def test_build_without_landlock_fails_with_advice_that_keeps_confinement(write_files, prefix, setup):
    script = """
import sys
from isobooth.bundling import bundle_plugin
print(bundle_plugin(sys.argv[1], confined=False).code, bundle_plugin("openai"))
bundle_plugin(sys.argv[1])
"""
    result = run_script(setup + script, write_files({"plugin/index.ts": "console.log('built')"}), prefix=prefix)
    assert "built" in result.stdout
    assert "LoadError: the build can't be confined" in result.stderr
    assert "landlock_create_ruleset: Function not implemented" in result.stderr
    assert "Load a shipped plugin, or a .js file" in result.stderr
    assert "confinement=" not in result.stderr


@pytest.mark.parametrize("action", ["ERRNO(errno.EPERM)", "KILL_PROCESS"])
@pytest.mark.parametrize("name", launcher.LANDLOCK_SYSTEM_CALLS)
def test_error_names_the_system_call_that_an_outer_filter_blocks(write_files, name, action):
    setup = BLOCK_LANDLOCK.replace("ERRNO(errno.ENOSYS)", action).replace("landlock_create_ruleset", name)
    message = run_script(setup + BUILD, write_files({"plugin/index.ts": ""})).stderr.splitlines()[-1]
    assert "LoadError" in message
    assert name in message


def test_audit_without_landlock_reports_that_builds_are_rejected():
    script = "from isobooth.cli.main import main; raise SystemExit(main(['audit', 'build', '--json']))"
    result = run_script(BLOCK_LANDLOCK + script)
    assert result.returncode == 0, result.stdout + result.stderr
    findings = {finding["name"]: finding for finding in json.loads(result.stdout)["findings"]}
    rejected = {name for name, finding in findings.items() if "rejected before esbuild started" in finding["observed"]}
    # The host rejects these two before it starts a build.
    assert findings.keys() - rejected == {"build/linked-entry", "build/source-size"}
    assert [findings[name]["measure"] for name in rejected] == [None] * len(rejected)
