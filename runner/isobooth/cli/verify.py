"""Verify a built plugin's signature and show its publisher. None of the plugin's code runs.

It fails if the file is unsigned or was modified, or if its publisher is not a --trusted-publisher.

example:
  isobooth verify acme-voice.js --trusted-publisher "$(cat acme.key.pub)"
"""

import argparse
from pathlib import Path

from isobooth.cli.options import add_publisher_option
from isobooth.cli.output import ExitCode, print_json
from isobooth.errors import InvalidRequest, LoadError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments to `parser`."""
    parser.add_argument("path", type=Path, metavar="FILE", help="a signed .js file")
    parser.add_argument("--json", action="store_true", help="print the result, or the error, as JSON")
    add_publisher_option(parser)


def run_command(arguments: argparse.Namespace) -> int:
    """Runs the command with the parsed `arguments` and returns its exit code."""
    from isobooth.bundling import bundle_plugin
    from isobooth.bundling.signing import parse_public_keys, remove_signature, verify_bundle

    if arguments.path.suffix.lower() != ".js" or arguments.path.is_dir():
        raise InvalidRequest(f"{arguments.path} is not a built .js file, so it can't have a signature")
    trusted_publishers = parse_public_keys(arguments.trusted_publisher)
    bundle, signature = verify_bundle(bundle_plugin(arguments.path), trusted_publishers)
    if signature is None:
        raise LoadError(f"{arguments.path} is not signed")
    build_sha256, is_trusted = remove_signature(bundle).sha256, trusted_publishers is not None
    if arguments.json:
        signature_fields = {"publisher": signature.publisher, "signed_at": signature.signed_at.isoformat()}
        print_json({**signature_fields, "trusted": is_trusted, "sha256": bundle.sha256, "build_sha256": build_sha256})
    else:
        print(f"Publisher  {signature.publisher}")
        print(f"Trusted    {'yes' if is_trusted else 'not checked: pass the expected key as --trusted-publisher'}")
        print(f"Signed     {signature.signed_at:%Y-%m-%dT%H:%M:%SZ}")
        print(f"SHA-256    {bundle.sha256}")
        print(f"Build      {build_sha256}")
    return ExitCode.OK
