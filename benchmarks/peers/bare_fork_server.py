"""Evaluates a script in QuickJS, then forks a process for each connection. It has no confinement, limit or check.

Usage: python -S bare_fork_server.py SCRIPT SOCKET_PATH SITE_PACKAGES. It imports little, since a fork copies it all.
"""

import _socket
import ctypes
import gc
import os
import sys

_SPARE_COUNT = 2
_MESSAGE_BYTES = 32 * 1024


def main() -> None:
    script_path, socket_path, site_packages = sys.argv[1:]
    sys.path.append(site_packages)
    import _quickjs

    def exchange(message: str) -> str:
        os.write(connection, message.encode())
        if not (response := os.read(connection, _MESSAGE_BYTES)):
            os._exit(0)
        return response.decode()

    context = _quickjs.Context()
    context.add_callable("exchange", exchange)
    with open(script_path, encoding="utf-8") as script:
        start_call = context.eval(script.read())
    # As in isobooth's prelude, this keeps the engine from collecting cycles in each child.
    context.eval("void [new ArrayBuffer(1 << 20), {}]")
    listener = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    listener.bind(socket_path)
    listener.listen(1024)
    demand_reader, demand_writer = os.pipe()
    os.write(demand_writer, bytes(_SPARE_COUNT))
    gc.disable()
    # os.fork would reinitialize the interpreter in each child.
    fork = ctypes.PyDLL(None).fork
    os.write(1, b"\n")
    while os.read(demand_reader, 1) and fork():
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    connection, _ = listener._accept()  # type: ignore[attr-defined]
    os.write(demand_writer, b"\0")
    start_call(os.read(connection, _MESSAGE_BYTES).decode())
    while context.execute_pending_job():
        pass
    os._exit(1)


main()
