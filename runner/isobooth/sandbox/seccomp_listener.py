"""The host's end of seccomp user notification: the kernel suspends a system call and reports its caller."""

import asyncio
import errno
import fcntl
import os
import select
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import NamedTuple

from isobooth.sandbox.guest.system_calls import ADDFD_REQUEST, SECCOMP_ADDFD_FLAG_SETFD, SECCOMP_IOCTL_NOTIF_ADDFD
from isobooth.sandbox.guest.wire import SOCKET

# From <linux/seccomp.h>.
_RECEIVE = 0xC0502100
_SEND = 0xC0182101
# The number from before Linux 5.9, which later kernels still accept.
_ID_VALID = 0x80082102
_CONTINUE = 1
_NOTIFICATION = struct.Struct("=QIIi60x")
_RESPONSE = struct.Struct("=QqiI")


class Notification(NamedTuple):
    """A suspended system call. The kernel supplies `pid`, so a guest can't forge it."""

    id: int
    pid: int
    system_call: int


class SeccompListener:
    """Owns the listener `descriptor` of one fork server and its workers. Raises OSError."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self.descriptor = descriptor
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLIN)
        self._loop = asyncio.get_running_loop()
        self._transfers: SimpleQueue[tuple[Notification, socket.socket, Callable[[bool], None]] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._transfer_sockets, name="isobooth-addfd", daemon=True)
        try:
            self._thread.start()
        except RuntimeError:
            os.close(descriptor)
            raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN)) from None

    def receive_notification(self) -> Notification | None:
        """Returns a pending notification or None. Raises EOFError once no process uses the filter."""
        events = sum(event for _, event in self._poll.poll(0))
        if events & select.POLLHUP:
            raise EOFError
        # With nothing pending, the ioctl would block whatever the descriptor's flags.
        if not events & select.POLLIN:
            return None
        notification = bytearray(_NOTIFICATION.size)
        try:
            fcntl.ioctl(self.descriptor, _RECEIVE, notification)
        except FileNotFoundError, InterruptedError:
            return None
        notification_id, pid, _, system_call = _NOTIFICATION.unpack(notification)
        return Notification(notification_id, pid, system_call)

    def is_pending(self, notification: Notification) -> bool:
        """Returns whether the caller of `notification` is still suspended, and so still owns its pid."""
        try:
            fcntl.ioctl(self.descriptor, _ID_VALID, struct.pack("=Q", notification.id))
        except FileNotFoundError:
            return False
        return True

    def allow_call(self, notification: Notification) -> bool:
        """Lets the kernel run the system call of `notification`. Returns False if its caller is no longer suspended."""
        return self._send_response(notification, _CONTINUE)

    def skip_call(self, notification: Notification) -> bool:
        """Makes the system call of `notification` return 0 without running. Returns False as `allow_call` does."""
        return self._send_response(notification, 0)

    def install_socket(
        self, notification: Notification, connection: socket.socket, on_done: Callable[[bool], None]
    ) -> None:
        """Makes `connection` replace `SOCKET` in the caller of `notification`, which stays suspended.

        Closes `connection`, then calls `on_done` on the event loop with whether the caller received it.
        """
        self._transfers.put((notification, connection, on_done))

    def close(self) -> None:
        """Closes the descriptor, once the queued transfers have ended. Kill the suspended processes first."""
        self._transfers.put(None)
        self._thread.join()
        os.close(self.descriptor)

    def _send_response(self, notification: Notification, flags: int) -> bool:
        try:
            fcntl.ioctl(self.descriptor, _SEND, _RESPONSE.pack(notification.id, 0, 0, flags))
        except FileNotFoundError:
            return False
        return True

    def _transfer_sockets(self) -> None:
        """Runs on a thread, because the ioctl blocks until the target, which has a low priority, is scheduled."""
        while transfer := self._transfers.get():
            notification, connection, on_done = transfer
            request = ADDFD_REQUEST.pack(notification.id, SECCOMP_ADDFD_FLAG_SETFD, connection.fileno(), SOCKET, 0)
            is_installed = False
            # ENOENT or ESRCH: the target was killed or interrupted.
            with connection, suppress(OSError):
                fcntl.ioctl(self.descriptor, SECCOMP_IOCTL_NOTIF_ADDFD, request)
                is_installed = True
            # RuntimeError: the loop has closed.
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(on_done, is_installed)
