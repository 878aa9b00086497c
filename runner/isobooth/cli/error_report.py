"""Reports an error or a receipt."""

import argparse
import re
import sys
from typing import Any

from isobooth.cli.output import ExitCode, print_error, print_json
from isobooth.errors import InvalidRequest, IsoboothError, LoadError, PluginError, ProviderError
from isobooth.text.escaping import escape_controls
from isobooth_bridge.receipt import Receipt

# A name next to a slash, a quote, a hyphen or an extension is part of a path or a value.
_PYTHON_OPTION_PATTERN = (
    r"(?<![\w/.'\"-])"
    r"(?:Limits\.(?P<limit>\w+)|(?P<option>ca_file|allow_host|allow_endpoint|sample_rate|text_format)s?)"
    r"(?![\w/'\"-]|\.\w)"
)


def report_error(error: IsoboothError, arguments: argparse.Namespace) -> ExitCode:
    """Prints `error` in the format that `arguments` select, and returns its exit code."""
    if getattr(arguments, "json", False):
        is_json_lines = getattr(arguments, "stream", False) and arguments.command == "transcribe"
        print_json({"error": _serialize_error(error, arguments)}, is_single_line=is_json_lines)
    if getattr(arguments, "verbose", False):
        if isinstance(error, ProviderError | PluginError):
            print_receipt(error.receipt)
        for line in getattr(error, "stack", "").splitlines():
            print(escape_controls(line), file=sys.stderr)
    print_error(_convert_option_names(_format_error(error), arguments))
    if isinstance(error, ProviderError):
        return ExitCode[error.kind.name]
    if isinstance(error, PluginError):
        return ExitCode.PLUGIN
    if isinstance(error, LoadError):
        return ExitCode.LOAD
    return ExitCode.BAD_INPUT if isinstance(error, InvalidRequest) else ExitCode.SYSTEM


def _convert_option_names(message: str, arguments: argparse.Namespace) -> str:
    """Replaces Python parameter names in `message` with command-line flags, except inside a value of `arguments`."""
    message = message.replace('Runner(confinement="process")', "--confinement process")
    literal_patterns = [
        rf"(?<!\w){re.escape(value)}(?!\w)"
        for value in vars(arguments).values()
        if isinstance(value, str) and value in message and re.search(_PYTHON_OPTION_PATTERN, value)
    ]

    def convert_match(match: re.Match[str]) -> str:
        name = match["limit"] or match["option"]
        return "--" + name.replace("_", "-") if name else match[0]

    return re.sub("|".join([*literal_patterns, _PYTHON_OPTION_PATTERN]), convert_match, message)


def _format_error(error: IsoboothError) -> str:
    if isinstance(error, ProviderError):
        retry_hint = "" if error.retry_after_seconds is None else f" (retry after {error.retry_after_seconds:g} s)"
        return f"{error.kind}: {error}{retry_hint}"
    if isinstance(error, PluginError):
        return f"the plugin failed ({error.reason}): {error}"
    return str(error)


def print_receipt(receipt: Receipt) -> None:
    """Prints the escaped log lines, requests, usage and timings of `receipt` to stderr."""
    lines = [f"log: {line}" for line in receipt.logs]
    for request in receipt.requests:
        outcome = f"denied: {request.refused}" if request.refused else request.error or request.status
        traffic = f"{request.bytes_sent} bytes sent, {request.bytes_received} received, {request.seconds:.3f} s"
        lines.append(f"{request.method} {request.host}{request.path}: {outcome} ({traffic})")
    lines.append(f"settings read: {', '.join(receipt.settings_read) or 'none'}")
    if receipt.ignored_options:
        lines.append(f"ignored options: {', '.join(receipt.ignored_options)}")
    if receipt.method == "speak":
        lines.append(f"usage: {receipt.characters:,} characters sent, {receipt.audio_seconds:.2f} s of audio received")
    elif receipt.method == "transcribe":
        lines.append(f"usage: {receipt.audio_seconds:.2f} s of audio sent, {receipt.billed_seconds:.2f} s billed")
    lines.append(f"{receipt.method}: {receipt.outcome} in {receipt.seconds:.3f} s, {receipt.cpu_seconds:.3f} s of CPU")
    print(*map(escape_controls, lines), sep="\n", file=sys.stderr)


def _serialize_error(error: IsoboothError, arguments: argparse.Namespace) -> dict[str, Any]:
    fields: dict[str, Any] = {"type": type(error).__name__, "message": _convert_option_names(str(error), arguments)}
    for name in ("kind", "shows_banner", "overloaded", "retry_after_seconds", "reason", "stack"):
        if hasattr(error, name):
            fields[name] = getattr(error, name)
    if isinstance(error, ProviderError | PluginError):
        fields["receipt"] = error.receipt.to_dict()
    return fields
