"""The plugins that are timed. Each is built once, and every runtime gets that same bundle."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from benchmarks import samples
from benchmarks.processes import BENCHMARK_DIRECTORY, REPOSITORY_ROOT
from benchmarks.vendor import VendorController
from isobooth.bundling import Bundle, bundle_plugin

EXAMPLE = "openai-voice"
HANDLES = "openai-compatible"
SOCKET = "openai"
LINES = "lines"
LARGE = "large"
REFERENCE = "reference"


@dataclass(frozen=True)
class PluginBuild:
    """A plugin's bundle, the `file` that contains it, and the settings for calling the mock vendor."""

    name: str
    bundle: Bundle
    file: Path
    settings: dict[str, str]
    private_origins: tuple[str, ...]
    speech_model: str


def build_plugin(name: str, vendor: VendorController, directory: Path) -> PluginBuild:
    bundle = bundle_plugin(_prepare_source(name, directory))
    file = directory / f"{name}.js"
    file.write_text(bundle.text, encoding="utf-8")
    has_url = name == HANDLES
    return PluginBuild(
        name,
        bundle,
        file,
        settings={"apiKey": samples.KEY} | ({"baseUrl": f"{vendor.origin}/v1"} if has_url else {}),
        private_origins=(vendor.origin,) if has_url else (),
        speech_model="gpt-realtime" if name == SOCKET else samples.SPEECH_MODEL,
    )


def _prepare_source(name: str, directory: Path) -> str | Path:
    if name == REFERENCE:
        return REPOSITORY_ROOT / "tests" / "plugins" / "plain_codec"
    if name == LINES:
        return BENCHMARK_DIRECTORY / "plugins" / "lines.ts"
    if name == LARGE:
        # Copied, since a build can read nothing outside the plugin's directory.
        shutil.copytree(REPOSITORY_ROOT / "plugin_src" / EXAMPLE, directory / LARGE / "example")
        shutil.copytree(BENCHMARK_DIRECTORY / "node_modules" / "zod", directory / LARGE / "node_modules" / "zod")
        shutil.copy(BENCHMARK_DIRECTORY / "plugins" / "large.js", directory / LARGE / "index.js")
        return directory / LARGE
    return name
