"""The application factory."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from isobooth.registry import Registry
from isobooth.service.console import add_console_routes
from isobooth.service.errors import ErrorBody, build_error_response
from isobooth.service.middleware import AdmissionMiddleware, ContextMiddleware
from isobooth.service.openai import routes as openai
from isobooth.service.options import ServiceOptions
from isobooth.service.routes import account, calls, catalog, monitoring, operator, streams, usage
from isobooth.service.state import ServiceState

_ROUTERS = (
    *(routes.router for routes in (openai, calls, streams, catalog, account, usage, operator, monitoring)),
    operator.review_router,
)
_ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {"default": {"model": ErrorBody, "description": "An error"}}


def create_app(options: ServiceOptions | None = None, *, registry: Registry | None = None) -> FastAPI:
    """Returns the ASGI app for `options`, which default to `ServiceOptions()`.

    Its lifespan starts the runner. If `registry` is None, it also opens the registry that the environment configures.
    """
    service = ServiceState(options or ServiceOptions())
    app = FastAPIOffline(
        title="isobooth",
        version=version("isobooth"),
        description="Speech from sandboxed plugins. Click Authorize and paste a token from `isobooth token new`.",
        lifespan=lambda _: service.run_lifespan(registry),
        redoc_url=None,
        static_url="/docs/assets",
        # By default, Swagger UI loads a validator badge from an external host.
        swagger_ui_parameters={"validatorUrl": None},
        # FastAPI's OpenTelemetry spans and logs hold query strings and exception messages, which can be users' text.
        telemetry={"tracing": False, "logs": False, "operation_spans": False},
    )
    app.state.service = service
    # The last one added runs first.
    app.add_middleware(AdmissionMiddleware, service=service)
    if service.options.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=service.options.cors_origins,
            allow_methods=["*"],
            # OpenAI's SDKs send a changing set of X-Stainless-* headers.
            allow_headers=["*"],
            expose_headers=["*"],
        )
    app.add_middleware(ContextMiddleware, service=service)
    for error_type in (RequestValidationError, HTTPException):
        app.add_exception_handler(error_type, _handle_exception)
    for router in _ROUTERS:
        app.include_router(router, responses=_ERROR_RESPONSES)
    add_console_routes(app)
    _add_bearer_security_scheme(app)
    return app


async def _handle_exception(request: Request, error: Exception) -> Response:
    if request.scope["type"] == "websocket":
        # `AdmissionMiddleware` sends it as a message.
        raise error
    return build_error_response(error)


def _add_bearer_security_scheme(app: FastAPI) -> None:
    """Declares bearer authentication in the OpenAPI schema. FastAPI cannot infer it from `AdmissionMiddleware`."""
    generate_default_schema = app.openapi

    def generate_schema() -> dict[str, Any]:
        schema = generate_default_schema()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return schema | {"security": [{"token": []}]}

    app.openapi = generate_schema  # type: ignore[method-assign]
