"""Check a plugin against the contract: its manifest, the results of each method and stream, its features, paging
that ends, and how it classifies 401, 402, 429, 500, an HTML page and a dropped connection at each request.

It needs no key and no network: every host is routed to a mock server on loopback. It exits with 1 if a check fails.

example:
  isobooth check ./acme-voice
"""

import argparse
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from isobooth.cli.options import add_plugin_options, add_runner_options, add_trace_option, build_runner_options
from isobooth.cli.output import ExitCode, print_json
from isobooth.cli.settings import add_setting_options, read_settings
from isobooth.text.escaping import escape_controls
from isobooth_bridge.limits import Limits

if TYPE_CHECKING:
    from isobooth.authoring.findings import CheckFinding

_DEADLINE_SECONDS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments to `parser`."""
    parser.usage = "%(prog)s PLUGIN [options]"
    parser.add_argument(
        "--replies",
        metavar="FILE",
        type=Path,
        help="successful vendor responses, as JSON (default: the plugin's replies.json, or generic ones)",
    )
    parser.add_argument("--voice", help="the voice to speak in (default: the last on the first page)")
    parser.add_argument("--model", help="the model for voices and speak")
    parser.add_argument("--strict", action="store_true", help="count a warning as a failure")
    add_trace_option(parser)
    add_plugin_options(parser)
    add_setting_options(parser)
    add_runner_options(parser, network=False, limits=Limits(deadline_seconds=_DEADLINE_SECONDS))


def run_command(arguments: argparse.Namespace) -> int:
    """Runs the command with the parsed `arguments` and returns its exit code."""
    import asyncio

    findings = asyncio.run(_run_checks(arguments))
    counts = Counter(finding.verdict.value for finding in findings)
    passed = not counts["fail"] and not (arguments.strict and counts["warn"])
    if arguments.json:
        print_json({"passed": passed, "findings": [asdict(finding) for finding in findings]})
    else:
        print(f"\n{counts['pass']} passed, {counts['fail']} failed, {counts['warn']} warned, {counts['skip']} skipped")
    return ExitCode.OK if passed else ExitCode.FINDINGS


async def _run_checks(arguments: argparse.Namespace) -> list[CheckFinding]:
    from isobooth import AsyncRunner
    from isobooth.authoring.checks import check_plugin
    from isobooth.authoring.inputs import CheckInputs
    from isobooth.authoring.replies import read_replies
    from isobooth_bridge.policy.permissions import ANY_ENDPOINT

    options = build_runner_options(arguments) | {"trace": arguments.trace}
    replies = arguments.replies or _find_replies_file(arguments.plugin)
    findings = []
    async with AsyncRunner(**options) as runner:
        plugin = await runner.load(
            arguments.plugin, allow_hosts=arguments.allow_host, reveal=arguments.reveal, allow_endpoints=[ANY_ENDPOINT]
        )
        inputs = CheckInputs(
            settings=read_settings(arguments, plugin.manifest, prompt_for_missing=False),
            voice=arguments.voice,
            model=arguments.model,
            replies=read_replies(replies) if replies else (),
            reveal=arguments.reveal,
        )
        async for finding in check_plugin(plugin, inputs, **options):
            findings.append(finding)
            if not arguments.json:
                columns = f"{finding.verdict.upper():<6}{finding.subject:<18}{finding.check:<24}"
                print(columns + escape_controls(finding.detail), flush=True)
    return findings


def _find_replies_file(plugin: str) -> Path | None:
    from isobooth.bundling.layout import SHIPPED_PLUGINS_DIRECTORY, list_shipped_plugins

    is_shipped = plugin in list_shipped_plugins()
    path = SHIPPED_PLUGINS_DIRECTORY / f"{plugin}.replies.json" if is_shipped else Path(plugin, "replies.json")
    # A symlink would let an untrusted plugin directory read any file.
    return path if path.is_file() and not path.is_symlink() else None
