"""Options that several commands share."""

import argparse
import re
import sys
from dataclasses import fields
from functools import partial
from typing import Any

from isobooth.errors import InvalidRequest
from isobooth_bridge.limits import KIB, MIB, Limits

_LIMIT_HELP = {
    "cpu_seconds": "CPU time of an invocation or a load",
    "deadline_seconds": "an invocation, without its waits for the caller",
    "memory_bytes": "an invocation's memory",
    "body_bytes": "each body, and an invocation's audio",
    "requests": "requests in an invocation",
    "concurrent_calls": "concurrent calls to one plugin",
    "text_length": "characters to speak",
    "log_bytes": "a call's console output",
    "session_seconds": "a whole call, waits included",
    "total_memory_bytes": "the memory of all calls together",
}
_SIZE_UNITS = {"": 1, "kib": KIB, "mib": MIB, "gib": KIB * MIB}


def add_plugin_options(parser: argparse.ArgumentParser) -> None:
    """Adds PLUGIN, `--json`, `--allow-host` and `--reveal` to `parser`."""
    parser.add_argument("plugin", metavar="PLUGIN", help="a directory, a .ts file, a built .js file or a shipped name")
    parser.add_argument("--json", action="store_true", help="print the result, or the error, as JSON")
    trust_group = parser.add_argument_group("trust")
    trust_group.add_argument(
        "--allow-host",
        action="append",
        metavar="HOST",
        help="reject a plugin that asks for any host but these (repeatable)",
    )
    trust_group.add_argument(
        "--reveal",
        action="append",
        default=[],
        metavar="KEY",
        help="give the plugin this secret itself, not a placeholder (repeatable)",
    )


def add_publisher_option(parser: argparse.ArgumentParser) -> None:
    """Adds `--trusted-publisher` to `parser`."""
    parser.add_argument(
        "--trusted-publisher",
        action="append",
        metavar="PUBLIC_KEY",
        help="reject a plugin that is not signed with one of these keys (repeatable)",
    )


def add_endpoint_option(parser: argparse.ArgumentParser) -> None:
    """Adds `--allow-endpoint` to `parser`."""
    parser.add_argument(
        "--allow-endpoint",
        action="append",
        default=[],
        metavar="ENDPOINT",
        help='approve an endpoint beyond the vendor\'s voice API, such as "GET api.openai.com/v1/files" (repeatable)',
    )


def add_trace_option(parser: argparse.ArgumentParser) -> None:
    """Adds `--trace` to `parser`. Its value is the runner's `trace` option."""
    parser.add_argument(
        "--trace",
        action="store_const",
        const=partial(print, file=sys.stderr),
        help="print each request, response and socket message to stderr, with secrets redacted",
    )


def add_runner_options(parser: argparse.ArgumentParser, *, network: bool = True, limits: Limits | None = None) -> None:
    """Adds the sandbox options to `parser` with `limits` as defaults, and the network options if `network` is set."""
    parser.set_defaults(route=[], ca_file=None, proxy=None, trace=None)
    if network:
        group = parser.add_argument_group("network")
        group.add_argument(
            "--route",
            action="append",
            metavar="HOST=URL",
            help="send an allowed host's requests to another origin, such as a local server (repeatable)",
        )
        group.add_argument("--ca-file", metavar="FILE", help="trust the certificate authorities in this PEM file")
        group.add_argument("--proxy", metavar="URL", help="connect through this proxy; HTTPS_PROXY is ignored")
    group = parser.add_argument_group("sandbox")
    group.add_argument(
        "--confinement",
        choices=["seccomp", "process"],
        default="seccomp",
        help='"process" disables the kernel\'s confinement, for development on macOS (default: seccomp)',
    )
    for limit in fields(Limits):
        default = getattr(limits or Limits(), limit.name)
        is_size = limit.name.endswith("_bytes")
        group.add_argument(
            "--" + limit.name.replace("_", "-"),
            dest=f"limit_{limit.name}",
            type=parse_size if is_size else float if limit.type is float else int,
            default=default,
            metavar="SIZE" if is_size else "N",
            help=f"limit on {_LIMIT_HELP[limit.name]} (default: {format_size(default) if is_size else default})",
        )


def build_runner_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Returns keyword arguments for `Runner` or `AsyncRunner`. Raises `InvalidRequest` for a bad limit or route."""
    try:
        limits = Limits(**{limit.name: getattr(arguments, f"limit_{limit.name}") for limit in fields(Limits)})
    except ValueError as error:
        raise InvalidRequest(str(error)) from None
    routes = {}
    for route in arguments.route:
        host, _, origin = route.partition("=")
        if not host or not origin:
            raise InvalidRequest("--route takes HOST=URL, such as api.openai.com=http://127.0.0.1:8880")
        routes[host] = origin
    return {
        "limits": limits,
        "routes": routes,
        "ca_file": arguments.ca_file,
        "proxy": arguments.proxy,
        "confinement": arguments.confinement,
    }


def parse_size(text: str) -> int:
    """Returns the byte count of `text`, such as 64MiB."""
    match = re.fullmatch(r"(\d+) ?(|[kmg]ib)", text.lower())
    if match is None:
        raise argparse.ArgumentTypeError(f"expected bytes or a size in KiB, MiB or GiB, such as 64MiB, not {text!r}")
    return int(match[1]) * _SIZE_UNITS[match[2]]


def format_size(size: int) -> str:
    """Returns `size` in whole MiB or KiB."""
    return f"{size // MIB}MiB" if size >= MIB else f"{size // KIB}KiB"
