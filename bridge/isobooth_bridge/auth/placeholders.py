"""A plugin holds a placeholder for each secret. The secret is substituted only when a request is sent."""

import base64
import os
import re
from collections.abc import Collection, Mapping

from isobooth_bridge.errors import EgressDeniedError
from isobooth_bridge.policy.egress import Origin
from isobooth_bridge.policy.settings import Secret
from isobooth_bridge.time_slicing import WINDOW_BYTES, TimeSlice

_BASE64_TOKEN = re.compile(r"[A-Za-z0-9+/]{44,}")


class Placeholders:
    """The placeholders for `secrets`. They are random for each call, so caller input cannot contain one."""

    def __init__(self, secrets: tuple[Secret, ...]) -> None:
        self._prefix = f"secret_{os.urandom(12).hex()}_"
        self._secrets = {f"{self._prefix}{index:02}": secret for index, secret in enumerate(secrets)}
        self._revealed: list[Secret] = []
        self.used_keys: set[str] = set()

    def get_plugin_values(self, reveal: Collection[str]) -> dict[str, str]:
        """Returns the `getSecret` result for each key: the secret if the key is in `reveal`, else its placeholder."""
        self._revealed = [secret for secret in self._secrets.values() if secret.key in reveal]
        return {
            secret.key: secret.value.get_secret_value() if secret.key in reveal else placeholder
            for placeholder, secret in self._secrets.items()
        }

    def contains_placeholder(self, text: str) -> bool:
        """Returns whether `text` contains a placeholder of this call."""
        return self._prefix in text

    def reject_placeholder(self, location: str, content: str | bytes) -> None:
        """Raises EgressDeniedError, naming `location`, if `content` contains a placeholder."""
        if self._secrets and (
            self._prefix in content if isinstance(content, str) else self._prefix.encode() in content
        ):
            raise EgressDeniedError(
                f"a secret can't go in {location}; send it in a credential header, declare auth on its setting, "
                "or ask the operator to load the plugin with reveal"
            )

    async def reject_placeholder_in_bytes(self, location: str, data: bytes) -> None:
        """Like `reject_placeholder`, for `data` of any size."""
        time_slice = TimeSlice()
        for start in range(0, len(data), WINDOW_BYTES):
            await time_slice.yield_if_expired()
            self.reject_placeholder(location, data[start : start + WINDOW_BYTES + len(self._prefix)])

    def substitute_secrets(self, headers: Mapping[str, str], origin: Origin) -> tuple[dict[str, str], list[Secret]]:
        """Returns `headers` with secrets substituted, and the secrets that the request may carry: the substituted ones,
        and those for `origin` that are revealed or have `auth`. Raises EgressDeniedError if a placeholder is repeated
        or modified, or its secret is not allowed in that header or for `origin`.
        """
        carried = [
            secret
            for secret in self._secrets.values()
            if (secret.auth or secret in self._revealed) and origin in secret.origins
        ]
        substituted = dict(headers)
        for name, value in headers.items():
            self.reject_placeholder("a header name", name)
            for placeholder, secret in self._secrets.items():
                if placeholder not in value:
                    continue
                if not secret.headers:
                    advice = "the host applies its auth, so omit the header" if secret.auth else "it lists no headers"
                    raise EgressDeniedError(f"the secret {secret.key} can't go in the {name} header: {advice}")
                if name not in secret.headers:
                    raise EgressDeniedError(
                        f"the secret {secret.key} can't go in the {name} header; "
                        f"use one of {', '.join(secret.headers)}, or list it in the setting's headers"
                    )
                if origin not in secret.origins:
                    raise EgressDeniedError(
                        f"the secret {secret.key} can't be sent to {origin.host}; list it in the setting's hosts"
                    )
                substituted[name] = substituted[name].replace(placeholder, secret.value.get_secret_value(), 1)
                self.used_keys.add(secret.key)
                carried.append(secret)
            if self._prefix in substituted[name]:
                raise EgressDeniedError(
                    f"the {name} header contains a repeated or modified secret placeholder; send it once, unmodified"
                )
            if self._secrets and self._contains_encoded_placeholder(value):
                raise EgressDeniedError(
                    f"the {name} header contains a base64-encoded secret placeholder, which the vendor would reject; "
                    'declare auth: {type: "basic", username} on the secret, and the host sends the header'
                )
        return substituted, carried

    def _contains_encoded_placeholder(self, value: str) -> bool:
        return any(
            self._prefix.encode() in base64.b64decode(token[: len(token) // 4 * 4])
            for token in _BASE64_TOKEN.findall(value)
        )
