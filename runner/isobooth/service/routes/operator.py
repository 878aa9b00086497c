"""Routes that require an operator token."""

import asyncio
from datetime import datetime

from fastapi import APIRouter, Request
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError

from isobooth.bundling import list_shipped_plugins
from isobooth.errors import LoadError
from isobooth.registry import Shipped, Upload
from isobooth.registry.records import (
    AccountInfo,
    Installation,
    NewToken,
    PluginDependent,
    PluginInfo,
    PublisherInfo,
    QuotaStatus,
    Review,
    SignaturePolicy,
    TokenInfo,
)
from isobooth.service.errors import ServiceError
from isobooth.service.schemas import (
    ApprovePluginRequest,
    CreateAccountRequest,
    CreateTokenRequest,
    InstallPluginRequest,
    PruneUsageResponse,
    RevealSecretsRequest,
    ReviewPluginRequest,
    SetQuotaRequest,
    SetSignaturePolicyRequest,
    TrustPublisherRequest,
)
from isobooth.service.state import PACED, OperatorRegistry, get_service
from isobooth.service.uploads import build_request_body_schema

router = APIRouter(prefix="/api", tags=["Operator"], dependencies=[PACED])
# A build runs in another process for seconds, so it does not take the account's turn.
review_router = APIRouter(prefix="/api", tags=["Operator"])


@router.get("/shipped-plugins")
def get_shipped_plugins(_: OperatorRegistry) -> list[str]:
    return list_shipped_plugins()


@router.get("/plugins")
def list_plugins(registry: OperatorRegistry) -> list[PluginInfo]:
    return registry.plugins.all()


@review_router.post("/plugins/review", openapi_extra=build_request_body_schema(ReviewPluginRequest, "application/json"))
async def review_plugin(registry: OperatorRegistry, request: Request) -> Review:
    """Builds a plugin and returns its permissions and widenings, without installing it."""
    # The body can be large, so it is read after the operator check and parsed in a thread.
    body = await request.body()

    def build_review() -> Review:
        try:
            review_request = ReviewPluginRequest.model_validate_json(body)
            source = (
                Upload(review_request.files or {})
                if review_request.shipped is None
                else Shipped(review_request.shipped)
            )
            return registry.plugins.review(source, **get_service(request).options.to_runner_options())
        except ValidationError as error:
            raise RequestValidationError(error.errors(include_input=False)) from None
        except LoadError as error:
            raise ServiceError(400, "loadFailed", str(error)) from None

    return await asyncio.to_thread(build_review)


@router.post("/plugins")
def install_plugin(body: InstallPluginRequest, registry: OperatorRegistry) -> Installation:
    """Installs the reviewed bundle `sha256`. If its review has `needs_approval`, the status is `pending`."""
    return registry.plugins.install(body.sha256, review_id=body.review_id, allow_endpoints=body.allow_endpoints)


@router.get("/plugins/{kind}")
def get_plugin(kind: str, registry: OperatorRegistry) -> PluginInfo:
    return registry.plugins.get(kind)


@router.post("/plugins/{kind}/approve")
def approve_plugin(kind: str, body: ApprovePluginRequest, registry: OperatorRegistry) -> PluginInfo:
    return registry.plugins.approve(kind, body.sha256, keys=body.keys, review_id=body.review_id)


@router.delete("/plugins/{kind}/pending", status_code=204)
def reject_plugin(kind: str, registry: OperatorRegistry) -> None:
    registry.plugins.reject(kind)


@router.put("/plugins/{kind}/reveal")
def reveal_secrets(kind: str, body: RevealSecretsRequest, registry: OperatorRegistry) -> PluginInfo:
    """Replaces the list of secrets whose plaintext the plugin may read."""
    return registry.plugins.reveal(kind, body.settings)


@router.get("/plugins/{kind}/removal")
def list_plugin_dependents(kind: str, registry: OperatorRegistry) -> list[PluginDependent]:
    """Lists, for each account, what removing the plugin with its providers would delete."""
    return registry.plugins.list_dependents(kind)


@router.delete("/plugins/{kind}", status_code=204)
def remove_plugin(kind: str, registry: OperatorRegistry, with_providers: bool = False) -> None:
    registry.plugins.remove(kind, with_providers=with_providers)


@router.get("/publishers")
def list_publishers(registry: OperatorRegistry) -> list[PublisherInfo]:
    return registry.publishers.all()


@router.post("/publishers", status_code=201)
def trust_publisher(body: TrustPublisherRequest, registry: OperatorRegistry) -> PublisherInfo:
    return registry.publishers.trust(body.name, body.public_key)


@router.delete("/publishers/{name}")
def remove_publisher(name: str, registry: OperatorRegistry) -> SignaturePolicy:
    """Stops trusting the publisher, and returns the policy with the installed kinds that it now blocks."""
    return registry.publishers.remove(name)


@router.get("/signature-policy")
def get_signature_policy(registry: OperatorRegistry) -> SignaturePolicy:
    return registry.publishers.get_policy()


@router.put("/signature-policy")
def set_signature_policy(body: SetSignaturePolicyRequest, registry: OperatorRegistry) -> SignaturePolicy:
    """Sets whether every plugin that is not shipped needs a trusted signature."""
    return registry.publishers.set_policy(require_signature=body.require_signature)


@router.get("/accounts")
def list_accounts(registry: OperatorRegistry) -> list[AccountInfo]:
    return registry.accounts.all()


@router.post("/accounts", status_code=201)
def add_account(body: CreateAccountRequest, registry: OperatorRegistry) -> AccountInfo:
    return registry.accounts.add(body.name)


@router.delete("/accounts/{name}", status_code=204)
def remove_account(name: str, registry: OperatorRegistry) -> None:
    """Deletes the account with its providers, keys, tokens and usage records."""
    registry.accounts.remove(name)


@router.get("/accounts/{name}/quota")
def get_account_quota(name: str, registry: OperatorRegistry) -> QuotaStatus:
    return registry.account(name).usage.get_quota()


@router.put("/accounts/{name}/quota")
def set_account_quota(name: str, body: SetQuotaRequest, registry: OperatorRegistry) -> QuotaStatus:
    """Replaces all limits of the account. An omitted or null limit is unlimited."""
    registry.accounts.set_limits(name, body)
    return registry.account(name).usage.get_quota()


@router.get("/tokens")
def list_tokens(registry: OperatorRegistry) -> list[TokenInfo]:
    return registry.tokens.all()


@router.post("/tokens", status_code=201)
def create_token(body: CreateTokenRequest, registry: OperatorRegistry) -> NewToken:
    return registry.tokens.new(**body.model_dump())


@router.delete("/tokens/{token_id}", status_code=204)
def revoke_token(token_id: str, registry: OperatorRegistry) -> None:
    registry.tokens.revoke(token_id)


@router.delete("/usage")
def prune_usage(before: datetime, registry: OperatorRegistry) -> PruneUsageResponse:
    """Deletes the usage records of all accounts that are older than `before`."""
    return PruneUsageResponse(records=registry.prune_usage(before))
