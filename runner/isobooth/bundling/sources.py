"""Resolves a plugin source: a directory, a .ts file, a built .js file or a shipped plugin's name."""

import base64
import json
import logging
import os
import posixpath
import re
import stat
import tempfile
from pathlib import Path

from isobooth.bundling.bundle import MAX_BUNDLE_BYTES, Bundle, join_source_map, split_source_map
from isobooth.bundling.esbuild import ImportNotFoundError, run_esbuild
from isobooth.bundling.layout import (
    LIBRARY_DIRECTORY,
    SHIPPED_PLUGINS_DIRECTORY,
    WEB_GLOBALS_PATH,
    list_shipped_plugins,
)
from isobooth.bundling.tsconfig import read_semantic_options
from isobooth.errors import LoadError
from isobooth_bridge.limits import MIB

MAX_SOURCE_BYTES = 8 * MIB

_ENTRY_NAMES = ("index.ts", "index.js")
_OPTIONS = (
    "--sourcemap=inline",
    "--sources-content=false",
    f"--alias:isobooth={LIBRARY_DIRECTORY / 'index.ts'}",
    f"--alias:isobooth/web={WEB_GLOBALS_PATH}",
)


def bundle_plugin(source: str | os.PathLike[str], *, confined: bool = True) -> Bundle:
    """Returns the bundle of `source`, or raises `LoadError`. Blocks while esbuild runs.

    A shipped plugin's name takes precedence over a directory; write `./name` for the directory. If `confined` is
    false, esbuild runs without Landlock.
    """
    if isinstance(source, str) and source in list_shipped_plugins():
        if os.path.exists(os.path.join(source, _ENTRY_NAMES[0])):
            logging.getLogger("isobooth").warning(
                "loading the shipped plugin %s; write ./%s for the directory of that name", source, source
            )
        source = SHIPPED_PLUGINS_DIRECTORY / f"{source}.js"
    if not os.path.exists(source):
        shipped_names = ", ".join(list_shipped_plugins()) or "none, until `python build.py` has run"
        raise LoadError(
            f"no plugin at {os.fspath(source)!r}: no such file or directory (shipped plugins: {shipped_names})"
        )
    path = Path(source)
    try:
        if path.is_dir():
            return _build_directory(path, confined)
        if path.suffix.lower() == ".ts":
            return _build_file(path, confined)
        if path.suffix.lower() == ".js":
            return Bundle(_read_text(path, MAX_BUNDLE_BYTES))
    except OSError as error:
        raise LoadError(f"can't load {path}: {error.strerror}") from error
    raise LoadError(f"{path} is not a plugin: expected a directory, a .ts file or a built .js file")


def _build_directory(path: Path, confined: bool) -> Bundle:
    directory = path.resolve()
    entry = next((directory / name for name in _ENTRY_NAMES if os.path.lexists(directory / name)), None)
    if entry is None:
        raise LoadError(f"{path} is not a plugin: it has no index.ts")
    # Checked first, because the next line reads it from outside the confinement.
    if not Path(os.path.realpath(entry)).is_relative_to(directory):
        raise LoadError(f"{entry.name} is a symbolic link to a file outside the plugin's directory")
    _read_text(entry, MAX_SOURCE_BYTES)
    import_rule = "a plugin can import only files in its own directory: run `npm install` there for a package"
    return _build_entry(directory, entry.name, confined, f"{import_rule}; Node's built-in modules don't exist")


def _build_file(path: Path, confined: bool) -> Bundle:
    """Builds a copy of `path` in a temporary directory, so that it can't import unrelated sibling files."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        # esbuild interprets `=` and `*` in an entry's name as an output name and a wildcard.
        entry = Path(temporary_directory, re.sub("[=*]", "_", path.stem) + ".ts").resolve()
        entry.write_bytes(_read_text(path, MAX_SOURCE_BYTES).encode())
        import_rule = (
            'a single .ts file can import only "isobooth": for other imports, load a directory with an index.ts'
        )
        return _build_entry(entry.parent, entry.name, confined, import_rule)


def _build_entry(directory: Path, entry: str, confined: bool, import_rule: str) -> Bundle:
    tsconfig_option = f"--tsconfig-raw={read_semantic_options(directory)}"
    try:
        output = run_esbuild(directory, entry, *_OPTIONS, tsconfig_option, confined=confined)
    except ImportNotFoundError as error:
        raise LoadError(f"{error} ({import_rule})") from None
    return Bundle(_normalize_paths(output, os.path.relpath(LIBRARY_DIRECTORY, directory)))


def _normalize_paths(output: str, library_path: str) -> str:
    """Removes the paths of the plugin and of isobooth from `output`, so that the hash is reproducible."""
    code, encoded = split_source_map(output)
    source_map = json.loads(base64.b64decode(encoded))

    def normalize_source_name(name: str) -> str:
        if name.startswith(f"{library_path}/"):
            return "isobooth" + name.removeprefix(library_path)
        # A package's own source map can name any path.
        return posixpath.basename(name) if name.startswith(("../", "/", "file:")) else name

    source_map["sources"] = [normalize_source_name(name) for name in source_map["sources"]]
    # esbuild names a module in a comment above it, and in the wrapper of one that is loaded lazily.
    for prefix in ("\n  // ", '\n    "'):
        code = code.replace(f"{prefix}{library_path}/", f"{prefix}isobooth/")
    return join_source_map(code, source_map)


def _read_text(path: Path, max_bytes: int) -> str:
    # Opening a FIFO would block indefinitely.
    if not stat.S_ISREG(path.stat().st_mode):
        raise LoadError(f"{path.name} is not a regular file")
    with path.open("rb") as file:
        data = file.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise LoadError(f"{path.name} is larger than the limit of {max_bytes // MIB} MiB")
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise LoadError(f"{path.name}:{line}: not UTF-8 text; save the file as UTF-8") from None
