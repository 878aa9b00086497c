"""Lets a timer or another task end a block of async code with a chosen error."""

import asyncio
from typing import Self


class CancelScope:
    """`cancel(error)` interrupts the task inside the `with` block, which then raises `error`."""

    def __init__(self) -> None:
        self._task: asyncio.Task[object] | None = None
        self._error: BaseException | None = None

    def __enter__(self) -> Self:
        self._task = asyncio.current_task()
        assert self._task
        self._outer_cancellations = self._task.cancelling()
        return self

    def __exit__(self, *_: object) -> None:
        task, error, self._task, self._error = self._task, self._error, None, None
        # A cancellation from outside the scope takes precedence.
        if task and error and task.uncancel() <= self._outer_cancellations:
            try:
                raise error from None
            finally:
                del error

    def cancel(self, error: BaseException) -> None:
        """The first error wins. After the block has ended, this does nothing."""
        if self._task and not self._error:
            self._error = error
            self._task.cancel()
