"""The interface through which isobooth and every peer is benchmarked."""

import time
from collections.abc import AsyncIterable
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple


class SpeechOutput(NamedTuple):
    """The audio of a `speak` call, and its word start times if they were requested."""

    pcm: bytes
    word_starts: list[float] | None = None


class TimedResult(NamedTuple):
    """The `result` of a call that measures its own duration, in `seconds`."""

    result: Any
    seconds: float


class BenchmarkClient:
    """A subclass implements only the methods that its scenarios measure."""

    async def list_voices(self) -> list[str]:
        raise NotImplementedError

    async def speak(self, text: str) -> SpeechOutput:
        raise NotImplementedError

    async def speak_with_words(self, text: str) -> SpeechOutput:
        raise NotImplementedError

    async def measure_first_audio(self, text: str) -> TimedResult:
        raise NotImplementedError

    async def transcribe(self, clip: bytes) -> str:
        raise NotImplementedError

    async def load_and_list_voices(self) -> TimedResult | list[str]:
        """Loads the built plugin without a cache, then returns its voice ids."""
        raise NotImplementedError


async def time_first_audio(stream_context: AbstractAsyncContextManager[AsyncIterable[bytes]]) -> TimedResult:
    """Returns the whole audio of `stream_context`, and the time to its first non-empty chunk."""
    start = time.perf_counter()
    async with stream_context as stream:
        chunks = aiter(stream)
        while not (first_chunk := await anext(chunks)):
            pass
        seconds = time.perf_counter() - start
        return TimedResult(SpeechOutput(b"".join([first_chunk, *[chunk async for chunk in chunks]])), seconds)
