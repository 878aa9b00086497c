"""Validates one account's settings against a manifest, and derives the allowed origins and each secret's scope."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from pydantic import SecretStr

from isobooth_bridge.policy.auth_schemes import AuthScheme, GoogleAuth, OAuth2Auth, SettingReference, list_references
from isobooth_bridge.policy.egress import (
    EgressPolicy,
    Origin,
    ParsedUrl,
    is_public_origin,
    parse_base_url,
    parse_origin,
    parse_pasted_url,
)
from isobooth_bridge.policy.endpoints import Endpoint, is_covered
from isobooth_bridge.policy.manifest import SELECT_VARIABLE, Manifest, Setting, format_scalar, substitute_option
from isobooth_bridge.policy.vendors import find_vendor

MAX_VALUE_LENGTH = 8192
# Whitespace and invisible characters that surround a pasted value or a file's contents.
_PADDING = " \t\r\n\u00a0\u200b\ufeff"
_LINE_WHITESPACE = re.compile(r"[\t\r\n]")

type SettingValue = str | float | bool


class InvalidSettingsError(ValueError):
    """Its message names the setting and never holds a secret's value."""


@dataclass(frozen=True)
class Secret:
    """The `value` of the secret setting `key`, and its scope."""

    key: str
    value: SecretStr
    origins: Mapping[Origin, tuple[Endpoint, ...] | None]
    """The endpoints on each origin that may receive it. None allows every path with GET, HEAD and POST."""
    headers: tuple[str, ...]
    auth: AuthScheme | None
    token_url: ParsedUrl | None
    needs_reveal: bool


@dataclass(eq=False)
class SocketOwner:
    """The identity of one provider. Its prewarmed WebSockets serve no other, and end when it is dropped or closed."""

    is_closed: Callable[[], bool] = lambda: False


@dataclass(frozen=True)
class Settings:
    """One provider's validated settings and egress policy."""

    values: Mapping[str, str]
    """Every setting that has a value and is not a secret, in its stored form."""
    plugin_values: Mapping[str, SettingValue]
    """The same, with numbers and booleans parsed."""
    secrets: tuple[Secret, ...]
    egress: EgressPolicy
    auth_state: dict[str, object] = field(default_factory=dict, repr=False, compare=False)
    """The token cache of each secret. It lives as long as this provider, and serves no other."""
    socket_owner: SocketOwner = field(default_factory=SocketOwner, repr=False, compare=False)

    def list_primary_origins(self) -> list[Origin]:
        """Returns the allowed origins that take a secret, or all of them if none does."""
        return sorted({origin for secret in self.secrets for origin in secret.origins} or self.egress.allowed)

    def get_value(self, source: str | SettingReference | None) -> str:
        """Returns the literal `source`, or the value of the setting that it names. It is empty if that is unset."""
        if not isinstance(source, SettingReference):
            return source or ""
        secret = next((secret for secret in self.secrets if secret.key == source.setting), None)
        return secret.value.get_secret_value() if secret else self.values.get(source.setting, "")


def check_settings(
    manifest: Manifest, raw_values: Mapping[str, SettingValue | None], private_origins: Iterable[str] = ()
) -> Settings:
    """Validates `raw_values` against `manifest`, and raises InvalidSettingsError. `private_origins` lists the origins
    that a `url` setting may use with a private address or plain HTTP.
    """
    if not isinstance(raw_values, Mapping):
        raise InvalidSettingsError(f"settings must be a mapping of keys to strings, not {type(raw_values).__name__}")
    keys = [setting.key for setting in manifest.settings]
    for key in raw_values:
        if key not in keys:
            # A long key may be a secret passed as the key by mistake.
            name = repr(key) if len(str(key)) <= 20 else "with that key"
            raise InvalidSettingsError(f"there is no setting {name}; this plugin has {', '.join(keys) or 'none'}")
    private = _parse_private_origins(private_origins)
    values: dict[str, str] = {}
    plugin_values: dict[str, SettingValue] = {}
    for setting in manifest.settings:
        if setting.type != "secret" and (text := _read_value(setting, raw_values.get(setting.key))):
            plugin_values[setting.key] = _parse_value(setting, text, private)
            values[setting.key] = format_scalar(plugin_values[setting.key])
    for entry in manifest.host_entries:
        if isinstance(entry, SettingReference) and entry.setting in values:
            _parse_reachable_url(entry.setting, values, private)
    secret_values = {
        setting.key: SecretStr(text)
        for setting in manifest.secrets
        if (text := _read_value(setting, raw_values.get(setting.key)))
    }
    secrets = tuple(
        _build_secret(manifest, setting, secret_values, values, private)
        for setting in manifest.secrets
        if setting.key in secret_values
    )
    allowed = frozenset(url.origin for _, url in _resolve_entries(manifest.host_entries, values))
    return Settings(values, plugin_values, secrets, EgressPolicy(allowed, private, manifest.download_domains))


