"""List, approve and remove installed plugins. `isobooth install` adds and upgrades them."""

import argparse

from isobooth.cli.registry.common import (
    SubcommandGroup,
    add_yes_option,
    format_time,
    print_records,
    print_result,
    require_confirmation,
    run_command,
)
from isobooth.cli.review import format_bundle_review
from isobooth.registry import Registry
from isobooth.registry.plugins import format_dependents
from isobooth.registry.records import BundleInfo, Review
from isobooth.registry.reviews import format_publisher
from isobooth.text.escaping import escape_controls

__all__ = ["add_arguments", "format_approval_hint", "format_review_lines", "run_command"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments to `parser`."""
    subcommands = SubcommandGroup(parser)
    subcommands.add("list", _list_plugins)
    subcommands.add("show", _show_plugin, "kind")
    approve_parser = subcommands.add("approve", _approve_bundle, "kind", "sha256")
    approve_parser.add_argument("--review-id", metavar="ID", help="fail if anything changed after that review")
    approve_parser.add_argument(
        "--keys",
        choices=["keep", "clear"],
        help="give it the providers' stored keys, or clear them",
    )
    subcommands.add("reject", _reject_bundle, "kind")
    subcommands.add("reveal", _reveal_secrets, "kind").add_argument("keys", nargs="*", metavar="KEY")
    remove_parser = subcommands.add("remove", _remove_plugin, "kind")
    remove_parser.add_argument(
        "--with-providers", action="store_true", help="remove its providers, in every account, too"
    )
    add_yes_option(remove_parser)


def _format_bundle_lines(registry: Registry, bundle: BundleInfo) -> list[str]:
    manifest = registry.plugins.get_manifest(bundle.sha256)
    text = format_bundle_review(manifest, bundle.permissions, bundle.methods, sha256=bundle.sha256, size=bundle.size)
    publisher = bundle.publisher
    signature = f"by {format_publisher(publisher)} at {format_time(publisher.signed_at)}" if publisher else "no"
    return [*text.split("\n"), escape_controls(f"Source   {bundle.source}"), f"Signed   {signature}"]


def format_review_lines(registry: Registry, review: Review) -> list[str]:
    """Returns the escaped lines that describe `review`, with its widenings and warnings."""
    return [
        *_format_bundle_lines(registry, review),
        *(escape_controls(f"Widens   {widening}") for widening in review.widenings),
        *(escape_controls(f"Warning  {warning}") for warning in review.warnings),
    ]


def format_approval_hint(review: Review) -> str:
    """Returns the line with the command that approves `review`."""
    keys = ""
    if review.takeover and review.providers:
        keys = " --keys clear" + (" (or --keys keep, to give it their keys)" if "keep" in review.key_choices else "")
    return (
        f"To switch to it: isobooth plugin approve {review.kind} {review.sha256} --review-id {review.review_id}{keys}"
    )


def _list_plugins(registry: Registry, arguments: argparse.Namespace) -> None:
    """list the installed plugins"""
    plugins = registry.plugins.all()
    rows = (
        [
            plugin.kind,
            plugin.label,
            plugin.sha256[:12],
            plugin.pending.sha256[:12] if plugin.pending else "-",
            plugin.source,
        ]
        for plugin in plugins
    )
    print_records(arguments, plugins, "KIND LABEL HASH PENDING SOURCE", rows)


def _show_plugin(registry: Registry, arguments: argparse.Namespace) -> None:
    """show what a plugin may reach, and its pending bundle, if any"""
    plugin = registry.plugins.get(arguments.kind)
    lines = [*_format_bundle_lines(registry, plugin), *(f"Revealed {key}" for key in plugin.reveal)]
    if plugin.pending:
        lines += [
            "",
            "Waiting for approval:",
            *format_review_lines(registry, plugin.pending),
            format_approval_hint(plugin.pending),
        ]
    print_result(arguments, plugin, *lines)


def _approve_bundle(registry: Registry, arguments: argparse.Namespace) -> None:
    """switch to the pending bundle, named by the hash in its review"""
    plugin = registry.plugins.approve(
        arguments.kind, arguments.sha256.lower(), keys=arguments.keys, review_id=arguments.review_id
    )
    print_result(arguments, plugin, f"Approved: {plugin.kind} now runs {plugin.sha256[:12]}")


def _reject_bundle(registry: Registry, arguments: argparse.Namespace) -> None:
    """discard the pending bundle"""
    registry.plugins.reject(arguments.kind)
    print_result(arguments, {"rejected": arguments.kind}, f"Rejected the pending bundle of {arguments.kind}")


def _reveal_secrets(registry: Registry, arguments: argparse.Namespace) -> None:
    """give a plugin the real values of these secrets, to sign requests; with no KEY, of none"""
    plugin = registry.plugins.reveal(arguments.kind, arguments.keys)
    print_result(arguments, plugin, f"Secrets revealed to {plugin.kind}: {', '.join(plugin.reveal) or 'none'}")


def _remove_plugin(registry: Registry, arguments: argparse.Namespace) -> None:
    """remove a plugin"""
    if arguments.with_providers:
        dependents = format_dependents(registry.plugins.list_dependents(arguments.kind)) or "no account"
        require_confirmation(arguments, f"Remove {arguments.kind}, and the providers and keys of {dependents}?")
    registry.plugins.remove(arguments.kind, with_providers=arguments.with_providers)
    print_result(arguments, {"removed": arguments.kind}, f"Removed the plugin {arguments.kind}")
