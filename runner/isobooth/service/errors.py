"""Maps exceptions to HTTP responses in OpenAI's error schema."""

import json
import logging
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, ValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from isobooth.errors import FailureKind, InvalidRequest, LoadError, PluginError, ProviderError, Reason
from isobooth.registry import Conflict, NotFound, QuotaExceeded, RequestRateExceeded, StaleReview, StorageError
from isobooth.registry.usage_writer import has_accepted_request
from isobooth.service.context import current_request_id
from isobooth_bridge.errors import OverloadError
from isobooth_bridge.receipt import Receipt

logger = logging.getLogger("isobooth.service")

# The inverse of the example plugin's mapping from vendor status to failure kind.
_STATUS_BY_KIND = {
    FailureKind.KEY_REJECTED: 401,
    FailureKind.NO_CREDIT: 402,
    FailureKind.RATE_LIMITED: 429,
    FailureKind.UNAVAILABLE: 503,
    FailureKind.REQUEST_REJECTED: 400,
}
_FIELD_NAME_PATTERN = re.compile(r"[A-Za-z_]{1,30}[0-9]{0,3}")
_CODE_BY_STATUS = {404: "notFound", 405: "methodNotAllowed"}


class ErrorDetail(BaseModel):
    """The `error` object of an error response."""

    message: str
    type: str = Field(description="provider_error, plugin_error, invalid_request_error or server_error.")
    code: str = Field(description="A failure kind, a plugin error's reason, or one of the service's own codes.")
    param: str | None = None
    shows_banner: bool = False
    stack: str | None = None
    receipt: Receipt | None = None
    details: dict[str, Any] = Field(default={}, description="Values of the message, such as `max_bytes`.")
    request_id: str = Field(default_factory=lambda: current_request_id.get())


class ErrorBody(BaseModel):
    """The body of every error response."""

    error: ErrorDetail


class ServiceError(HTTPException):
    """A request that the service itself rejects, with HTTP `status`, error `code` and `message`.

    `retry_after_seconds` marks the request as safe to retry after that delay.
    """

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        *,
        headers: Mapping[str, str] | None = None,
        details: Mapping[str, object] | None = None,
        retry_after_seconds: float | None = None,
    ) -> None:
        super().__init__(status, message, headers)
        self.code = code
        self.details = dict(details or {})
        if retry_after_seconds is not None:
            self.headers = {"retry-after": str(math.ceil(retry_after_seconds)), "x-should-retry": "true"}


class StreamAbortedError(Exception):
    """Propagates to the ASGI server, which then closes the connection without the terminating chunk."""


class ErrorDescription(NamedTuple):
    """The status, `error` object and headers of an error response."""

    status: int
    detail: ErrorDetail
    headers: Mapping[str, str] = {}


def validate_input[Schema: BaseModel](schema: type[Schema], value: object) -> Schema:
    """Returns the client's `value` as `schema`, or raises `RequestValidationError`."""
    try:
        return schema.model_validate(value)
    except ValidationError as error:
        raise RequestValidationError(error.errors(include_input=False)) from None


def build_error_response(error: Exception) -> Response:
    """Logs `error` if the operator needs to see it, and returns its response."""
    status, detail, headers = report_error(error)
    # ASCII JSON, because plugin text may contain lone surrogates, which UTF-8 cannot encode.
    return Response(json.dumps({"error": detail.model_dump()}), status, headers, "application/json")


def report_error(error: Exception) -> ErrorDescription:
    """Returns `describe_error(error)`, and logs overload, storage failures and internal errors."""
    description = describe_error(error)
    match description.detail.code:
        case "overloaded":
            logger.warning("request rejected with 429 overloaded: %s", description.detail.message)
        case "storage":
            logger.error("%s", error)
        case "internal":
            logger.error("internal server error", exc_info=error)
    return description


def describe_error(error: Exception) -> ErrorDescription:
    """Maps `error` to a response. An unrecognized exception maps to 500, without its message."""
    description = ErrorDescription(*_map_error(error))
    if retry_after := description.headers.get("retry-after"):
        description.detail.details["retry_after_seconds"] = int(retry_after)
    return description


