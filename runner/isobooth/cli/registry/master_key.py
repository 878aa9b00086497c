"""Rotate the master key while the service runs. An interrupted rotation loses nothing: run it again.

With the file master.key, `rotate` generates the new key, and running services on this machine read it.
With ISOBOOTH_MASTER_KEY:
  1. set it to NEW_KEY,OLD_KEY on every replica, and here
  2. isobooth master-key rotate
  3. set it to NEW_KEY
"""

import argparse

from isobooth.cli.registry.common import (
    SubcommandGroup,
    add_yes_option,
    print_result,
    require_confirmation,
    run_command,
)
from isobooth.registry import Registry

__all__ = ["add_arguments", "run_command"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments to `parser`."""
    add_yes_option(SubcommandGroup(parser).add("rotate", _rotate_master_key))


def _rotate_master_key(registry: Registry, arguments: argparse.Namespace) -> None:
    """encrypt every stored key with a new master key"""
    require_confirmation(arguments, "Earlier backups of the database will still need the old master key. Rotate it?")
    key_count = registry.rotate_master_key()
    print_result(
        arguments, {"keys": key_count}, f"Keys encrypted with the new master key: {key_count}. Back it up now."
    )
