"""Runs esbuild as a child process under limits, and reports how it ended. It runs as a script, without site packages.

Usage: launcher.py HOST_PID TIMEOUT_SECONDS CPU_SECONDS MEMORY_BYTES OUTPUT_BYTES [READABLE_PATH...] -- COMMAND...

With no READABLE_PATH, only the resource limits apply. The child's exit code, or `TIMED_OUT`, is written to the file
that is open as standard input: a host that ignores or handles SIGCHLD can't get an exit code from `waitpid`.
"""

import _signal
import ctypes
import os
import resource
import struct
import sys
import time

EXIT_NO_LANDLOCK = 97
TIMED_OUT = 256
_CHECK_INTERVAL_SECONDS = 0.1

# From linux/landlock.h and linux/prctl.h. The system call numbers are the same on x86-64 and arm64.
LANDLOCK_SYSTEM_CALLS = {"landlock_create_ruleset": 444, "landlock_add_rule": 445, "landlock_restrict_self": 446}
_CREATE_RULESET_VERSION = 1
_RULE_PATH_BENEATH = 1
_EXECUTE, _READ_FILE, _READ_DIR = 1, 4, 8
_BIND_TCP, _CONNECT_TCP = 1, 2
_PR_SET_PDEATHSIG, _PR_SET_NO_NEW_PRIVS = 1, 38


def _call_libc(name: str, *arguments: int | bytes) -> int:
    """Calls the C function or Landlock system call `name`. Raises an `OSError` that names it."""
    libc = ctypes.CDLL(None, use_errno=True)
    function = libc.syscall if name in LANDLOCK_SYSTEM_CALLS else getattr(libc, name)
    if name in LANDLOCK_SYSTEM_CALLS:
        arguments = (LANDLOCK_SYSTEM_CALLS[name], *arguments)
    result: int = function(*(ctypes.c_long(value) if isinstance(value, int) else value for value in arguments))
    if result < 0:
        raise OSError(f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


def _exit_with_parent(parent_pid: int) -> None:
    if sys.platform == "linux":
        _call_libc("prctl", _PR_SET_PDEATHSIG, _signal.SIGKILL, 0, 0, 0)
    # The kernel sends no signal for a parent that exited before the prctl call.
    if os.getppid() != parent_pid:
        sys.exit(f"parent process {parent_pid} has exited")


def _apply_landlock(readable_paths: list[str], program: str) -> None:
    if not sys.platform.startswith("linux"):
        raise OSError(f"the platform is {sys.platform}")
    version = _call_libc("landlock_create_ruleset", 0, 0, _CREATE_RULESET_VERSION)
    # A ruleset denies each right that it handles unless a rule grants it, and the kernel rejects unknown rights.
    file_rights = (1 << {1: 13, 2: 14}.get(version, 15)) - 1
    handled_rights = struct.pack("=QQ", file_rights, _BIND_TCP | _CONNECT_TCP if version >= 4 else 0)
    ruleset = _call_libc("landlock_create_ruleset", handled_rights, len(handled_rights), 0)

    grants = [(path, _READ_FILE | _READ_DIR) for path in readable_paths] + [(program, _READ_FILE | _EXECUTE)]
    for path, rights in grants:
        rule = struct.pack("=Qi", rights, os.open(path, os.O_PATH))
        _call_libc("landlock_add_rule", ruleset, _RULE_PATH_BENEATH, rule, 0)

    _call_libc("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call_libc("landlock_restrict_self", ruleset, 0)


def _lower_limit(limit: int, value: int) -> None:
    hard_limit = resource.getrlimit(limit)[1]
    if hard_limit != resource.RLIM_INFINITY:
        value = min(value, hard_limit)
    resource.setrlimit(limit, (value, value))


def _execute_command(arguments: list[str]) -> None:
    separator_index = arguments.index("--")
    cpu_seconds, memory_bytes, output_bytes = map(int, arguments[:3])
    readable_paths, command = arguments[3:separator_index], arguments[separator_index + 1 :]
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if readable_paths:
        try:
            _apply_landlock(readable_paths, command[0])
        except OSError as error:
            print(error, file=sys.stderr)
            sys.exit(EXIT_NO_LANDLOCK)
    os.nice(10)
    _lower_limit(resource.RLIMIT_CPU, cpu_seconds)
    _lower_limit(resource.RLIMIT_FSIZE, output_bytes)
    if sys.platform == "linux":
        # Go reserves far more address space than it uses, so RLIMIT_AS would prevent it from starting.
        _lower_limit(resource.RLIMIT_DATA, memory_bytes)
    os.execve(command[0], command, {})


def _wait_for_child(child_pid: int, host_pid: int, timeout_seconds: float) -> int:
    """Returns the child's exit code. Kills it at the timeout, or when the host exits: macOS has no PDEATHSIG."""
    deadline = time.monotonic() + timeout_seconds

    def check_deadline(*_: object) -> None:
        if time.monotonic() >= deadline or os.getppid() != host_pid:
            raise TimeoutError

    _signal.signal(_signal.SIGALRM, check_deadline)
    try:
        _signal.setitimer(_signal.ITIMER_REAL, _CHECK_INTERVAL_SECONDS, _CHECK_INTERVAL_SECONDS)
        status = os.waitpid(child_pid, 0)[1]
    except TimeoutError:
        _signal.setitimer(_signal.ITIMER_REAL, 0)
        os.kill(child_pid, _signal.SIGKILL)
        os.waitpid(child_pid, 0)
        return TIMED_OUT
    _signal.setitimer(_signal.ITIMER_REAL, 0)
    return os.waitstatus_to_exitcode(status)


def main(arguments: list[str]) -> None:
    """Runs the launcher with the command-line `arguments` that the module docstring lists."""
    host_pid, launcher_pid = int(arguments[0]), os.getpid()
    _exit_with_parent(host_pid)
    # An ignored SIGCHLD and the signal mask are inherited from the host across exec.
    _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
    _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
    _lower_limit(resource.RLIMIT_CORE, 0)
    if child_pid := os.fork():
        os.write(0, b"%d" % _wait_for_child(child_pid, host_pid, float(arguments[1])))
        # Interpreter shutdown would add milliseconds to every build.
        os._exit(0)
    _exit_with_parent(launcher_pid)
    _execute_command(arguments[2:])


if __name__ == "__main__":
    main(sys.argv[1:])
