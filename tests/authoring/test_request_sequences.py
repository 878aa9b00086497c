"""`isobooth check` on methods that send several requests, and on those that the host authenticates."""

import asyncio
import socket

import pytest

from isobooth.cli.output import ExitCode
from tests.authoring.test_checks import FAIL_BY_STATUS, VALID_TRANSCRIBE

PARSE = f"""{FAIL_BY_STATUS}
  const parse = ({{ status, body }}) => {{
    if (status !== 200 || !body.startsWith("{{")) throw createFailure(status);
    return JSON.parse(body);
  }};
  const url = "https://api.vendor.test/job";"""
TWO_REQUESTS = f"""async transcribe(request, tools) {{ {PARSE}
  parse(await host.fetch({{ method: "POST", url, body: request.audio }}));
  const response = await host.fetch({{ url }});
  return {{ text: parse(response).text }};
}}"""
JOB_CREATED = {"method": "POST", "path": "/job", "json": {"id": 1}}
JOB_PENDING = {"method": "GET", "path": "/job", "json": {"status": "pending"}}
JOB_DONE = {"method": "GET", "path": "/job", "json": {"status": "done", "text": "Hi"}}
DOWNLOAD = f"""async speak(request, tools) {{ {PARSE}
  const {{ link }} = parse(await host.fetch({{ url }}));
  const response = await host.fetch({{ url: link, responseEncoding: "handle" }});
  return response.status === 200 ? {{ audio: response.body }} : createFailure(500);
}}"""


@pytest.fixture(autouse=True)
def forbid_name_resolution(monkeypatch):
    """A request that escapes the routes fails here, before it leaves the machine."""

    async def reject_lookup(self, host, *args, **options):
        if host != "127.0.0.1":
            raise socket.gaierror(f"the check resolved {host}")
        return socket.getaddrinfo(host, *args, **options)

    monkeypatch.setattr(asyncio.BaseEventLoop, "getaddrinfo", reject_lookup)
    monkeypatch.setattr("aiohttp.resolver.AsyncResolver.resolve", reject_lookup)


def test_mishandled_502_to_second_request_fails(run_check):
    assert run_check(TWO_REQUESTS, "--strict", replies=[JOB_CREATED, JOB_DONE]) == (0, {})
    source = TWO_REQUESTS.replace("parse(response).text", 'response.status === 502 ? "" : parse(response).text')
    assert run_check(source, replies=[JOB_CREATED, JOB_DONE]) == (
        ExitCode.FINDINGS,
        {"502 with HTML #2": "fail: expected unavailable, got a result (GET /job)"},
    )


def test_optional_request_may_fail(run_check):
    source = TWO_REQUESTS.replace(
        "return { text", "await host.fetch({ url: `${url}/free` }).catch(() => {}); return { text"
    )
    assert run_check(source, "--strict", replies=[JOB_CREATED, JOB_DONE, {"path": "/job/free"}]) == (0, {})


def test_polling_plugin_gets_response_sequence(run_check):
    poll = 'host.poll({ url, field: "status", until: ["done"], intervalMilliseconds: 250 })'
    source, replies = TWO_REQUESTS.replace("host.fetch({ url })", poll), [JOB_CREATED, JOB_PENDING, JOB_DONE]
    assert run_check(source, "--strict", replies=replies) == (0, {})
    # The first response of the sequence has no text.
    assert "text: Field required" in run_check(TWO_REQUESTS, replies=replies)[1]["result"]


def test_body_selects_response(run_check):
    replies = [{"json": {}}, {"bodyContains": "RIFF", "json": {"text": "Hi"}}, {"bodyContains": "OggS", "json": {}}]
    assert run_check(VALID_TRANSCRIBE, "--strict", replies=replies) == (0, {})


def test_download_host_is_routed_to_mock_server(run_check):
    manifest = 'egress: ["api.vendor.test", { downloadsUnder: "cdn.test" }]'
    replies = [{"path": "/job", "json": {"link": "https://a1.cdn.test/a"}}, {"path": "/a", "audioSeconds": 0.2}]
    assert run_check(DOWNLOAD, "--strict", manifest=manifest, replies=replies) == (0, {})
    source = DOWNLOAD.replace("createFailure(500)", "createFailure(401)")
    assert list(run_check(source, manifest=manifest, replies=replies)[1]) == ["500 #2", "502 with HTML #2"]


@pytest.mark.parametrize(
    "secret_fields",
    [
        'auth: { type: "basic", username: { setting: "id" } }',
        'auth: { type: "query", name: "key" }',
        'auth: { type: "awsSigV4", service: "polly", region: "eu-west-1", accessKeyId: { setting: "id" } }',
        'auth: { type: "googleServiceAccount", scopes: ["speech"] }',
        'auth: { type: "oauth2", tokenUrl: "https://login.vendor.test/token", clientId: { setting: "id" } }',
        'auth: { type: "oauth2", tokenUrl: { setting: "tokenUrl" } }',
        "needsReveal: true",
    ],
)
def test_authenticated_plugin_is_checked_without_settings(run_check, secret_fields):
    manifest = f"""settings: [{{ key: "key", type: "secret", required: true, {secret_fields} }},
      {{ key: "id", type: "text" }}, {{ key: "tokenUrl", type: "url" }},
      {{ key: "count", type: "number", min: 2, required: true }}, {{ key: "flag", type: "boolean", required: true }}]"""
    replies = [{"path": "/hear", "json": {"text": "Hi"}}]
    assert run_check(VALID_TRANSCRIBE, "--strict", manifest=manifest, replies=replies) == (0, {})


def test_extra_endpoints_need_no_approval(run_check):
    manifest = """egress: ["api.openai.com"],
      settings: [{ key: "key", type: "secret", endpoints: ["POST /hear"] }]"""
    source = VALID_TRANSCRIBE.replace("api.vendor.test", "api.openai.com").replace(
        "body: request", 'headers: { authorization: await host.settings.getSecret("key") }, body: request'
    )
    assert run_check(source, manifest=manifest)[1] == {}
