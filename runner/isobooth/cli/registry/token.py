"""Manage the service's access tokens. Only their hashes are stored.

example:
  TOKEN=$(isobooth token new)
"""

import argparse
from functools import partial

from isobooth.cli.registry.common import (
    SubcommandGroup,
    format_time,
    parse_time,
    print_records,
    print_result,
    run_command,
)
from isobooth.registry import Registry

__all__ = ["add_arguments", "run_command"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments to `parser`."""
    subcommands = SubcommandGroup(parser)
    new_parser = subcommands.add("new", _create_token, account=True)
    new_parser.add_argument(
        "--operator", action="store_true", help="it may also install plugins and act for any account"
    )
    new_parser.add_argument("--calls-only", action="store_true", help="it may make calls, but change nothing")
    new_parser.add_argument(
        "--expires", type=partial(parse_time, is_future=True), metavar="TIME", help="a duration such as 30d, or a date"
    )
    new_parser.add_argument("--label", default="", help="a note for `isobooth token list`")
    subcommands.add("list", _list_tokens)
    subcommands.add("revoke", _revoke_token, "id")


def _create_token(registry: Registry, arguments: argparse.Namespace) -> None:
    """create a token and print it; it can't be shown again"""
    token = registry.tokens.new(
        arguments.account,
        operator=arguments.operator,
        calls_only=arguments.calls_only,
        expires_at=arguments.expires,
        label=arguments.label,
    )
    print_result(arguments, token, token.token)


def _list_tokens(registry: Registry, arguments: argparse.Namespace) -> None:
    """list every account's tokens"""
    tokens = registry.tokens.all()
    rows = (
        [
            token.id,
            token.account,
            "operator" if token.operator else "calls-only" if token.calls_only else "account",
            format_time(token.created_at),
            format_time(token.expires_at) if token.expires_at else "never",
            token.label,
        ]
        for token in tokens
    )
    print_records(arguments, tokens, "ID ACCOUNT ROLE CREATED EXPIRES LABEL", rows)


def _revoke_token(registry: Registry, arguments: argparse.Namespace) -> None:
    """revoke a token by its id"""
    registry.tokens.revoke(arguments.id)
    print_result(arguments, {"revoked": arguments.id}, f"Revoked the token {arguments.id}")
