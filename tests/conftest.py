import pytest
from hypothesis import settings

from isobooth import AsyncRunner, Runner
from tests.support.vendor import MockVendor

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")

VENDOR_HOSTS = ("api.vendor.test", "cdn.vendor.test", "api.openai.com")


@pytest.fixture
def vendor(tmp_path):
    with MockVendor(tmp_path) as vendor:
        yield vendor


@pytest.fixture
def vendor_options(vendor):
    """Runner options that route `VENDOR_HOSTS` to the mock vendor."""
    return {"routes": dict.fromkeys(VENDOR_HOSTS, vendor.origin), "ca_file": vendor.ca_file}


@pytest.fixture
def runner(vendor_options):
    with Runner(**vendor_options) as runner:
        yield runner


@pytest.fixture
async def async_runner(vendor_options):
    async with AsyncRunner(**vendor_options) as runner:
        yield runner
