"""Exit codes and output formatting. Text from plugins and vendors is escaped, so it cannot control a terminal."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import Self

from isobooth.text.escaping import escape_controls

_MAX_COLUMN_WIDTH = 40
_DEFAULT_COLUMNS = 80


class ExitCode(IntEnum):
    """The process exit codes, documented in docs/cli.md."""

    OK = 0
    FINDINGS = 1
    BAD_INPUT = 2
    LOAD = 3
    PLUGIN = 4
    MISSING_EXTRA = 5
    SYSTEM = 6
    KEY_REJECTED = 10
    NO_CREDIT = 11
    RATE_LIMITED = 12
    UNAVAILABLE = 13
    REQUEST_REJECTED = 14
    INTERRUPTED = 130
    BROKEN_PIPE = 141


class StatusLine:
    """One line of stderr that is redrawn in place and erased on exit. It is written only to a terminal."""

    def __init__(self, *, is_enabled: bool = True) -> None:
        self._is_enabled = is_enabled and sys.stderr.isatty()
        self._width = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.show_text("")

    def show_text(self, text: str) -> None:
        """Replaces the line with as much of the end of the escaped `text` as fits. An empty `text` erases it."""
        if not self._is_enabled or not (text or self._width):
            return
        import wcwidth

        # A carriage return can't erase a line that has wrapped.
        max_width = (os.get_terminal_size(sys.stderr.fileno()).columns or _DEFAULT_COLUMNS) - 1
        text = escape_controls(text)[-max_width:]
        while wcwidth.width(text) > max_width:
            text = text[1:]
        print(f"\r{' ' * self._width}\r{text}", end="", file=sys.stderr, flush=True)
        self._width = wcwidth.width(text)

    def start_progress(self, label: str) -> Callable[[float], None]:
        """Shows `label` at 0%, and returns a callback for `on_progress` that updates it."""

        def show_progress(fraction: float) -> None:
            self.show_text(f"{label}: {fraction:.0%}")

        show_progress(0)
        return show_progress


def print_json(value: object, *, is_single_line: bool = False) -> None:
    """Prints `value` as ASCII JSON, which is safe for a terminal."""
    print(json.dumps(value, indent=None if is_single_line else 2))


def print_error(message: str) -> None:
    """Prints the escaped `message` to stderr."""
    print(f"isobooth: {escape_controls(message)}", file=sys.stderr)


def format_table(rows: Iterable[Sequence[str]]) -> list[str]:
    """Returns one line for each of `rows`, with cells escaped and columns aligned by terminal display width."""
    # Imported here, so that `--help` does not load its Unicode tables.
    import wcwidth

    cells = [[escape_controls(cell) for cell in row] for row in rows]
    widths = [min(max(map(wcwidth.width, column)), _MAX_COLUMN_WIDTH) for column in zip(*cells, strict=True)]
    return ["  ".join(map(wcwidth.ljust, row, widths, strict=True)).rstrip() for row in cells]
