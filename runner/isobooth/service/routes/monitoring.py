"""The health check and metrics routes."""

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST

from isobooth.registry import DEFAULT_ACCOUNT
from isobooth.service.authentication import require_operator
from isobooth.service.state import FULL_TOKEN, get_caller, get_service

router = APIRouter(tags=["Monitoring"])


@router.head("/healthz", include_in_schema=False)
@router.get("/healthz", openapi_extra={"security": []})
async def get_health(request: Request) -> dict[str, str]:
    """Returns 200 if usage can be recorded, and 503 otherwise."""
    await get_service(request).calls.check_health()
    return {"status": "ok"}


@router.get("/metrics", response_class=Response, dependencies=[FULL_TOKEN])
def get_metrics(request: Request) -> Response:
    """Returns totals over all accounts. Requires an operator token or a token of the `default` account."""
    caller = get_caller(request)
    if caller.account != DEFAULT_ACCOUNT:
        require_operator(caller, "GET /metrics")
    return Response(get_service(request).metrics.render_exposition(), media_type=CONTENT_TYPE_LATEST)
