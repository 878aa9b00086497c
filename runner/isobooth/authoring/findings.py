"""Evaluates how a plugin handled a mock response."""

from dataclasses import dataclass
from enum import StrEnum

from isobooth.authoring.replies import Fault
from isobooth.errors import PluginError, ProviderError, Reason


class CheckVerdict(StrEnum):
    """The outcome of one contract check."""

    PASS = "pass"
    WARN = "warn"
    FAIL = "fail"
    SKIP = "skip"


@dataclass(frozen=True)
class CheckFinding:
    """The `verdict` of one `check`, with its explanation in `detail`."""

    subject: str
    """`manifest` or a method."""
    check: str
    verdict: CheckVerdict
    detail: str


CallError = ProviderError | PluginError
Evaluation = tuple[CheckVerdict, str]


def evaluate_fault(fault: Fault, error: CallError | None) -> Evaluation:
    """Compares `error` with `fault.expected`. `error` is None if the call returned a result."""
    is_status_200 = fault.response is not None and fault.response.status == 200
    if isinstance(error, PluginError):
        # A malformed 200 violates the vendor's own API, so an exception is only a warning.
        verdict = CheckVerdict.WARN if is_status_200 and error.reason == Reason.THREW else CheckVerdict.FAIL
        return verdict, f"expected {fault.expected}, got PluginError {_format_error(error)}"
    if error is None:
        return CheckVerdict.FAIL, f"expected {fault.expected}, got a result"
    if error.kind == fault.expected:
        return CheckVerdict.PASS, error.kind
    verdict = CheckVerdict.WARN if is_status_200 and not error.shows_banner else CheckVerdict.FAIL
    return verdict, f"expected {fault.expected}, got {_format_error(error)}"


def evaluate_unexpected_error(error: CallError, *, has_replies: bool) -> Evaluation:
    """Evaluates an `error` with no fault injected. Unless `has_replies`, a plugin may reject the default response."""
    if not error.receipt.requests and isinstance(error, ProviderError):
        return (
            CheckVerdict.WARN,
            f"failed before any request; try --voice, --model or --set: {_format_error(error)}",
        )
    is_tolerable = isinstance(error, ProviderError) or (error.reason == Reason.THREW and error.receipt.requests)
    if is_tolerable and not has_replies:
        return (
            CheckVerdict.SKIP,
            f"requires --replies; the default response failed with {_format_error(error)}",
        )
    return CheckVerdict.FAIL, _format_error(error)


def _format_error(error: CallError) -> str:
    return f"{error.kind if isinstance(error, ProviderError) else error.reason}: {error}"
