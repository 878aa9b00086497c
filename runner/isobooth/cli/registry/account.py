"""Manage accounts. Each has its own providers, tokens and usage. Other commands take --account NAME."""

import argparse

from isobooth.cli.output import format_table
from isobooth.cli.registry.common import (
    SubcommandGroup,
    add_yes_option,
    format_time,
    print_records,
    print_result,
    require_confirmation,
    run_command,
)
from isobooth.registry import AccountLimits, Registry

__all__ = ["add_arguments", "run_command"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments to `parser`."""
    subcommands = SubcommandGroup(parser)
    subcommands.add("add", _add_account, "name")
    subcommands.add("list", _list_accounts)
    limits_parser = subcommands.add("limits", _change_limits, "name")
    for name, field in AccountLimits.model_fields.items():
        limits_parser.add_argument(
            f"--{name.replace('_', '-')}",
            type=_parse_limit,
            default=argparse.SUPPRESS,
            metavar="N|none",
            help=field.description,
        )
    add_yes_option(subcommands.add("remove", _remove_account, "name"))


def _add_account(registry: Registry, arguments: argparse.Namespace) -> None:
    """add an account"""
    print_result(arguments, registry.accounts.add(arguments.name), f"Added the account {arguments.name}")


def _list_accounts(registry: Registry, arguments: argparse.Namespace) -> None:
    """list the accounts"""
    accounts = registry.accounts.all()
    print_records(
        arguments, accounts, "NAME CREATED", ([account.name, format_time(account.created_at)] for account in accounts)
    )


def _parse_limit(text: str) -> int | None:
    if text != "none" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number or none, not {text!r}")
    return None if text == "none" else int(text)


def _change_limits(registry: Registry, arguments: argparse.Namespace) -> None:
    """show an account's quotas and request rate, after changing those that are given"""
    if changes := {name: value for name, value in vars(arguments).items() if name in AccountLimits.model_fields}:
        limits = registry.accounts.get(arguments.name).limits
        registry.accounts.set_limits(arguments.name, limits.model_copy(update=changes))
    status = registry.account(arguments.name).usage.get_quota()
    characters, seconds, rate = ("unlimited" if limit is None else f"{limit:,.0f}" for _, limit in status.limits)
    rows = [
        ("Characters", f"{status.characters:,} of {characters}"),
        ("Audio seconds", f"{status.audio_seconds:,.0f} of {seconds}"),
        ("Resets", format_time(status.resets_at)),
        ("Requests per minute", rate),
    ]
    print_result(arguments, status, *format_table(rows))


def _remove_account(registry: Registry, arguments: argparse.Namespace) -> None:
    """remove an account, with its providers, keys, tokens and usage records"""
    require_confirmation(arguments, f"Remove {arguments.name}, with its providers, keys, tokens and usage records?")
    registry.accounts.remove(arguments.name)
    print_result(arguments, {"removed": arguments.name}, f"Removed the account {arguments.name}")
