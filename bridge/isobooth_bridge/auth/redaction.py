"""Redacts secrets from vendor responses. Each redacted byte becomes `*`, which preserves lengths and JSON syntax.

A plugin can often make a vendor echo chosen text and observe whether it was redacted. Matching arbitrary substrings
would be an oracle for guessing a key one character at a time. So only these match: the whole key, aligned blocks too
long to guess, and the four-character prefix and suffix, which a masked key already shows.
"""

import json
import re
from collections.abc import Callable, Collection, Iterable
from functools import partial
from urllib.parse import quote

from isobooth_bridge.buffers import ByteBuffer
from isobooth_bridge.errors import LimitExceededError
from isobooth_bridge.time_slicing import WINDOW_BYTES, TimeSlice, iter_windows

# A shorter key is likely to be an ordinary word, which must stay in a transcript.
_MIN_KEY_LENGTH = 6
_BLOCK_LENGTH = 20
_AFFIX_LENGTH = 4
_SEARCH_RADIUS = 300
_MAX_CANDIDATES = 5000
_MAX_PREFIX_CANDIDATES = 64

_ELLIPSES = (b"...", "…".encode(), rb"\u2026")
_MASKS = (b"***", "•".encode(), rb"\u2022", b"xxxx", b"XXXX")
# The other alternatives consume JSON escapes, so that redacting a token never splits one.
_TOKEN = re.compile(rb"((?:[\w*.+/=-]|\xe2\x80[\xa2\xa6]|\\u202[26])+)|\\u\w{4}|\\.")


class _Document:
    """Bytes that are searched and overwritten in time slices. They are copied once, at the first write."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._copy: ByteBuffer | None = None
        self._time_slice = TimeSlice()

    def read(self, start: int, end: int) -> bytes:
        if not self._copy:
            return self._data[start:end]
        return self._copy.read_range(start, end)

    async def write(self, start: int, replacement: bytes) -> None:
        if not self._copy:
            self._copy = ByteBuffer()
            async for window in iter_windows(self._data):
                self._copy.add(window)
        self._copy.overwrite(start, replacement)

    async def find(self, substring: bytes, start: int = 0) -> int:
        for offset in range(start, len(self._data), WINDOW_BYTES):
            await self._time_slice.yield_if_expired()
            end = offset + WINDOW_BYTES + len(substring) - 1
            if not self._copy:
                if (index := self._data.find(substring, offset, end)) >= 0:
                    return index
            elif (index := self.read(offset, end).find(substring)) >= 0:
                return offset + index
        return -1

    async def contains_any(self, substrings: Iterable[bytes]) -> bool:
        for substring in substrings:
            if await self.find(substring) >= 0:
                return True
        return False

    async def redact_occurrences(self, substring: bytes) -> None:
        index = await self.find(substring)
        while index >= 0:
            window = self.read(index, index + WINDOW_BYTES + len(substring) - 1)
            await self.write(index, window.replace(substring, b"*" * len(substring)))
            index = await self.find(substring, index + WINDOW_BYTES)

    def to_bytes(self) -> bytes:
        return self._copy.to_bytes() if self._copy else self._data


class SecretRedactor:
    """Redacts `keys`. The token search raises LimitExceededError after `_MAX_CANDIDATES` candidates."""

    def __init__(self, keys: Iterable[str] = ()) -> None:
        self._encodings: dict[bytes, list[bytes]] = {}
        self._maskable_keys: list[bytes] = []
        self._short_keys: list[bytes] = []
        self._markers: list[bytes] = [b"***"]
        """Data that contains none of these needs no redaction."""
        self.candidate_count = 0
        for key in keys:
            self.add_key(key)

    def __repr__(self) -> str:
        return "SecretRedactor()"

    def add_key(self, text: str) -> None:
        """Redacts `text` from now on."""
        if len(key := text.encode()) < _MIN_KEY_LENGTH:
            if key not in self._short_keys:
                self._short_keys.append(key)
                self._markers.append(key)
        elif key not in self._encodings:
            self._encodings[key] = _list_encodings(key)
            self._markers += self._encodings[key]
            # The affixes of a JSON or PEM file occur in ordinary responses.
            if "\n" not in text and not text.startswith('{"'):
                self._maskable_keys.append(key)
                self._markers += [key[:_AFFIX_LENGTH], key[-_AFFIX_LENGTH:], *_list_blocks(key)]

    async def redact_binary(self, data: bytes) -> bytes:
        """Returns `data` with only exact keys redacted, which is safe for audio."""
        if _is_clean(data, self._encodings):
            return data
        document = _Document(data)
        for key in list(self._encodings):
            await document.redact_occurrences(key)
        return document.to_bytes()

    def get_partial_match_length(self, data: bytes) -> int:
        """Returns an upper bound on the length of a suffix of `data` that is a proper prefix of a key."""
        max_length = 0
        for key in self._encodings:
            start = data.find(key[0], max(0, len(data) - len(key) + 1))
            for _ in range(_MAX_PREFIX_CANDIDATES):
                if start < 0 or key.startswith(data[start:]):
                    break
                start = data.find(key[0], start + 1)
            if start >= 0:
                max_length = max(max_length, len(data) - start)
        return max_length

    async def redact_text(self, data: bytes) -> bytes:
        """Returns `data` with exact, escaped and masked keys redacted."""
        if _is_clean(data, self._markers):
            return data
        document = _Document(data)
        await self._redact_keys(document)
        return document.to_bytes()

    async def redact_error_body(self, data: bytes) -> bytes:
        """Returns `data`, an error body or headers, with key blocks and all masked tokens redacted too."""
        if not (self._encodings or self._short_keys) or _is_clean(data, self._markers):
            return data
        document = _Document(data)
        await self._redact_keys(document)
        for key in self._maskable_keys:
            for block in _list_blocks(key):
                await self._redact_tokens(document, block, bool)
            for affix in (key[:_AFFIX_LENGTH], key[-_AFFIX_LENGTH:]):
                await self._redact_tokens(document, affix, _has_ellipsis)
        for key in self._short_keys:
            await self._redact_tokens(document, key, partial(_is_word, key))
        await self._redact_tokens(document, b"***", bool)
        return document.to_bytes()

    def redact_message(self, text: str, length: int) -> str:
        """Returns a plugin's `text` with revealed keys redacted, as valid Unicode truncated to `length`."""
        data = text.encode(errors="replace")
        for encodings in list(self._encodings.values()):
            for encoded in encodings:
                data = data.replace(encoded, b"*" * len(encoded))
        return data.decode()[:length]

    async def _redact_keys(self, document: _Document) -> None:
        for encodings in list(self._encodings.values()):
            for encoded in encodings:
                await document.redact_occurrences(encoded)
        for key in self._maskable_keys:
            for affix in (key[:_AFFIX_LENGTH], key[-_AFFIX_LENGTH:]):
                if await document.find(affix) >= 0 and await document.contains_any((*_ELLIPSES, *_MASKS)):
                    await self._redact_tokens(document, affix, partial(_is_masked, key))

    async def _redact_tokens(
        self, document: _Document, substring: bytes, reveals_key: Callable[[bytes], object]
    ) -> None:
        index = await document.find(substring)
        while index >= 0:
            self.candidate_count += 1
            if self.candidate_count > _MAX_CANDIDATES:
                raise LimitExceededError(
                    f"responses contain more than {_MAX_CANDIDATES:,} redaction candidates (substrings of a secret)"
                )
            start = max(0, index - _SEARCH_RADIUS)
            matches = _TOKEN.finditer(document.read(start, index + _SEARCH_RADIUS))
            token = next((match for match in matches if start + match.end() > index), None)
            if token and token[1] and start + token.start() <= index and reveals_key(token[1]):
                await document.write(start + token.start(), b"*" * len(token[1]))
                index = start + token.end() - 1
            index = await document.find(substring, index + 1)


