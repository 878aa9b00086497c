"""Report, export and prune usage records. There is one for each call, and none holds text or audio.

A TIME is an age, such as 12h or 90d, or an ISO 8601 date or time, which is UTC unless it names a zone.

examples:
  isobooth usage totals --since 30d
  isobooth usage export --all-accounts --since 2027-01-01 --until 2027-02-01 > january.csv
  isobooth usage prune --before 90d
"""

import argparse
import sys
from datetime import datetime

from isobooth.cli.registry.common import (
    SubcommandGroup,
    format_time,
    parse_time,
    print_records,
    print_result,
    run_command,
)
from isobooth.errors import InvalidRequest
from isobooth.registry import DEFAULT_ACCOUNT, Registry
from isobooth.registry.records import UsageRecord, UsageTotal
from isobooth.registry.usage import Usage, UsageFilters

__all__ = ["add_arguments", "run_command"]

_GROUP_FIELDS = {"model": ["provider", "model"], "token": ["token_id"], "account": []}
_AMOUNT_HEADER = "CHARACTERS AUDIO_S BILLED_S"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments to `parser`."""
    subcommands = SubcommandGroup(parser)
    list_parser = subcommands.add("list", _list_usage, account=True)
    list_parser.add_argument("--limit", type=int, default=50, metavar="N", help="default: %(default)s")
    list_parser.add_argument("--before-id", type=int, metavar="ID", help="the next page after this record")
    totals_parser = subcommands.add("totals", _list_totals, account=True)
    totals_parser.add_argument("--group-by", choices=_GROUP_FIELDS, default="model", help="default: %(default)s")
    for subparser in (list_parser, totals_parser, subcommands.add("export", _export_usage, account=True)):
        subparser.add_argument("--all-accounts", action="store_true", help="instead of one account")
        subparser.add_argument("--provider", metavar="NAME")
        subparser.add_argument("--token-id", metavar="ID")
        subparser.add_argument("--request-id", metavar="ID")
        subparser.add_argument("--since", type=parse_time, metavar="TIME", help="inclusive")
        subparser.add_argument("--until", type=parse_time, metavar="TIME", help="exclusive")
    subcommands.add("prune", _prune_usage).add_argument("--before", type=parse_time, required=True, metavar="TIME")


def _select_usage(registry: Registry, arguments: argparse.Namespace) -> Usage:
    if arguments.all_accounts and arguments.account != DEFAULT_ACCOUNT:
        raise InvalidRequest("pass either --account or --all-accounts")
    return registry.usage if arguments.all_accounts else registry.account(arguments.account).usage


def _build_filters(arguments: argparse.Namespace) -> UsageFilters:
    return UsageFilters(
        provider=arguments.provider,
        token_id=arguments.token_id,
        request_id=arguments.request_id,
        since=arguments.since,
        until=arguments.until,
    )


def _print_usage(
    arguments: argparse.Namespace, records: list[UsageRecord] | list[UsageTotal], fields: list[str]
) -> None:
    fields = ["account", *fields] if arguments.all_accounts else fields
    rows = (
        [
            *(_format_cell(getattr(record, field)) for field in fields),
            *(str(record.characters), f"{record.audio_seconds:.1f}", f"{record.billed_seconds:.1f}"),
        ]
        for record in records
    )
    print_records(arguments, records, f"{' '.join(fields).upper()} {_AMOUNT_HEADER}", rows)


def _format_cell(value: object) -> str:
    return format_time(value) if isinstance(value, datetime) else "-" if value is None else str(value)


def _list_usage(registry: Registry, arguments: argparse.Namespace) -> None:
    """list the latest calls; --json adds their receipts, tokens and request ids"""
    records = _select_usage(registry, arguments).recent(
        limit=arguments.limit, before=arguments.before_id, **_build_filters(arguments)
    )
    _print_usage(arguments, records, ["id", "started_at", "provider", "model", "method", "outcome"])


def _list_totals(registry: Registry, arguments: argparse.Namespace) -> None:
    """sum the calls of each method by model, token or account"""
    totals = _select_usage(registry, arguments).totals(group_by=arguments.group_by, **_build_filters(arguments))
    _print_usage(
        arguments,
        totals,
        [*_GROUP_FIELDS[arguments.group_by], "method", "calls", "failures", "cancelled", "cache_hits"],
    )


def _export_usage(registry: Registry, arguments: argparse.Namespace) -> None:
    """print every matching record as CSV, oldest first"""
    sys.stdout.writelines(_select_usage(registry, arguments).export_csv(**_build_filters(arguments)))


def _prune_usage(registry: Registry, arguments: argparse.Namespace) -> None:
    """delete every account's records from before a time"""
    deleted_count = registry.prune_usage(arguments.before)
    print_result(arguments, {"records": deleted_count}, f"Records deleted: {deleted_count}")
