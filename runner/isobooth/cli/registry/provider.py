"""Manage providers. A provider is an installed plugin with one account's settings and key.

examples:
  isobooth provider add main --kind openai --set apiKey=env:OPENAI_API_KEY
  isobooth provider change main --set apiKey=prompt
"""

import argparse

from isobooth.cli.output import format_table
from isobooth.cli.registry import common
from isobooth.cli.registry.common import (
    SubcommandGroup,
    add_yes_option,
    print_records,
    print_result,
    require_confirmation,
)
from isobooth.cli.settings import add_private_origin_option, add_setting_options, read_settings
from isobooth.errors import InvalidRequest
from isobooth.registry import Registry
from isobooth.registry.records import ProviderInfo
from isobooth_bridge.policy.manifest import Manifest


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments to `parser`."""
    subcommands = SubcommandGroup(parser)
    subcommands.add("kinds", _list_kinds)
    add_parser = subcommands.add("add", _add_provider, "name", account=True)
    add_parser.add_argument("--kind", required=True, help="one of `isobooth provider kinds`")
    change_parser = subcommands.add("change", _change_provider, "name", account=True)
    change_parser.add_argument(
        "--unset", action="append", default=[], metavar="KEY", help="remove a setting (repeatable)"
    )
    for subparser in (add_parser, change_parser):
        add_setting_options(subparser)
        add_private_origin_option(subparser)
    subcommands.add("list", _list_providers, account=True)
    subcommands.add("show", _show_provider, "name", account=True)
    subcommands.add("remove", _remove_provider, "name", account=True)
    forget_parser = subcommands.add("forget-keys", _report_keys_deleted)
    forget_parser.set_defaults(forget_keys=True)
    add_yes_option(forget_parser)


def run_command(arguments: argparse.Namespace) -> int:
    """Runs the selected subcommand, after confirmation if it is `forget-keys`. Returns the exit code."""
    if arguments.forget_keys:
        require_confirmation(arguments, "Delete every provider's keys, in every account?")
    return common.run_command(arguments)


def _list_kinds(registry: Registry, arguments: argparse.Namespace) -> None:
    """list the plugin kinds from which a provider can be created"""
    kinds = registry.plugins.kinds()
    rows = ([kind.kind, kind.label, ", ".join(setting.key for setting in kind.settings)] for kind in kinds)
    print_records(arguments, kinds, "KIND LABEL SETTINGS", rows)


def _get_manifest(registry: Registry, kind: str) -> Manifest:
    return registry.plugins.get_manifest(registry.plugins.get(kind).sha256)


def _add_provider(registry: Registry, arguments: argparse.Namespace) -> None:
    """add a provider"""
    settings = read_settings(arguments, _get_manifest(registry, arguments.kind))
    provider = registry.account(arguments.account).providers.add(
        arguments.name, kind=arguments.kind, settings=settings, private_origins=arguments.private_origin
    )
    print_result(arguments, provider, f"Added the provider {provider.name}: {provider.label}")


def _change_provider(registry: Registry, arguments: argparse.Namespace) -> None:
    """change a provider's key or other settings; a changed URL clears the keys that are not set with it"""
    if not (arguments.settings or arguments.unset or arguments.private_origin):
        raise InvalidRequest("one of --set, --unset or --private-origin is required")
    providers = registry.account(arguments.account).providers
    before = providers.get(arguments.name)
    input_settings = read_settings(arguments, _get_manifest(registry, before.kind), prompt_for_missing=False)
    settings = {**dict.fromkeys(arguments.unset), **input_settings}
    after = providers.change(arguments.name, settings=settings, private_origins=arguments.private_origin)
    cleared = (f"Cleared {key}" for key in before.secrets_set if key not in after.secrets_set)
    print_result(arguments, after, f"Changed the provider {after.name}", *cleared)


def _format_status(provider: ProviderInfo) -> str:
    banner = provider.banner and f"{provider.banner.kind}: {provider.banner.message}"
    return provider.problem or banner or next(filter(None, (model.problem for model in provider.models)), "ok")


def _list_providers(registry: Registry, arguments: argparse.Namespace) -> None:
    """list an account's providers, with their banners"""
    providers = registry.account(arguments.account).providers.all()
    rows = (
        [provider.name, provider.label, str(len(provider.models)), _format_status(provider)] for provider in providers
    )
    print_records(arguments, providers, "NAME KIND MODELS STATUS", rows)


def _show_provider(registry: Registry, arguments: argparse.Namespace) -> None:
    """show a provider's settings, never its keys"""
    provider = registry.account(arguments.account).providers.get(arguments.name)
    rows = [
        ("Provider", provider.name),
        ("Kind", f"{provider.kind} ({provider.label})"),
        ("Status", _format_status(provider)),
        *(("Setting", f"{key}={value}") for key, value in provider.settings.items()),
        *(("Secret", f"{key} is set") for key in provider.secrets_set),
        *(("Private", origin) for origin in provider.private_origins),
        *(("Model", f"{model.id} ({model.type})") for model in provider.models),
    ]
    print_result(arguments, provider, *format_table(rows))


def _remove_provider(registry: Registry, arguments: argparse.Namespace) -> None:
    """remove a provider, with its keys and models"""
    registry.account(arguments.account).providers.remove(arguments.name)
    print_result(arguments, {"removed": arguments.name}, f"Removed the provider {arguments.name}")


def _report_keys_deleted(_: Registry, arguments: argparse.Namespace) -> None:
    """recover from a lost master key: delete every stored key and use a new master key; stop the service first"""
    print_result(
        arguments, {"forgotten": True}, "Deleted every stored key. Set each again with `isobooth provider change`."
    )
