"""Waits for a condition that another thread or process makes true."""

import asyncio
import time


def wait_until(condition, timeout=30):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after timeout={timeout} s"
        time.sleep(0.01)
    return result


async def wait_until_async(condition, timeout=30):
    return await asyncio.to_thread(wait_until, condition, timeout)
