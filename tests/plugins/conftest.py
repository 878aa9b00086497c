import os
from functools import cache

import pytest

from isobooth import Runner
from tests.plugins.mock_servers import MOCK_SERVERS
from tests.plugins.mock_servers.base import encode_wav, synthesize_pcm
from tests.support.vendor import MockVendor


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with MockVendor(tmp_path_factory.mktemp("vendor")) as server:
        yield server


@pytest.fixture(scope="module")
def load_plugin(server):
    routes = {host: server.origin for mock_class in MOCK_SERVERS.values() for host in mock_class.hosts}
    with Runner(routes=routes, ca_file=server.ca_file) as runner:
        yield cache(runner.load)


@pytest.fixture
def mock_server(server, name):
    """A new mock for the plugin `name`."""
    mock_server = MOCK_SERVERS[name]()
    mock_server.register_handlers(server)
    yield mock_server
    mock_server.resume_event.set()


@pytest.fixture
def create_provider(server, load_plugin, mock_server):
    def create_provider(**settings):
        """A value of None in `settings` omits that setting."""
        values = {
            key: value
            for key, value in (mock_server.get_settings(server.origin) | settings).items()
            if value is not None
        }
        return load_plugin(mock_server.plugin).provider(values, private_origins=[server.origin])

    return create_provider


@pytest.fixture
def provider(create_provider):
    return create_provider()


@pytest.fixture(scope="session")
def clip():
    """A three-second 16 kHz mono WAV."""
    return encode_wav(synthesize_pcm("abc" * 100, 16000), 16000)


@pytest.fixture
def sdk_environment(server, monkeypatch):
    """Makes a vendor's SDK trust the mock server, and use no proxy, user configuration or metadata server."""
    for variable in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        monkeypatch.setenv(variable, server.ca_file)
    for variable in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(variable, os.devnull)
    for variable in ("AWS_EC2_METADATA_DISABLED", "NO_GCE_CHECK"):
        monkeypatch.setenv(variable, "true")
    monkeypatch.setenv("no_proxy", "*")
