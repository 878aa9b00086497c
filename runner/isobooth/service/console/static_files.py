"""Serves the console's static files with a strict Content Security Policy."""

from pathlib import Path

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

_STATIC_DIRECTORY = Path(__file__).with_name("static")
# Not `mimetypes`, whose results depend on the system's configuration.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_CSP_DIRECTIVES = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With no Trusted Types policy allowed, the browser rejects every string assigned to an HTML or script sink.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_SECURITY_HEADERS = {
    "content-security-policy": "; ".join(_CSP_DIRECTIVES),
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "permissions-policy": "microphone=(self), camera=(), geolocation=()",
    "referrer-policy": "no-referrer",
    "x-dns-prefetch-control": "off",
    "x-frame-options": "DENY",
}


def add_console_routes(app: FastAPI) -> None:
    """Adds `/`, `/console` and the assets to `app`. The page's URLs are relative, so it supports a path prefix."""
    files = {
        path.relative_to(_STATIC_DIRECTORY).as_posix(): (path.read_bytes(), _MEDIA_TYPES[path.suffix])
        for path in _STATIC_DIRECTORY.rglob("*")
        if path.suffix in _MEDIA_TYPES
    }

    async def send_file(request: Request) -> Response:
        name = request.path_params.get("name", "index.html")
        if not name:
            return RedirectResponse("../")
        if name not in files:
            raise HTTPException(404, "console static file not found")
        content, media_type = files[name]
        return Response(content, headers=_SECURITY_HEADERS, media_type=media_type)

    for route in ("/", "/console", "/console/{name:path}"):
        app.add_route(route, send_file, methods=["GET"], include_in_schema=False)
