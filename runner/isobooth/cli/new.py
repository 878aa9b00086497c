"""Write a typed plugin that runs as it is, with tests, replies for `check` and the contract's types.

example:
  isobooth new acme-voice
"""

import argparse
import os
import shlex
from pathlib import Path

from isobooth.cli.output import ExitCode
from isobooth.errors import InvalidRequest
from isobooth.text.escaping import escape_controls


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments to `parser`."""
    parser.add_argument("directory", metavar="NAME", type=Path, help="a new or empty directory; its name is the kindId")
    parser.add_argument("--types", action="store_true", help="only refresh an existing plugin's types/ directory")


def run_command(arguments: argparse.Namespace) -> int:
    """Runs the command with the parsed `arguments` and returns its exit code."""
    from isobooth.authoring.scaffold import write_plugin, write_types

    # The ./ prefix prevents the path from being parsed as a shipped plugin's name.
    quoted_path = escape_controls(shlex.quote(os.path.join(".", arguments.directory)))
    if arguments.types:
        if not (arguments.directory / "index.ts").exists():
            raise InvalidRequest(f"{quoted_path} is not a plugin: it has no index.ts")
        write_types(arguments.directory)
        print(f"Wrote the types of {quoted_path}.")
        return ExitCode.OK
    write_plugin(arguments.directory)
    print(f"Wrote {quoted_path}. Try it, then edit its index.ts:")
    print(f'  isobooth speak {quoted_path} "Hello" --voice tone -o hello.wav')
    print(f"  isobooth check {quoted_path} --strict")
    print(f"  pytest {quoted_path}")
    return ExitCode.OK
