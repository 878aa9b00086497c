"""A host for the audit to kill. It prints a line once its plugin is in an infinite loop."""

import asyncio
import sys

from isobooth.api.runner import AsyncRunner
from isobooth.audit.samples import SamplePlugin

# The loop never reads its socket, so only the kernel can tell it that the host has exited.
_SAMPLE = SamplePlugin('console.log("looping"); for (;;);', method="speak")


async def _run_host(confined: bool) -> None:
    async with AsyncRunner(confinement="seccomp" if confined else "process") as runner:
        plugin = await runner.load(_SAMPLE.bundle)
        async with plugin.provider().speak_stream("Hello.", voice="any") as stream:
            while not stream.receipt.logs and not stream.receipt.outcome:
                await asyncio.sleep(0.005)
            print(*stream.receipt.logs, flush=True)
            await anext(stream)


if __name__ == "__main__":
    asyncio.run(_run_host(confined=sys.argv[1] == "seccomp"))
