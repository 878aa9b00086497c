"""Process-wide settings, which `isobooth serve` and the Ray entry point share."""

import asyncio
import gc
import importlib
import logging
import resource
import sys
from contextlib import suppress

from fastapi import FastAPI

from isobooth.service.app import create_app
from isobooth.service.context import current_request_id
from isobooth.service.errors import StreamAbortedError
from isobooth.service.options import ServiceOptions
from isobooth_bridge.limits import MIB

_MAX_DESCRIPTOR_LIMIT = 65_536
_GIL_SWITCH_SECONDS = 0.0002
_LOG_FORMAT = "%(asctime)s %(levelname)s %(request_id)s %(name)s: %(message)s"


def create_standalone_app(options: ServiceOptions) -> FastAPI:
    """Returns `create_app(options)` for a process that only serves it, whose logging and tuning it also sets."""
    configure_logging(options)
    app = create_app(options)
    # The routes' schemas and these lazy imports would otherwise hold the event loop during the first requests.
    app.openapi()
    for module_name in ("av", "numpy", "regex", "soxr"):
        importlib.import_module(module_name)
    _tune_process()
    return app


def _tune_process() -> None:
    # Avoids an mmap per call buffer: glibc retains up to twice the largest block freed so far (mallopt(3)).
    bytes(16 * MIB)
    # After each system call, the event loop waits this long for the GIL while a thread computes. The default is 5 ms.
    sys.setswitchinterval(_GIL_SWITCH_SECONDS)
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (max(soft_limit, min(hard_limit, _MAX_DESCRIPTOR_LIMIT)), hard_limit)
        )
    # A full collection would otherwise traverse every imported module, and pause the loop for tens of milliseconds.
    gc.freeze()


def configure_logging(options: ServiceOptions) -> None:
    """Sends the logs of isobooth and uvicorn to standard error, with the request id in each line."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter(_LOG_FORMAT))
    handler.addFilter(_prepare_record)
    level = logging.getLevelNamesMapping()[options.log_level.upper()]
    # At DEBUG, uvicorn's logger receives the headers and frames of each WebSocket: tokens and users' text.
    for name, min_level in (("isobooth", logging.DEBUG), ("uvicorn", logging.INFO)):
        logger = logging.getLogger(name)
        logger.setLevel(max(level, min_level))
        logger.handlers, logger.propagate = [handler], False


def _prepare_record(record: logging.LogRecord) -> bool:
    record.request_id = current_request_id.get()
    # A failed call and the end of the drain are expected, so uvicorn's traceback is noise.
    if record.exc_info and isinstance(record.exc_info[1], StreamAbortedError | asyncio.CancelledError):
        record.msg, record.args, record.exc_info = str(record.exc_info[1]), (), None
    return True
