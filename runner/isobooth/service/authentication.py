"""Identifies the caller of a request, and checks what its token may do."""

from dataclasses import replace

from starlette.datastructures import Headers
from starlette.types import Scope

from isobooth.registry import Caller, Calls
from isobooth.service.context import get_context
from isobooth.service.errors import ServiceError

# A browser cannot set the headers of a WebSocket, and a URL is logged, so the token is sent as a subprotocol.
_TOKEN_SUBPROTOCOL_PREFIXES = ("isobooth-token.", "openai-insecure-api-key.")
_ACCOUNT_SUBPROTOCOL_PREFIXES = ("isobooth-account.",)


async def authenticate_request(calls: Calls, scope: Scope) -> None:
    """Sets the caller in the context of `scope`. Raises a 401 or 403 `ServiceError`."""
    context, headers = get_context(scope), Headers(scope=scope)
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        token = _find_subprotocol_value(scope, _TOKEN_SUBPROTOCOL_PREFIXES) or ""
    if (caller := await calls.authenticate(token.strip()) if token else None) is None:
        message = "missing, invalid or expired token: send `Authorization: Bearer TOKEN` (see `isobooth token new`)"
        raise ServiceError(401, "invalidToken", message, headers={"www-authenticate": "Bearer"})
    account = headers.get("isobooth-account", _find_subprotocol_value(scope, _ACCOUNT_SUBPROTOCOL_PREFIXES))
    if account is not None and account != caller.account:
        require_operator(caller, "the Isobooth-Account header")
        caller = replace(await calls.get_caller(account), operator=True, token_id=caller.token_id)
    context.caller = replace(caller, request_id=context.request_id)


def require_operator(caller: Caller, action: str) -> None:
    """Raises a 403 `ServiceError` that names `action`, unless `caller` has an operator token."""
    require_full_token(caller, action)
    if not caller.operator:
        raise ServiceError(403, "operatorOnly", f"{action} requires an operator token: `isobooth token new --operator`")


def require_full_token(caller: Caller, action: str) -> None:
    """Raises a 403 `ServiceError` that names `action` if the token of `caller` may only make calls."""
    if caller.calls_only:
        raise ServiceError(403, "callsOnly", f"{action} is not available to a token that may only make calls")


def _find_subprotocol_value(scope: Scope, prefixes: tuple[str, ...]) -> str | None:
    return next((name.partition(".")[2] for name in scope.get("subprotocols", ()) if name.startswith(prefixes)), None)
