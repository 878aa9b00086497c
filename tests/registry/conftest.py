import pytest

from isobooth.registry import Calls, Registry
from tests.support.platform import (
    create_response_handler,
    database,
    home,
    populated_registry,
    postgresql,
    registry,
    source,
)

__all__ = ["database", "home", "populated_registry", "postgresql", "registry", "source"]


@pytest.fixture
async def calls(registry, async_runner):
    async with Calls(registry, async_runner) as instance:
        yield instance


@pytest.fixture
async def replica_calls(registry, async_runner):
    """A second `Calls` that shares only the database with `calls`."""
    with Registry() as replica:
        async with Calls(replica, async_runner) as instance:
            yield instance


@pytest.fixture
def working_vendor(vendor):
    """The mock vendor, with successful responses for the sample plugin."""
    vendor.add_handler("POST", "/speak", create_response_handler())
    vendor.add_handler("POST", "/listen", create_response_handler(b'"heard"'))
    return vendor
