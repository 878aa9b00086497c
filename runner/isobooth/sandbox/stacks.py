"""Converts a plugin's exception into an error that shows its TypeScript lines."""

import asyncio
import re
from collections.abc import Callable, Mapping
from typing import Any

from isobooth.bundling import Bundle
from isobooth.errors import PluginError, Reason
from isobooth.text.escaping import escape_controls

MAX_MESSAGE_LENGTH = 2000
_MAX_STACK_LENGTH = 8000
_FRAME = re.compile(r"^ *at (?:(.{0,200}) \()?<input>:(\d{1,9}):(\d{1,9})\)?$", re.MULTILINE)
_MISSING_WEB_GLOBAL = re.compile(
    r"ReferenceError: (Text(En|De)coder|URL(SearchParams)?|atob|btoa|(set|clear)(Timeout|Interval)|structuredClone"
    r"|performance"
    r"|Abort(Controller|Signal)|(Read|Writ)ableStream|TransformStream|fetch|Headers|Request|Response|Blob|File|FormData)"
    r" is not defined"
)

Redact = Callable[[str, int], str]


async def create_thrown_error(message: Mapping[str, Any], bundle: Bundle, redact: Redact) -> PluginError:
    """Returns the `threw` error for `message`, mapped through `bundle`. `redact` removes secrets and truncates."""
    text, stack = (value if isinstance(value := message.get(key), str) else "" for key in ("message", "stack"))
    # Reading a large source map is slow.
    frames = await asyncio.to_thread(_map_stack_frames, redact(stack, _MAX_STACK_LENGTH), bundle) if stack else []
    location = f" ({frames[0][1]})" if frames else ""
    hint = '; add import "isobooth/web" for this global' if _MISSING_WEB_GLOBAL.match(text) else ""
    return PluginError(
        Reason.THREW,
        redact(text, MAX_MESSAGE_LENGTH) + location + hint,
        stack="\n".join(escape_controls(f"    at {name} ({position})") for name, position in frames),
    )


def _map_stack_frames(stack: str, bundle: Bundle) -> list[tuple[str, str]]:
    return [
        (name or "<anonymous>", bundle.locate(int(line) - 1, int(column)) or f"bundle.js:{int(line) - 1}:{column}")
        for name, line, column in _FRAME.findall(stack)
        if int(line) > 1
    ]
