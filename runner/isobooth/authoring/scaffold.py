"""Writes a new plugin."""

import re
import shutil
from pathlib import Path

from isobooth.bundling.layout import CONTRACT_PATH, LIBRARY_DIRECTORY
from isobooth.errors import InvalidRequest

_TEMPLATE_DIRECTORY = Path(__file__).with_name("template")
_NAME_PATTERN = re.compile(r"[a-z][a-z0-9]*(-[a-z0-9]+)*")
_MAX_NAME_LENGTH = 64


def write_plugin(directory: Path) -> None:
    """Writes the template to `directory`, whose name becomes the plugin's `kindId`.

    Raises `InvalidRequest` if that name is invalid, or if `directory` exists and is not empty.
    """
    name = directory.resolve().name
    if not _NAME_PATTERN.fullmatch(name) or len(name) > _MAX_NAME_LENGTH:
        raise InvalidRequest(
            f"{name!r} is an invalid plugin name: use up to {_MAX_NAME_LENGTH} lowercase letters, digits and hyphens, "
            "starting with a letter, such as acme-voice"
        )
    if directory.exists() and (not directory.is_dir() or any(path.name != ".git" for path in directory.iterdir())):
        raise InvalidRequest(f"{directory} exists and is not an empty directory")

    write_types(directory)
    for template in _TEMPLATE_DIRECTORY.glob("*.in"):
        text = template.read_text(encoding="utf-8").replace("__KIND_ID__", name)
        (directory / template.stem).write_text(
            text.replace("__NAME__", name.replace("-", " ").title()), encoding="utf-8"
        )


def write_types(directory: Path) -> None:
    """Copies the contract and the helper library to `directory`/types, for editors and tsc. Builds don't use them."""
    library_directory = directory / "types" / LIBRARY_DIRECTORY.name
    shutil.copytree(LIBRARY_DIRECTORY, library_directory, ignore=shutil.ignore_patterns("*.js"), dirs_exist_ok=True)
    shutil.copyfile(CONTRACT_PATH, directory / "types" / CONTRACT_PATH.name)
