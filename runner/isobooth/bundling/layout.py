"""Paths of the build artifacts that `build.py` writes and the wheel includes."""

from pathlib import Path

BUILT_DIRECTORY = Path(__file__).resolve().parent.parent / "_built"
ESBUILD_PATH = BUILT_DIRECTORY / "esbuild"
CONTRACT_PATH = BUILT_DIRECTORY / "plugin.d.ts"
LIBRARY_DIRECTORY = BUILT_DIRECTORY / "isobooth"
WEB_GLOBALS_PATH = LIBRARY_DIRECTORY / "web.js"
SHIPPED_PLUGINS_DIRECTORY = BUILT_DIRECTORY / "plugins"


def list_shipped_plugins() -> list[str]:
    """Returns the sorted plugin names that `runner.load` accepts instead of a path."""
    return sorted(path.stem for path in SHIPPED_PLUGINS_DIRECTORY.glob("*.js"))
