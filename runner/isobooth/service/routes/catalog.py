"""What a token needs in order to make calls. These are the only account routes that a calls-only token may use."""

from fastapi import APIRouter, Request

from isobooth.registry.records import AliasInfo, Kind, ProviderInfo, QuotaStatus
from isobooth.service.schemas import IdentityResponse, ServiceLimits
from isobooth.service.state import PACED, CallerAccount, get_caller, get_service

router = APIRouter(prefix="/api", tags=["Account"])


@router.get("/me")
async def get_identity(request: Request) -> IdentityResponse:
    caller, options = get_caller(request), get_service(request).options
    limits = ServiceLimits(
        recording_bytes=options.recording_bytes, text_length=options.limits.text_length, cache_bytes=options.cache_bytes
    )
    return IdentityResponse(
        account=caller.account, operator=caller.operator, calls_only=caller.calls_only, limits=limits
    )


@router.get("/kinds", dependencies=[PACED])
def list_kinds(request: Request) -> list[Kind]:
    """Lists the installed provider kinds and their settings."""
    return get_service(request).registry.plugins.kinds()


@router.get("/providers", dependencies=[PACED])
def list_providers(account: CallerAccount, request: Request) -> list[ProviderInfo]:
    """For a calls-only token, `settings`, `secrets_set` and `private_origins` are empty."""
    providers = account.providers.all()
    if get_caller(request).calls_only:
        hidden_fields: dict[str, object] = {"settings": {}, "secrets_set": [], "private_origins": []}
        return [provider.model_copy(update=hidden_fields) for provider in providers]
    return providers


@router.get("/aliases", dependencies=[PACED])
def list_aliases(account: CallerAccount) -> list[AliasInfo]:
    return account.aliases.all()


@router.get("/quota", dependencies=[PACED])
def get_quota(account: CallerAccount) -> QuotaStatus:
    """Returns the account's limits, and its use in this UTC month."""
    return account.usage.get_quota()
