"""The egress policy. Each URL is parsed once, and the URL that is sent is rebuilt from the checked components."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, ip_address, ip_network
from typing import NamedTuple
from urllib.parse import quote

from yarl import URL

from isobooth_bridge.errors import EgressDeniedError

MAX_URL_LENGTH = 32 * 1024
DEFAULT_PORTS = {"https": 443, "http": 80}
_WEBSOCKET_SCHEMES = {"wss": "https", "ws": "http"}

_LABEL = r"[a-z0-9_](?:[a-z0-9_-]{0,61}[a-z0-9_])?"
# A last label that starts with a digit could make the name an address: resolvers read 0x7f.1 as 127.0.0.1.
_HOST_NAME = re.compile(rf"(?:{_LABEL}\.)*(?=[a-z]){_LABEL}")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")
_LOCAL_SUFFIXES = (".localhost", ".local", ".internal")

# From IANA's special-purpose registries. Listed because `is_global` differs between Python releases.
_NON_PUBLIC_NETWORKS = [
    ip_network(block)
    for block in (
        "0.0.0.0/8",
        "10.0.0.0/8",
        "100.64.0.0/10",  # shared address space
        "127.0.0.0/8",
        "168.63.129.16/32",  # Azure's platform address
        "169.254.0.0/16",
        "172.16.0.0/12",
        "192.0.0.0/24",
        "192.0.2.0/24",
        "192.88.99.0/24",
        "192.168.0.0/16",
        "198.18.0.0/15",
        "198.51.100.0/24",
        "203.0.113.0/24",
        "224.0.0.0/3",
        "2001::/23",  # includes Teredo, which embeds IPv4
        "2001:db8::/32",
        "2002::/16",  # 6to4, which embeds IPv4
        "3fff::/20",
    )
]
_NAT64_NETWORK = ip_network("64:ff9b::/96")
# Excludes loopback, local, multicast and IPv4-mapped addresses.
_GLOBAL_IPV6 = ip_network("2000::/3")


class Origin(NamedTuple):
    """A URL's scheme, lowercase host and explicit or default port."""

    scheme: str
    host: str
    port: int

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}" + ("" if self.port == DEFAULT_PORTS.get(self.scheme) else f":{self.port}")


class ParsedUrl(NamedTuple):
    """The components of a URL. `path` and `query` are percent-encoded."""

    origin: Origin
    path: str
    query: str
    has_userinfo: bool

    def build_url(self, origin: Origin) -> URL:
        """Returns the URL with this path and query at `origin`."""
        return URL(f"{origin}{self.path}" + (f"?{self.query}" if self.query else ""), encoded=True)


class Destination(NamedTuple):
    """The URL of an allowed request, after routing."""

    url: URL
    allows_private_address: bool
    """True for a route or a private origin that the operator configured."""


def parse_url(text: str, *, base: ParsedUrl | None = None, websocket: bool = False) -> ParsedUrl:
    """Parses `text`, relative to `base` for a redirect. `websocket` maps ws(s) to http(s). Raises EgressDeniedError."""
    if len(text) > MAX_URL_LENGTH:
        raise EgressDeniedError(f"URL length {len(text):,} exceeds {MAX_URL_LENGTH:,} characters")
    if _CONTROL_CHARACTER.search(text):
        raise EgressDeniedError("the URL contains a control character")
    try:
        # Existing escapes are kept as they are, since signed URLs depend on them.
        url = URL(quote(text, safe="%/:?#[]@!$&'()*+,;=", errors="replace"), encoded=True)
        if base:
            url = base.build_url(base.origin).join(url)
        host, port = (url.raw_host or "").lower().removesuffix("."), url.explicit_port
    except ValueError, IndexError:
        host = ""
    if not host or not url.scheme or len(host) > 253:
        raise EgressDeniedError("the URL is not a valid absolute URL")
    scheme = _WEBSOCKET_SCHEMES.get(url.scheme, url.scheme) if websocket else url.scheme[:16]
    origin = Origin(scheme, host, DEFAULT_PORTS.get(scheme, 0) if port is None else port)
    return ParsedUrl(origin, url.raw_path or "/", url.raw_query_string, "@" in url.raw_authority)


def parse_base_url(text: str) -> ParsedUrl:
    """Parses `text`, the HTTP(S) URL in a setting or option. Raises ValueError, which omits `text`."""
    try:
        target = parse_url(text.strip())
    except EgressDeniedError:
        raise ValueError("must be a URL such as https://host.example") from None
    if target.origin.scheme not in DEFAULT_PORTS:
        raise ValueError("must start with https:// or http://")
    if target.has_userinfo:
        raise ValueError("must not contain a username or a password")
    if not _HOST_NAME.fullmatch(target.origin.host) and not _is_address(target.origin.host):
        raise ValueError("must have an ASCII host name or a canonical IP address")
    return target


