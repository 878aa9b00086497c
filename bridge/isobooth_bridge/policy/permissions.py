"""The permissions that a manifest requests, in the form that an operator approves."""

from collections.abc import Collection, Iterable, Iterator
from typing import Self

from pydantic import BaseModel, ConfigDict

from isobooth_bridge.policy.auth_schemes import AuthScheme, AwsAuth, GoogleAuth, OAuth2Auth, QueryAuth, SettingReference
from isobooth_bridge.policy.egress import ParsedUrl, parse_base_url
from isobooth_bridge.policy.endpoints import DEFAULT_ENDPOINTS, Endpoint, is_covered, parse_endpoint
from isobooth_bridge.policy.manifest import Manifest, Setting
from isobooth_bridge.policy.settings import build_host_url, resolve_endpoints
from isobooth_bridge.policy.vendors import find_vendor

ANY_ENDPOINT = "*"
"""Approves every endpoint, for loading a plugin in order to review it."""


class SecretScope(BaseModel):
    """The `hosts` and `headers` that may receive the secret `key`."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    key: str
    hosts: tuple[str, ...]
    headers: tuple[str, ...]
    endpoints: tuple[str, ...] | None = None
    """The declared endpoints. None means the table on a known vendor host, and GET, HEAD and POST elsewhere."""
    auth: str | None = None
    """A phrase for how the host authenticates with the secret."""
    needs_reveal: bool = False

    def group_endpoints(self) -> dict[str, list[Endpoint]]:
        """Returns the endpoint patterns that are allowed on each of `hosts`."""
        if self.endpoints is None:
            return {host: list(_get_default_endpoints(host)) for host in self.hosts}
        return {host: [] for host in self.hosts} | _group_by_host(self.endpoints)


class Permissions(BaseModel):
    """The hosts that a plugin may connect to, and the scope of each secret."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    hosts: tuple[str, ...]
    """`<key>` denotes the origin in a provider's url setting `key`."""
    secrets: tuple[SecretScope, ...]
    endpoints: tuple[str, ...] = ()
    """Every endpoint that is allowed on a known vendor host or declared by a secret, as `METHOD host/path`."""
    extra_endpoints: tuple[str, ...] = ()
    """Those on known vendor hosts that the built-in table lacks. Loading the plugin needs their approval."""
    token_endpoints: tuple[str, ...] = ()
    """The URLs at which the host exchanges a secret for a token."""
    download_domains: tuple[str, ...] = ()

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> Self:
        """Returns the permissions that `manifest` requests."""
        secrets = tuple(_build_scope(manifest, secret) for secret in manifest.secrets)
        endpoints = {
            endpoint.format_for_host(host): (host, endpoint)
            for scope in secrets
            for host, host_endpoints in scope.group_endpoints().items()
            if scope.endpoints is not None or find_vendor(_get_host_name(host))
            for endpoint in host_endpoints
        }
        return cls(
            hosts=tuple(dict.fromkeys(host for _, host, _ in _expand_entries(manifest, manifest.host_entries))),
            secrets=secrets,
            endpoints=tuple(endpoints),
            extra_endpoints=tuple(
                text
                for text, (host, endpoint) in endpoints.items()
                if (vendor := find_vendor(host)) and not is_covered(endpoint, vendor.endpoints)
            ),
            token_endpoints=tuple(
                dict.fromkeys(url for secret in manifest.secrets for url in _list_token_urls(manifest, secret.auth))
            ),
            download_domains=tuple(dict.fromkeys(manifest.download_domains)),
        )

    @property
    def named_hosts(self) -> list[str]:
        """Includes the hosts of token endpoints and the download domains."""
        token_hosts = [parse_base_url(url).origin.host for url in self.token_endpoints if not url.startswith("<")]
        hosts = dict.fromkeys([*self.hosts, *token_hosts, *self.download_domains])
        return [host for host in hosts if not host.startswith("<")]

    def list_unapproved_endpoints(self, approved: Collection[str]) -> list[str]:
        """Returns the `extra_endpoints` that no pattern in `approved` covers. Raises ValueError for a bad pattern."""
        patterns: dict[str, list[Endpoint]] = {}
        for host, endpoint in (parse_endpoint(text) for text in approved if text != ANY_ENDPOINT):
            if not host:
                raise ValueError(f"{endpoint.format_for_host('')!r} must have a host before its path")
            patterns.setdefault(host, []).append(endpoint)
        return [
            endpoint.format_for_host(host)
            for host, endpoints in _group_by_host(() if ANY_ENDPOINT in approved else self.extra_endpoints).items()
            for endpoint in endpoints
            if not is_covered(endpoint, patterns.get(host, ()))
        ]

    def widenings(self, old: Permissions) -> list[str]:
        """Returns one sentence for each permission that `old` lacks."""
        changes = [f"It can now reach {host}." for host in self.hosts if host not in old.hosts]
        for template, values, old_values in (
            ("It can now download from hosts under {}.", self.download_domains, old.download_domains),
            ("It can now request tokens from {}.", self.token_endpoints, old.token_endpoints),
            ("It can now call {}, which is not a voice endpoint.", self.extra_endpoints, old.extra_endpoints),
        ):
            changes += [template.format(value) for value in values if value not in old_values]
        reported_endpoints = set(self.extra_endpoints) - set(old.extra_endpoints)
        old_secrets = {scope.key: scope for scope in old.secrets}
        for scope in self.secrets:
            if not (old_scope := old_secrets.get(scope.key)):
                changes.append(f"It asks for a new secret, {scope.key}.")
                old_scope = SecretScope(key=scope.key, hosts=(), headers=scope.headers)
            changes += _list_scope_widenings(scope, old_scope, reported_endpoints)
        return changes


