"""Review a plugin, and install or upgrade it.

An upgrade that widens what the plugin can reach, a signed downgrade, or another publisher or source is left
pending even with --yes, and the exit code is 1. `isobooth plugin approve` then switches to it.

example:
  isobooth install openai --yes
"""

import argparse
import sys

from isobooth.cli.options import add_runner_options, build_runner_options
from isobooth.cli.output import ExitCode
from isobooth.cli.registry.common import add_handler, add_yes_option, print_result, require_confirmation, run_command
from isobooth.cli.registry.plugin import format_approval_hint, format_review_lines
from isobooth.errors import InvalidRequest
from isobooth.registry import Registry

__all__ = ["add_arguments", "run_command"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments to `parser`."""
    parser.add_argument("plugin", metavar="PLUGIN", help="a directory, a .ts file, a built .js file or a shipped name")
    parser.add_argument("--sha256", metavar="HASH", help="reject any bundle but this one, from `isobooth review`")
    parser.add_argument(
        "--allow-endpoint",
        action="append",
        default=[],
        metavar="ENDPOINT",
        help="approve an endpoint of a new plugin beyond the vendor table, as the review spells it (repeatable)",
    )
    add_yes_option(parser)
    add_handler(parser, _install_plugin)
    add_runner_options(parser, network=False)


def _install_plugin(registry: Registry, arguments: argparse.Namespace) -> int:
    review = registry.plugins.review(arguments.plugin, **build_runner_options(arguments))
    if arguments.sha256 is not None and arguments.sha256.lower() != review.sha256:
        raise InvalidRequest(f"the plugin builds to the hash {review.sha256}, not the one given with --sha256")
    print(
        *format_review_lines(registry, review),
        "",
        sep="\n",
        file=sys.stderr if arguments.json else sys.stdout,
        flush=True,
    )
    if review.installed_sha256 != review.sha256 and not review.needs_approval:
        require_confirmation(arguments, f"Install {review.kind}?")
    installation = registry.plugins.install(
        review.sha256, review_id=review.review_id, allow_endpoints=arguments.allow_endpoint
    )
    if installation.status == "pending":
        print_result(
            arguments,
            installation,
            f"Pending: the installed {review.kind} remains active.",
            format_approval_hint(review),
        )
        return ExitCode.FINDINGS
    print_result(arguments, installation, f"{installation.status.capitalize()}: {review.label} (kind {review.kind})")
    return ExitCode.OK
