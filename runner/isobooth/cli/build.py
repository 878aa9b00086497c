"""Build a plugin into the one .js file that is distributed, and print its SHA-256.

The same sources and isobooth version give the same bytes. The file is written only if the plugin loads.

example:
  isobooth build ./acme-voice -o acme-voice.js
"""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING

from isobooth.cli.call_setup import open_runner
from isobooth.cli.files import open_atomic_writer
from isobooth.cli.options import add_runner_options
from isobooth.cli.output import ExitCode, print_json
from isobooth.errors import InvalidRequest
from isobooth.text.escaping import escape_controls

if TYPE_CHECKING:
    from isobooth.bundling import Bundle


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments to `parser`."""
    parser.add_argument("plugin", metavar="PLUGIN", help="a directory, a .ts file or a shipped name")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: KIND_ID.js")
    parser.add_argument("--json", action="store_true", help="print the result, or the error, as JSON")
    add_runner_options(parser, network=False)


def run_command(arguments: argparse.Namespace) -> int:
    """Runs the command with the parsed `arguments` and returns its exit code."""
    from isobooth_bridge.policy.permissions import ANY_ENDPOINT

    with open_runner(arguments) as runner:
        plugin = runner.load(arguments.plugin, allow_endpoints=[ANY_ENDPOINT])
    output_path = arguments.output or Path(f"{plugin.manifest.model_provider.kind_id}.js")
    _check_output_is_not_source(output_path, Path(arguments.plugin), plugin.bundle)
    write_bundle(plugin.bundle, output_path, is_json=arguments.json)
    return ExitCode.OK


def write_bundle(bundle: Bundle, output_path: Path, *, is_json: bool, **json_fields: object) -> None:
    """Writes `bundle` to `output_path`, and prints its hash as `sha256sum` does, or as JSON with `json_fields`."""
    if output_path.suffix.lower() != ".js":
        raise InvalidRequest(f"--output must end in .js, or the file can't be loaded: {output_path}")
    with open_atomic_writer(output_path) as file:
        file.write(bundle.text.encode())
    if is_json:
        print_json({"path": os.fspath(output_path), "sha256": bundle.sha256, "size": bundle.size, **json_fields})
    else:
        print(escape_controls(f"{bundle.sha256}  {output_path}"))


def _check_output_is_not_source(output_path: Path, source_path: Path, bundle: Bundle) -> None:
    """Raises `InvalidRequest` if `output_path` is a module of `bundle`, which was built from `source_path`."""
    module_name = os.path.relpath(os.path.realpath(output_path), os.path.realpath(source_path))
    # esbuild names each module in a comment above its code.
    if output_path.exists() and (module_name == "index.js" or f"\n  // {module_name}\n" in bundle.code):
        raise InvalidRequest(f"{output_path} is a source file of the plugin: choose another --output")
