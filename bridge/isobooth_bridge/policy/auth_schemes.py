"""The `auth` field of a secret setting: how the host authenticates requests with that secret."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from isobooth_bridge.policy.egress import parse_base_url, parse_host_rule
from isobooth_bridge.policy.vendors import find_vendor
from isobooth_bridge.schemas import ClosedSchema, Items

SETTING_KEY = r"[A-Za-z][A-Za-z0-9_-]{0,63}"
GOOGLE_TOKEN_URL = "https://oauth2.googleapis.com/token"


class SettingReference(ClosedSchema):
    """The value of the provider's setting `setting`. In `egress`, the origin of a `url` setting."""

    setting: Annotated[str, Field(pattern=f"^{SETTING_KEY}$")]


def _validate_parameter_name(name: str) -> str:
    # With a name such as `text`, the vendor would speak the key.
    if not re.search(r"key|token|secret|auth|password|^code$", name, re.IGNORECASE):
        raise ValueError(f"{name!r} must be the name of a credential parameter, such as api_key or token")
    return name


def _validate_token_url(url: str | SettingReference) -> str | SettingReference:
    if isinstance(url, SettingReference):
        return url
    target = parse_base_url(url)
    if (target.origin.scheme, target.origin.port) != ("https", 443):
        raise ValueError("must be an https URL on the default port; use a url setting for any other")
    if find_vendor(parse_host_rule(target.origin.host)):
        raise ValueError(f"{target.origin.host} is a known vendor's API host, not a token endpoint")
    return str(target.build_url(target.origin))


Text = Annotated[str, Field(min_length=1, max_length=500)]
Scopes = Annotated[Items[Annotated[str, Field(pattern=r"^[!-~]{1,200}$")]], Field(max_length=16)]


class BasicAuth(ClosedSchema):
    """The secret is the password. Without `username`, it is the username and the password is empty."""

    type: Literal["basic"]
    username: Text | SettingReference | None = None


class QueryAuth(ClosedSchema):
    """The secret is the value of the query parameter `name`."""

    type: Literal["query"]
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,64}$"), AfterValidator(_validate_parameter_name)]


class AwsAuth(ClosedSchema):
    """The secret is an AWS secret access key."""

    type: Literal["awsSigV4"]
    service: Annotated[str, Field(pattern=r"^[a-z0-9-]{1,64}$")]
    region: Text | SettingReference
    access_key_id: SettingReference
    session_token: SettingReference | None = None


class GoogleAuth(ClosedSchema):
    """The secret is the JSON key file of a Google service account."""

    type: Literal["googleServiceAccount"]
    scopes: Annotated[Scopes, Field(min_length=1)]

    @property
    def token_url(self) -> str:
        """Fixed: the key file's own `token_uri` is not a reviewed permission."""
        return GOOGLE_TOKEN_URL


class OAuth2Auth(ClosedSchema):
    """The secret is exchanged at `token_url` for a bearer token."""

    type: Literal["oauth2"]
    token_url: Annotated[Text | SettingReference, AfterValidator(_validate_token_url)]
    client_id: Text | SettingReference | None = None
    scopes: Scopes = []  # noqa: RUF012 (pydantic copies defaults)
    audience: Text | None = None
    grant_type: Text = "client_credentials"
    secret_field: Literal["client_secret", "refresh_token", "apikey", "api_key"] = "client_secret"
    client_authentication: Literal["body", "basic"] = "body"


type AuthScheme = BasicAuth | QueryAuth | AwsAuth | GoogleAuth | OAuth2Auth


def list_references(auth: AuthScheme | None) -> dict[str, str]:
    """Returns the key of the setting that each field of `auth` refers to, by field name."""
    return {name: value.setting for name, value in auth or () if isinstance(value, SettingReference)}
