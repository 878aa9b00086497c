"""The bundle value and its inline source map comment."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from isobooth.bundling.source_map import SourceMap
from isobooth.errors import LoadError
from isobooth_bridge.limits import MIB

MAX_BUNDLE_BYTES = 16 * MIB

_MAP_COMMENT = "//# sourceMappingURL=data:application/json;"
_INLINE_MAP_PATTERN = re.compile(re.escape(_MAP_COMMENT) + r"(?:charset=utf-8;)?base64,([A-Za-z0-9+/=]*+)\s*+")


@dataclass(frozen=True, repr=False)
class Bundle:
    """A built plugin. Raises `LoadError` if `text` exceeds `MAX_BUNDLE_BYTES`."""

    text: str
    """The whole built file, with its inline source map if it has one."""

    def __post_init__(self) -> None:
        if self.size > MAX_BUNDLE_BYTES:
            raise LoadError(f"the bundle is larger than the limit of {MAX_BUNDLE_BYTES // MIB} MiB")

    def __repr__(self) -> str:
        return f"<Bundle {self.sha256[:12]}, {self.size} bytes>"

    @cached_property
    def size(self) -> int:
        """The length of `text` in UTF-8 bytes."""
        return len(self._encode())

    @cached_property
    def sha256(self) -> str:
        """The hexadecimal SHA-256 digest of `text` in UTF-8."""
        return hashlib.sha256(self._encode()).hexdigest()

    @cached_property
    def code(self) -> str:
        """The script to run, without its source map and byte order mark."""
        return split_source_map(self.text)[0].removeprefix("\ufeff")

    def locate(self, line: int, column: int) -> str | None:
        """Returns the source position ("index.ts:12:5") of the 1-based `line` and `column` of `code`, or None."""
        return self._source_map.locate(line, column)

    @cached_property
    def _source_map(self) -> SourceMap:
        return SourceMap(split_source_map(self.text)[1])

    def _encode(self) -> bytes:
        return self.text.encode("utf-8", "surrogatepass")


def split_source_map(text: str) -> tuple[str, str]:
    """Splits `text` into the code and the base64 source map on its last line (empty if there is none)."""
    start = text.rfind("\n" + _MAP_COMMENT) + 1
    match = _INLINE_MAP_PATTERN.fullmatch(text, start)
    return (text[:start], match[1]) if match else (text, "")


def join_source_map(code: str, source_map: dict[str, Any]) -> str:
    """Returns `code` with `source_map` appended as an inline comment."""
    encoded = base64.b64encode(json.dumps(source_map, separators=(",", ":")).encode()).decode()
    return f"{code}{_MAP_COMMENT}base64,{encoded}\n"
