import pytest
from aiohttp import web

KEY = "sk-test-5f2b81c7d9e04a63"


@pytest.fixture
def key():
    return KEY


@pytest.fixture
def route_options(vendor):
    """The options that route the example plugin's requests to the mock vendor."""
    return ["--route", f"api.openai.com={vendor.origin}", "--ca-file", vendor.ca_file]


@pytest.fixture
def connection_options(route_options, monkeypatch):
    monkeypatch.setenv("TEST_KEY", KEY)
    return [*route_options, "--set", "apiKey=env:TEST_KEY"]


@pytest.fixture
def set_response(vendor):
    def set_response(path, **response):
        async def handle_request(request):
            return web.Response(**response)

        vendor.add_handler("POST", f"/v1/audio/{path}", handle_request)

    return set_response
