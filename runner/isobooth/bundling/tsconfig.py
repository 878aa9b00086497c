"""Reads the few options of a plugin's tsconfig.json that change what its code means."""

import json
import os
import re
from pathlib import Path

from isobooth.errors import LoadError
from isobooth_bridge.limits import MIB

_SEMANTIC_OPTIONS = ("experimentalDecorators", "useDefineForClassFields")
_MAX_DEPTH = 8
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*+"?)|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_STRING_OR_TRAILING_COMMA = re.compile(r'("(?:[^"\\]|\\.)*+"?)|,(?=\s*+[}\]])')


def read_semantic_options(directory: Path) -> str:
    """Returns the JSON for esbuild's `--tsconfig-raw`. Nothing that names a path is passed on. Raises LoadError."""
    options = _read_compiler_options(directory / "tsconfig.json", directory, _MAX_DEPTH)
    if options.get("emitDecoratorMetadata") is True:
        raise LoadError("tsconfig.json sets emitDecoratorMetadata, which esbuild does not support; remove it")
    selected = {name: options[name] for name in _SEMANTIC_OPTIONS if isinstance(options.get(name), bool)}
    return json.dumps({"compilerOptions": selected})


def _read_compiler_options(path: Path, directory: Path, depth: int) -> dict[str, object]:
    if not depth or not Path(os.path.realpath(path)).is_relative_to(directory) or not os.path.isfile(path):
        return {}
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(MIB)
    for pattern in (_STRING_OR_COMMENT, _STRING_OR_TRAILING_COMMA):
        text = pattern.sub(lambda match: match[1] or "", text)
    try:
        config = json.loads(text) if text.strip() else {}
        parent, options = config.get("extends"), dict(config.get("compilerOptions") or {})
    except ValueError, TypeError, AttributeError, RecursionError:
        raise LoadError(
            f"{path.name} is not a valid tsconfig: expected a JSON object, with or without comments"
        ) from None
    if not isinstance(parent, str) or "\0" in parent:
        return options
    base = path.parent if parent.startswith(".") else directory / "node_modules"
    return _read_compiler_options(base / f"{parent.removesuffix('.json')}.json", directory, depth - 1) | options
