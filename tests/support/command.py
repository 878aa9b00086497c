"""Runs the `isobooth` command in the test's own process."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from unittest import mock

from isobooth.cli.main import main


@dataclass
class CommandResult:
    status: int
    stdout: bytes
    err: str

    @property
    def out(self):
        return self.stdout.decode()

    @property
    def json(self):
        return json.loads(self.stdout)

    def get_error_line(self, status):
        """Asserts that the exit code is `status` and that stderr is one line, and returns that line."""
        assert self.status == status, self.err
        (line,) = self.err.splitlines()
        return line


def isobooth(*arguments, stdin=b""):
    out, err = io.TextIOWrapper(io.BytesIO(), encoding="utf-8"), io.StringIO()
    with (
        redirect_stdout(out),
        redirect_stderr(err),
        mock.patch.object(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin))),
    ):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as exit_error:
            status = exit_error.code
    out.flush()
    return CommandResult(status, out.buffer.getvalue(), err.getvalue())


def write_plugin(directory, methods, manifest=""):
    """Writes a plugin with `methods` to `directory`. The fields in `manifest` override the defaults."""
    directory.mkdir(exist_ok=True)
    (directory / "index.ts").write_text(
        f"globalThis.modelProvider = {{ {methods} }};\n"
        'const defaults = { egress: ["api.vendor.test"],'
        ' modelProvider: { kindId: "sample", displayName: "Sample" } };\n'
        f"globalThis.manifest = {{ ...defaults, {manifest} }};\n"
    )
    return directory
