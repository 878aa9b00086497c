"""The manifest, as plugin.d.ts declares it."""

import math
import re
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator

from isobooth_bridge.errors import EgressDeniedError
from isobooth_bridge.policy.auth_schemes import SETTING_KEY, AuthScheme, SettingReference, list_references
from isobooth_bridge.policy.egress import parse_base_url, parse_host_rule
from isobooth_bridge.policy.endpoints import Endpoint, parse_endpoint
from isobooth_bridge.policy.headers import CREDENTIAL_HEADERS, check_header_name
from isobooth_bridge.schemas import ClosedSchema, Items

MAX_HOSTS = 512
MAX_ENDPOINTS = 1024
SELECT_VARIABLE = re.compile(rf"\{{({SETTING_KEY})\}}")

Title = Annotated[str, Field(min_length=1, max_length=200)]
Description = Annotated[str, Field(max_length=2000)]
MaxTextLength = Annotated[int, Field(ge=1)]
SampleRate = Annotated[int, Field(ge=8000, le=48000)]
Feature = Literal["speed", "instructions", "prompt", "keywords", "diarize", "wordTimestamps"]


# The setting types that each field of `auth` may refer to, if they are not text and select.
_REFERENCE_TYPES = {"token_url": ("url",), "access_key_id": ("text", "secret"), "session_token": ("secret",)}


class DownloadRule(ClosedSchema):
    """Egress to URLs under the domain `downloads_under` that an allowed host has returned."""

    downloads_under: str


def substitute_option(entry: str, option: str) -> str:
    """Returns the host of `entry` with `option` in its `{setting}` variable. Raises ValueError if it is invalid."""
    return parse_host_rule(SELECT_VARIABLE.sub(lambda _: option, entry, count=1))


def _validate_egress_entry(entry: Any) -> str | SettingReference | DownloadRule:
    if isinstance(entry, dict) and list(entry) == ["downloadsUnder"] and isinstance(entry["downloadsUnder"], str):
        return DownloadRule.model_validate({"downloadsUnder": parse_host_rule(entry["downloadsUnder"][:300])})
    if isinstance(entry, dict) and list(entry) == ["setting"] and re.fullmatch(SETTING_KEY, str(entry["setting"])):
        return SettingReference(setting=str(entry["setting"]))
    if not isinstance(entry, str) or len(entry) > 300:
        raise ValueError('must be a host name, {setting: "key"} or {downloadsUnder: "domain"}')
    return entry if SELECT_VARIABLE.search(entry) else parse_host_rule(entry)


def _validate_secret_header(name: str) -> str:
    try:
        return check_header_name(name)
    except EgressDeniedError as error:
        raise ValueError(str(error)) from None


def _reject_permissions(permissions: Any) -> list[str]:
    if permissions not in (None, [], {}):
        raise ValueError("must be absent or empty: a provider plugin may not act as an agent")
    return []


EgressEntry = Annotated[
    Any, PlainValidator(_validate_egress_entry, json_schema_input_type=str | SettingReference | DownloadRule)
]


def _validate_endpoint(text: str) -> str:
    parse_endpoint(text)
    return text


def format_scalar(value: Any) -> Any:
    """Returns a boolean or number `value` as the string that is stored for it, and any other value unchanged."""
    if isinstance(value, bool):
        return str(value).lower()
    return repr(value).removesuffix(".0") if isinstance(value, int | float) else value


DeclaredEndpoint = Annotated[str, Field(max_length=500), AfterValidator(_validate_endpoint)]


class SelectOption(ClosedSchema):
    """One choice of a `select` setting."""

    value: Title
    label: Title | None = None


OptionOrValue = Annotated[
    SelectOption, BeforeValidator(lambda value: {"value": value} if isinstance(value, str) else value)
]


