"""Runs the `isobooth` command as a child process, for tests of pipes, terminals and memory."""

import os
import pty
import subprocess
import sys
from contextlib import contextmanager, suppress

# VmHWM starts afresh at exec. `ru_maxrss` would inherit the size of the test process.
PEAK_MEMORY_SCRIPT = """
import re, sys
from isobooth.cli.main import main
assert main() == 0
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], file=sys.stderr)
"""


@contextmanager
def start_command(*arguments, **streams):
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
    with subprocess.Popen([sys.executable, "-m", "isobooth.cli", *map(str, arguments)], **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def capture_terminal(*arguments):
    """Returns what the command writes to stderr when that is a terminal."""
    primary, secondary = pty.openpty()
    output = b""
    with open(primary, "rb", buffering=0) as terminal, start_command(*arguments, stderr=secondary) as process:
        os.close(secondary)
        # Linux reports the end of a terminal's output as EIO.
        with suppress(OSError):
            while chunk := terminal.read(4096):
                output += chunk
        assert process.wait() == 0, output
    return output.decode()


def measure_peak_memory(arguments, **streams):
    command = [sys.executable, "-c", PEAK_MEMORY_SCRIPT, *map(str, arguments)]
    result = subprocess.run(command, stderr=subprocess.PIPE, **streams)
    assert result.returncode == 0, result.stderr
    return int(result.stderr.split()[-1]) * 1024
