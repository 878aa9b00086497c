"""Trust the publishers of signed plugins, and require their signatures.

example:
  isobooth publisher trust acme "$(cat acme.key.pub)"
"""

import argparse

from isobooth.cli.registry.common import SubcommandGroup, format_time, print_records, print_result, run_command
from isobooth.registry import Registry
from isobooth.registry.records import SignaturePolicy

__all__ = ["add_arguments", "run_command"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments to `parser`."""
    subcommands = SubcommandGroup(parser)
    subcommands.add("trust", _trust_publisher, "name", "public_key")
    subcommands.add("list", _list_publishers)
    subcommands.add("remove", _remove_publisher, "name")
    subcommands.add("require", _require_signature).add_argument("state", nargs="?", choices=["on", "off"])


def _trust_publisher(registry: Registry, arguments: argparse.Namespace) -> None:
    """trust a public key from `isobooth keygen`, under a name of your choice"""
    publisher = registry.publishers.trust(arguments.name, arguments.public_key)
    print_result(arguments, publisher, f"Trusted {publisher.name}: {publisher.public_key}")


def _list_publishers(registry: Registry, arguments: argparse.Namespace) -> None:
    """list the trusted publishers"""
    publishers = registry.publishers.all()
    rows = ([publisher.name, format_time(publisher.created_at), publisher.public_key] for publisher in publishers)
    print_records(arguments, publishers, "NAME CREATED KEY", rows)


def _remove_publisher(registry: Registry, arguments: argparse.Namespace) -> None:
    """stop trusting a publisher; if signatures are required, calls to its plugins fail"""
    policy = registry.publishers.remove(arguments.name)
    print_result(arguments, policy, f"Removed the publisher {arguments.name}", *_format_policy_lines(policy))


def _require_signature(registry: Registry, arguments: argparse.Namespace) -> None:
    """show or set whether every plugin that is not shipped needs a trusted signature"""
    if arguments.state is not None:
        registry.publishers.set_policy(require_signature=arguments.state == "on")
    policy = registry.publishers.get_policy()
    print_result(arguments, policy, *_format_policy_lines(policy))


def _format_policy_lines(policy: SignaturePolicy) -> list[str]:
    return [
        f"A trusted signature is {'required' if policy.require_signature else 'not required'}.",
        *(f"Blocked: calls to {kind} fail, because its publisher is not trusted." for kind in policy.blocked_kinds),
    ]
