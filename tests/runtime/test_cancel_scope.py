import asyncio

import pytest

from isobooth.runtime.cancel_scope import CancelScope


async def test_cancel_raises_first_error_and_leaves_task_uncancelled():
    with pytest.raises(KeyError, match="first"), CancelScope() as scope:
        asyncio.get_running_loop().call_soon(lambda: (scope.cancel(KeyError("first")), scope.cancel(KeyError("next"))))
        await asyncio.Event().wait()
    await asyncio.sleep(0)
    assert asyncio.current_task().cancelling() == 0


async def test_outer_cancellation_overrides_scope_error():
    scope = CancelScope()

    async def wait_in_scope():
        with scope:
            await asyncio.Event().wait()

    task = asyncio.create_task(wait_in_scope(), eager_start=True)
    scope.cancel(KeyError())
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()


async def test_cancel_after_exit_does_nothing():
    with CancelScope() as scope:
        pass
    scope.cancel(KeyError())
    await asyncio.sleep(0)
    assert asyncio.current_task().cancelling() == 0
