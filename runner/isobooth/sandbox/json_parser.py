"""Parses untrusted JSON in short steps, with a depth limit.

`json` holds the GIL until it has finished, so neither the event loop nor a thread can give it a large document. Here it
gets runs of consecutive elements, each of at most `STEP_LENGTH` characters, and does all the validation within them.
"""

import json
import re
from collections.abc import Generator
from typing import Any, NoReturn

STEP_LENGTH = 16 * 1024
_MAX_ITERATIONS_PER_STEP = 256
_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_WHITESPACE = re.compile(r"[ \t\n\r]*")
_RUN_DEPTH = 3

type ParseSteps = Generator[None, None, Any]


class TooDeepError(Exception):
    """The document has more levels than `max_depth`."""


def _compile_run_pattern() -> re.Pattern[str]:
    """Matches elements of at most `_RUN_DEPTH` levels, each with the comma after it. It never backtracks."""
    token = string = r'"(?:[^"\\]++|\\.)*+"'
    for _ in range(_RUN_DEPTH):
        token = rf'{string}|[\[{{](?:[^"\[\]{{}}]++|{token})*+[\]}}]'
    return re.compile(rf'(?:(?:[^"\[\]{{}},]++|{token})++,)++')


def _reject_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


_RUN = _compile_run_pattern()
# Not pydantic's parser, which rejects the lone surrogates that JavaScript strings may hold.
_JSON = json.JSONDecoder(parse_constant=_reject_constant)


def parse_in_steps(data: bytes, max_depth: int) -> ParseSteps:
    """Yields between steps, and returns the value of `data`. Raises TooDeepError, or ValueError if it is not JSON."""
    if len(data) <= STEP_LENGTH:
        if _is_too_deep(data, max_depth):
            raise TooDeepError
        return _JSON.decode(data.decode())
    yield
    text = data.decode()
    yield
    parser = _StepParser(text)
    value = yield from parser.parse_value(max_depth)
    if parser.peek_character():
        raise ValueError("data follows the value")
    return value


def _is_too_deep(data: bytes, max_depth: int) -> bool:
    """Checked before parsing, because the parser recurses on the C stack."""
    if data.count(b"[") + data.count(b"{") <= max_depth:
        return False
    outside_strings = data.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2]
    brackets = b"".join(outside_strings).translate(_AS_BRACKETS, _NOT_BRACKETS)
    for _ in range(max_depth):
        brackets = brackets.replace(b"[]", b"")
    return bool(brackets)


class _StepParser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._index = 0
        self._step_start = 0
        self._iteration_count = 0

    def peek_character(self) -> str:
        """Skips whitespace, and returns the next character, or "" at the end."""
        whitespace = _WHITESPACE.match(self._text, self._index)
        assert whitespace
        self._index = whitespace.end()
        return self._text[self._index : self._index + 1]

    def parse_value(self, max_depth: int) -> ParseSteps:
        opener = self.peek_character()
        if opener not in ("[", "{"):
            return self._parse_scalar()
        if not max_depth:
            raise TooDeepError
        self._index += 1
        container: Any = [] if opener == "[" else {}
        closer = "]" if opener == "[" else "}"
        if self.peek_character() == closer:
            self._index += 1
            return container
        while True:
            if self._is_step_finished():
                yield
            if max_depth > _RUN_DEPTH and (run := _RUN.match(self._text, self._index, self._index + STEP_LENGTH)):
                if not (elements := _JSON.decode(opener + run[0][:-1] + closer)):
                    raise ValueError("a comma follows no element")
                (container.extend if opener == "[" else container.update)(elements)
                self._index = run.end()
                continue
            # The next element is long, deep or the last one.
            if opener == "[":
                container.append((yield from self.parse_value(max_depth - 1)))
            else:
                key = self._parse_key()
                container[key] = yield from self.parse_value(max_depth - 1)
            if self._consume_character(",", closer) == closer:
                return container

    def _parse_scalar(self) -> Any:
        value, self._index = _JSON.raw_decode(self._text, self._index)
        return value

    def _parse_key(self) -> Any:
        if self.peek_character() != '"':
            raise ValueError(f"expected a key at index {self._index}")
        key = self._parse_scalar()
        self._consume_character(":")
        return key

    def _consume_character(self, *expected: str) -> str:
        if (character := self.peek_character()) not in expected:
            raise ValueError(f"expected one of {expected} at index {self._index}")
        self._index += 1
        return character

    def _is_step_finished(self) -> bool:
        self._iteration_count += 1
        if self._index - self._step_start < STEP_LENGTH and self._iteration_count < _MAX_ITERATIONS_PER_STEP:
            return False
        self._step_start, self._iteration_count = self._index, 0
        return True
