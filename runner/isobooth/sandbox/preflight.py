"""Detects once which sandbox features the platform and any outer seccomp filter allow."""

import functools
import logging
import subprocess

from isobooth.errors import LoadError
from isobooth.sandbox.processes import GUEST_ENVIRONMENT, build_guest_command

_TIMEOUT_SECONDS = 60
_logger = logging.getLogger("isobooth.sandbox")


@functools.cache
def detect_fork_server_support() -> bool:
    """Returns whether fork servers can run here. Raises LoadError if no confined process can."""
    stage, cause = _run_preflight()
    if stage in ("process", "filter"):
        raise _create_blocked_error(cause)
    if stage == "fork":
        _logger.info("each call starts a new confined process, because %s", cause)
    return stage == "done"


def check_process_support() -> None:
    """Raises LoadError if a system call that even an unconfined guest needs is blocked."""
    stage, cause = _run_preflight()
    if stage == "process":
        raise _create_blocked_error(cause)


def _run_preflight() -> tuple[str, str]:
    """Returns the stage that failed, or "done", and the cause. Ignores the exit status, which may be lost."""
    command = build_guest_command("isobooth.sandbox.guest.preflight")
    try:
        result = subprocess.run(
            command, env=GUEST_ENVIRONMENT, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise LoadError(f"no process could be started for the plugin: {error}") from None
    match result.stdout.decode(errors="replace").rpartition("\n")[2].split("\t"):
        case ["done"]:
            return "done", ""
        case [stage, step, error_text]:
            return stage, f"{step} failed ({error_text})"
        case [stage, step]:
            return stage, f"{step} killed the calling process"
    last_line = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    raise LoadError(f"the sandbox's Python process failed to start (returncode={result.returncode}): {last_line}")


def _create_blocked_error(cause: str) -> LoadError:
    return LoadError(
        f"the plugin can't be confined here: {cause}. If an outer filter blocks it, such as systemd's "
        "SystemCallFilter= or a container's seccomp profile, allow it there"
    )
