"""Runs the service on uvicorn."""

import logging
import math
import os
import signal
import sys
import tempfile
from contextlib import ExitStack
from typing import Any

import uvicorn
from fastapi import FastAPI

from isobooth.service.connections import LimitedHttpProtocol, LimitedWebSocketProtocol
from isobooth.service.metrics import MULTIPROCESS_DIRECTORY_VARIABLE
from isobooth.service.options import ServiceOptions
from isobooth.service.process import configure_logging, create_standalone_app
from isobooth.service.websocket_session import MAX_MESSAGE_BYTES

_OPTIONS_VARIABLE = "ISOBOOTH_WORKER_OPTIONS"

UVICORN_SETTINGS: dict[str, Any] = {
    "lifespan": "on",
    "http": LimitedHttpProtocol,
    "ws": LimitedWebSocketProtocol,
    "ws_max_size": MAX_MESSAGE_BYTES,
    # Audio does not compress, and inflating runs on the event loop.
    "ws_per_message_deflate": False,
    # A pong can wait behind minutes of audio in either direction. TCP detects a lost peer from the pings.
    "ws_ping_timeout": None,
    "timeout_keep_alive": 10,
    "server_header": False,
}
"""The arguments of `uvicorn.Config` that serving `create_app` requires."""


def run_server(options: ServiceOptions, *, host: str, port: int, workers: int, access_log: bool) -> None:
    """Serves on `host`:`port` in `workers` processes until SIGTERM or SIGINT. `access_log` enables the access log."""
    # uvicorn spawns each worker from an import path, so the options are passed in the environment.
    os.environ[_OPTIONS_VARIABLE] = options.model_dump_json()
    configure_logging(options)
    # uvicorn re-raises the signal after draining. The default handler would exit with a killed-by-signal status.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with ExitStack() as stack:
        if workers > 1:
            metrics_directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="isobooth-metrics-"))
            os.environ[MULTIPROCESS_DIRECTORY_VARIABLE] = metrics_directory
        uvicorn.run(
            f"{__name__}:create_worker_app",
            factory=True,
            host=host,
            port=port,
            workers=workers,
            log_config=None,
            access_log=access_log,
            timeout_graceful_shutdown=math.ceil(options.effective_drain_seconds),
            **UVICORN_SETTINGS,
        )


def create_worker_app() -> FastAPI:
    """The uvicorn factory. Returns the app for the options in `ISOBOOTH_WORKER_OPTIONS`."""
    logging.getLogger("uvicorn.access").setLevel(logging.INFO)
    return create_standalone_app(ServiceOptions.model_validate_json(os.environ[_OPTIONS_VARIABLE]))
