"""Runs commands and servers as child processes."""

import asyncio
import socket
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path

BENCHMARK_DIRECTORY = Path(__file__).parent
REPOSITORY_ROOT = BENCHMARK_DIRECTORY.parent
_START_TIMEOUT_SECONDS = 90


async def check_output(*command: str | Path, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> bytes:
    """Runs `command` with `stdin`, and returns its stdout. Raises `RuntimeError` on a non-zero exit code."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *command, stdin=pipe, stdout=pipe, stderr=pipe, env=env, cwd=REPOSITORY_ROOT
    )
    output, stderr = await process.communicate(stdin)
    if process.returncode:
        raise RuntimeError(f"{command[0]} exited with {process.returncode}: {stderr.decode(errors='replace')}")
    return output


@asynccontextmanager
async def run_process(
    *command: str | Path, env: Mapping[str, str] | None = None
) -> AsyncIterator[asyncio.subprocess.Process]:
    """Yields a process that runs `command`, and terminates it on exit. Its stderr is added to any exception."""
    with tempfile.TemporaryFile() as log:
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(*command, stdout=pipe, stderr=log, env=env, cwd=REPOSITORY_ROOT)
        try:
            yield process
        except Exception as error:
            log.seek(0)
            if stderr := log.read().decode(errors="replace"):
                error.add_note(f"{command[0]} wrote:\n{stderr}")
            raise
        finally:
            with suppress(ProcessLookupError):
                process.terminate()
            await process.communicate()


@asynccontextmanager
async def run_server(port: int, *command: str | Path, env: Mapping[str, str] | None = None) -> AsyncIterator[str]:
    """Runs `command`, and yields the server's origin once it listens on `port`."""
    async with run_process(*command, env=env) as process:
        async with asyncio.timeout(_START_TIMEOUT_SECONDS):
            while not _is_listening(port):
                if process.returncode is not None:
                    raise RuntimeError(f"{command[0]} exited with {process.returncode}")
                await asyncio.sleep(0.05)
        yield f"http://127.0.0.1:{port}"


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