def parse_pasted_url(text: str) -> ParsedUrl:
    """Like `parse_base_url`, but `text` may be quoted, lack a scheme, use ws(s) or have an international host name."""
    text = text.strip("\"'`<> ")
    scheme, separator, remainder = text.partition("://")
    if not separator or not scheme.isalpha():
        if "." not in text and not re.match(r"localhost\b|[^/]*:\d", text):
            raise ValueError("must be a URL such as https://host.example")
        scheme, remainder = "https", text.removeprefix("//")
    authority = re.split("[/?#]", remainder, maxsplit=1)[0]
    if not authority.isascii():
        with suppress(ValueError, IndexError):
            remainder = URL(f"//{authority}").raw_authority + remainder.removeprefix(authority)
    return parse_base_url(f"{_WEBSOCKET_SCHEMES.get(scheme.lower(), scheme)}://{remainder}")


def parse_origin(text: str) -> Origin:
    """Parses `text` as a base URL with no path. Raises ValueError."""
    target = parse_base_url(text)
    if target.path != "/" or target.query:
        raise ValueError(f"must be an origin with no path, such as {target.origin}")
    return target.origin


def parse_host_rule(rule: str) -> str:
    """Returns the normalized host of the `egress` entry `rule`. Raises ValueError unless it is a public name."""
    host = rule.lower().removesuffix(".")
    if rule.isascii() and len(host) <= 253 and _HOST_NAME.fullmatch(host):
        if _is_local_name(host):
            raise ValueError(f"{rule!r} is not a public host; use a url setting, whose origin the operator can allow")
        return host
    if "*" in rule:
        raise ValueError(f"{rule!r} is a wildcard; list each host, or use a select setting")
    try:
        suggested_host = parse_url(rule.strip() if "://" in rule else f"https://{rule.strip()}").origin.host
    except EgressDeniedError:
        suggested_host = ""
    if _HOST_NAME.fullmatch(suggested_host):
        raise ValueError(f'{rule!r} must be a bare host name: write "{suggested_host}"')
    raise ValueError(f'{rule!r} must be an ASCII host name such as "api.example.com", not an address')


def is_public_address(text: str) -> bool:
    """Returns whether `text` is a globally routable IP address."""
    if not _is_address(text):
        return False
    address = ip_address(text)
    if address in _NAT64_NETWORK:
        address = IPv4Address(address.packed[-4:])
    is_routable = isinstance(address, IPv4Address) or address in _GLOBAL_IPV6
    return is_routable and not any(address in block for block in _NON_PUBLIC_NETWORKS)


def is_public_origin(origin: Origin) -> bool:
    """Returns whether `origin` is public HTTPS by its syntax. Resolved addresses are checked on connect."""
    if origin.scheme != "https":
        return False
    is_public_name = _HOST_NAME.fullmatch(origin.host) and not _is_local_name(origin.host)
    return bool(is_public_name) or is_public_address(origin.host)


def check_resolved_addresses(host: str, addresses: list[str]) -> None:
    """Raises EgressDeniedError unless all `addresses` of `host` are public."""
    if not all(map(is_public_address, addresses)):
        raise EgressDeniedError(f"{host} resolves to an address that is not public")


def _is_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return "%" not in host


def _is_local_name(host: str) -> bool:
    return "." not in host or host.endswith(_LOCAL_SUFFIXES)


@dataclass(frozen=True)
class EgressPolicy:
    """The origins `allowed` for one provider. Those in `private` may have private addresses."""

    allowed: frozenset[Origin]
    private: frozenset[Origin]
    download_domains: tuple[str, ...] = ()

    def is_download(self, target: ParsedUrl) -> bool:
        """Returns whether only a `downloadsUnder` entry covers `target`."""
        scheme, host, port = target.origin
        return (
            any(host == domain or host.endswith(f".{domain}") for domain in self.download_domains)
            and target.origin not in self.allowed
            and (scheme, port, target.has_userinfo) == ("https", 443, False)
            and bool(_HOST_NAME.fullmatch(host))
        )

    def check(self, target: ParsedUrl) -> None:
        """Raises EgressDeniedError unless the origin of `target` is allowed."""
        origin = target.origin
        if target.has_userinfo:
            raise EgressDeniedError(f"the URL for {origin.host} contains userinfo")
        if origin not in self.allowed:
            same_host = next((allowed for allowed in sorted(self.allowed) if allowed.host == origin.host), None)
            if same_host:
                raise EgressDeniedError(
                    f"origin {origin} is not allowed: the allowed origin for this host is {same_host}"
                )
            raise EgressDeniedError(f"{origin.host} is not in the manifest's egress list")

    def get_destination(self, target: ParsedUrl, routes: Mapping[str, Origin]) -> Destination:
        """Returns the destination of the allowed `target` after `routes`."""
        route = routes.get(target.origin.host)
        return Destination(target.build_url(route or target.origin), route is not None or target.origin in self.private)
