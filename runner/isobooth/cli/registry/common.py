"""Argument parsing, confirmation and output shared by the registry's commands."""

import argparse
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime, timedelta

from pydantic import BaseModel

from isobooth.cli.output import ExitCode, format_table, print_json
from isobooth.errors import InvalidRequest
from isobooth.registry import DEFAULT_ACCOUNT, Registry
from isobooth.text.escaping import escape_controls

Handler = Callable[[Registry, argparse.Namespace], int | None]
_DURATION_UNITS = {"m": timedelta(minutes=1), "h": timedelta(hours=1), "d": timedelta(days=1)}


class SubcommandGroup:
    """The subcommands of `parser`, such as `add` in `isobooth provider add`."""

    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self._subparsers = parser.add_subparsers(metavar="ACTION", required=True)

    def add(
        self, name: str, handler: Handler, *positional_names: str, account: bool = False
    ) -> argparse.ArgumentParser:
        """Adds subcommand `name` with `positional_names` and returns its parser. `handler`'s docstring is its help."""
        parser = self._subparsers.add_parser(
            name, help=handler.__doc__, description=handler.__doc__, allow_abbrev=False
        )
        for positional_name in positional_names:
            parser.add_argument(positional_name, metavar=positional_name.upper())
        add_handler(parser, handler, account=account)
        return parser


def add_handler(parser: argparse.ArgumentParser, handler: Handler, *, account: bool = False) -> None:
    """Binds `handler` to `parser`, and adds `--json`, and `--account` if `account` is set."""
    parser.set_defaults(handler=handler, forget_keys=False)
    parser.add_argument("--json", action="store_true", help="print the result, or the error, as JSON")
    if account:
        parser.add_argument("--account", default=DEFAULT_ACCOUNT, metavar="NAME", help="default: %(default)s")


def add_yes_option(parser: argparse.ArgumentParser) -> None:
    """Adds `--yes` to `parser`."""
    parser.add_argument("--yes", "-y", action="store_true", help="skip the confirmation prompt")


def run_command(arguments: argparse.Namespace) -> int:
    """Opens the registry, calls `arguments.handler` and returns the exit code."""
    with Registry(forget_keys=arguments.forget_keys) as registry:
        return arguments.handler(registry, arguments) or ExitCode.OK


def require_confirmation(arguments: argparse.Namespace, question: str) -> None:
    """Prompts with `question` unless `--yes` is set. Raises `InvalidRequest` if declined or stdin is not a TTY."""
    if arguments.yes:
        return
    if not sys.stdin.isatty():
        raise InvalidRequest(f'stdin is not a terminal: pass --yes to confirm "{question}"')
    print(f"{escape_controls(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise InvalidRequest("confirmation declined; nothing was changed")


def print_result(arguments: argparse.Namespace, result: BaseModel | dict[str, object], *lines: str) -> None:
    """Prints `result` with `--json`, and otherwise the escaped `lines`."""
    if arguments.json:
        print_json(result.model_dump(mode="json") if isinstance(result, BaseModel) else result)
    else:
        print(*map(escape_controls, lines), sep="\n")


def print_records(
    arguments: argparse.Namespace, records: Sequence[BaseModel], header: str, rows: Iterable[Sequence[str]]
) -> None:
    """Prints `records` with `--json`, and otherwise `rows` under the space-separated column names in `header`."""
    if arguments.json:
        print_json([record.model_dump(mode="json") for record in records])
    else:
        print(*format_table([header.split(), *rows]), sep="\n")


def parse_time(text: str, *, is_future: bool = False) -> datetime:
    """Parses an ISO 8601 time, which is UTC by default, or a duration before now (after it, if `is_future`)."""
    if match := re.fullmatch(r"(\d{1,4})([mhd])", text):
        duration = int(match[1]) * _DURATION_UNITS[match[2]]
        return datetime.now(UTC) + (duration if is_future else -duration)
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected a duration such as 90d or a date such as 2027-01-04, not {text!r}"
        ) from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def format_time(time: datetime) -> str:
    """Formats the UTC `time` as ISO 8601."""
    return f"{time:%Y-%m-%dT%H:%M:%SZ}"
