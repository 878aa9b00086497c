"""The URLs that stand verbatim in a text. A plugin can't have put a user's data in one that it only repeats."""

import hashlib
import html
import json
import re
from collections import OrderedDict
from contextlib import suppress

from isobooth_bridge.time_slicing import WINDOW_BYTES, TimeSlice

ENTRY_BYTES = 160
_MAX_ENTRIES = 65_536
_ESCAPE = rb"\\/|\\u[0-9a-fA-F]{4}"
_QUOTED_URL = re.compile(rb'(?<=")(?:[^"\\\x00-\x1f]|%b){9,8192}+(?=")' % _ESCAPE)
_BARE_URL = re.compile(rb"""(?:[^"'`<>\\\x00-\x20]|%b){9,8192}+""" % _ESCAPE)


class UrlIndex:
    """Holds a digest of each HTTPS URL, as a whole: a prefix or an extension of one is not in the index."""

    def __init__(self) -> None:
        self._digests: OrderedDict[bytes, None] = OrderedDict()

    def __contains__(self, url: str) -> bool:
        return _compute_digest(url) in self._digests

    async def add_text(self, text: bytes) -> int:
        """Indexes the URLs in `text`, with JSON and XML escapes decoded. Returns the growth in entries."""
        time_slice, initial_count, position = TimeSlice(), len(self._digests), 0
        while position < len(text):
            await time_slice.yield_if_expired()
            if (start := text.find(b"https:", position, position + WINDOW_BYTES + 5)) < 0:
                position += WINDOW_BYTES
                continue
            position = start + 1
            if match := _QUOTED_URL.match(text, start) or _BARE_URL.match(text, start):
                position = match.end()
                with suppress(ValueError):
                    self._add_url(json.loads(b'"%b"' % match[0]) if b"\\" in match[0] else match[0].decode())
        return len(self._digests) - initial_count

    def _add_url(self, url: str) -> None:
        for variant in (url, html.unescape(url)) if "&amp;" in url else (url,):
            self._digests[_compute_digest(variant)] = None
        while len(self._digests) > _MAX_ENTRIES:
            self._digests.popitem(last=False)


def _compute_digest(url: str) -> bytes:
    return hashlib.blake2b(url.encode(errors="surrogatepass"), digest_size=16).digest()