def resolve_endpoints(
    declared: list[Endpoint] | None, entry: str | SettingReference, url: ParsedUrl
) -> tuple[Endpoint, ...] | None:
    """Returns the endpoints allowed at `url`, the value of the egress `entry`, for a secret's `declared` ones."""
    vendor = find_vendor(url.origin.host)
    if declared is None:
        return vendor.endpoints if vendor else None
    if isinstance(entry, str):
        return tuple(declared)
    if "*" not in (base_path := url.path.rstrip("/")):
        declared = [*declared, *(Endpoint(method, base_path + path) for method, path in declared)]
    if vendor:
        # An approval names a host, so a url setting never reaches beyond the table.
        declared = [
            *(endpoint for endpoint in declared if is_covered(endpoint, vendor.endpoints)),
            *(endpoint for endpoint in vendor.endpoints if is_covered(endpoint, declared)),
        ]
    return tuple(dict.fromkeys(declared))


def _read_value(setting: Setting, raw_value: object) -> str:
    name = f"the setting {setting.key}"
    if setting.type in ("number", "boolean"):
        raw_value = format_scalar(raw_value)
    if not isinstance(raw_value, str | None):
        expected_type = setting.type if setting.type in ("number", "boolean") else "string"
        raise InvalidSettingsError(f"{name} must be a {expected_type}, not {type(raw_value).__name__}")
    value = (raw_value or "").strip(_PADDING) or setting.default or ""
    if not value and setting.required:
        raise InvalidSettingsError(f"{name} is required, and is {'missing' if raw_value is None else 'empty'}")
    if len(value) > MAX_VALUE_LENGTH:
        raise InvalidSettingsError(f"{name} exceeds {MAX_VALUE_LENGTH:,} characters")
    return value


def _parse_value(setting: Setting, text: str, private: frozenset[Origin]) -> SettingValue:
    try:
        if setting.type == "select" and all(option.value != text for option in setting.options):
            raise ValueError(f"must be one of {', '.join(option.value for option in setting.options)}")
        if setting.type != "url":
            return setting.parse_scalar(text) if setting.type in ("number", "boolean") else text
        origin, path, query, _ = parse_pasted_url(text)
    except ValueError as error:
        raise InvalidSettingsError(f"the setting {setting.key} {error}") from None
    if "://" not in text and origin not in private and origin._replace(scheme="http") in private:
        origin = origin._replace(scheme="http")
    return f"{origin}{path.rstrip('/')}" + (f"?{query}" if query else "")


def _parse_reachable_url(key: str, values: Mapping[str, str], private: frozenset[Origin]) -> ParsedUrl:
    url = parse_base_url(values[key])
    if url.origin not in private and not is_public_origin(url.origin):
        raise InvalidSettingsError(
            f"the setting {key} has the origin {url.origin}, which is private or plain HTTP; "
            "the operator can allow it with private_origins (--private-origin)"
        )
    return url


def _build_secret(
    manifest: Manifest,
    setting: Setting,
    secret_values: Mapping[str, SecretStr],
    values: Mapping[str, str],
    private: frozenset[Origin],
) -> Secret:
    headers, auth = manifest.get_credential_headers(setting), setting.auth
    if headers or manifest.find_auth_owner(setting):
        if not re.fullmatch("[ -~]+", secret_values[setting.key].get_secret_value()):
            raise InvalidSettingsError(
                f"the setting {setting.key} contains a line break or another character that is not printable ASCII"
            )
    elif not _LINE_WHITESPACE.sub("", secret_values[setting.key].get_secret_value()).isprintable():
        raise InvalidSettingsError(f"the setting {setting.key} contains a character that is not printable")
    for name, key in list_references(auth).items():
        if name != "session_token" and key not in values and key not in secret_values:
            raise InvalidSettingsError(f"the setting {key} is required when {setting.key} is set")
        if not values.get(key, "").isprintable():
            raise InvalidSettingsError(f"the setting {key} contains a character that is not printable")
    token_url = None
    if isinstance(auth, GoogleAuth | OAuth2Auth):
        if isinstance(auth.token_url, str):
            token_url = parse_base_url(auth.token_url)
        elif find_vendor((token_url := _parse_reachable_url(auth.token_url.setting, values, private)).origin.host):
            raise InvalidSettingsError(
                f"the setting {auth.token_url.setting} has a known vendor's API host, not a token endpoint"
            )
    origins: dict[Origin, tuple[Endpoint, ...] | None] = {}
    for entry, url in _resolve_entries(manifest.get_egress_entries(setting), values):
        endpoints = resolve_endpoints(manifest.get_declared_endpoints(setting, entry), entry, url)
        origins[url.origin] = None if endpoints is None else (origins.get(url.origin) or ()) + endpoints
    return Secret(setting.key, secret_values[setting.key], origins, headers, auth, token_url, setting.needs_reveal)


def _parse_private_origins(origins: Iterable[str]) -> frozenset[Origin]:
    try:
        return frozenset(map(parse_origin, [origins] if isinstance(origins, str) else origins))
    except ValueError as error:
        raise InvalidSettingsError(f"a private origin {error}") from None


def build_host_url(host: str) -> ParsedUrl:
    """Returns the root URL of the egress host `host`."""
    return ParsedUrl(Origin("https", host, 443), "/", "", False)


def _resolve_entries(
    entries: Iterable[str | SettingReference], values: Mapping[str, str]
) -> Iterator[tuple[str | SettingReference, ParsedUrl]]:
    for entry in entries:
        if isinstance(entry, SettingReference):
            if entry.setting in values:
                yield entry, parse_base_url(values[entry.setting])
        elif not (variable := SELECT_VARIABLE.search(entry)):
            yield entry, build_host_url(entry)
        elif variable[1] in values:
            yield entry, build_host_url(substitute_option(entry, values[variable[1]]))
