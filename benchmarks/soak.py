"""Makes many mixed calls on loopback, one in twenty of them hostile, cancelled or killed, and one in a hundred long.

Meanwhile a noisy account keeps exceeding its share of the memory budget.

Exits with 1 if a healthy call fails or gets another call's result, if an injected fault has an unexpected
outcome, or if memory, descriptors or processes grow.

    python -m benchmarks.soak [--calls 50000]
"""

import argparse
import asyncio
import gc
import hashlib
import logging
import multiprocessing
import os
import random
import signal
import socket
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import NamedTuple
from unittest.mock import patch

import psutil
from aiohttp import web

from isobooth import AsyncProvider, AsyncRunner, IsoboothError, Limits, PluginError, Reason
from isobooth.audio.wav import encode_wav
from isobooth.bundling import Bundle
from isobooth.sandbox.processes import Process
from isobooth.sandbox.supervisor import Supervisor, WorkerLease
from isobooth.sandbox.worker_pool import SPARE_WORKERS
from isobooth_bridge.limits import MIB

HOST = "api.soak.test"
LIMITS = Limits(cpu_seconds=0.1, memory_bytes=64 * MIB, body_bytes=MIB, total_memory_bytes=1024 * MIB)
CONCURRENCY = 16
ACCOUNT_COUNT = 8
ROUND_COUNT = 10
NOISY_CALL_COUNT = 24

HOSTILE_SCRIPTS = {
    "loop": (Reason.CPU, "for (;;);"),
    "allocate": (Reason.MEMORY, "new Uint8Array(2 ** 27);"),
    "throw": (Reason.THREW, 'throw new Error("no");'),
    "stall": (Reason.STALLED, "await new Promise(() => {});"),
    "egress": (Reason.EGRESS_DENIED, 'await host.fetch({ url: "https://unlisted.soak.test" });'),
    "oversize": (Reason.LIMIT, "return { audio: new Uint8Array(2 ** 21) };"),
    "malformed": (Reason.BAD_RESULT, 'return { audioBase64: "?" };'),
}
HEALTHY_KINDS = ("voices", "speak", "stream", "transcribe")
LONG_KINDS = ("long-speak", "token-stream", "long-transcribe", "live")
FAULT_KINDS = (*HOSTILE_SCRIPTS, "cancel", "close-stream", "kill-worker", "kill-fork-server")

PLUGIN = """
globalThis.manifest = {
  egress: ["HOST"], modelProvider: { kindId: "soak", displayName: "Soak" }, settings: [{ key: "key", type: "secret" }],
};
const hostile = {
  HOSTILE,
  async hoard() { globalThis.buffer = new Uint8Array(48 << 20).fill(1); await host.sleep(1e9); },
};
async function sendRequest(path, body, responseEncoding) {
  if (globalThis.used) throw new Error("this worker has served another call");
  globalThis.used = true;
  const headers = { authorization: await host.settings.getSecret("key") };
  return (await host.fetch({ method: "POST", url: "https://HOST/" + path, headers, body, responseEncoding })).body;
}
globalThis.modelProvider = {
  async transcribeStream({ audio }, tools) {
    let byteCount = 0;
    for await (const frame of audio) byteCount += frame.byteLength;
    await tools.emit({ text: await sendRequest("text", String(byteCount), "utf8"), isFinal: true });
  },
  voices: async ({ search }) => ({ voices: [{ id: await sendRequest("text", search), name: search }] }),
  transcribe: async ({ audio }) => ({ text: await sendRequest("text", audio) }),
  async speak({ text, voiceId }, tools) {
    if (voiceId in hostile) return hostile[voiceId]();
    if (voiceId === "speak") return { audioBase64: await sendRequest("audio", text, "base64") };
    if (voiceId === "stream") return tools.emit({ audio: await sendRequest("audio", text, "handle") });
    if (voiceId === "endless") return tools.emit({ audio: await sendRequest("endless", text, "handle") });
    await tools.emit({ audio: new Uint8Array(960) });
    await sendRequest("endless", text, "base64");
  },
};
""".replace("HOSTILE", ",".join(f"async {name}() {{ {script} }}" for name, (_, script) in HOSTILE_SCRIPTS.items()))

_leased_workers: ContextVar[list[Process]] = ContextVar("leased_workers")


def compute_digest(key: str, body: bytes) -> str:
    """Returns a digest unique to `key` and `body`, so that a result delivered to another call is detected."""
    return hashlib.sha256(key.encode() + body).hexdigest()


def generate_audio(key: str, body: bytes) -> bytes:
    return b"\0\0" * 32 + bytes.fromhex(compute_digest(key, body)) * 1500


