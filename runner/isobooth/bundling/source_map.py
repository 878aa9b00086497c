"""Decodes a version 3 source map. The map comes from the plugin, so it is untrusted."""

import base64
import json
from array import array
from bisect import bisect_left
from functools import lru_cache

from isobooth_bridge.limits import MIB

MAX_MAP_BYTES = 2 * MIB
"""The base64 length of the map of about 2 MB of code. A larger map is ignored, because decoding uses host CPU time."""

_MAX_NAME_LENGTH = 200
_MAX_SEGMENT_LENGTH = 35
_DIGITS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
_DIGIT_VALUES = {digit: value for value, digit in enumerate(_DIGITS)}


class SourceMap:
    """The source map in the base64 string `encoded`. An invalid or oversized map has no positions."""

    def __init__(self, encoded: str) -> None:
        self._source_names: list[object] = []
        # For each segment: its line and column in the code as one number, and its source, line and column.
        self._generated_positions = array("Q")
        self._source_positions = array("I")
        if len(encoded) <= MAX_MAP_BYTES:
            try:
                parsed = json.loads(base64.b64decode(encoded))
                self._source_names = list(parsed["sources"])
                self._decode_mappings(parsed["mappings"])
            except ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError:
                del self._generated_positions[:]

    def locate(self, line: int, column: int) -> str | None:
        """Returns "file:line:column" for the 1-based `line` and `column` of the generated code, or None."""
        first_index = bisect_left(self._generated_positions, line << 32)
        # An engine may point at the indentation, before the line's first segment.
        index = max(first_index, bisect_left(self._generated_positions, (line << 32) + column) - 1)
        if index >= len(self._generated_positions) or self._generated_positions[index] >> 32 != line:
            return None
        source, source_line, source_column = self._source_positions[3 * index : 3 * index + 3]
        name = self._source_names[source] if source < len(self._source_names) else None
        if not isinstance(name, str):
            return None
        return f"{''.join(filter(str.isprintable, name[:_MAX_NAME_LENGTH]))}:{source_line + 1}:{source_column + 1}"

    def _decode_mappings(self, mappings: str) -> None:
        source = source_line = source_column = 0
        for line, segments in enumerate(mappings.split(";"), 1):
            if not segments:
                continue
            position = line << 32
            for segment in segments.split(","):
                deltas = _decode_vlq(segment[:_MAX_SEGMENT_LENGTH])
                position += deltas[0]
                if len(deltas) > 1:
                    source += deltas[1]
                    source_line += deltas[2]
                    source_column += deltas[3]
                    self._generated_positions.append(position)
                    self._source_positions.extend((source, source_line, source_column))


@lru_cache(maxsize=4096)
def _decode_vlq(segment: str) -> tuple[int, ...]:
    """Decodes base64 VLQ: five bits per digit, least significant first, with the sign in the lowest bit."""
    numbers = []
    value = shift = 0
    for digit in segment:
        bits = _DIGIT_VALUES[digit]
        value |= (bits & 31) << shift
        shift += 5
        if bits < 32:
            numbers.append(-(value >> 1) if value & 1 else value >> 1)
            value = shift = 0
    return tuple(numbers)
