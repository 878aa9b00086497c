"""Adapts the iterables that a caller streams from."""

import asyncio
import threading
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

from isobooth.errors import InvalidRequest

_END: Any = object()


class InputError(InvalidRequest):
    """The caller's iterable raised `original`. The stream raises that again, so no wrapper mistakes it for its own."""

    def __init__(self, original: Exception) -> None:
        super().__init__(f"the input raised {type(original).__name__}")
        self.original = original


def adapt_input(source: Any) -> Any:
    """Returns an async iterator for any iterable of items. Anything else comes back as it is, to be validated."""
    is_iterable = isinstance(source, Iterable | AsyncIterable)
    return _iterate(source) if is_iterable and not isinstance(source, str | bytes | bytearray | memoryview) else source


async def _iterate[T](source: Iterable[T] | AsyncIterable[T]) -> AsyncIterator[T]:
    requests: SimpleQueue[Future[T] | None] = SimpleQueue()
    try:
        if isinstance(source, AsyncIterable):
            async for item in source:
                yield item
        elif isinstance(source, list | tuple):
            for item in source:
                yield item
        else:
            # `next` may block on a microphone or a socket, even after the call has ended, hence a daemon thread.
            threading.Thread(
                target=_serve_items, args=(iter(source), requests), name="isobooth-input", daemon=True
            ).start()
            while True:
                requests.put(request := Future[T]())
                if (item := await asyncio.wrap_future(request)) is _END:
                    return
                yield item
    except Exception as error:
        raise InputError(error) from None
    finally:
        requests.put(None)


def _serve_items[T](iterator: Iterator[T], requests: SimpleQueue[Future[T] | None]) -> None:
    while request := requests.get():
        if request.set_running_or_notify_cancel():
            try:
                request.set_result(next(iterator, _END))
            except BaseException as error:
                request.set_exception(error)
