import asyncio
import gc
import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from isobooth import AsyncRunner, InvalidRequest, Limits, PluginError, Runner
from isobooth.runtime import state as runtime
from isobooth.sandbox.channel import Channel
from isobooth.sandbox.worker_pool import SPARE_WORKERS
from tests.support.polling import wait_until, wait_until_async
from tests.support.scripts import build_plugin, build_reporting_plugin, get_reported_value

SLEEPING_PLUGIN = build_reporting_plugin("await host.sleep(+(request.search ?? 0)); return 1")


@pytest.fixture
def list_guests():
    """Lists the processes that this test has started."""
    before = set(psutil.Process().children())
    return lambda: [child for child in psutil.Process().children() if child not in before]


def filter_fork_servers(processes):
    leaders = []
    for process in processes:
        with suppress(ProcessLookupError):
            leaders += [process] * (os.getpgid(process.pid) == process.pid)
    return leaders


async def start_pending_call(provider, milliseconds, list_guests):
    await wait_until_async(lambda: len(list_guests()) == 1 + SPARE_WORKERS)
    await asyncio.sleep(0.2)
    call = asyncio.create_task(provider.voices(search=milliseconds))
    await asyncio.sleep(0.1)
    return call


def test_guests_have_filter_low_priority_and_no_inherited_state(runner, list_guests):
    runner.load(SLEEPING_PLUGIN)
    wait_until(lambda: len(list_guests()) == 1 + SPARE_WORKERS)
    wait_until(lambda: all(process.num_fds() == 3 for process in list_guests()))
    for process in list_guests():
        with open(f"/proc/{process.pid}/status") as status, open(f"/proc/{process.pid}/oom_score_adj") as score:
            assert ("Seccomp:\t2" in status.read(), score.read()) == (True, "1000\n")
        assert process.nice() == min(19, psutil.Process().nice() + 10)
        allocator_options = dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), "8388608")
        assert process.environ() == {"TZ": "UTC0", "LC_ALL": "C", "PYTHONMALLOC": "malloc", **allocator_options}


async def test_cancellation_kills_worker(async_runner, list_guests):
    provider = (await async_runner.load(SLEEPING_PLUGIN)).provider()
    call = await start_pending_call(provider, "1e6", list_guests)
    before = set(list_guests())
    call.cancel()
    await wait_until_async(lambda: len(before - set(list_guests())) == 1)


async def test_dead_fork_server_is_replaced_and_pending_calls_finish(async_runner, list_guests):
    provider = (await async_runner.load(SLEEPING_PLUGIN)).provider()
    pending_call = await start_pending_call(provider, "1000", list_guests)
    [fork_server] = filter_fork_servers(list_guests())
    fork_server.kill()
    assert [get_reported_value(await provider.voices()) for _ in range(6)] == [1] * 6
    assert get_reported_value(await pending_call) == 1


async def test_fork_server_survives_host_that_reads_its_report_late(async_runner, list_guests, monkeypatch):
    listen = Channel.listen
    monkeypatch.setattr(Channel, "listen", lambda *arguments: (listen(*arguments), time.sleep(0.2)))
    provider = (await async_runner.load(SLEEPING_PLUGIN)).provider()
    fork_servers = filter_fork_servers(list_guests())
    await provider.voices()
    assert filter_fork_servers(list_guests()) == fork_servers


async def test_stopped_and_continued_guests_fail_no_call(async_runner, list_guests):
    provider = (await async_runner.load(SLEEPING_PLUGIN)).provider()
    await wait_until_async(lambda: len(list_guests()) == 1 + SPARE_WORKERS)
    await asyncio.sleep(0.2)
    for guest in list_guests():
        guest.suspend()
        wait_until(lambda guest=guest: guest.status() == psutil.STATUS_STOPPED)
        guest.resume()
    assert [get_reported_value(await provider.voices()) for _ in range(6)] == [1] * 6


def test_suspended_fork_server_is_replaced(list_guests, monkeypatch):
    monkeypatch.setattr(runtime, "SWEEP_SECONDS", 0.3)
    with Runner() as runner:
        provider = runner.load(SLEEPING_PLUGIN).provider()
        filter_fork_servers(list_guests())[0].suspend()
        assert [get_reported_value(provider.voices()) for _ in range(6)] == [1] * 6


def test_fork_server_reaching_cpu_limit_fails_no_call():
    with Runner(limits=Limits(cpu_seconds=0.05)) as runner:
        provider = runner.load(SLEEPING_PLUGIN).provider()
        assert all(get_reported_value(provider.voices()) for _ in range(1000))


