import asyncio
import logging
import threading

import pytest

from isobooth import AsyncRunner, Limits, ProviderError
from isobooth.runtime.executor import FairExecutor
from isobooth.runtime.resources import Reservation, ResourceBudget
from isobooth_bridge.errors import OverloadError
from tests.support.scripts import build_plugin


def fill_share(budget, account, plugin):
    reservation, amount = Reservation(budget, account, plugin), 0
    with pytest.raises(OverloadError, match="share of memory is used up") as error_info:
        while True:
            reservation.reserve("memory", 1)
            amount += 1
    return amount, str(error_info.value)


def test_no_account_or_plugin_takes_the_whole_budget():
    budget = ResourceBudget(8000)
    amount, message = fill_share(budget, "first", "plugin")
    assert (amount, "the account's" in message, "total_memory_bytes" in message) == (6000, True, True)
    amount, message = fill_share(budget, "second", "plugin")
    assert (amount, "the plugin's" in message) == (1000, True)
    assert fill_share(budget, "third", "other plugin")[0] == 750


def test_reservation_releases_only_what_it_holds():
    budget = ResourceBudget(8000)
    Reservation(budget, "a", "p").reserve("memory", 10)
    with Reservation(budget, "a", "p") as reservation:
        reservation.reserve("memory", 100)
        reservation.release("memory", 500)
        reservation.reserve("descriptors", 3)
    assert (budget.get_usage("memory"), budget.get_usage("descriptors")) == (10, 0)


async def test_overload_is_prompt_logged_and_spares_other_accounts(caplog):
    async with AsyncRunner(limits=Limits(total_memory_bytes=40 << 20)) as runner:
        plugin = await runner.load(
            build_plugin("async voices({search}) { await host.sleep(+search); return {voices: []} }")
        )
        calls = [asyncio.create_task(plugin.provider(account="noisy").voices(search="1e6")) for _ in range(60)]
        with caplog.at_level(logging.WARNING, "isobooth"):
            error = (await asyncio.wait(calls, return_when="FIRST_COMPLETED"))[0].pop().exception()
        assert isinstance(error, ProviderError)
        assert (error.kind, error.overloaded, error.receipt.outcome) == ("rateLimited", True, "overloaded")
        assert "the account's share of memory is used up" in caplog.text
        assert (await plugin.provider(account="quiet").voices(search="0")).voices == []
        for call in calls:
            call.cancel()
        await asyncio.gather(*calls, return_exceptions=True)
        assert [runner._runtimes.resources.get_usage(name) for name in ("memory", "descriptors", "processes")] == [
            0
        ] * 3


async def test_backlog_of_cpu_jobs_does_not_delay_other_account():
    executor, release = FairExecutor(), threading.Event()
    backlog = [asyncio.create_task(executor.run_job("noisy", release.wait), eager_start=True) for _ in range(200)]
    try:
        assert await executor.run_job("quiet", sum, [1, 2]) == 3
    finally:
        release.set()
    await asyncio.gather(*backlog)
    executor.close()
