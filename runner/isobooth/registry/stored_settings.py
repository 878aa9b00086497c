"""A provider's stored settings, and the rules for which values a change or an upgrade retains."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Row

from isobooth.errors import InvalidRequest
from isobooth.registry.records import KeyChoice
from isobooth_bridge.policy.egress import ParsedUrl, parse_base_url, parse_origin
from isobooth_bridge.policy.manifest import Manifest
from isobooth_bridge.policy.settings import InvalidSettingsError, SettingValue, check_settings

# Validated instead of a stored key, so that listing providers decrypts nothing.
_DUMMY_SECRET = "dummy-value-of-a-stored-key"
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class StoredSettings:
    """Encrypted keys are stored separately from other values, so no manifest can convert one into the other."""

    settings: dict[str, str] = field(default_factory=dict)
    """Includes the defaults, so that an upgrade that changes a default does not affect the provider."""
    sealed_keys: dict[str, str] = field(default_factory=dict)
    private_origins: list[str] = field(default_factory=list)

    @classmethod
    def from_row(cls, row: Row[*tuple[Any, ...]]) -> StoredSettings:
        """Reads the settings from a `row` of the providers table."""
        return cls(row.settings, row.sealed_keys, row.private_origins)

    def get_validation_error(self, manifest: Manifest) -> str | None:
        """Returns why these settings are invalid for `manifest`, or None if they are valid."""
        try:
            check_settings(
                manifest, self.settings | dict.fromkeys(self.sealed_keys, _DUMMY_SECRET), self.private_origins
            )
        except InvalidSettingsError as error:
            return str(error)
        return None

    def apply_changes(
        self,
        manifest: Manifest,
        changes: Mapping[str, SettingValue | None],
        private_origins: Sequence[str],
        encrypt_secret: Callable[[str, str], str],
    ) -> StoredSettings:
        """Returns a copy with `changes` (None unsets) and `private_origins`, or raises `InvalidRequest`. If a URL
        changes, only the keys in `changes` remain. `encrypt_secret` takes a setting's key and value.
        """
        dummy_secrets = {secret.key: _DUMMY_SECRET for secret in manifest.secrets}
        origins = [*self.private_origins, *private_origins]
        try:
            checked = check_settings(manifest, {**dummy_secrets, **self.settings, **changes}, origins)
        except InvalidSettingsError as error:
            raise InvalidRequest(str(error)) from None
        if invalid_keys := [key for key, value in checked.values.items() if _SURROGATE.search(value)]:
            raise InvalidRequest(f"the setting {invalid_keys[0]} is not valid Unicode text")
        urls = _parse_url_settings(manifest, checked.values)
        for index, origin in enumerate(private_origins):
            if not _filter_used_origins([origin], urls):
                raise InvalidRequest(f"private_origins[{index}] is not the origin of one of the url settings")
        retained = self.sealed_keys if urls == _parse_url_settings(manifest, self.settings) else {}
        new_secrets = {
            secret.key: secret.value.get_secret_value() for secret in checked.secrets if secret.key in changes
        }
        return StoredSettings(
            dict(checked.values),
            {key: ciphertext for key, ciphertext in retained.items() if key not in changes}
            | {key: encrypt_secret(key, value) for key, value in new_secrets.items()},
            _filter_used_origins(origins, urls),
        )

    def apply_upgrade(self, old: Manifest, new: Manifest, keys: KeyChoice | None = None) -> StoredSettings:
        """Returns a copy without the values that `new` removes or retypes. With no choice of `keys`, the other keys are
        cleared if it adds a URL.
        """
        retained = {
            setting.key
            for setting in new.settings
            if (previous := old.get_setting(setting.key)) and previous.type == setting.type
        }
        defaults = {setting.key: setting.default for setting in new.settings if setting.default}
        settings = defaults | {key: value for key, value in self.settings.items() if key in retained}
        urls = _parse_url_settings(new, settings)
        redirected = urls.items() - _parse_url_settings(old, self.settings).items()
        keeps_keys = keys == "keep" if keys else not redirected
        return StoredSettings(
            settings,
            {key: ciphertext for key, ciphertext in self.sealed_keys.items() if key in retained and keeps_keys},
            _filter_used_origins(self.private_origins, urls),
        )


def _parse_url_settings(manifest: Manifest, settings: Mapping[str, str]) -> dict[str, ParsedUrl]:
    keys = (setting.key for setting in manifest.settings if setting.type == "url")
    return {key: parse_base_url(settings[key]) for key in keys if key in settings}


def _filter_used_origins(origins: Iterable[str], urls: Mapping[str, ParsedUrl]) -> list[str]:
    """Returns the `origins` that `urls` use: the operator's permission expires when an origin is no longer used."""
    return sorted(map(str, set(map(parse_origin, origins)) & {url.origin for url in urls.values()}))
