"""Fixtures and a sample plugin for the tests of the registry and the service."""

import json

import pytest
from aiohttp import web

from isobooth.registry import Registry
from tests.support.postgresql import run_cluster

HOST = "api.vendor.test"
KEY = "sk-first-0123456789abcdefghijklmn"
NEW_KEY = "sk-second-9876543210zyxwvutsrqpon"
API_KEY = {"key": "apiKey", "type": "secret", "required": True}
PCM = bytes(range(256)) * 187 + bytes(128)
"""One second of audio."""

_PLUGIN_METHODS = """
async function postToVendor(path, options, tools) {
  const key = await host.settings.getSecret("apiKey");
  const headers = { Authorization: `Bearer ${key}` };
  const response = await host.fetch({ method: "POST", url: `https://api.vendor.test${path}`, headers, ...options });
  if (response.status === 200) return response.body;
  const kinds = { 400: "requestRejected", 401: "keyRejected", 402: "noCredit", 429: "rateLimited" };
  const retryAfterSeconds = response.status === 429 ? 0.01 : undefined;
  throw tools.fail(kinds[response.status] ?? "unavailable", response.errorText || "no", { retryAfterSeconds });
}
globalThis.modelProvider = {
  voices: (request) => ({ voices: [{ id: "ann", name: request.search ?? "Ann" }], nextCursor: null }),
  async speak(request, tools) {
    console.log(request.text);
    if (request.voiceId === "throw") throw new Error(request.text);
    if (request.voiceId === "leak") await host.fetch({ url: `https://${request.text}.other.test/` });
    const path = request.voiceId === "path" ? `/${request.text}` : "/speak";
    const options = { body: JSON.stringify(request), responseEncoding: "handle" };
    return { audio: await postToVendor(path, options, tools) };
  },
  async transcribe(request, tools) {
    return { text: JSON.parse(await postToVendor("/listen", { body: request.audio }, tools)), durationSeconds: 2 };
  },
};
"""


def build_plugin_text(*, kind="acme", egress=(HOST,), settings=(API_KEY,), extra="", **provider_fields):
    """Returns the JavaScript of a prebuilt plugin, so that tests do not run esbuild."""
    manifest = {
        "egress": egress,
        "modelProvider": {"kindId": kind, "displayName": "Acme", **provider_fields},
        "settings": settings,
    }
    return f"globalThis.manifest = {json.dumps(manifest)};\n{_PLUGIN_METHODS}{extra}\n"


def install_plugin(registry, path, **plugin_options):
    path.write_text(build_plugin_text(**plugin_options))
    return registry.plugins.install(registry.plugins.review(path).sha256)


def add_provider(registry, name="main", *, account="default", key=KEY, kind="acme"):
    owner = registry.account(account)
    owner.providers.add(name, kind=kind, settings={"apiKey": key})
    owner.models.add(name, "tts", type="tts")
    owner.models.add(name, "stt", type="stt")


def create_response_handler(body=PCM, status=200):
    async def handle_request(request):
        return web.Response(body=body, status=status, content_type="application/octet-stream")

    return handle_request


def list_sent_keys(vendor):
    return [request.headers["Authorization"].removeprefix("Bearer ") for request in vendor.requests]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("ISOBOOTH_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("ISOBOOTH_DATABASE_URL", raising=False)
    monkeypatch.delenv("ISOBOOTH_MASTER_KEY", raising=False)
    return tmp_path / "home"


@pytest.fixture(scope="session")
def postgresql():
    with run_cluster() as cluster:
        yield cluster


@pytest.fixture
def database(request, monkeypatch):
    """Points the environment at a new database. It is SQLite, except under `on_both_databases`."""
    name = getattr(request, "param", "sqlite")
    if name == "postgresql":
        monkeypatch.setenv("ISOBOOTH_DATABASE_URL", request.getfixturevalue("postgresql").create_database())
    return name


on_both_databases = pytest.mark.parametrize("database", ["sqlite", "postgresql"], indirect=True)


@pytest.fixture
def registry(database):
    with Registry() as instance:
        yield instance


@pytest.fixture
def source(tmp_path):
    return tmp_path / "acme.js"


@pytest.fixture
def populated_registry(registry, source):
    """A registry with the sample plugin, the provider `main`, and the models `main/tts` and `main/stt`."""
    install_plugin(registry, source)
    add_provider(registry)
    return registry
