"""Cancels a call when the client disconnects."""

import asyncio
from collections.abc import Awaitable
from typing import Any, NoReturn

from starlette.requests import ClientDisconnect
from starlette.types import Receive


async def run_with_watchers[T](call: Awaitable[T], *watchers: Awaitable[NoReturn]) -> T:
    """Returns the result of `call`. If one of `watchers` raises first, cancels `call` and raises after its cleanup."""
    # Not an AnyIO cancel scope: it would also cancel each await of the cleanup, which writes the usage record.
    call_task = asyncio.ensure_future(call)
    tasks: list[asyncio.Future[Any]] = [call_task, *map(asyncio.ensure_future, watchers)]
    try:
        done_tasks, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return (call_task if call_task.done() else done_tasks.pop()).result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def run_until_disconnect[T](call: Awaitable[T], receive: Receive) -> T:
    """Returns the result of `call`, or raises `ClientDisconnect`. Consumes `receive`, so read the body first."""

    async def watch_disconnect() -> NoReturn:
        while (await receive())["type"] != "http.disconnect":
            pass
        raise ClientDisconnect

    return await run_with_watchers(call, watch_disconnect())
