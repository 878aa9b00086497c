"""The inputs of `isobooth check`, and the settings that it generates."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from isobooth.authoring.replies import MockResponse
from isobooth.errors import InvalidRequest
from isobooth_bridge.policy.auth_schemes import GoogleAuth, OAuth2Auth, list_references
from isobooth_bridge.policy.egress import parse_base_url
from isobooth_bridge.policy.manifest import Manifest, Setting

_KEY = "isobooth-check-key"


@dataclass(frozen=True, kw_only=True)
class CheckInputs:
    """The inputs of the checks. A key absent from `settings` gets its default or a generated value."""

    settings: Mapping[str, str] = field(default_factory=dict)
    voice: str | None = None
    model: str | None = None
    replies: Sequence[MockResponse] = ()
    reveal: Sequence[str] = ()


def build_settings(manifest: Manifest, input_settings: Mapping[str, str], origin: str) -> dict[str, str]:
    """Returns `input_settings` with a value for every setting that needs one, and each URL moved to `origin`."""
    values = dict(input_settings)
    auth_keys = {key for secret in manifest.secrets for key in list_references(secret.auth).values()}
    for setting in manifest.settings:
        if setting.type == "url":
            default_url = setting.default or origin + ("/token" if setting.key in auth_keys else "")
            try:
                values[setting.key] = origin + parse_base_url(values.get(setting.key) or default_url).path
            except ValueError as error:
                raise InvalidRequest(f"the setting {setting.key} {error}") from None
            continue
        needs_value = setting.required or setting.type == "secret" or setting.key in auth_keys
        if needs_value and setting.key not in values and setting.default is None:
            values[setting.key] = _generate_value(setting)
    return values


def list_token_paths(manifest: Manifest, settings: Mapping[str, str]) -> set[str]:
    """Returns the path of each token endpoint of a provider with `settings`."""
    urls = [secret.auth.token_url for secret in manifest.secrets if isinstance(secret.auth, GoogleAuth | OAuth2Auth)]
    return {parse_base_url(url if isinstance(url, str) else settings[url.setting]).path for url in urls}


def _generate_value(setting: Setting) -> str:
    match setting.type:
        case "secret":
            return _generate_key_file() if isinstance(setting.auth, GoogleAuth) else _KEY
        case "select":
            return setting.options[0].value
        case "boolean":
            return "false"
        case "number":
            number = setting.min if setting.min is not None else min(1, 1 if setting.max is None else setting.max)
            return str(math.ceil(number) if setting.integer else number)
        case _:
            return "check"


def _generate_key_file() -> str:
    """Returns the key file of a service account that does not exist."""
    from cryptography.hazmat.primitives.asymmetric import rsa
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key = rsa.generate_private_key(65537, 2048).private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return json.dumps({"type": "service_account", "client_email": "check@check.invalid", "private_key": key.decode()})
