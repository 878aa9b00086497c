"""Manage model aliases. An alias names an ordered list of models, and a call goes to the next when one fails.

example:
  isobooth alias set tts-1 eleven/eleven_flash_v2_5 azure/neural --timeout 3 \\
    --voice eleven/eleven_flash_v2_5 alloy JBFqnCBsd6RMkjVDRZzb --voice azure/neural alloy en-US-AvaNeural
"""

import argparse

from isobooth.cli.output import format_table
from isobooth.cli.registry.common import SubcommandGroup, print_records, print_result, run_command
from isobooth.errors import InvalidRequest
from isobooth.registry import AliasTarget, Registry

__all__ = ["add_arguments", "run_command"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments to `parser`."""
    subcommands = SubcommandGroup(parser)
    set_parser = subcommands.add("set", _set_alias, "name", account=True)
    set_parser.add_argument("models", nargs="+", metavar="MODEL", help="PROVIDER/NAME, in the order to try them")
    set_parser.add_argument(
        "--voice",
        nargs=3,
        action="append",
        default=[],
        metavar=("MODEL", "FROM", "TO"),
        help="give MODEL the voice TO when a call names FROM (repeatable)",
    )
    set_parser.add_argument("--timeout", type=float, metavar="SECONDS", help="how long to wait for a silent model")
    subcommands.add("list", _list_aliases, account=True)
    subcommands.add("show", _show_alias, "name", account=True)
    subcommands.add("remove", _remove_alias, "name", account=True)


def _set_alias(registry: Registry, arguments: argparse.Namespace) -> None:
    """create or replace an alias"""
    voices: dict[str, dict[str, str]] = {model: {} for model in arguments.models}
    for model, caller_voice, model_voice in arguments.voice:
        if model not in voices:
            raise InvalidRequest(f"--voice names {model!r}, which is not one of the alias's models")
        voices[model][caller_voice] = model_voice
    targets = [AliasTarget(model=model, voices=voices[model]) for model in arguments.models]
    alias = registry.account(arguments.account).aliases.set(arguments.name, targets, timeout=arguments.timeout)
    print_result(arguments, alias, f"Set the alias {alias.name}: {', then '.join(arguments.models)}")


def _list_aliases(registry: Registry, arguments: argparse.Namespace) -> None:
    """list an account's aliases"""
    aliases = registry.account(arguments.account).aliases.all()
    rows = (
        [alias.name, alias.type, ", ".join(target.model for target in alias.targets), alias.problem or "ok"]
        for alias in aliases
    )
    print_records(arguments, aliases, "NAME TYPE MODELS STATUS", rows)


def _show_alias(registry: Registry, arguments: argparse.Namespace) -> None:
    """show an alias's models and voice maps"""
    alias = registry.account(arguments.account).aliases.get(arguments.name)
    rows = [
        ("Alias", f"{alias.name} ({alias.type})"),
        ("Status", alias.problem or "ok"),
        ("Timeout", f"{alias.timeout:g} s" if alias.timeout else "none"),
    ]
    for target in alias.targets:
        rows += [("Model", target.model), *(("", f"{key} -> {value}") for key, value in target.voices.items())]
    print_result(arguments, alias, *format_table(rows))


def _remove_alias(registry: Registry, arguments: argparse.Namespace) -> None:
    """remove an alias; its models remain"""
    registry.account(arguments.account).aliases.remove(arguments.name)
    print_result(arguments, {"removed": arguments.name}, f"Removed the alias {arguments.name}")
