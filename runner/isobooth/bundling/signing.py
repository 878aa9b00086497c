"""Signs and verifies a built plugin with Ed25519.

The signature is one comment line between the code and the source map, so source positions are unchanged. The signed
message is the whole file without the signature's own digits: it includes the public key, the time and the line's
position.
"""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from isobooth.bundling.bundle import Bundle, split_source_map
from isobooth.errors import InvalidRequest, LoadError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

_MARKER = "//# isoboothSignature="
# Domain separation: a signature that the same key made for another protocol is not valid for a plugin.
_MESSAGE_PREFIX = b"isobooth plugin signature\0"
_PUBLIC_KEY_PATTERN = "ed25519:[0-9a-f]{64}"
_LINE_PATTERN = re.compile(
    rf"{_MARKER}v1 (?P<publisher>{_PUBLIC_KEY_PATTERN}) (?P<time>[0-9T:.-]{{23}}Z) (?P<digits>[0-9a-f]{{128}})\n"
)
_REPLACE_ADVICE = "get an unmodified copy from its author"


@dataclass(frozen=True)
class Signature:
    """A bundle's signature. `publisher` is the public key, and `signed_at` is the publisher's own claim."""

    publisher: str
    signed_at: datetime
    line: str

    @classmethod
    def from_line(cls, line: str) -> Signature:
        """Parses the signature comment `line` without verifying it. Raises `ValueError` if it is malformed."""
        if (match := _LINE_PATTERN.fullmatch(line)) is None:
            raise ValueError("malformed signature line")
        return cls(match["publisher"], datetime.fromisoformat(match["time"]), line)


def generate_private_key() -> bytes:
    """Returns a new Ed25519 private key as unencrypted PKCS #8 PEM."""
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    return Ed25519PrivateKey.generate().private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def derive_public_key(private_key: bytes) -> str:
    """Returns the public key of the PEM `private_key`. Raises `InvalidRequest` if that is not an Ed25519 key."""
    return f"ed25519:{_load_private_key(private_key).public_key().public_bytes_raw().hex()}"


def parse_public_key(text: str) -> str:
    """Returns the canonical form of the public key `text`, or raises `InvalidRequest`."""
    public_key = text.removeprefix("\ufeff").strip().lower() if isinstance(text, str) else ""
    if not re.fullmatch(_PUBLIC_KEY_PATTERN, public_key):
        # `text` is not echoed: it may be a private key.
        raise InvalidRequest(
            'a public key is "ed25519:" and 64 hexadecimal digits: the content of the .pub file of `isobooth keygen`'
        )
    return public_key


def parse_public_keys(texts: Iterable[str] | None) -> frozenset[str] | None:
    """Applies `parse_public_key` to each of `texts`. A string is one key, and None stays None."""
    keys = texts if isinstance(texts, Iterable) and not isinstance(texts, str) else [str(texts)]
    return None if texts is None else frozenset(map(parse_public_key, keys))


def sign_bundle(bundle: Bundle, private_key: bytes, signed_at: datetime | None = None) -> Bundle:
    """Returns `bundle` signed with the PEM `private_key` at `signed_at` (default: now), in place of any previous
    signature. Raises `InvalidRequest` for an invalid key, and `LoadError` if the previous signature is invalid.
    """
    code, _ = split_source_map(text := _normalize_text(remove_signature(bundle).text))
    time = (signed_at or datetime.now(UTC)).astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    prefix = f"{code}{_MARKER}v1 {derive_public_key(private_key)} {time} "
    suffix = f"\n{text[len(code) :]}"
    return Bundle(prefix + _load_private_key(private_key).sign(_build_message(prefix, suffix)).hex() + suffix)


def remove_signature(bundle: Bundle) -> Bundle:
    """Returns the bundle that was signed to make `bundle`. Raises `LoadError` if its signature is invalid."""
    bundle, signature = verify_bundle(bundle)
    return Bundle(bundle.text.replace(signature.line, "")) if signature else bundle


def verify_bundle(bundle: Bundle, trusted_publishers: Collection[str] | None = None) -> tuple[Bundle, Signature | None]:
    """Returns the bundle to run and its signature, or `bundle` and None if it is unsigned.

    A signed bundle is returned exactly as it was signed, with any conversion of its line endings undone. Raises
    `LoadError` if its signature is invalid, or if `trusted_publishers` is not None and does not have its publisher.
    """
    signature = None
    if _MARKER in bundle.text:
        bundle = Bundle(_normalize_text(bundle.text))
        signature = _verify_text(bundle.text)
    if trusted_publishers is not None:
        check_publisher(signature.publisher if signature else None, trusted_publishers)
    return bundle, signature


def check_publisher(publisher: str | None, trusted_publishers: Collection[str]) -> None:
    """Raises `LoadError` unless `publisher`, which is None for an unsigned bundle, is in `trusted_publishers`."""
    if publisher is None:
        raise LoadError("a trusted signature is required, but the plugin is not signed: load its signed .js file")
    if publisher not in trusted_publishers:
        raise LoadError(f"a trusted signature is required, but the publisher {publisher} is not trusted")


def _verify_text(text: str) -> Signature:
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    start = text.rindex(_MARKER)
    end = text.index("\n", start)
    try:
        signature = Signature.from_line(text[start : end + 1])
    except ValueError:
        line_number = text.count("\n", 0, start) + 1
        raise LoadError(
            f"the signature on line {line_number} is malformed (truncated, wrapped, padded, or from a newer isobooth): "
            f"{_REPLACE_ADVICE}"
        ) from None
    digits = signature.line.split()[-1]
    try:
        public_key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(signature.publisher.removeprefix("ed25519:")))
        public_key.verify(bytes.fromhex(digits), _build_message(text[: end - len(digits)], text[end:]))
    except InvalidSignature, ValueError:
        raise LoadError(
            "the signature is invalid: the file was modified after it was signed "
            f"(edited, reformatted, re-encoded or truncated); {_REPLACE_ADVICE}"
        ) from None
    return signature


def _normalize_text(text: str) -> str:
    """Undoes what Git and editors do to a text file: a byte order mark, CR line endings and trailing whitespace."""
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").rstrip(" \t\n") + "\n"


def _build_message(prefix: str, suffix: str) -> bytes:
    return _MESSAGE_PREFIX + (prefix + suffix).encode("utf-8", "surrogatepass")


def _load_private_key(pem: bytes) -> Ed25519PrivateKey:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    try:
        key = load_pem_private_key(pem, password=None)
    except TypeError:
        raise InvalidRequest("the private key is encrypted: decrypt it with `openssl pkey`") from None
    except ValueError, UnsupportedAlgorithm:
        raise InvalidRequest("expected a private key in PKCS #8 PEM format, as `isobooth keygen` writes") from None
    if not isinstance(key, Ed25519PrivateKey):
        raise InvalidRequest(f"expected an Ed25519 private key, not {type(key).__name__}")
    return key
