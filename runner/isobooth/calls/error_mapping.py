"""Turns every way in which an invocation can fail into a public error, and an error into a receipt's outcome."""

from collections.abc import Mapping

from isobooth.bundling import Bundle
from isobooth.calls.messages import FailedMessage, Failure, ThrownMessage, validate_result
from isobooth.errors import FailureKind, InvalidRequest, PluginError, ProviderError, Reason, create_overload_error
from isobooth.sandbox.stacks import MAX_MESSAGE_LENGTH, create_thrown_error
from isobooth_bridge.auth.redaction import SecretRedactor
from isobooth_bridge.errors import (
    BridgeError,
    CredentialRejectedError,
    EgressDeniedError,
    InvalidArgumentError,
    LimitExceededError,
    NetworkError,
    OverloadError,
)

MAX_RETRY_AFTER_SECONDS = 86_400
_REASONS_CAUSED_BY_DENIAL = (Reason.THREW, Reason.BAD_RESULT, Reason.STALLED)

type OperationErrors = Mapping[int, tuple[type[BridgeError], str]]


class VendorAudioError(Exception):
    """The vendor's successful response is not playable audio."""


async def convert_final_message(
    message: FailedMessage | ThrownMessage, operation_errors: OperationErrors, bundle: Bundle, redactor: SecretRedactor
) -> Exception:
    """The error for a method that ended without a result."""
    if isinstance(message, FailedMessage):
        failure = validate_result(Failure, message.failure, "tools.fail")
        delay = failure.retry_after_seconds
        return ProviderError(
            FailureKind(failure.kind),
            redactor.redact_message(failure.message, MAX_MESSAGE_LENGTH),
            retry_after_seconds=None if delay is None else min(max(delay, 0), MAX_RETRY_AFTER_SECONDS),
        )
    if message.op == "stalled":
        return PluginError(Reason.STALLED, "the plugin's promise can never settle: no job or request is pending")
    # Only the host's own record can make a thrown error the vendor's fault.
    error_type, text = operation_errors.get(message.request or 0, (BridgeError, ""))
    if error_type is NetworkError:
        return NetworkError(text)
    thrown = await create_thrown_error(message.model_dump(), bundle, redactor.redact_message)
    return thrown if message.op == "threw" else PluginError(Reason.BAD_RESULT, f"the result can't be sent: {thrown}")


def map_error(error: BaseException, operation_errors: OperationErrors, redactor: SecretRedactor) -> BaseException:
    """The public error, redacted. A cancellation or a fault of the host passes unchanged."""
    match error:
        case NetworkError() | VendorAudioError():
            error = ProviderError(FailureKind.UNAVAILABLE, str(error))
        case CredentialRejectedError():
            error = ProviderError(FailureKind.KEY_REJECTED, str(error))
        case OverloadError():
            return create_overload_error(str(error))
        case LimitExceededError():
            error = PluginError(Reason.LIMIT, str(error))
        case InvalidArgumentError():
            error = PluginError(Reason.BAD_RESULT, f"the result's audio: {error}")
    if not isinstance(error, ProviderError | PluginError):
        return error
    denial = next((text for error_type, text in operation_errors.values() if error_type is EgressDeniedError), None)
    # However a plugin reports a denied request, the fault is its own and not the vendor's.
    if denial and (isinstance(error, ProviderError) or error.reason in _REASONS_CAUSED_BY_DENIAL):
        return PluginError(Reason.EGRESS_DENIED, denial, stack=getattr(error, "stack", ""))
    error.args = (redactor.redact_message(str(error), len(str(error))),)
    return error


def get_outcome(error: BaseException) -> str:
    match error:
        case ProviderError():
            return "overloaded" if error.overloaded else error.kind.value
        case PluginError():
            return error.reason.value
        case InvalidRequest():
            return "invalidRequest"
        case Exception():
            return "internalError"
    return "cancelled"
