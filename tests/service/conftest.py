import openai
import pytest

from isobooth.service import ServiceOptions
from tests.support.platform import database, home, install_plugin, populated_registry, postgresql, registry, source
from tests.support.serving import LIVE_METHODS, create_client, run_service

__all__ = ["database", "home", "populated_registry", "postgresql", "registry", "source"]


@pytest.fixture
def options():
    """Additional `ServiceOptions` fields. Parametrize this fixture to set them."""
    return {}


@pytest.fixture
def origin(populated_registry, vendor_options, options):
    with run_service(ServiceOptions(**vendor_options, **options)) as origin:
        yield origin


@pytest.fixture
def token(populated_registry):
    return populated_registry.tokens.new().token


@pytest.fixture
def client(origin, token):
    with create_client(origin, token) as client:
        yield client


@pytest.fixture
def operator_client(origin, populated_registry):
    with create_client(origin, populated_registry.tokens.new(operator=True).token) as client:
        yield client


@pytest.fixture
def other_client(origin, populated_registry):
    """A client of the account `other`."""
    populated_registry.accounts.add("other")
    with create_client(origin, populated_registry.tokens.new("other").token) as client:
        yield client


@pytest.fixture
def sdk(origin, token):
    with openai.OpenAI(base_url=f"{origin}/v1", api_key=token) as sdk:
        yield sdk


@pytest.fixture
def live_plugin(populated_registry, source):
    """Upgrades the sample plugin to `LIVE_METHODS`, with every transcription feature."""
    features = ["prompt", "keywords", "diarize", "wordTimestamps"]
    assert install_plugin(populated_registry, source, extra=LIVE_METHODS, features=features).status == "upgraded"
