"""Exchanges a secret for a bearer token, and caches the token for one provider."""

import asyncio
import base64
import json
import math
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote_plus, urlencode
from weakref import WeakValueDictionary

from isobooth_bridge.errors import CredentialRejectedError, NetworkError
from isobooth_bridge.policy.auth_schemes import GoogleAuth, OAuth2Auth
from isobooth_bridge.policy.settings import Secret, Settings

_ASSERTION_SECONDS = 3600
_DEFAULT_LIFETIME_SECONDS = 300
_MAX_LIFETIME_SECONDS = 86_400
# As in google-auth. A short-lived token is refreshed at half of its lifetime instead.
_REFRESH_MARGIN_SECONDS = 225
_REJECTION_STATUSES = (400, 401, 403)
# Any other text of a token endpoint could be the secret, in an encoding that redaction does not recognize.
_ERROR_CODES = (
    *("invalid_request", "invalid_client", "invalid_grant", "invalid_scope"),
    *("unauthorized_client", "unsupported_grant_type", "access_denied"),
)


class TokenRequest(NamedTuple):
    headers: dict[str, str]
    body: bytes


class AccessToken:
    """A token `value`, and the times on the monotonic clock at which to refresh and to discard it."""

    def __init__(self, value: str, lifetime_seconds: float) -> None:
        self.value = value
        self.expiry_time = time.monotonic() + lifetime_seconds
        self.refresh_time = self.expiry_time - min(_REFRESH_MARGIN_SECONDS, lifetime_seconds / 2)


class TokenCache:
    """The token of one secret of one provider. Concurrent calls on an event loop share one refresh."""

    def __init__(self) -> None:
        self.token: AccessToken | None = None
        self._locks: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()
        self._failure: tuple[float, type[Exception], str] = (-math.inf, NetworkError, "")

    async def get_token(self, fetch_token: Callable[[], Awaitable[AccessToken]]) -> AccessToken:
        """Returns a valid token. Raises CredentialRejectedError or NetworkError if `fetch_token` does."""
        start_time, previous = time.monotonic(), self.token
        if previous and start_time < previous.refresh_time:
            return previous
        # If the call that holds the lock is cancelled, the next one refreshes.
        async with self._locks.setdefault(id(asyncio.get_running_loop()), asyncio.Lock()):
            if self.token and self.token is not previous:
                return self.token
            if self._failure[0] < start_time:
                try:
                    self.token = token = await fetch_token()
                    return token
                except (CredentialRejectedError, NetworkError) as error:
                    self._failure = time.monotonic(), type(error), str(error)
            _, error_type, message = self._failure
            if error_type is NetworkError and self.token and time.monotonic() < self.token.expiry_time:
                return self.token
            raise error_type(message)

    def discard_token(self, token: AccessToken) -> None:
        """Forgets `token`, unless another call has replaced it already."""
        if self.token is token:
            self.token = None


def encode_basic_credential(username: str, password: str) -> str:
    return base64.b64encode(f"{username}:{password}".encode(errors="replace")).decode()


async def build_token_request(secret: Secret, settings: Settings) -> TokenRequest:
    """Returns the form that exchanges `secret`. Raises CredentialRejectedError for a malformed key file."""
    auth, value = secret.auth, secret.value.get_secret_value()
    headers = {"content-type": "application/x-www-form-urlencoded", "accept": "application/json"}
    if isinstance(auth, GoogleAuth):
        # Importing the library and validating an RSA key take tens of milliseconds.
        if not (assertion := await asyncio.to_thread(_sign_assertion, value, auth)):
            raise CredentialRejectedError(
                f"the setting {secret.key} is not a service account's JSON key file with client_email and private_key"
            )
        form = {"grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer", "assertion": assertion}
    else:
        assert isinstance(auth, OAuth2Auth)
        client_id = settings.get_value(auth.client_id)
        form = {"grant_type": auth.grant_type, "scope": " ".join(auth.scopes), "audience": auth.audience or ""}
        if auth.client_authentication == "basic":
            # RFC 6749, section 2.3.1.
            headers["authorization"] = f"Basic {encode_basic_credential(quote_plus(client_id), quote_plus(value))}"
        else:
            form |= {"client_id": client_id, auth.secret_field: value}
    return TokenRequest(headers, urlencode({name: text for name, text in form.items() if text}).encode())


def parse_token_response(secret: Secret, host: str, status: int, body: bytes) -> AccessToken:
    """Returns the token in `body`. Raises CredentialRejectedError or NetworkError, which never quote `body`."""
    fields: Any = None
    with suppress(ValueError, RecursionError):
        fields = json.loads(body)
    fields = fields if isinstance(fields, dict) else {}
    if status in _REJECTION_STATUSES:
        detail = f" {fields['error']}" if fields.get("error") in _ERROR_CODES else ""
        raise CredentialRejectedError(f"{host} rejected the secret {secret.key} ({status}{detail})")
    if not 200 <= status < 300:
        raise NetworkError(f"{host}: the token request failed with status {status}")
    if not isinstance(token := fields.get("access_token"), str) or not re.fullmatch(r"[!-~]{1,8192}", token):
        raise NetworkError(f"{host}: the token response has no valid access_token")
    lifetime = math.nan
    with suppress(TypeError, ValueError, OverflowError):
        lifetime = float(fields.get("expires_in"))
    return AccessToken(token, min(lifetime, _MAX_LIFETIME_SECONDS) if lifetime >= 0 else _DEFAULT_LIFETIME_SECONDS)


def _sign_assertion(key_file: str, auth: GoogleAuth) -> str | None:
    """Returns None if `key_file` is malformed. The libraries' errors may quote it."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from google.auth import crypt, jwt

    now = int(time.time())
    with suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError, UnsupportedAlgorithm):
        account = json.loads(key_file)
        claims = {"iss": account["client_email"], "scope": " ".join(auth.scopes), "aud": auth.token_url}
        signer = crypt.RSASigner.from_service_account_info(account)  # type: ignore[no-untyped-call]
        assertion: bytes = jwt.encode(signer, {**claims, "iat": now, "exp": now + _ASSERTION_SECONDS})  # type: ignore[no-untyped-call]
        return assertion.decode()
    return None
