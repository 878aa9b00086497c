"""Serve the registry's providers over HTTP: an OpenAI-compatible API, the registry's own, and the console.

Every request needs a token from `isobooth token new`. The API is described at /docs.

example:
  isobooth serve --port 8000 --route api.openai.com=http://127.0.0.1:8880
"""

import argparse
import re
import socket
from collections.abc import Callable
from typing import get_args

from pydantic import ValidationError

from isobooth import Runner
from isobooth.cli.options import add_runner_options, build_runner_options, format_size, parse_size
from isobooth.cli.output import ExitCode
from isobooth.errors import InvalidRequest
from isobooth.registry import Registry
from isobooth.service import ServiceOptions
from isobooth.service.options import LogLevel
from isobooth.service.server import run_server

_SERVICE_OPTIONS: dict[str, tuple[Callable[[str], float], str]] = {
    "slots": (int, "concurrent request limit per worker; excess requests get 429"),
    "account_slots": (int, "limit per account (default: half of --slots)"),
    "recording_bytes": (parse_size, "the largest recording to accept"),
    "spool_bytes": (parse_size, "disk space for uploads in TMPDIR, per worker (default: 4 times --recording-bytes)"),
    "upload_seconds": (float, "timeout for a request body that has stopped arriving"),
    "stall_seconds": (float, "timeout for a client that has stopped reading"),
    "drain_seconds": (float, "how long requests may continue after SIGTERM (default: --deadline-seconds)"),
    "cache_bytes": (parse_size, "the speech cache's size; 0 disables it"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments to `parser`."""
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    parser.add_argument("--port", type=int, default=8000, help="default: %(default)s")
    parser.add_argument("--workers", type=int, default=1, metavar="N", help="processes (default: %(default)s)")
    defaults = ServiceOptions()
    for name, (value_type, description) in _SERVICE_OPTIONS.items():
        default = getattr(defaults, name)
        if default is not None:
            description += f" (default: {format_size(default) if value_type is parse_size else default})"
        metavar = "SIZE" if value_type is parse_size else "N"
        parser.add_argument(_get_flag(name), type=value_type, default=default, metavar=metavar, help=description)
    parser.add_argument(
        "--cors-origin",
        action="append",
        default=[],
        metavar="ORIGIN",
        help="let browser apps on this origin call the service (repeatable)",
    )
    parser.add_argument(
        "--log-level", choices=get_args(LogLevel), default=defaults.log_level, help="default: %(default)s"
    )
    parser.add_argument("--access-log", action="store_true", help="log each request, with its query string")
    add_runner_options(parser)


def run_command(arguments: argparse.Namespace) -> int:
    """Runs the command with the parsed `arguments` and returns its exit code."""
    if arguments.workers < 1 or not 0 <= arguments.port < 2**16:
        raise InvalidRequest(
            f"--workers={arguments.workers} must be at least 1, and --port={arguments.port} from 0 to 65535"
        )
    options = _build_options(arguments)
    # Validated here first, so that an error is one line and not a traceback from each worker.
    Registry().close()
    Runner(**options.to_runner_options()).close()
    family = socket.AF_INET6 if ":" in arguments.host else socket.AF_INET
    socket.create_server((arguments.host, arguments.port), family=family).close()
    run_server(
        options, host=arguments.host, port=arguments.port, workers=arguments.workers, access_log=arguments.access_log
    )
    return ExitCode.OK


def _build_options(arguments: argparse.Namespace) -> ServiceOptions:
    values = {name: getattr(arguments, name) for name in (*_SERVICE_OPTIONS, "log_level")}
    try:
        return ServiceOptions(**build_runner_options(arguments), **values, cors_origins=arguments.cors_origin)
    except ValidationError as error:
        first_error = error.errors()[0]
        reason = first_error["msg"].removeprefix("Value error, ")
        if not first_error["loc"]:
            raise InvalidRequest(re.sub(r"\w+(?==)", lambda match: _get_flag(match[0]), reason)) from None
        flag = _get_flag(str(first_error["loc"][0]).replace("cors_origins", "cors_origin"))
        raise InvalidRequest(f"{flag}={first_error['input']}: {reason}") from None


def _get_flag(field_name: str) -> str:
    return "--" + field_name.replace("_", "-")
