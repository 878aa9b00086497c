"""Denies the body fields that make a known vendor use another credential or contact another server."""

import re
from collections.abc import AsyncIterator, Mapping, Sequence

from isobooth_bridge.errors import EgressDeniedError
from isobooth_bridge.limits import KIB
from isobooth_bridge.policy.egress import ParsedUrl
from isobooth_bridge.policy.endpoints import normalize_path
from isobooth_bridge.policy.vendors import find_vendor
from isobooth_bridge.time_slicing import TimeSlice

_WINDOW_BYTES = 32 * KIB
_OVERLAP_BYTES = KIB
_ESCAPED_NAME_CHARACTER = re.compile(rb"(?:\\u00|%)(2[dD]|[4-7][0-9a-fA-F])")
_JSON_PADDING = b" \t\r\n\0\xef\xbb\xbf\xfe\xff"
_BYTES_OUTSIDE_STRINGS = b" \t\r\n{}[]:,0123456789+-.Etruefalsenull"


async def check_body_fields(
    target: ParsedUrl, headers: Mapping[str, str], body: Sequence[bytes], plugin_bytes: Sequence[bytes]
) -> None:
    """Raises EgressDeniedError if a request's `body` has a field that the vendor of `target` denies. `plugin_bytes` are
    the parts of `body` that the plugin supplied directly. The names in `headers` are lowercase.
    """
    host = target.origin.host
    if not body or not (vendor := find_vendor(host)):
        return
    if "content-encoding" in headers:
        raise EgressDeniedError(f"a plugin can't send content-encoding to {host}: the body could not be checked")
    if vendor.requires_strict_json:
        await _check_strict_json(host, body)
    if len(body) == 1:
        await check_json_fields(host, body[0])
    if vendor.denied_form_fields and normalize_path(target.path).endswith(vendor.form_path_suffix):
        for part in plugin_bytes:
            async for text in _iter_normalized_windows(part):
                if name := next((name for name in vendor.denied_form_fields if name.encode() in text), None):
                    raise EgressDeniedError(f"a plugin can't send the form field {name} to {host}")


async def check_json_fields(host: str, data: bytes) -> None:
    """Raises EgressDeniedError if `data`, a body or message for `host`, is JSON with a field that its vendor denies."""
    if not (vendor := find_vendor(host)) or not vendor.denied_fields:
        return
    if data[:_OVERLAP_BYTES].lstrip(_JSON_PADDING)[:1] not in b"{[":
        return
    async for text in _iter_normalized_windows(data):
        for name in vendor.denied_fields:
            exception = rf"(?![:\s]*{pattern})" if (pattern := vendor.allowed_values.get(name)) else ""
            if re.search(rf'"{name}"[:\s]{exception}'.encode(), text):
                raise EgressDeniedError(f"a plugin can't send the JSON field {name} to {host}")


async def _iter_normalized_windows(data: bytes) -> AsyncIterator[bytes]:
    time_slice = TimeSlice()
    for start in range(0, len(data), _WINDOW_BYTES):
        await time_slice.yield_if_expired()
        # Without NULs, UTF-16 and UTF-32 read as ASCII. Some parsers match field names in any case.
        text = data[start : start + _WINDOW_BYTES + _OVERLAP_BYTES].replace(b"\0", b"")
        yield _ESCAPED_NAME_CHARACTER.sub(lambda match: bytes([int(match[1], 16)]), text).lower()


async def _check_strict_json(host: str, body: Sequence[bytes]) -> None:
    time_slice, is_in_string, pending_backslash = TimeSlice(), False, b""
    for part in body:
        for start in range(0, len(part), _WINDOW_BYTES):
            await time_slice.yield_if_expired()
            # A NUL marks each escape, so that one outside a string is rejected.
            text = (pending_backslash + part[start : start + _WINDOW_BYTES]).replace(b"\\\\", b"\0")
            pending_backslash = b"\\" if text.endswith(b"\\") else b""
            segments = text.replace(b'\\"', b"\0").split(b'"')
            if b"".join(segments[is_in_string::2]).translate(None, _BYTES_OUTSIDE_STRINGS):
                raise EgressDeniedError(f"a body for {host} must be standard JSON, with double-quoted field names")
            is_in_string ^= len(segments) % 2 == 0
