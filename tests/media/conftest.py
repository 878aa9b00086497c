from contextlib import asynccontextmanager

import pytest

from isobooth.media.service import MediaService
from isobooth.runtime.executor import FairExecutor
from isobooth.runtime.resources import Reservation, ResourceBudget


@pytest.fixture
def budget():
    """A resource budget, which the test must leave unused."""
    budget = ResourceBudget(2 << 30)
    yield budget
    assert [budget.get_usage(name) for name in budget.capacity] == [0, 0, 0]


@pytest.fixture
def reservation(budget):
    with Reservation(budget, "account", "plugin") as reservation:
        yield reservation


@pytest.fixture
def process_groups():
    return []


@pytest.fixture
def open_media(process_groups):
    @asynccontextmanager
    async def open_media(**options):
        executor = FairExecutor()
        media = MediaService(executor.run_job, process_groups.append, **options)
        try:
            yield media
        finally:
            await media.aclose()
            executor.close()
            for group in process_groups:
                group.kill()
                await group.wait()

    return open_media


@pytest.fixture
async def media(open_media):
    async with open_media() as media:
        yield media