async def test_killed_worker_fails_only_its_call(async_runner, list_guests):
    provider = (await async_runner.load(SLEEPING_PLUGIN)).provider()
    call = await start_pending_call(provider, "1e6", list_guests)
    workers = set(list_guests()) - set(filter_fork_servers(list_guests()))
    for worker in workers:
        worker.kill()
    with pytest.raises(PluginError, match="signal 9") as raised:
        await call
    assert raised.value.reason == "crashed"
    assert get_reported_value(await provider.voices()) == 1


FORKING_HOST = """
import os, sys, threading, warnings
from isobooth import Limits, Runner
from tests.support.scripts import build_reporting_plugin
provider = Runner(limits=Limits(cpu_seconds=600)).load(build_reporting_plugin("for (;;);")).provider()
threading.Thread(target=provider.voices).start()
warnings.simplefilter("ignore")
if (child := os.fork()) == 0:
    sys.stdin.read()
    os._exit(0)
print(child, flush=True)
"""


def test_guests_die_with_host_despite_surviving_fork():
    command = [sys.executable, "-c", FORKING_HOST]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host:
        fork_pid = int(host.stdout.readline())
        wait_until(lambda: len(psutil.Process(host.pid).children()) >= 2 + SPARE_WORKERS)
        guests = [child for child in psutil.Process(host.pid).children() if child.pid != fork_pid]
        host.kill()

        def is_dead(process):
            with suppress(psutil.NoSuchProcess):
                return process.status() == psutil.STATUS_ZOMBIE
            return True

        wait_until(lambda: all(map(is_dead, guests)))


def test_idle_fork_server_count_is_bounded(runner, list_guests):
    providers = [runner.load(SLEEPING_PLUGIN).provider() for _ in range(runtime.MAX_IDLE_FORK_SERVERS * 2)]
    wait_until(lambda: len(filter_fork_servers(list_guests())) == runtime.MAX_IDLE_FORK_SERVERS)
    assert all(get_reported_value(provider.voices()) for provider in providers)


def test_idle_plugin_releases_processes(list_guests, monkeypatch):
    monkeypatch.setattr(runtime, "SWEEP_SECONDS", 0.2)
    monkeypatch.setattr(runtime, "IDLE_SECONDS", 0.2)
    with Runner() as runner:
        provider = runner.load(SLEEPING_PLUGIN).provider()
        wait_until(lambda: not list_guests())
        assert get_reported_value(provider.voices()) == 1


def test_ten_thousand_calls_and_two_hundred_loads_leak_nothing(list_guests):
    host_process = psutil.Process()
    descriptor_count = host_process.num_fds()

    def load_and_call(load_count):
        for _ in range(load_count):
            plugin = runner.load(build_plugin("voices() { return {voices: []} }"))
            provider = plugin.provider()
            for _ in range(50):
                provider.voices()
            plugin.close()
        gc.collect()
        return host_process.memory_info().rss

    with Runner() as runner:
        baseline_rss = load_and_call(20)
        assert load_and_call(180) - baseline_rss < 4 << 20
        wait_until(lambda: not list_guests())
    assert host_process.num_fds() <= descriptor_count


async def test_runner_close_aborts_calls_and_leaks_no_task(list_guests):
    tasks = asyncio.all_tasks()
    async with AsyncRunner() as runner:
        provider = (await runner.load(SLEEPING_PLUGIN)).provider()
        call = asyncio.create_task(provider.voices(search="1e6"))
        await asyncio.sleep(0.05)
    for rejected_call in (call, provider.voices()):
        with pytest.raises(InvalidRequest, match="runner is closed"):
            await rejected_call
    assert (list_guests(), asyncio.all_tasks()) == ([], tasks)


async def test_plugin_close_lets_pending_calls_finish(async_runner, list_guests):
    plugin = await async_runner.load(SLEEPING_PLUGIN)
    calls = [asyncio.create_task(plugin.provider().voices(search="100")) for _ in range(20)]
    await asyncio.sleep(0)
    await plugin.aclose()
    assert [get_reported_value(await call) for call in calls] == [1] * 20
    with pytest.raises(InvalidRequest, match="plugin is closed"):
        await plugin.provider().voices()
    await wait_until_async(lambda: not list_guests())


async def test_spawned_spares_are_replaced_after_they_exit(list_guests):
    async with AsyncRunner(confinement="process") as runner:
        provider = (await runner.load(SLEEPING_PLUGIN)).provider()
        await provider.voices()
        await wait_until_async(lambda: len(list_guests()) == SPARE_WORKERS)
        for spare in list_guests():
            spare.kill()
        await wait_until_async(lambda: not list_guests())
        assert get_reported_value(await provider.voices()) == 1
    assert list_guests() == []


def test_garbage_collected_runner_leaks_no_process(list_guests):
    assert get_reported_value(Runner().load(SLEEPING_PLUGIN).provider().voices()) == 1
    gc.collect()
    wait_until(lambda: not list_guests())
