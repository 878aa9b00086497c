"""Key scope: the endpoints that a secret may be used for, and the credentials that a known vendor host may receive."""

import re
from collections.abc import Collection, Iterator, Mapping
from urllib.parse import unquote, unquote_plus

from isobooth_bridge.errors import EgressDeniedError
from isobooth_bridge.policy.auth_schemes import QueryAuth
from isobooth_bridge.policy.egress import ParsedUrl
from isobooth_bridge.policy.endpoints import DEFAULT_ENDPOINTS, Endpoint, is_covered, normalize_path
from isobooth_bridge.policy.headers import CREDENTIAL_HEADERS
from isobooth_bridge.policy.settings import Secret
from isobooth_bridge.policy.vendors import Vendor, find_vendor

_SUBPROTOCOL_HEADER = "sec-websocket-protocol"
_CREDENTIAL_HEADERS = {
    *CREDENTIAL_HEADERS,
    *(_SUBPROTOCOL_HEADER, "cookie", "x-amz-security-token", "x-goog-user-project", "x-goog-iam-authorization-token"),
    "grpc-metadata-authorization",
}
_SCHEME_PREFIX = re.compile(r"(?:bearer|token|basic) +", re.IGNORECASE)
_PLAIN_SUBPROTOCOLS = ("realtime", "token", "bearer", "openai-beta.realtime-v1")
# Both match a lowercase name without punctuation.
_CREDENTIAL_PARAMETER = re.compile(
    r"key|auth|.*(?:apikey|subscriptionkey|authorization)|(?:access|oauth|bearer|singleuse)?token|xamz.*|userproject"
)
# These override the method or headers, send the result to another server, or join another call of the account.
_DENIED_PARAMETER = re.compile(r"(?:http)?method|httpheaders|callback.*|webhook.*|callid")
_MAX_PARAMETERS = 1000
_DEFAULT_METHODS = tuple(endpoint.method for endpoint in DEFAULT_ENDPOINTS)


def check_key_scope(
    method: str, target: ParsedUrl, headers: Mapping[str, str], secrets: Collection[Secret]
) -> ParsedUrl:
    """Checks a request that carries `secrets`, with their real values in `headers`. Returns `target` with the path
    that was matched, which is the path to send. Raises EgressDeniedError.
    """
    host = target.origin.host
    vendor = find_vendor(host)
    for secret in secrets:
        if (endpoints := secret.origins[target.origin]) is None:
            if method not in _DEFAULT_METHODS:
                raise EgressDeniedError(
                    f"the secret {secret.key} can't be used for {method} requests; "
                    "list the method and path in the setting's endpoints"
                )
            continue
        if (path := normalize_path(target.path)) != target.path:
            target = target._replace(path=path)
        if not is_covered(requested := Endpoint(method, path), endpoints):
            description = requested.format_for_host(host)[:300]
            if vendor and not is_covered(requested, vendor.endpoints):
                raise EgressDeniedError(
                    f"{description} is not a voice endpoint; the secret {secret.key} must list it in its endpoints, "
                    "and the operator must approve it with allow_endpoints"
                )
            raise EgressDeniedError(f"{description} is not in the endpoints of the secret {secret.key}")
    if vendor:
        _check_credentials(vendor, target, headers, secrets)
    return target


def has_credential_parameter(target: ParsedUrl) -> bool:
    """Returns whether the query of `target` has a parameter that a known vendor reads as a credential."""
    return any(_CREDENTIAL_PARAMETER.fullmatch(name) for _, name, _ in _iter_parameters(target))


def check_token_endpoint(target: ParsedUrl, secrets: Collection[Secret]) -> None:
    """Raises EgressDeniedError if `target` is the token endpoint of one of `secrets`: a token stays in the host."""
    for secret in secrets:
        url = secret.token_url
        if url and url.origin == target.origin and _simplify_path(url.path) == _simplify_path(target.path):
            raise EgressDeniedError(f"only the host may call the token endpoint of the secret {secret.key}")


def _simplify_path(path: str) -> str:
    return normalize_path(unquote(path)).lower().rstrip("/")


def _iter_parameters(target: ParsedUrl) -> Iterator[tuple[str, str, str]]:
    """Yields the name, normalized name and raw value of each query parameter."""
    parameters = target.query.replace(";", "&").split("&") if target.query else []
    if len(parameters) > _MAX_PARAMETERS:
        raise EgressDeniedError(f"the URL has more than {_MAX_PARAMETERS:,} query parameters")
    for parameter in parameters:
        name, _, value = parameter.partition("=")
        yield name[:80], re.sub("[^a-z]", "", unquote_plus(name).lower()), value


def _check_credentials(
    vendor: Vendor, target: ParsedUrl, headers: Mapping[str, str], secrets: Collection[Secret]
) -> None:
    host = target.origin.host
    own_values = {secret.value.get_secret_value() for secret in secrets}
    is_authenticated = False
    for secret in secrets:
        if auth := secret.auth:
            if not (auth.name in vendor.parameters if isinstance(auth, QueryAuth) else auth.type in vendor.auth_types):
                raise EgressDeniedError(f"the {auth.type} auth of the secret {secret.key} can't be used on {host}")
            is_authenticated = True
    for name, value in headers.items():
        if name.replace("_", "-") in _CREDENTIAL_HEADERS:
            credentials = _list_header_credentials(name, value, own_values)
            if not own_values.issuperset(credentials):
                raise _create_foreign_credential_error(f"the {name} header", host)
            is_authenticated |= bool(credentials) and name in vendor.headers
    for name, normalized_name, value in _iter_parameters(target):
        if _DENIED_PARAMETER.fullmatch(normalized_name):
            raise EgressDeniedError(f"a plugin can't send the query parameter {name} to {host}")
        if _CREDENTIAL_PARAMETER.fullmatch(normalized_name):
            if unquote(value) not in own_values:
                raise _create_foreign_credential_error(f"the query parameter {name}", host)
            is_authenticated |= name in vendor.parameters
    if not is_authenticated:
        location = f"in the {vendor.headers[0]} header" if vendor.headers else f"with auth {vendor.auth_types[0]}"
        raise EgressDeniedError(f"a request to {host} must carry the account's own secret {location}")


def _list_header_credentials(name: str, value: str, own_values: set[str]) -> list[str]:
    if name == _SUBPROTOCOL_HEADER:
        tokens = (token.strip() for token in value.split(","))
        return [token.removeprefix("openai-insecure-api-key.") for token in tokens if token not in _PLAIN_SUBPROTOCOLS]
    scheme = None if value in own_values else _SCHEME_PREFIX.match(value)
    return [value[scheme.end() :] if scheme else value]


def _create_foreign_credential_error(location: str, host: str) -> EgressDeniedError:
    return EgressDeniedError(
        f"{location} for {host} holds a credential that is not the account's own; send the secret unmodified, "
        "or declare auth on it"
    )
