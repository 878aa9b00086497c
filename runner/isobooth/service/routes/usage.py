"""Usage records, totals and CSV export, of one account or of all."""

import asyncio
from collections.abc import AsyncIterator
from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request
from fastapi.responses import StreamingResponse
from pydantic import Field

from isobooth.registry.records import UsageRecord, UsageTotal
from isobooth.registry.usage import Usage
from isobooth.service.authentication import require_operator
from isobooth.service.schemas import StrictRequestBody
from isobooth.service.state import FULL_TOKEN, PACED, get_caller, get_service

router = APIRouter(prefix="/api", tags=["Usage"], dependencies=[FULL_TOKEN, PACED])


class UsageQuery(StrictRequestBody):
    """The filters of the usage routes. An unknown parameter is rejected, since ignoring it would change the sums."""

    since: datetime | None = None
    until: datetime | None = None
    provider: str | None = None
    token: str | None = Field(default=None, description="The id of a token.")
    request_id: str | None = None
    all_accounts: bool = Field(default=False, description="Operator only.")

    def select_usage(self, request: Request) -> Usage:
        """Returns the records that the caller of `request` asks for."""
        caller, registry = get_caller(request), get_service(request).registry
        if not self.all_accounts:
            return registry.account(caller.account).usage
        require_operator(caller, "all_accounts")
        return registry.usage

    def to_filters(self) -> dict[str, Any]:
        """Returns the keyword arguments for the methods of `Usage`."""
        return self.model_dump(include={"since", "until", "provider", "request_id"}) | {"token_id": self.token}


class UsagePageQuery(UsageQuery):
    """The parameters of `GET /api/usage`."""

    limit: int = 50
    before: int | None = None


class UsageTotalsQuery(UsageQuery):
    """The parameters of `GET /api/usage/totals`."""

    group_by: Literal["model", "token", "account"] = "model"


@router.get("/usage")
def list_usage_records(query: Annotated[UsagePageQuery, Query()], request: Request) -> list[UsageRecord]:
    """Lists records, newest first. For the next page, pass the last record's `id` as `before`."""
    return query.select_usage(request).recent(limit=query.limit, before=query.before, **query.to_filters())


@router.get("/usage/totals")
def list_usage_totals(query: Annotated[UsageTotalsQuery, Query()], request: Request) -> list[UsageTotal]:
    return query.select_usage(request).totals(group_by=query.group_by, **query.to_filters())


@router.get("/usage.csv", response_class=StreamingResponse, responses={200: {"content": {"text/csv": {}}}})
def export_usage(query: Annotated[UsageQuery, Query()], request: Request) -> StreamingResponse:
    """Streams the records as CSV that is safe to open in a spreadsheet."""
    chunks = query.select_usage(request).export_csv(**query.to_filters())

    async def generate_paced_chunks() -> AsyncIterator[str]:
        while True:
            async with get_service(request).pacer.pace_request(get_caller(request).account_id):
                chunk = await asyncio.to_thread(next, chunks, None)
            if chunk is None:
                return
            yield chunk

    headers = {"content-disposition": 'attachment; filename="usage.csv"'}
    return StreamingResponse(generate_paced_chunks(), headers=headers, media_type="text/csv")