def _is_clean(data: bytes, markers: Collection[bytes]) -> bool:
    """The fast path: true if `data` is quick to search and contains none of `markers`."""
    return len(data) * len(markers) <= 4 * WINDOW_BYTES and not any(map(data.__contains__, markers))


def _list_blocks(key: bytes) -> list[bytes]:
    starts = range(0, len(key) - _BLOCK_LENGTH + 1, _BLOCK_LENGTH)
    return list(dict.fromkeys(key[start : start + _BLOCK_LENGTH] for start in starts))


def _is_masked(key: bytes, token: bytes) -> bool:
    # A token that spans the search radius is base64, which contains any four characters by chance.
    if len(token) >= _SEARCH_RADIUS - _AFFIX_LENGTH:
        return False
    has_both_affixes = key[: _AFFIX_LENGTH - 1] in token and key[-_AFFIX_LENGTH:] in token
    return any(mask in token for mask in (_MASKS + _ELLIPSES if has_both_affixes else _MASKS))


def _has_ellipsis(token: bytes) -> bool:
    return any(ellipsis in token for ellipsis in _ELLIPSES)


def _is_word(key: bytes, token: bytes) -> bool:
    return token.strip(b".") == key


def _list_encodings(key: bytes) -> list[bytes]:
    if key.translate(None, b"_-.").isalnum():
        return [key]
    in_json = json.dumps(key.decode())[1:-1].encode()
    # .NET's encoder, behind Azure, writes + as an escape.
    escaped = (in_json, in_json.replace(b"/", b"\\/"), in_json.replace(b"+", b"\\u002B"))
    return list(dict.fromkeys((key, quote(key, safe="").encode(), *escaped)))
