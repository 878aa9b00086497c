"""Routes that manage the providers, models and aliases of the token's account."""

from fastapi import APIRouter, Request

from isobooth.registry.records import AliasInfo, ModelInfo, ProviderInfo
from isobooth.service.authentication import require_operator
from isobooth.service.schemas import CreateModelRequest, CreateProviderRequest, SetAliasRequest, UpdateProviderRequest
from isobooth.service.state import FULL_TOKEN, PACED, CallerAccount, get_caller

router = APIRouter(prefix="/api", tags=["Account"], dependencies=[FULL_TOKEN, PACED])


@router.post("/providers", status_code=201)
def add_provider(body: CreateProviderRequest, account: CallerAccount, request: Request) -> ProviderInfo:
    origins = _authorize_private_origins(body, request)
    return account.providers.add(body.name, kind=body.kind, settings=body.settings, private_origins=origins)


@router.get("/providers/{provider}")
def get_provider(provider: str, account: CallerAccount) -> ProviderInfo:
    return account.providers.get(provider)


@router.patch("/providers/{provider}")
def update_provider(
    provider: str, body: UpdateProviderRequest, account: CallerAccount, request: Request
) -> ProviderInfo:
    """A new key clears the banner. A new URL clears the stored keys that the request omits."""
    return account.providers.change(
        provider, settings=body.settings, private_origins=_authorize_private_origins(body, request)
    )


@router.delete("/providers/{provider}", status_code=204)
def remove_provider(provider: str, account: CallerAccount) -> None:
    account.providers.remove(provider)


@router.post("/providers/{provider}/models", status_code=201)
def add_model(provider: str, body: CreateModelRequest, account: CallerAccount) -> ModelInfo:
    return account.models.add(provider, body.name, type=body.type)


@router.delete("/providers/{provider}/models/{name:path}", status_code=204)
def remove_model(provider: str, name: str, account: CallerAccount) -> None:
    account.models.remove(provider, name)


@router.get("/aliases/{name}")
def get_alias(name: str, account: CallerAccount) -> AliasInfo:
    return account.aliases.get(name)


@router.put("/aliases/{name}")
def set_alias(name: str, body: SetAliasRequest, account: CallerAccount) -> AliasInfo:
    """Creates or replaces an alias. A call tries its `targets` in order."""
    return account.aliases.set(name, body.targets, timeout=body.timeout)


@router.delete("/aliases/{name}", status_code=204)
def remove_alias(name: str, account: CallerAccount) -> None:
    account.aliases.remove(name)


def _authorize_private_origins(body: UpdateProviderRequest, request: Request) -> list[str]:
    if body.private_origins:
        require_operator(get_caller(request), "setting private_origins")
    return body.private_origins
