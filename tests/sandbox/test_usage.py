"""What workers cost their account: memory, descriptors, processes and priority."""

import asyncio
import os
from contextlib import asynccontextmanager

import psutil
import pytest

from isobooth import AsyncRunner, Limits
from isobooth.audit.children import NewChildren
from isobooth_bridge.limits import MIB
from tests.support.polling import wait_until_async
from tests.support.scripts import build_plugin, build_reporting_plugin, get_reported_value

SCRIPT = """
if (request.search === "spin") for (;;);
if (request.search === "growLater") await host.sleep(200);
if (request.search?.startsWith("grow")) globalThis.retained = new Uint8Array(40 << 20).fill(1);
if (request.search) await host.sleep(1e6);
return 1
"""
PLUGIN = build_reporting_plugin(SCRIPT)


@asynccontextmanager
async def run_pending_calls(*calls):
    tasks = [asyncio.create_task(call) for call in calls]
    try:
        yield tasks
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


@pytest.mark.parametrize(("confinement", "descriptor_count"), [("seccomp", 2), ("process", 3)])
async def test_reservation_follows_worker_and_is_released(confinement, descriptor_count):
    children = NewChildren()
    async with AsyncRunner(confinement=confinement) as runner:
        get_usage = runner._runtimes.resources.get_usage
        provider = (await runner.load(PLUGIN)).provider()
        async with run_pending_calls(provider.voices(search="grow")):
            await wait_until_async(lambda: get_usage("memory") > 40 * MIB)
            await asyncio.sleep(0.2)
            unique_bytes = max(psutil.Process(child.pid).memory_full_info().uss for child in children.list_processes())
            assert unique_bytes - 3 * MIB < get_usage("memory") < unique_bytes + 6 * MIB
            assert (get_usage("processes"), get_usage("descriptors")) == (1, descriptor_count)
        assert [get_usage(name) for name in ("memory", "processes", "descriptors")] == [0, 0, 0]


async def test_memory_is_charged_when_idle_worker_becomes_active():
    async with AsyncRunner(limits=Limits(cpu_seconds=600)) as runner:
        get_usage = runner._runtimes.resources.get_usage
        async with run_pending_calls((await runner.load(PLUGIN)).provider().voices(search="growLater")):
            await wait_until_async(lambda: get_usage("memory") > 40 * MIB)


async def test_memory_that_worker_shares_with_fork_server_is_not_charged():
    plugin = build_reporting_plugin(
        "for (let i = 0; i < 3e6; i++); return table[0]", top="const table = new Uint8Array(48 << 20).fill(1)"
    )
    async with AsyncRunner(limits=Limits(total_memory_bytes=32 * MIB)) as runner:
        assert get_reported_value(await (await runner.load(plugin)).provider().voices()) == 1


async def test_one_cpu_bound_worker_of_each_account_keeps_its_priority():
    children = NewChildren()

    def count_idle_workers():
        return sum(os.sched_getscheduler(child.pid) == os.SCHED_IDLE for child in children.list_processes())

    async with AsyncRunner(limits=Limits(cpu_seconds=60)) as runner:
        plugin = await runner.load(PLUGIN)
        calls = [plugin.provider(account=account).voices(search="spin") for account in "aaaab"]
        async with run_pending_calls(*calls, plugin.provider(account="a").voices(search="wait")):
            await wait_until_async(lambda: count_idle_workers() == 3)
            await asyncio.sleep(0.5)
            assert count_idle_workers() == 3


async def test_small_allocation_does_not_make_worker_copy_plugin_heap():
    children = NewChildren()
    script = "globalThis.retained = ['x'.repeat(900_000), {}]; console.log('allocated'); await host.sleep(1e6)"
    # About 1 MiB of objects, which is less than twice the allocation, so it would start a collection.
    plugin = build_plugin(
        f"async speak() {{ {script} }}", top="globalThis.objects = Array.from({length: 12_000}, () => ({}))"
    )
    async with AsyncRunner() as runner:
        provider = (await runner.load(plugin)).provider()
        async with provider.speak_stream("Hello.", voice="any") as stream:
            await wait_until_async(lambda: stream.receipt.logs)
            workers = [child for child in children.list_processes() if not child.is_group_leader]
            fault_count = max(int(worker.read_proc_file("stat").rpartition(")")[2].split()[7]) for worker in workers)
    # About 400 without a collection, and 760 with one.
    assert fault_count < 580


async def test_backlog_of_one_account_does_not_delay_another_accounts_lease(async_runner):
    plugin = await async_runner.load(PLUGIN)
    provider = plugin.provider(account="a")
    async with run_pending_calls(*(provider.voices() for _ in range(100))) as backlog:
        await asyncio.wait(backlog, return_when=asyncio.FIRST_COMPLETED)
        await plugin.provider(account="b").voices()
        assert sum(task.done() for task in backlog) < 50