class Setting(ClosedSchema):
    """The declaration of a value that each provider supplies."""

    key: Annotated[str, Field(pattern=f"^{SETTING_KEY}$")]
    type: Literal["secret", "text", "select", "url", "number", "boolean"]
    title: Title | None = None
    description: Description | None = None
    required: bool = False
    default: Description | None = None
    """A number or boolean in its stored form."""
    min: float | None = None
    max: float | None = None
    integer: bool = False
    options: Annotated[Items[OptionOrValue], Field(max_length=MAX_HOSTS)] = []
    hosts: Annotated[Items[EgressEntry], Field(max_length=MAX_HOSTS)] | None = None
    headers: Annotated[Items[Annotated[str, AfterValidator(_validate_secret_header)]], Field(max_length=16)] | None = (
        None
    )
    endpoints: Annotated[Items[DeclaredEndpoint], Field(min_length=1, max_length=64)] | None = None
    auth: Annotated[AuthScheme, Field(discriminator="type")] | None = None
    needs_reveal: bool = False

    def parse_scalar(self, text: str) -> float | bool:
        """Returns `text` as the value of this number or boolean setting. Raises ValueError."""
        if self.type == "boolean":
            if text.lower() not in ("true", "false"):
                raise ValueError(f"must be true or false, not {text[:20]!r}")
            return text.lower() == "true"
        number = math.nan
        with suppress(ValueError):
            number = float(text)
        if not math.isfinite(number) or (self.integer and not number.is_integer()):
            raise ValueError(f"must be {'an integer' if self.integer else 'a number'}, not {text[:20]!r}")
        if self.min is not None and number < self.min:
            raise ValueError(f"must be at least {self.min:g}, not {number:g}")
        if self.max is not None and number > self.max:
            raise ValueError(f"must be at most {self.max:g}, not {number:g}")
        return number

    @model_validator(mode="before")
    @classmethod
    def _format_default(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and fields.get("type") in ("number", "boolean") and "default" in fields:
            return {**fields, "default": format_scalar(fields["default"])}
        return fields

    @model_validator(mode="after")
    def _validate_type_fields(self) -> Self:
        if self.type != "secret" and (self.hosts is not None or self.headers is not None):
            raise ValueError(f"hosts and headers require type 'secret', not {self.type!r}")
        if self.type != "secret" and (self.endpoints or self.auth or self.needs_reveal):
            raise ValueError(f"endpoints, auth and needsReveal require type 'secret', not {self.type!r}")
        if self.type != "number" and (self.min is not None or self.max is not None or self.integer):
            raise ValueError(f"min, max and integer require type 'number', not {self.type!r}")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min {self.min:g} is above max {self.max:g}")
        if (self.type == "select") != bool(self.options):
            raise ValueError(f"options is required for type 'select' and invalid otherwise (type={self.type!r})")
        if self.default is None:
            return self
        if self.type == "secret":
            raise ValueError("a secret can't have a default")
        if self.type == "select" and all(option.value != self.default for option in self.options):
            raise ValueError(f"default {self.default[:80]!r} must be one of the options")
        if self.type in ("url", "number", "boolean"):
            try:
                (parse_base_url if self.type == "url" else self.parse_scalar)(self.default)
            except ValueError as error:
                raise ValueError(f"default {error}") from None
        return self


class ModelProvider(ClosedSchema):
    """The plugin's identity and input constraints."""

    kind_id: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$")]
    display_name: Title
    max_text_length: MaxTextLength | None = None
    max_text_bytes: Annotated[int, Field(ge=4)] | None = None
    max_clip_seconds: Annotated[float, Field(ge=1)] | None = None
    max_clip_bytes: Annotated[int, Field(ge=1)] | None = None
    clip_sample_rate: SampleRate | None = None
    stream_sample_rate: SampleRate | None = None
    features: Annotated[Items[Feature], Field(max_length=16)] = []
    speed_range: Annotated[Items[Annotated[float, Field(gt=0)]], Field(min_length=2, max_length=2)] | None = None


class Manifest(ClosedSchema):
    """A plugin's declared identity, egress and settings."""

    name: Title | None = None
    version: Title | None = None
    description: Description | None = None
    egress: Annotated[Items[EgressEntry], Field(max_length=MAX_HOSTS)] = []
    model_provider: ModelProvider
    settings: Annotated[Items[Setting], Field(max_length=32)] = []
    permissions: Annotated[list[str], BeforeValidator(_reject_permissions)] = []

    @property
    def secrets(self) -> list[Setting]:
        return [setting for setting in self.settings if setting.type == "secret"]

    @property
    def host_entries(self) -> list[str | SettingReference]:
        return [entry for entry in self.egress if not isinstance(entry, DownloadRule)]

    @property
    def download_domains(self) -> tuple[str, ...]:
        return tuple(entry.downloads_under for entry in self.egress if isinstance(entry, DownloadRule))

    def get_setting(self, key: str) -> Setting | None:
        """Returns the setting named `key`, or None."""
        return next((setting for setting in self.settings if setting.key == key), None)

    def get_egress_entries(self, secret: Setting) -> list[str | SettingReference]:
        """Returns the egress entries that may receive `secret`."""
        if owner := self.find_auth_owner(secret):
            secret = owner
        return self.host_entries if secret.hosts is None else secret.hosts

    def find_auth_owner(self, secret: Setting) -> Setting | None:
        """Returns the secret whose `auth` refers to `secret`, or None."""
        return next((owner for owner in self.secrets if secret.key in list_references(owner.auth).values()), None)

    def get_credential_headers(self, secret: Setting) -> tuple[str, ...]:
        """Returns the headers in which the plugin may put the placeholder of `secret`."""
        if secret.headers is not None:
            return tuple(secret.headers)
        return () if secret.auth or self.find_auth_owner(secret) else CREDENTIAL_HEADERS

    def get_declared_endpoints(self, secret: Setting, entry: str | SettingReference) -> list[Endpoint] | None:
        """Returns the `endpoints` of `secret` that apply to the egress `entry`, or None if it declares none."""
        if (declared := (self.find_auth_owner(secret) or secret).endpoints) is None:
            return None
        return [endpoint for host, endpoint in map(parse_endpoint, declared) if host in ("", entry)]

    def expand_hosts(self, entry: str) -> list[str]:
        """Returns each host that `entry` expands to. Raises ValueError if its variable is not a `select` setting."""
        variable = SELECT_VARIABLE.search(entry)
        if not variable:
            return [entry]
        select = self.get_setting(variable[1])
        if not select or select.type != "select":
            raise ValueError(f"egress names {variable[0]}, which is not a select setting")
        return [substitute_option(entry, option.value) for option in select.options]

    @model_validator(mode="after")
    def _validate_references(self) -> Self:
        keys = [setting.key for setting in self.settings]
        if duplicate_key := next((key for key in keys if keys.count(key) > 1), None):
            raise ValueError(f"settings has the duplicate key {duplicate_key}")
        host_count = 0
        for entry in self.host_entries:
            if isinstance(entry, str):
                host_count += len(self.expand_hosts(entry))
            elif not (url := self.get_setting(entry.setting)) or url.type != "url":
                raise ValueError(f"egress names the setting {entry.setting}, which is not a url setting")
            if host_count > MAX_HOSTS:
                raise ValueError(f"egress expands to more than {MAX_HOSTS} hosts")
        endpoint_count = 0
        for secret in self.secrets:
            entries = self.get_egress_entries(secret)
            if not set(entries) <= set(self.host_entries) or len(entries) > len(self.egress):
                raise ValueError(f"the hosts of the setting {secret.key} must each be an entry of egress")
            self._validate_auth_references(secret)
            for host, _ in map(parse_endpoint, secret.endpoints or ()):
                if host and host not in entries:
                    raise ValueError(f"the endpoints of the setting {secret.key} name {host}, which is not its host")
                for entry in [host] if host else entries:
                    endpoint_count += len(self.expand_hosts(entry)) if isinstance(entry, str) else 1
                if endpoint_count > MAX_ENDPOINTS:
                    raise ValueError(f"endpoints expand to more than {MAX_ENDPOINTS:,} pairs of host and path")
        return self

    def _validate_auth_references(self, secret: Setting) -> None:
        for name, key in list_references(secret.auth).items():
            types = _REFERENCE_TYPES.get(name, ("text", "select"))
            if not (setting := self.get_setting(key)) or setting.type not in types:
                raise ValueError(f"the auth of {secret.key} names {key}, which is not a {' or '.join(types)} setting")
            # Such a secret has the scope of the one that refers to it.
            has_own_scope = setting.auth or setting.endpoints or setting.hosts is not None
            if setting.type == "secret" and (has_own_scope or self.find_auth_owner(setting) is not secret):
                raise ValueError(
                    f"the auth of {secret.key} names {key}, which must have no auth, hosts or endpoints, "
                    "and must not be named by another auth"
                )
