"""Completes the receipt of a call when it ends, and logs it."""

import logging
import time
import traceback

from isobooth.calls.error_mapping import get_outcome
from isobooth.calls.tracing import start_call_span
from isobooth.errors import IsoboothError
from isobooth_bridge.receipt import Receipt

_logger = logging.getLogger("isobooth.calls")


class CallRecorder:
    """A context manager around one call."""

    def __init__(self, receipt: Receipt) -> None:
        self._receipt = receipt

    def __enter__(self) -> None:
        self._start_time = time.perf_counter()
        self._span = start_call_span(self._receipt.method)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        receipt = self._receipt
        receipt.seconds = time.perf_counter() - self._start_time
        receipt.outcome = get_outcome(error) if error else "ok"
        if self._span:
            self._span.end(receipt)
        if receipt.outcome == "internalError":
            _logger.error("%s %s failed inside the host", receipt.plugin, receipt.method, exc_info=error)
        elif receipt.outcome == "overloaded":
            _logger.warning("%s %s: %s", receipt.plugin, receipt.method, error)
        if isinstance(error, IsoboothError) or (error and not isinstance(error, Exception)):
            # Those frames hold the call's audio and its keys, for as long as someone keeps the error.
            traceback.clear_frames(error.__traceback__)
            error.__context__ = error.__cause__ = None
        if error:
            # On every error, since the vendor may bill even a cancelled call.
            vars(error)["receipt"] = receipt
        if _logger.isEnabledFor(logging.INFO):
            # A plugin's own log lines may quote the user's text.
            fields = {name: value for name, value in receipt.to_dict().items() if name not in ("logs", "attempts")}
            summary = (receipt.plugin, receipt.method, receipt.outcome, receipt.seconds * 1000, len(receipt.requests))
            _logger.info("%s %s: %s in %.0f ms, %d requests", *summary, extra={"receipt": fields})
