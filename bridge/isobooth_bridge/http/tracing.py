"""Describes each request, response and socket message for a runner's `trace` option.

It gets requests before secrets are substituted and responses after redaction, so it has only what the plugin has.
That includes a revealed key and any credential that a vendor hands out, which are masked here.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence

from isobooth_bridge.auth.redaction import SecretRedactor
from isobooth_bridge.limits import KIB
from isobooth_bridge.policy.egress import ParsedUrl
from isobooth_bridge.policy.headers import CREDENTIAL_HEADERS
from isobooth_bridge.policy.settings import Secret
from isobooth_bridge.transports.base import CloseFrame

type TraceSink = Callable[[str], object]

MAX_LINE_LENGTH = 2000
# Text is redacted before it is truncated. This holds a line and the longest encoding of a key that starts in it.
_WINDOW_BYTES = 64 * KIB
_MASK = "***"
_SCHEME = re.compile(r"(?:bearer|basic|token) ", re.IGNORECASE)
# A JSON field or a parameter whose name ends like a credential's. A page token is not one.
_CREDENTIAL_FIELD = re.compile(
    r"""( (?: \b(?:token|key|sig|jwt) | (?:access|refresh|id|session|security|auth)[_-]?token | api[_-]?key
            | secret | password | signature | credential | authorization )
          (?: "\s*:\s*(?:\{\s*"value"\s*:\s*)?" | = ) ) [^"&]+""",
    re.IGNORECASE | re.VERBOSE,
)


class RequestTracer:
    """Writes the lines of the request with `number` to `sink`. `>` marks what is sent, `<` what is received."""

    def __init__(self, sink: TraceSink, number: int, redactor: SecretRedactor, secrets: Collection[Secret]) -> None:
        self._sink = sink
        self._number = number
        self._redactor = redactor
        self._masked_headers = {
            *CREDENTIAL_HEADERS,
            *("cookie", "sec-websocket-protocol"),
            *(name for secret in secrets for name in secret.headers),
        }

    def write_request(self, method: str, target: ParsedUrl, headers: Mapping[str, str], body: Sequence[bytes]) -> None:
        self.write_line(">", f"{method} {target.build_url(target.origin)}")
        self.write_headers(">", headers)
        self.write_content(">", body)

    def write_headers(self, direction: str, headers: Mapping[str, str]) -> None:
        for name, value in headers.items():
            is_masked = name.lower() in self._masked_headers or _CREDENTIAL_FIELD.search(f"{name}=value")
            scheme = _SCHEME.match(value)
            self.write_line(direction, f"{name}: {(scheme[0] if scheme else '') + _MASK if is_masked else value}")

    def write_content(self, direction: str, parts: Sequence[bytes], *, is_binary: bool = False) -> None:
        """Writes a body or a message. Of a binary part, only the size is written."""
        text = ""
        for part in parts:
            if len(text) <= _WINDOW_BYTES // 4:
                text += (None if is_binary else _decode_text(part)) or (f"[{len(part):,} bytes]" if part else "")
        if text:
            self.write_line(direction, text)

    def write_ending(self, ending: CloseFrame | Exception | None) -> None:
        if isinstance(ending, CloseFrame):
            self.write_line("<", f"closed with {ending.code} {ending.reason}".rstrip())
        else:
            self.write_line("!", str(ending))

    def write_line(self, direction: str, text: str) -> None:
        line = self._redactor.redact_message(text[:_WINDOW_BYTES], MAX_LINE_LENGTH)
        suffix = " [truncated]" if len(text) > MAX_LINE_LENGTH else ""
        self._sink(f"#{self._number} {direction} {_CREDENTIAL_FIELD.sub(rf'\1{_MASK}', line)}{suffix}")


def _decode_text(data: bytes) -> str | None:
    """Returns the start of `data`, or None if it is not text."""
    text = bytes(data[:_WINDOW_BYTES]).decode(errors="replace")
    return None if "\0" in text or "\ufffd" in text[:MAX_LINE_LENGTH] else text
