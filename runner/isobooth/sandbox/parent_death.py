"""A pipe through which the kernel kills a process group, when the host dies or on request."""

import fcntl
import os
import signal
import threading

_F_SETSIG = 10

_open_pipes: set[ParentDeathPipe] = set()
# Held across fork, so that no child inherits a pipe that is not yet in `_open_pipes`.
_lock = threading.RLock()


class ParentDeathPipe:
    """Once armed, any event on the pipe sends SIGKILL to the group. Raises OSError if no descriptor is available.

    The kernel holds a reference to the group, not its number, so the signal can't reach a reused pid.
    """

    def __init__(self) -> None:
        with _lock:
            # The host keeps the read end too, so that `kill_group` never raises SIGPIPE.
            self.read_descriptor, self._write_descriptor = os.pipe()
            _open_pipes.add(self)

    def arm(self, group_id: int) -> None:
        """Directs the signal at process group `group_id`. Linux only."""
        fcntl.fcntl(self.read_descriptor, fcntl.F_SETOWN, -group_id)
        fcntl.fcntl(self.read_descriptor, _F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(self.read_descriptor, fcntl.F_SETFL, os.O_ASYNC)

    def kill_group(self) -> None:
        """Kills the group by a write, which works even if another process has inherited the write end."""
        if self in _open_pipes:
            os.write(self._write_descriptor, b"\0")

    def close(self) -> None:
        """Closes both ends, once."""
        with _lock:
            if self in _open_pipes:
                _open_pipes.remove(self)
                os.close(self._write_descriptor)
                os.close(self.read_descriptor)


def _close_inherited_pipes() -> None:
    """Keeps a forked host from extending the life of its parent's guests."""
    _lock.release()
    for pipe in list(_open_pipes):
        pipe.close()


os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_close_inherited_pipes)
