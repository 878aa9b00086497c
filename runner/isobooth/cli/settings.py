"""Reads a provider's settings. Errors never echo an argument that may be a secret."""

import argparse
import getpass
import os
import re
import sys
from typing import TYPE_CHECKING

from isobooth.cli.files import read_text
from isobooth.errors import InvalidRequest
from isobooth.text.escaping import escape_controls
from isobooth_bridge.limits import KIB

if TYPE_CHECKING:
    from isobooth_bridge.policy.manifest import Manifest

_MAX_FILE_BYTES = 64 * KIB


def add_setting_options(parser: argparse.ArgumentParser) -> None:
    """Adds `--set` to `parser`."""
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        dest="settings",
        metavar="KEY=VALUE",
        help="a setting (repeatable). VALUE may be env:NAME, file:PATH or prompt; a secret must be one of these",
    )


def add_private_origin_option(parser: argparse.ArgumentParser) -> None:
    """Adds `--private-origin` to `parser`."""
    parser.add_argument(
        "--private-origin",
        action="append",
        default=[],
        metavar="ORIGIN",
        help="allow a url setting to use this private or plain-HTTP origin (repeatable)",
    )


def read_settings(
    arguments: argparse.Namespace, manifest: Manifest, *, prompt_for_missing: bool = True
) -> dict[str, str]:
    """Returns the `--set` values in `arguments`, or raises `InvalidRequest`. With `prompt_for_missing`, it prompts for
    each required secret of `manifest` that is absent.
    """
    declared = {setting.key: setting for setting in manifest.settings}
    sources = {}
    for position, assignment in enumerate(arguments.settings, 1):
        key, equals, source = assignment.partition("=")
        if not equals or key not in declared:
            keys = ", ".join(declared) or "none"
            raise InvalidRequest(
                f"--set number {position} is not KEY=VALUE with a key of this plugin (its keys: {keys})"
            )
        if declared[key].type == "secret" and source != "prompt" and not source.startswith(("env:", "file:")):
            raise InvalidRequest(
                f"{key} is a secret, and other users and your shell's history can see a command line: "
                f"{_format_source_hint(key)}"
            )
        sources[key] = source
    for key, setting in declared.items():
        if prompt_for_missing and setting.type == "secret" and setting.required:
            sources.setdefault(key, "prompt")
    return {key: _read_setting_value(key, source) for key, source in sources.items()}


def _read_setting_value(key: str, source: str) -> str:
    if source.startswith("env:"):
        name = source.removeprefix("env:")
        if not os.environ.get(name):
            # `env:$NAME` is a common mistake, and expands to the secret instead of the variable's name.
            display_name = name if re.fullmatch(r"[A-Z_]+\d*[A-Z_]*\d*", name) else "named after env:"
            raise InvalidRequest(f"{key}: the environment variable {display_name} is not set, or is empty")
        return os.environ[name]
    if source.startswith("file:"):
        try:
            with open(os.path.expanduser(source.removeprefix("file:")), "rb") as file:
                return read_text(file, f"the file for {key}", _MAX_FILE_BYTES)
        except OSError as error:
            raise InvalidRequest(f"can't read the file for {key}: {error.strerror}") from None
    if source != "prompt":
        return source
    if not sys.stdin.isatty():
        raise InvalidRequest(f"{key} is required, and stdin is not a terminal: {_format_source_hint(key)}")
    try:
        # The plugin's own title for the setting could ask for something else, such as a login password.
        return getpass.getpass(f"Value for the plugin's setting {escape_controls(key)} (hidden): ")
    except EOFError:
        raise InvalidRequest(f"the prompt for {key} reached end of input") from None


def _format_source_hint(key: str) -> str:
    return f"use --set {key}=env:NAME, --set {key}=file:PATH or, at a terminal, --set {key}=prompt"