def _list_scope_widenings(scope: SecretScope, old: SecretScope, reported_endpoints: set[str]) -> Iterator[str]:
    yield from (f"{scope.key} can now go to {host}." for host in scope.hosts if host not in old.hosts)
    yield from (f"{scope.key} can now go in the {name} header." for name in scope.headers if name not in old.headers)
    if scope.auth and scope.auth != old.auth:
        yield f"{scope.key} is now used {scope.auth}."
    if scope.needs_reveal and not old.needs_reveal:
        yield f"It now needs the real value of {scope.key}."
    if scope.endpoints == old.endpoints:
        return
    old_endpoints = old.group_endpoints()
    for host, endpoints in scope.group_endpoints().items():
        previous = old_endpoints.get(host, _get_default_endpoints(host))
        for endpoint in endpoints:
            if not is_covered(endpoint, previous) and endpoint.format_for_host(host) not in reported_endpoints:
                yield f"{scope.key} can now be used for {endpoint.format_for_host(host)}."


def _get_host_name(host: str) -> str:
    return host.partition(":")[0]


def _get_default_endpoints(host: str) -> tuple[Endpoint, ...]:
    return vendor.endpoints if (vendor := find_vendor(_get_host_name(host))) else DEFAULT_ENDPOINTS


def _group_by_host(texts: Iterable[str]) -> dict[str, list[Endpoint]]:
    endpoints: dict[str, list[Endpoint]] = {}
    for text in texts:
        method, _, location = text.partition(" ")
        path_index = location.index("/", len("http://") if location.startswith("http://") else 0)
        endpoints.setdefault(location[:path_index], []).append(Endpoint(method, location[path_index:]))
    return endpoints


def _build_scope(manifest: Manifest, secret: Setting) -> SecretScope:
    owner = manifest.find_auth_owner(secret) or secret
    locations = list(_expand_entries(manifest, manifest.get_egress_entries(secret)))
    endpoints = []
    for entry, host, url in locations if owner.endpoints else ():
        declared = manifest.get_declared_endpoints(secret, entry)
        allowed = resolve_endpoints(declared, entry, url) if url else declared
        endpoints += [endpoint.format_for_host(host) for endpoint in allowed or ()]
    return SecretScope(
        key=secret.key,
        hosts=tuple(dict.fromkeys(host for _, host, _ in locations)),
        headers=manifest.get_credential_headers(secret),
        endpoints=tuple(dict.fromkeys(endpoints)) if owner.endpoints else None,
        auth=_describe_auth(manifest, owner.auth),
        needs_reveal=secret.needs_reveal,
    )


def _describe_auth(manifest: Manifest, auth: AuthScheme | None) -> str | None:
    match auth:
        case QueryAuth():
            return f"as the query parameter {auth.name}"
        case AwsAuth():
            return f"for AWS signatures of the service {auth.service}"
        case GoogleAuth() | OAuth2Auth():
            description = f"for tokens from {' or '.join(_list_token_urls(manifest, auth))}"
            if isinstance(auth, OAuth2Auth) and auth.audience:
                description += f" for the audience {auth.audience}"
            return description + (f" with the scopes {' '.join(sorted(auth.scopes))}" if auth.scopes else "")
    return "for Basic authentication" if auth else None


def _list_token_urls(manifest: Manifest, auth: AuthScheme | None) -> list[str]:
    if not isinstance(auth, GoogleAuth | OAuth2Auth):
        return []
    if isinstance(auth.token_url, str):
        return [auth.token_url]
    default = _parse_default_url(manifest, auth.token_url)
    return [f"<{auth.token_url.setting}>", *([str(default.build_url(default.origin))] if default else [])]


def _parse_default_url(manifest: Manifest, reference: SettingReference) -> ParsedUrl | None:
    setting = manifest.get_setting(reference.setting)
    return parse_base_url(setting.default) if setting and setting.default else None


def _expand_entries(
    manifest: Manifest, entries: Iterable[str | SettingReference]
) -> Iterator[tuple[str | SettingReference, str, ParsedUrl | None]]:
    """Yields each entry with each host that it denotes, and that host's URL if the manifest determines it."""
    for entry in dict.fromkeys(entries):
        if isinstance(entry, str):
            yield from ((entry, host, build_host_url(host)) for host in manifest.expand_hosts(entry))
            continue
        yield entry, f"<{entry.setting}>", None
        if default := _parse_default_url(manifest, entry):
            # The plugin's author chose this origin, so its scheme and port need approval too.
            yield entry, str(default.origin).removeprefix("https://"), default
