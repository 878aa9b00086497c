"""Populates `_built` from a checkout: esbuild, the contract, the helper library, the prelude and the plugins."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from isobooth.bundling.esbuild import get_landlock_failure, run_esbuild
from isobooth.bundling.layout import (
    BUILT_DIRECTORY,
    CONTRACT_PATH,
    ESBUILD_PATH,
    LIBRARY_DIRECTORY,
    SHIPPED_PLUGINS_DIRECTORY,
    WEB_GLOBALS_PATH,
)
from isobooth.bundling.sources import bundle_plugin
from isobooth.errors import LoadError

_PRELUDE_DIRECTORY = BUILT_DIRECTORY.parent / "sandbox" / "prelude"


def build_checkout(root: Path, *, confined: bool) -> list[str]:
    """Builds the checkout at `root`, and returns one error message for each part that failed.

    Raises `LoadError` if esbuild can't be installed, or if `confined` is true and Landlock is unavailable.
    """
    source_directory = root / "plugin_src"
    _write_atomically(ESBUILD_PATH, (ensure_esbuild_package(root) / "bin" / "esbuild").read_bytes(), mode=0o755)
    _write_atomically(
        BUILT_DIRECTORY / "esbuild.LICENSE.md", (root / "node_modules" / "esbuild" / "LICENSE.md").read_bytes()
    )
    _write_atomically(CONTRACT_PATH, (source_directory / CONTRACT_PATH.name).read_bytes())
    library_paths = [*(source_directory / LIBRARY_DIRECTORY.name).glob("*.ts"), source_directory / "web" / "web.d.ts"]
    library_files = {path.name: path.read_bytes() for path in library_paths}
    _sync_directory(LIBRARY_DIRECTORY, library_files | {WEB_GLOBALS_PATH.name: _bundle_web_globals(root)})

    failures = []
    try:
        _write_atomically(BUILT_DIRECTORY / "prelude.js", _bundle_prelude(confined).encode())
    except (LoadError, FileNotFoundError) as error:
        # Every plugin would fail too, and its existing bundle would be deleted.
        if isinstance(error, LoadError) and get_landlock_failure(error):
            raise
        failures.append(f"prelude: {error}")
    plugins = {}
    for directory in sorted(source_directory.iterdir()):
        if (
            directory.is_dir()
            and directory.name not in (LIBRARY_DIRECTORY.name, "web", "node_modules")
            and not directory.name.startswith(".")
        ):
            try:
                plugins[f"{directory.name}.js"] = bundle_plugin(directory, confined=confined).text.encode()
                if (replies_path := directory / "replies.json").is_file():
                    plugins[f"{directory.name}.replies.json"] = replies_path.read_bytes()
            except LoadError as error:
                failures.append(f"{directory.name}: {error}")
    _sync_directory(SHIPPED_PLUGINS_DIRECTORY, plugins)
    return failures


def ensure_esbuild_package(root: Path) -> Path:
    """Returns the pinned esbuild package under `root`, such as `@esbuild/linux-x64`. Installs what is missing."""
    dependencies = json.loads((root / "package.json").read_bytes())["dependencies"]
    pinned_version = dependencies["esbuild"]

    def find_installed_packages() -> list[Path]:
        manifests = root.glob("node_modules/@esbuild/*/package.json")
        return [path.parent for path in manifests if json.loads(path.read_bytes())["version"] == pinned_version]

    if not find_installed_packages() or not all((root / "node_modules" / name).is_dir() for name in dependencies):
        if shutil.which("npm") is None:
            raise LoadError("building isobooth from source needs npm, to fetch esbuild; a built wheel doesn't")
        options = ["--omit=dev", "--ignore-scripts", "--no-package-lock", "--no-audit", "--no-fund"]
        subprocess.run(["npm", "install", *options], cwd=root, check=True)
    return find_installed_packages()[0]


def _bundle_web_globals(root: Path) -> bytes:
    """Returns `isobooth/web` as one file, headed by the licences of the packages in it."""
    # Only the checkout's own code and its pinned packages are read, so this build needs no confinement.
    # The packages' browser builds expect the very globals that this provides.
    options = ("--minify", "--keep-names", "--legal-comments=none", "--platform=neutral", "--main-fields=module,main")
    code = run_esbuild(root, "plugin_src/web/index.ts", *options, confined=False)
    names = sorted(json.loads((root / "package.json").read_bytes())["dependencies"].keys() - {"esbuild"})
    paths = [
        (name, path) for name in names for path in (root / "node_modules" / name).glob("license", case_sensitive=False)
    ]
    return "".join([*(f"/*! {name}\n{path.read_text(encoding='utf-8')}*/\n" for name, path in paths), code]).encode()


def _bundle_prelude(confined: bool) -> str:
    # Minified code keeps line breaks only in template literals.
    options = ("--minify", "--legal-comments=none", "--supported:template-literal=false")
    return run_esbuild(_PRELUDE_DIRECTORY, "index.ts", *options, confined=confined).strip()


def _sync_directory(directory: Path, files: dict[str, bytes]) -> None:
    directory.mkdir(exist_ok=True)
    for name, data in files.items():
        _write_atomically(directory / name, data)
    for path in directory.iterdir():
        if path.name not in files:
            path.unlink()


def _write_atomically(path: Path, data: bytes, mode: int = 0o644) -> None:
    """Replaces the file by renaming, because a running program may have `path` open."""
    if path.exists() and path.read_bytes() == data:
        return
    BUILT_DIRECTORY.mkdir(exist_ok=True)
    temporary_path = BUILT_DIRECTORY / f".{path.name}.{os.getpid()}"
    temporary_path.write_bytes(data)
    temporary_path.chmod(mode)
    temporary_path.replace(path)
