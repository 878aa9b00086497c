"""Generate an Ed25519 key pair for signing plugins, and print the public key.

The private key is written to FILE with mode 0600, and the public key to FILE.pub. Neither may exist.

example:
  isobooth keygen ~/acme.key
"""

import argparse
import os
import sys
from pathlib import Path

from isobooth.cli.output import ExitCode, print_json
from isobooth.errors import InvalidRequest
from isobooth.text.escaping import escape_controls


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments to `parser`."""
    parser.add_argument("path", type=Path, metavar="FILE", help="the private key's path, outside any repository")
    parser.add_argument("--json", action="store_true", help="print the result, or the error, as JSON")


def run_command(arguments: argparse.Namespace) -> int:
    """Runs the command with the parsed `arguments` and returns its exit code."""
    from isobooth.bundling.signing import derive_public_key, generate_private_key

    private_path, public_path = arguments.path, Path(f"{arguments.path}.pub")
    private_key = generate_private_key()
    public_key = derive_public_key(private_key)
    _create_file(private_path, private_key, 0o600)
    try:
        _create_file(public_path, f"{public_key}\n".encode(), 0o644)
    except BaseException:
        private_path.unlink()
        raise
    if arguments.json:
        print_json({"public_key": public_key, "path": str(private_path), "public_key_path": str(public_path)})
    else:
        print(escape_controls(f"Wrote {private_path} (keep it secret) and {public_path}."), file=sys.stderr)
        print(public_key)
    return ExitCode.OK


def _create_file(path: Path, content: bytes, mode: int) -> None:
    try:
        # O_EXCL also rejects a symbolic link, even a dangling one.
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    except FileExistsError:
        raise InvalidRequest(f"{path} exists, and a key is never overwritten: choose another path") from None
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
    except BaseException:
        path.unlink()
        raise
