"""Prevents a forked host from finalizing objects that its parent still uses."""

import ctypes
import os
import weakref

_registered: weakref.WeakSet[object] = weakref.WeakSet()
_strong_references: list[object] = []


def pin_after_fork(owner: object) -> None:
    """A forked child shares its parent's sockets and epoll set, so it must never finalize their owner."""
    _registered.add(owner)


def _take_references() -> None:
    # The child drops its parent's other threads, and their references, before it runs any hook.
    _strong_references.extend(_registered)


def _pin_references() -> None:
    while _strong_references:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(_strong_references.pop()))


os.register_at_fork(before=_take_references, after_in_parent=_strong_references.clear, after_in_child=_pin_references)