def _map_error(error: Exception) -> tuple[int, ErrorDetail, Mapping[str, str]]:
    match error:
        case ProviderError():
            detail = ErrorDetail(
                message=str(error), type="provider_error", code=error.kind.value, receipt=error.receipt
            )
            detail.shows_banner = error.shows_banner
            if error.overloaded:
                detail.type, detail.code = "invalid_request_error", "overloaded"
            return _STATUS_BY_KIND[error.kind], detail, _build_retry_headers(error)
        case PluginError():
            detail = ErrorDetail(
                message=str(error), type="plugin_error", code=error.reason.value, receipt=error.receipt
            )
            detail.stack = error.stack
            if denied_hosts := [request.host for request in error.receipt.requests if request.refused]:
                detail.details = {"host": denied_hosts[-1]}
            return 504 if error.reason is Reason.DEADLINE else 502, detail, {}
        case LoadError():
            return 502, ErrorDetail(message=str(error), type="plugin_error", code="loadFailed", stack=error.stack), {}
        case OverloadError():
            return _map_error(ServiceError(429, "overloaded", str(error), retry_after_seconds=1))
        case NotFound():
            return 404, _build_request_error(str(error), code="notFound"), {}
        case RequestRateExceeded():
            delay = error.retry_after_seconds
            return _map_error(ServiceError(429, "requestRateExceeded", str(error), retry_after_seconds=delay))
        case QuotaExceeded():
            # No Retry-After: it would be days, and some clients sleep for whatever it says.
            details = {"quota": error.quota, "resets_in_seconds": math.ceil(error.retry_after_seconds)}
            return _map_error(ServiceError(429, "quotaExceeded", str(error), details=details))
        case StaleReview():
            return 409, _build_request_error(str(error), code="staleApproval"), {}
        case Conflict():
            return 409, _build_request_error(str(error), code="conflict"), {}
        case InvalidRequest():
            return 400, _build_request_error(str(error)), {}
        case RequestValidationError():
            return 400, _map_validation_errors(error.errors()), {}
        case HTTPException():
            detail = _build_request_error(_get_http_error_message(error))
            if isinstance(error, ServiceError):
                detail.code, detail.details = error.code, error.details
            else:
                detail.code = _CODE_BY_STATUS.get(error.status_code, detail.code)
            return error.status_code, detail, error.headers or {}
        case StorageError():
            message = "registry storage is unavailable; see the service log"
            return 503, ErrorDetail(message=message, type="server_error", code="storage"), {}
    detail = ErrorDetail(message="internal server error; see the service log", type="server_error", code="internal")
    return 500, detail, {}


def _get_http_error_message(error: HTTPException) -> str:
    if isinstance(error.__cause__, UnicodeDecodeError):
        return "request body is not UTF-8"
    if error.status_code == 404 and not isinstance(error, ServiceError):
        return "route not found: /docs lists the routes, and the base URL for an OpenAI client ends in /v1"
    return error.detail


def _build_retry_headers(error: ProviderError) -> dict[str, str]:
    headers = {}
    if error.retry_after_seconds is not None or error.kind is FailureKind.RATE_LIMITED:
        headers["retry-after"] = str(math.ceil(error.retry_after_seconds or 1))
    # If the vendor accepted one part of a split text, a retry would be billed for that part again.
    if error.kind is FailureKind.RATE_LIMITED and not has_accepted_request(error.receipt):
        headers["x-should-retry"] = "true"
    return headers


def _build_request_error(message: str, *, code: str = "invalidRequest", param: str | None = None) -> ErrorDetail:
    return ErrorDetail(message=message, type="invalid_request_error", code=code, param=param)


def _map_validation_errors(errors: Sequence[Any]) -> ErrorDetail:
    """Reports the field and constraint of `errors[0]`. Omits the input value, which may be a secret."""
    error = errors[0]
    param = str(next((part for part in error["loc"] if part not in ("body", "query", "path")), ""))
    if param and not _FIELD_NAME_PATTERN.fullmatch(param):
        param = "one field"
    if error["type"] == "json_invalid":
        return _build_request_error(f"request body is not valid JSON, at character {error['loc'][-1] + 1}")
    if not param and error["type"] != "value_error":
        return _build_request_error("request body must be a JSON object with Content-Type: application/json")
    reason = "unsupported parameter" if error["type"] == "extra_forbidden" else error["msg"]
    reason = reason.removeprefix("Value error, ")
    return _build_request_error(f"{param}: {reason}" if param else reason, param=param or None)
