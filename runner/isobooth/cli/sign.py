"""Sign a built .js file, and print the signed file's SHA-256.

The signature is a comment in the file, and replaces a previous one. It has the current time, or SOURCE_DATE_EPOCH,
by which a registry detects a downgrade.

example:
  isobooth sign acme-voice.js --key ~/acme.key
"""

import argparse
import os
import re
from datetime import UTC, datetime
from pathlib import Path

from isobooth.cli.build import write_bundle
from isobooth.cli.files import read_text
from isobooth.cli.output import ExitCode
from isobooth.errors import InvalidRequest
from isobooth_bridge.limits import KIB


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments to `parser`."""
    parser.add_argument("path", type=Path, metavar="FILE", help="a .js file from `isobooth build`")
    parser.add_argument(
        "--key", required=True, metavar="FILE", help="the private key from `isobooth keygen`; it may be /dev/stdin"
    )
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: replace the input")
    parser.add_argument("--json", action="store_true", help="print the result, or the error, as JSON")


def run_command(arguments: argparse.Namespace) -> int:
    """Runs the command with the parsed `arguments` and returns its exit code."""
    from isobooth.bundling import bundle_plugin
    from isobooth.bundling.signing import derive_public_key, sign_bundle

    if arguments.path.suffix.lower() != ".js" or arguments.path.is_dir():
        raise InvalidRequest(f"{arguments.path} is not a built .js file: run `isobooth build` first")
    if "PRIVATE KEY" in arguments.key:
        # An OSError would echo the value as a file name.
        raise InvalidRequest("--key takes the path of the private key, not its content")
    with open(arguments.key, "rb") as file:
        private_key = read_text(file, arguments.key, 16 * KIB).encode()
    publisher = derive_public_key(private_key)
    bundle = sign_bundle(bundle_plugin(arguments.path), private_key, _read_source_date())
    write_bundle(bundle, arguments.output or arguments.path, is_json=arguments.json, publisher=publisher)
    return ExitCode.OK


def _read_source_date() -> datetime | None:
    if not (seconds := os.environ.get("SOURCE_DATE_EPOCH")):
        return None
    if not re.fullmatch("[0-9]{1,10}", seconds):
        raise InvalidRequest(f"SOURCE_DATE_EPOCH must be whole seconds since 1970, not {seconds!r:.40}")
    return datetime.fromtimestamp(int(seconds), UTC)
