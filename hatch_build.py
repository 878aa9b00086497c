"""Builds the plugins and fetches esbuild when a wheel is built, and tags the wheel for that binary's platform."""

import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# esbuild's Linux binaries are static, so one wheel serves glibc and musl.
_PLATFORM_TAGS = {
    "linux-x64": "manylinux_2_17_x86_64.musllinux_1_1_x86_64",
    "linux-arm64": "manylinux_2_17_aarch64.musllinux_1_1_aarch64",
    "darwin-x64": "macosx_12_0_x86_64",
    "darwin-arm64": "macosx_12_0_arm64",
}


class BundlingHook(BuildHookInterface[Any]):
    """The custom hatchling hook of the wheel target."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """Populates `_built` and sets the wheel tag in `build_data`. Raises `RuntimeError` if the build fails."""
        root = Path(self.root)
        sys.path[:0] = [str(root / "runner"), str(root / "bridge")]
        from isobooth.bundling.checkout import build_checkout, ensure_esbuild_package

        platform = ensure_esbuild_package(root).name
        if platform not in _PLATFORM_TAGS:
            raise RuntimeError(f"isobooth runs on {', '.join(_PLATFORM_TAGS)}, not on {platform}")
        # Building a wheel already runs this checkout's code, and image builders often lack Landlock.
        if failures := build_checkout(root, confined=False):
            raise RuntimeError("\n".join(failures))
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{_PLATFORM_TAGS[platform]}"
