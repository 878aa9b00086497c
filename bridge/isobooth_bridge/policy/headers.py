"""Which request headers a plugin may set."""

import re
from collections.abc import Mapping

from isobooth_bridge.errors import EgressDeniedError, LimitExceededError

CREDENTIAL_HEADERS = (
    "authorization",
    "x-api-key",
    "api-key",
    "xi-api-key",
    "x-goog-api-key",
    "ocp-apim-subscription-key",
)
MAX_HEADERS = 64
MAX_HEADER_BYTES = 32 * 1024

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]{1,128}")
_INVALID_VALUE_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")
_RESERVED_NAMES = {
    *("host", "forwarded", "via", "x-real-ip", "x-host", "x-original-url", "x-rewrite-url"),
    *("connection", "content-length", "expect", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"),
    # An echoed key could be read in ranges too short to redact.
    *("range", "if-range"),
    # These could override the method with TRACE, which echoes the key.
    *("x-http-method", "x-http-method-override", "x-method-override"),
}
_RESERVED_PREFIXES = ("proxy", "x-forwarded-", "sec-websocket-")


def check_header_name(name: str) -> str:
    """Returns `name` in lowercase. Raises EgressDeniedError if it is invalid or reserved."""
    if not _HEADER_NAME.fullmatch(name):
        raise EgressDeniedError("a header name must be an HTTP token of 1 to 128 characters")
    # Some gateways read an underscore as a hyphen.
    normalized = name.lower().replace("_", "-")
    if normalized in _RESERVED_NAMES or (
        normalized.startswith(_RESERVED_PREFIXES) and normalized != "sec-websocket-protocol"
    ):
        raise EgressDeniedError(f"a plugin can't set the {name} header")
    return name.lower()


def check_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Returns `headers` normalized. Raises EgressDeniedError for a denied one, LimitExceededError above the limits."""
    if len(headers) > MAX_HEADERS or sum(map(len, headers.values())) > MAX_HEADER_BYTES:
        raise LimitExceededError(f"request headers exceed {MAX_HEADERS} fields or {MAX_HEADER_BYTES:,} bytes")
    checked = {check_header_name(name): value.strip(" \t") for name, value in headers.items()}
    for name, value in checked.items():
        if _INVALID_VALUE_CHARACTER.search(value):
            raise EgressDeniedError(f"the {name} header contains a line break or another control character")
    return checked