def serve_vendor(listener: socket.socket) -> None:
    async def handle_request(request: web.Request) -> web.StreamResponse:
        key, body = request.headers["authorization"], await request.read()
        if request.path == "/text":
            return web.Response(text=compute_digest(key, body))
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(generate_audio(key, body))
        if request.path == "/endless":
            await asyncio.Event().wait()
        return response

    async def handle_request_until_disconnect(request: web.Request) -> web.StreamResponse:
        with suppress(ConnectionError):
            return await handle_request(request)
        return web.Response()

    app = web.Application()
    app.router.add_post("/{path}", handle_request_until_disconnect)
    web.run_app(app, sock=listener, print=None, handler_cancellation=True)


@contextmanager
def run_vendor() -> Iterator[str]:
    """Runs the mock vendor in a separate process, outside the host's measurements, and yields its origin."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = multiprocessing.get_context("spawn").Process(target=serve_vendor, args=(listener,), daemon=True)
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            process.kill()
            process.join()


async def record_lease(supervisor: Supervisor, *args, lease=Supervisor.lease_worker) -> WorkerLease:
    """Records the leased worker, because the API does not expose the process that a fault must kill."""
    leased = await lease(supervisor, *args)
    _leased_workers.get([]).append(leased.process)
    return leased


async def run_healthy_call(kind: str, provider: AsyncProvider, key: str, text: str) -> bool:
    if kind == "voices":
        return (await provider.voices(search=text)).voices[0].id == compute_digest(key, text.encode())
    if kind == "transcribe":
        clip = encode_wav(text.encode().ljust(48_000, b"\0"))
        return (await provider.transcribe(clip)).text == compute_digest(key, clip)
    if kind == "speak":
        return (await provider.speak(text, voice=kind)).pcm == generate_audio(key, text.encode())
    async with provider.speak_stream(text, voice=kind) as stream:
        return b"".join([pcm async for pcm in stream]) == generate_audio(key, text.encode())


async def run_long_call(kind: str, provider: AsyncProvider, key: str, text: str) -> bool:
    if kind == "live":
        async with provider.transcribe_stream([bytes(16_000)] * 150, sample_rate=8000) as stream:
            return [event.text async for event in stream] == [compute_digest(key, b"2400000")]
    if kind == "long-transcribe":
        transcript = await provider.transcribe(encode_wav(text.encode().ljust(3 * MIB, b"\1"), 8000))
        part_count = len(transcript.receipt.requests)
        return len(transcript.text.split()) == part_count > 3 and round(transcript.receipt.audio_seconds) == 197
    # Each sentence is more than half of the longest part.
    sentences = [f"Sentence {index} of {text[:-1]} is {'very ' * 20}long." for index in range(12)]
    expected = b"".join(generate_audio(key, sentence.encode()) for sentence in sentences)
    if kind == "long-speak":
        return (await provider.speak(" ".join(sentences), voice="speak")).pcm == expected
    async with provider.speak_stream([f"{sentence} " for sentence in sentences], voice="stream") as speech_stream:
        return b"".join([pcm async for pcm in speech_stream]) == expected


async def run_fault_call(kind: str, provider: AsyncProvider, text: str, delay: float) -> bool:
    if kind == "cancel":
        call = asyncio.create_task(provider.speak(text, voice="endless"))
        await asyncio.sleep(delay)
        call.cancel()
        await asyncio.wait([call])
        return call.cancelled()
    if kind in HOSTILE_SCRIPTS:
        try:
            await provider.speak(text, voice=kind)
        except PluginError as error:
            return error.reason is HOSTILE_SCRIPTS[kind][0]
        return False
    _leased_workers.set(workers := [])
    async with provider.speak_stream(text, voice="waiting" if kind == "kill-worker" else "endless") as stream:
        await anext(stream)
        if kind == "close-stream":
            return True
        process = workers[0] if kind == "kill-worker" else workers[0].group.leader
        # The pid cannot be reused until the host has reaped the process.
        if not process.has_exited:
            os.kill(process.pid, signal.SIGKILL)
        if kind == "kill-fork-server":
            return True
        try:
            async with asyncio.timeout(10):
                async for _ in stream:
                    pass
        except PluginError as error:
            return error.reason is Reason.CRASHED
        return False


class ResourceUsage(NamedTuple):
    host_mib: float
    sandbox_mib: float
    descriptors: int
    processes: int


# Relative to the first round. The number of idle vendor connections varies up to CONCURRENCY,
# and a plugin's fork server may be restarting.
MAX_GROWTH = ResourceUsage(host_mib=8, sandbox_mib=4, descriptors=CONCURRENCY, processes=1 + SPARE_WORKERS)


class SoakTest:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.failures: list[str] = []
        self._random = random.Random(0)
        self._existing_children = set(psutil.Process().children())

    async def run(self, origin: str, call_count: int) -> None:
        async with AsyncRunner(limits=LIMITS, routes={HOST: origin}) as runner:
            plugins = [await runner.load(Bundle(PLUGIN.replace("HOST", HOST))) for _ in range(2)]
            keys = [f"key-{os.urandom(12).hex()}" for _ in range(ACCOUNT_COUNT)]
            self._accounts = [[(plugin.provider({"key": key}), key) for key in keys] for plugin in plugins]
            self._noisy_provider = plugins[0].provider({"key": keys[0]}, account="noisy")
            print(f"{'calls':>8}{'calls/s':>9}{'host MiB':>10}{'sandbox MiB':>13}{'descriptors':>13}{'processes':>11}")
            usages = [
                await self._run_round(call_count * n // ROUND_COUNT, call_count * (n + 1) // ROUND_COUNT)
                for n in range(ROUND_COUNT)
            ]
        for name, values, growth in zip(ResourceUsage._fields, zip(*usages, strict=True), MAX_GROWTH, strict=True):
            if max(values) > values[0] + growth:
                self.failures.append(f"{name} grew from {values[0]:g} to {max(values):g}")
        if not self.counts["noisy, overloaded"]:
            self.failures.append("the noisy account was never limited")
        if leaked := self._list_sandbox_processes():
            self.failures.append(f"{len(leaked)} processes outlived the runner")

    async def _run_round(self, start: int, end: int) -> ResourceUsage:
        call_indexes = iter(range(start, end))

        async def run_calls() -> None:
            for call_index in call_indexes:
                await self._run_call(call_index)

        started = time.perf_counter()
        noisy_callers = [asyncio.create_task(self._call_noisily()) for _ in range(NOISY_CALL_COUNT)]
        await asyncio.gather(*(run_calls() for _ in range(CONCURRENCY)))
        for caller in noisy_callers:
            caller.cancel()
        await asyncio.wait(noisy_callers)
        rate = (end - start) / (time.perf_counter() - started)
        usage = await self._measure_idle_usage()
        print("{:>8,}{:>9.0f}{:>10.1f}{:>13.1f}{:>13}{:>11}".format(end, rate, *usage), flush=True)
        return usage

    async def _call_noisily(self) -> None:
        while True:
            try:
                await self._noisy_provider.speak("Noise.", voice="hoard")
            except IsoboothError as error:
                is_overloaded = getattr(error, "overloaded", False)
                self.counts["noisy, overloaded" if is_overloaded else "noisy, other"] += 1
            await asyncio.sleep(2)

    async def _run_call(self, call_index: int) -> None:
        kinds = FAULT_KINDS if call_index % 20 == 19 else LONG_KINDS if call_index % 100 == 50 else HEALTHY_KINDS
        kind = self._random.choice(kinds)
        provider, key = self._random.choice(self._random.choice(self._accounts))
        text = f"Call {call_index}."
        self.counts[kind] += 1
        try:
            if kind in HEALTHY_KINDS:
                is_expected = await run_healthy_call(kind, provider, key, text)
            elif kind in LONG_KINDS:
                is_expected = await run_long_call(kind, provider, key, text)
            else:
                is_expected = await run_fault_call(kind, provider, text, delay=self._random.uniform(0, 0.05))
        except (IsoboothError, TimeoutError) as error:
            self.failures.append(f"call {call_index} ({kind}) raised {error!r}")
        else:
            if not is_expected:
                self.failures.append(f"call {call_index} ({kind}) had an unexpected outcome")

    def _list_sandbox_processes(self) -> list[psutil.Process]:
        """Returns the child processes started during the test, including zombies."""
        return [child for child in psutil.Process().children() if child not in self._existing_children]

    async def _measure_idle_usage(self) -> ResourceUsage:
        # A killed fork server is restarted only by the next call.
        await asyncio.sleep(0.2)
        for accounts in self._accounts:
            await accounts[0][0].voices(search="awake")
        await asyncio.sleep(1)
        gc.collect()
        host, sandboxes = psutil.Process(), self._list_sandbox_processes()
        pss_bytes = sum(child.memory_full_info().pss for child in sandboxes if child.status() != psutil.STATUS_ZOMBIE)
        return ResourceUsage(host.memory_info().rss / MIB, pss_bytes / MIB, host.num_fds(), len(sandboxes))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--calls", type=int, default=50_000)
    call_count = parser.parse_args().calls
    if call_count < ROUND_COUNT:
        parser.error(f"--calls must be at least {ROUND_COUNT}")
    # Each overload is logged.
    logging.getLogger("isobooth").setLevel(logging.ERROR)
    with run_vendor() as origin, patch.object(Supervisor, "lease_worker", record_lease):
        soak = SoakTest()
        asyncio.run(soak.run(origin, call_count))
    print(", ".join(f"{count:,} {kind}" for kind, count in soak.counts.most_common()))
    print(*soak.failures[:20], f"{len(soak.failures)} failures", sep="\n")
    return 1 if soak.failures else 0


if __name__ == "__main__":
    sys.exit(main())
