"""Serializes call results, which can hold tens of thousands of words or voices, without holding the GIL for long."""

import json
from dataclasses import fields
from typing import Any

from pydantic import BaseModel
from starlette.requests import HTTPConnection
from starlette.responses import Response

from isobooth.service.state import run_cpu_job


def serialize_json(value: object) -> str:
    """Returns ASCII JSON, because plugin text may contain lone surrogates, which UTF-8 cannot encode."""
    # The interpreter can switch threads at each call of `default`, but not inside pydantic's serializer.
    return json.dumps(value, default=_get_fields)


def format_server_sent_event(value: object) -> bytes:
    """Returns the server-sent event whose data is the JSON of `value`."""
    return f"data: {serialize_json(value)}\n\n".encode()


def serialize_result(schema: type[BaseModel], result: object) -> bytes:
    """Returns the JSON of the attributes of `result` that `schema` declares. CPU-bound."""
    return serialize_json(schema.model_validate(result)).encode()


async def build_result_response(request: HTTPConnection, schema: type[BaseModel], result: object) -> Response:
    """Returns `serialize_result(schema, result)` as the response to `request`."""
    return Response(await run_cpu_job(request, serialize_result, schema, result), media_type="application/json")


def _get_fields(value: Any) -> dict[str, Any]:
    if isinstance(value, BaseModel):
        return vars(value)
    return {field.name: getattr(value, field.name) for field in fields(value)}
