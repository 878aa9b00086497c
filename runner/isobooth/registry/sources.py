"""Plugin sources. Bundles from the same source are versions of one plugin."""

import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from isobooth.bundling import Bundle, bundle_plugin, list_shipped_plugins
from isobooth.errors import InvalidRequest, LoadError
from isobooth.registry.errors import NotFound

UPLOAD = "upload"
_SHIPPED_PREFIX = "shipped:"
_MAX_UPLOAD_FILES = 2000


@dataclass(frozen=True)
class Shipped:
    """A plugin that ships with isobooth. Unlike a plain string, it is never read as a path."""

    name: str


@dataclass(frozen=True)
class Upload:
    """A plugin directory, or one .ts or built .js file. `files` maps relative paths to their text."""

    files: Mapping[str, str]


Source = str | os.PathLike[str] | Shipped | Upload


def format_shipped_source(name: str) -> str:
    """Returns the source name of the shipped plugin `name`."""
    return _SHIPPED_PREFIX + name


def is_shipped_source(source_name: str) -> bool:
    """Returns whether `source_name` names a shipped plugin. Any other is an absolute path or `UPLOAD`."""
    return source_name.startswith(_SHIPPED_PREFIX)


def build_bundle(source: Source, *, confined: bool) -> tuple[Bundle, str]:
    """Returns the bundle and the name of `source`. `confined` sandboxes the bundler. Raises `NotFound` for an unknown
    shipped plugin, `InvalidRequest` for an invalid upload and `LoadError` for a failed build.
    """
    if isinstance(source, str) and source in list_shipped_plugins():
        source = Shipped(source)
    if isinstance(source, Shipped):
        if source.name not in list_shipped_plugins():
            raise NotFound(
                f"no plugin named {source.name[:80]!r} ships with isobooth: {', '.join(list_shipped_plugins())}"
            )
        return bundle_plugin(source.name), format_shipped_source(source.name)
    if isinstance(source, Upload):
        with tempfile.TemporaryDirectory(prefix="isobooth-upload-") as directory:
            try:
                return bundle_plugin(_write_upload(source.files, Path(directory)), confined=confined), UPLOAD
            except LoadError as error:
                message = str(error).replace(f"{directory}/", "").replace(directory, "the upload")
                raise LoadError(message, reason=error.reason, stack=error.stack) from None
    path = os.fsencode(Path(source).resolve()).decode(errors="backslashreplace")
    return bundle_plugin(source, confined=confined), path


def _write_upload(files: Mapping[str, str], directory: Path) -> Path:
    if not 0 < len(files) <= _MAX_UPLOAD_FILES:
        raise InvalidRequest(f"an upload must contain 1 to {_MAX_UPLOAD_FILES} files, not {len(files)}")
    for name, text in files.items():
        segments = name.split("/")
        if not name.isprintable() or len(name.encode()) > 250 or {"", ".", ".."} & set(segments):
            raise InvalidRequest(f"{name[:80]!r} is not a relative path inside the plugin directory")
        file = directory.joinpath(*segments)
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(text.encode())
        except FileExistsError, IsADirectoryError, NotADirectoryError:
            raise InvalidRequest(f"the upload uses part of {name!r} as both a file and a directory") from None
        except UnicodeEncodeError:
            raise InvalidRequest(f"{name!r} is not valid Unicode text") from None
    return file if len(files) == 1 else directory
