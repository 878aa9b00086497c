import asyncio
import itertools
import math

import pytest

from isobooth.runtime.input_reader import InputReader
from tests.support.polling import wait_until_async


@pytest.fixture(params=[True, False], ids=["paced", "queued"])
def is_paced(request, monkeypatch):
    monkeypatch.setattr("isobooth.runtime.input_reader._MIN_PACED_SECONDS", 0 if request.param else math.inf)
    monkeypatch.setattr("isobooth.runtime.input_reader._MAX_PACED_SECONDS", math.inf)
    return request.param


async def generate_items(items):
    for item in items:
        await asyncio.sleep(0)
        yield item


async def test_items_are_forwarded_in_order_and_paced_ones_without_task_switch(is_paced):
    async def consume(item):
        await asyncio.sleep(0)
        items.append(item)
        tasks.add(asyncio.current_task())

    items, tasks = [], set()
    async with InputReader(generate_items(range(20))) as reader:
        await reader.forward_items(consume)
    assert items == list(range(20))
    assert (asyncio.current_task() not in tasks) == is_paced


async def test_input_continues_after_consumer_fails(is_paced):
    async def consume(item):
        if item == 2:
            raise ConnectionError("the socket broke")
        items.append(item)

    items = []
    async with InputReader(generate_items(range(6))) as reader:
        with pytest.raises(ConnectionError, match="the socket broke"):
            await reader.forward_items(consume)
        await reader.forward_items(consume)
    assert items == [0, 1, 3, 4, 5]


async def test_error_of_source_follows_its_items(is_paced):
    async def consume(item):
        items.append(item)

    items = []
    async with InputReader(generate_items(map(int, "12x"))) as reader:
        with pytest.raises(ValueError, match="'x'"):
            await reader.forward_items(consume)
    assert items == [1, 2]


async def test_blocked_consumer_stops_reading(is_paced):
    async def consume(item):
        items.append(item)
        await asyncio.Event().wait()

    items, counter = [], itertools.count()
    async with InputReader(generate_items(counter), max_count=3) as reader:
        forwarding = asyncio.create_task(reader.forward_items(consume))
        await wait_until_async(lambda: items)
        for _ in range(100):
            await asyncio.sleep(0)
        forwarding.cancel()
    assert (items, next(counter)) == ([0], 1 if is_paced else 4)


async def test_source_that_never_awaits_lets_other_tasks_run(is_paced):
    async def generate_without_awaiting():
        for item in range(100):
            yield item

    async def consume(item):
        items.append(item)
        asyncio.get_running_loop().call_soon(lambda: delays.append(len(items) - item))

    items, delays = [], []
    async with InputReader(generate_without_awaiting(), max_count=5) as reader:
        await reader.forward_items(consume)
    await asyncio.sleep(0)
    assert (len(delays), max(delays)) == (100, 5)
