"""Starts and stops the local server."""

import asyncio
import os
import socket
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from aiohttp import web

from isobooth.errors import InvalidRequest, IsoboothError
from isobooth.local_speech.api import SpeechApi
from isobooth.local_speech.recognition import Recogniser
from isobooth.local_speech.synthesis import Synthesiser

_HOST = "127.0.0.1"


@contextmanager
def running_server(port: int = 0) -> Iterator[str]:
    """Runs the server in a thread on `port` (0 for any free port), and yields its origin.

    Raises `InvalidRequest` if `port` is out of range, and `IsoboothError` if binding or the voice download fails.
    """
    # Bind first, so that a port conflict is reported before the download and early connections wait in the backlog.
    with _create_listener(port) as listener, ThreadPoolExecutor(1, "speech-server") as executor:
        origin = f"http://{_HOST}:{listener.getsockname()[1]}"
        application = SpeechApi(Synthesiser(), Recogniser()).create_application()
        stop_future: Future[None] = Future()
        server_future = executor.submit(asyncio.run, _serve_application(application, listener, stop_future))
        try:
            yield origin
        finally:
            stop_future.set_result(None)
            server_future.result()


def _create_listener(port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise InvalidRequest(f"the port must be from 0 to 65535, not {port}")
    try:
        return socket.create_server((_HOST, port))
    except OSError as error:
        raise IsoboothError(f"cannot listen on {_HOST}:{port}: {os.strerror(error.errno or 0)}") from error


async def _serve_application(application: web.Application, listener: socket.socket, stop_future: Future[None]) -> None:
    runner = web.AppRunner(application, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        await asyncio.wrap_future(stop_future)
    finally:
        await runner.cleanup()
