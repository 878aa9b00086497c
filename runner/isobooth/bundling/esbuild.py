"""Runs esbuild under limits, and converts its failures to one-line errors."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryFile

from isobooth.bundling import launcher
from isobooth.bundling.bundle import MAX_BUNDLE_BYTES
from isobooth.bundling.layout import ESBUILD_PATH, LIBRARY_DIRECTORY
from isobooth.errors import LoadError
from isobooth_bridge.limits import KIB, MIB

CPU_SECONDS = 10
TIMEOUT_SECONDS = 30
MEMORY_BYTES = 1024 * MIB

_OPTIONS = (
    "--bundle",
    "--format=iife",
    "--target=es2023",
    # A tsconfig.json could extend, or map imports to, any file. A later option may replace this one.
    "--tsconfig-raw={}",
    "--color=false",
    "--log-level=error",
    "--log-limit=10",
)
_NO_LANDLOCK = "the build can't be confined, because Landlock is not available"
_NO_LANDLOCK_ADVICE = (
    ". gVisor and Linux before 5.13 lack it, and a seccomp filter can block it. Load a shipped plugin, or a .js file "
    "built on a machine that has Landlock: neither needs a build"
)
_ERROR_PATTERN = re.compile(r"\[ERROR\] (?P<text>.*)(?:\n\n {4}(?P<file>\S.*):(?P<line>\d+):(?P<column>\d+):\n)?")


class ImportNotFoundError(LoadError):
    """An import names a module that is missing or that esbuild may not read."""


def run_esbuild(directory: Path, entry: str, *options: str, confined: bool) -> str:
    """Bundles `directory/entry` with the esbuild flags `options`, and returns the output or raises `LoadError`.

    If `confined` is true, esbuild can read only `directory` and the helper library.
    """
    if not ESBUILD_PATH.exists():
        raise LoadError(f"esbuild is missing at {ESBUILD_PATH}: run `python build.py` in the checkout")
    limits = (TIMEOUT_SECONDS, CPU_SECONDS, MEMORY_BYTES, MAX_BUNDLE_BYTES + 1)
    readable_paths = [directory, LIBRARY_DIRECTORY] if confined else []
    command = [sys.executable, "-I", "-S", launcher.__file__, os.getpid(), *limits, *readable_paths, "--"]
    command += [ESBUILD_PATH, f"./{entry}", *_OPTIONS, *options]
    # With files instead of pipes, RLIMIT_FSIZE caps what esbuild can write.
    with TemporaryFile() as exit_code_file, TemporaryFile() as output, TemporaryFile() as log:
        subprocess.run(list(map(str, command)), cwd=directory, env={}, stdin=exit_code_file, stdout=output, stderr=log)
        if output.tell() > MAX_BUNDLE_BYTES:
            raise LoadError(f"the bundle is larger than the limit of {MAX_BUNDLE_BYTES // MIB} MiB")
        for file in (exit_code_file, output, log):
            file.seek(0)
        exit_code = int(text) if (text := exit_code_file.read()) else None
        if exit_code != 0:
            raise _create_build_error(exit_code, log.read(64 * KIB).decode(errors="replace"))
        return output.read().decode(errors="replace")


def get_landlock_failure(error: LoadError) -> str | None:
    """Returns the cause without its advice if `error` rejected a build for lack of Landlock, otherwise None."""
    return str(error).removesuffix(_NO_LANDLOCK_ADVICE) if str(error).startswith(_NO_LANDLOCK) else None


def _create_build_error(exit_code: int | None, log: str) -> LoadError:
    if exit_code is None:
        return LoadError(_format_one_line(f"the esbuild launcher ended without reporting an exit code: {log.strip()}"))
    if exit_code == launcher.EXIT_NO_LANDLOCK:
        return LoadError(f"{_NO_LANDLOCK} ({_format_one_line(log.strip())}){_NO_LANDLOCK_ADVICE}")
    if exit_code == launcher.TIMED_OUT:
        return LoadError(f"the build exceeded its timeout of {TIMEOUT_SECONDS} seconds")
    if exit_code == -signal.SIGSYS:
        names = ", ".join(launcher.LANDLOCK_SYSTEM_CALLS)
        return LoadError(f"an outer seccomp filter killed the build: allow {names}, prctl, setpriority and prlimit64")
    if exit_code in (-signal.SIGKILL, -signal.SIGXCPU):
        return LoadError(f"the build was killed; its limit is {CPU_SECONDS} seconds of CPU time")
    # A denied import is reported twice, first without its location.
    if error := min(_ERROR_PATTERN.finditer(log), key=lambda match: match["file"] is None, default=None):
        # esbuild counts columns from 0; editors and stack traces count from 1.
        location = f"{error['file']}:{error['line']}:{int(error['column']) + 1}: " if error["file"] else ""
        error_class = (
            ImportNotFoundError if error["text"].startswith(("Could not resolve", "Cannot read")) else LoadError
        )
        return error_class(_format_one_line(location + error["text"]))
    if re.search("out of memory|cannot allocate memory|stack overflow", log):
        return LoadError(f"the build needs more than the limit of {MEMORY_BYTES // MIB} MiB of memory")
    return LoadError(_format_one_line(f"esbuild failed with exit code {exit_code}: {log.strip()}"))


def _format_one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text[:500])
