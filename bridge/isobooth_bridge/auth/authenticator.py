"""Applies a secret's `auth` to a request that has passed the policy checks."""

import asyncio
import hashlib
import importlib
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import ClassVar
from urllib.parse import quote, unquote_plus

from yarl import URL

from isobooth_bridge.auth.redaction import SecretRedactor
from isobooth_bridge.auth.tokens import (
    AccessToken,
    TokenCache,
    TokenRequest,
    build_token_request,
    encode_basic_credential,
    parse_token_response,
)
from isobooth_bridge.policy.auth_schemes import AwsAuth, BasicAuth, QueryAuth
from isobooth_bridge.policy.egress import ParsedUrl
from isobooth_bridge.policy.request import TransportRequest
from isobooth_bridge.policy.settings import Secret, Settings
from isobooth_bridge.time_slicing import iter_windows

type TokenSender = Callable[[ParsedUrl, TokenRequest], Awaitable[tuple[int, bytes]]]
"""Posts a request to a token endpoint, and returns the status and the body of the response."""


class Authenticator:
    """Authenticates one invocation's requests. Each credential that it derives is added to `redactor`."""

    _is_signer_imported: ClassVar[bool] = False

    def __init__(self, settings: Settings, redactor: SecretRedactor) -> None:
        self._settings = settings
        self._redactor = redactor
        self._fetched_tokens: list[AccessToken] = []

    async def authenticate(
        self, request: TransportRequest, secrets: list[Secret], send_token_request: TokenSender
    ) -> TransportRequest:
        """Returns `request` with the `auth` of `secrets`. Raises CredentialRejectedError or NetworkError."""
        # A signature is last, since it covers the rest.
        for secret in sorted(secrets, key=lambda secret: isinstance(secret.auth, AwsAuth)):
            value = secret.value.get_secret_value()
            match auth := secret.auth:
                case QueryAuth():
                    parameters = [pair for pair in _split_query(request) if pair[0] != auth.name]
                    request = _replace_query(request, [*parameters, (auth.name, value)])
                case AwsAuth():
                    request = await self._sign_request(request, auth, value)
                case BasicAuth():
                    username = self._settings.get_value(auth.username)
                    credential = encode_basic_credential(*((username, value) if username else (value, "")))
                    request = self._add_authorization(request, "Basic", credential)
                case _:
                    token = await self._get_cache(secret).get_token(
                        partial(self._fetch_token, secret, send_token_request)
                    )
                    request = self._add_authorization(request, "Bearer", token.value)
        return request

    def discard_rejected_token(self, request: TransportRequest, secrets: list[Secret]) -> bool:
        """Forgets the token in `request`, which got a 401. Returns whether a new token might be accepted."""
        for cache in (self._get_cache(secret) for secret in secrets if secret.token_url):
            if cache.token and request.headers.get("authorization") == f"Bearer {cache.token.value}":
                cache.discard_token(cache.token)
        authorization = request.headers.get("authorization")
        is_new = any(authorization == f"Bearer {token.value}" for token in self._fetched_tokens)
        return any(secret.token_url for secret in secrets) and not is_new

    def _get_cache(self, secret: Secret) -> TokenCache:
        cache = self._settings.auth_state.setdefault(secret.key, TokenCache())
        assert isinstance(cache, TokenCache)
        return cache

    def _add_authorization(self, request: TransportRequest, scheme: str, credential: str) -> TransportRequest:
        self._redactor.add_key(credential)
        return replace(request, headers={**request.headers, "authorization": f"{scheme} {credential}"})

    async def _fetch_token(self, secret: Secret, send_token_request: TokenSender) -> AccessToken:
        assert secret.token_url
        status, body = await send_token_request(secret.token_url, await build_token_request(secret, self._settings))
        self._fetched_tokens = [parse_token_response(secret, secret.token_url.origin.host, status, body)]
        return self._fetched_tokens[0]

    async def _sign_request(self, request: TransportRequest, auth: AwsAuth, secret_access_key: str) -> TransportRequest:
        if not Authenticator._is_signer_imported:
            await asyncio.to_thread(importlib.import_module, "isobooth_bridge.auth.aws_signing")
            Authenticator._is_signer_imported = True
        from isobooth_bridge.auth.aws_signing import sign_request

        digest = hashlib.sha256()
        for part in request.body:
            async for window in iter_windows(part):
                digest.update(window)
        # The signer takes the query as it is, and AWS verifies its canonical encoding.
        request = _replace_query(request, _split_query(request))
        headers = sign_request(
            request.method,
            str(request.destination.url),
            request.headers,
            digest.hexdigest(),
            service=auth.service,
            region=self._settings.get_value(auth.region),
            access_key_id=self._settings.get_value(auth.access_key_id),
            secret_access_key=secret_access_key,
            session_token=self._settings.get_value(auth.session_token),
        )
        return replace(request, headers=headers)


def _split_query(request: TransportRequest) -> list[tuple[str, str]]:
    decode = partial(unquote_plus, errors="surrogateescape")
    pairs = (parameter.partition("=") for parameter in request.destination.url.raw_query_string.split("&") if parameter)
    return [(decode(name), decode(value)) for name, _, value in pairs]


def _replace_query(request: TransportRequest, parameters: list[tuple[str, str]]) -> TransportRequest:
    encode = partial(quote, safe="", errors="surrogateescape")
    query = "&".join(f"{encode(name)}={encode(value)}" for name, value in parameters)
    url = URL(str(request.destination.url).partition("?")[0] + (f"?{query}" if query else ""), encoded=True)
    return replace(request, destination=request.destination._replace(url=url))
