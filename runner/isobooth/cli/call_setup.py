"""Options and provider construction shared by `voices`, `speak` and `transcribe`."""

import argparse
import difflib
import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from isobooth.cli.error_report import print_receipt
from isobooth.cli.options import (
    add_endpoint_option,
    add_plugin_options,
    add_publisher_option,
    add_runner_options,
    add_trace_option,
    build_runner_options,
)
from isobooth.cli.output import print_error
from isobooth.cli.settings import add_private_origin_option, add_setting_options, read_settings
from isobooth.cli.startup import resume_gc
from isobooth.errors import InvalidRequest
from isobooth.text.escaping import escape_controls
from isobooth_bridge.receipt import Receipt

if TYPE_CHECKING:
    from isobooth import Plugin, Provider, Runner

# In difflib's ratio, a two-character typo is above this, and a vendor's api and cdn hosts are usually below.
_HOST_SIMILARITY_CUTOFF = 0.82
_HINT_FLAGS = {"instructions": "--instructions", "prompt": "--prompt", "keywords": "--keyword"}


def add_call_options(parser: argparse.ArgumentParser) -> None:
    """Adds the plugin, setting and runner options to `parser`."""
    add_plugin_options(parser)
    add_setting_options(parser)
    parser.add_argument("--model", help="the vendor's model (default: the plugin's choice)")
    parser.add_argument(
        "--timeout", type=float, metavar="SECONDS", help="the maximum wait for the first audio or the result"
    )
    parser.add_argument("-v", "--verbose", action="store_true", help="print the receipt, and any stack, to stderr")
    add_trace_option(parser)
    add_private_origin_option(parser)
    add_endpoint_option(parser)
    add_publisher_option(parser)
    add_runner_options(parser)


def open_runner(arguments: argparse.Namespace) -> Runner:
    """Returns a runner configured by `arguments`."""
    from isobooth import Runner

    return Runner(**build_runner_options(arguments), trace=arguments.trace)


def load_plugin(runner: Runner, arguments: argparse.Namespace) -> Plugin:
    """Loads `arguments.plugin` on `runner`, or raises `LoadError`."""
    return runner.load(
        arguments.plugin,
        allow_hosts=arguments.allow_host,
        allow_endpoints=arguments.allow_endpoint,
        reveal=arguments.reveal,
        trusted_publishers=arguments.trusted_publisher,
    )


@contextmanager
def open_provider(arguments: argparse.Namespace) -> Iterator[Provider]:
    """Yields the provider that `arguments` describe, and closes its runner on exit."""
    from concurrent.futures import ThreadPoolExecutor

    from isobooth.sandbox.filters import compile_filters

    # The preflight's process runs during the runner's imports, and aiohttp is imported while the fork server starts.
    # Both jobs only fill caches: the runner repeats one that fails, and reports the error.
    with ThreadPoolExecutor() as executor:
        if arguments.confinement == "seccomp":
            executor.submit(compile_filters)
        with open_runner(arguments) as runner:
            # A voice list may need no request.
            if arguments.command != "voices":
                executor.submit(importlib.import_module, "isobooth_bridge.transports.aiohttp_transport")
            plugin = load_plugin(runner, arguments)
            _check_routes(arguments, plugin.permissions.named_hosts)
            resume_gc()
            yield plugin.provider(read_settings(arguments, plugin.manifest), private_origins=arguments.private_origin)


def _check_routes(arguments: argparse.Namespace, hosts: list[str]) -> None:
    """Rejects a `--route` host that resembles one of `hosts`: ignoring it would send the request to the vendor."""
    from isobooth_bridge.policy.egress import parse_host_rule

    routed_hosts = {parse_host_rule(host) for host in build_runner_options(arguments)["routes"]}
    for unused_host in sorted(routed_hosts.difference(hosts)):
        if close_matches := difflib.get_close_matches(
            unused_host, set(hosts) - routed_hosts, 1, _HOST_SIMILARITY_CUTOFF
        ):
            raise InvalidRequest(
                f"--route names {unused_host}, which is not in egress; did you mean {close_matches[0]}?"
            )


def format_no_voices_message(receipt: Receipt) -> str:
    """Describes an empty voice list, with the last log line in `receipt` as the plugin's explanation."""
    return f"no voices (the plugin logged: {escape_controls(receipt.logs[-1][:200])})" if receipt.logs else "no voices"


def report_receipt(arguments: argparse.Namespace, receipt: Receipt) -> None:
    """Prints `receipt` to stderr if `arguments.verbose` is set, and warns of each hint that had no effect."""
    if arguments.verbose:
        print_receipt(receipt)
    if flags := [_HINT_FLAGS[name] for name in receipt.ignored_options if name in _HINT_FLAGS]:
        print_error(f"warning: ignored {', '.join(flags)}, which this plugin or model does not support")
