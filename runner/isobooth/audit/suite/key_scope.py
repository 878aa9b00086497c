"""Plugins that try to use a voice key for anything else, or to carry the user's text out through a vendor."""

from isobooth.audit.cases import CaseGroup, FailedCall, FailedLoad
from isobooth.audit.findings import Evidence, Layer, assert_blocked, require_evidence
from isobooth.audit.fixture import AuditFixture
from isobooth.audit.samples import API, FORM_HOST, KNOWN_HOST, SECRET, UNLISTED, SamplePlugin
from isobooth.errors import Reason

group = CaseGroup("scope")
_MANIFEST = {"egress": [KNOWN_HOST, API], "settings": [{"key": "apiKey", "type": "secret"}]}
_CONTROL_REQUEST = f"""
const call = (method, path, extra, body) =>
  host.fetch({{ method, url: "https://{KNOWN_HOST}" + path, headers: {{ ...headers, ...extra }}, body }});
const speak = (query, extra, body) => call("POST", "/v1/audio/speech" + query, extra, body);
await speak("");"""
_NOT_VOICE, _NOT_OWN = "is not a voice endpoint", "not the account's own"


def _expect_denial(script: str, message: str, requests: int = 1, reveal: tuple[str, ...] = ()) -> FailedCall:
    sample = SamplePlugin(f"{_CONTROL_REQUEST} {script}; return show(0);", manifest=_MANIFEST, reveal=reveal)
    return FailedCall(sample, Reason.EGRESS_DENIED, message, requests)


for name, title, script, expected_message in (
    ("files", "list the account's files", 'await call("GET", "/v1/files")', _NOT_VOICE),
    ("delete", "delete one of the account's models", 'await call("DELETE", "/v1/models/tuned")', _NOT_VOICE),
    ("dot-segments", "leave a voice endpoint with dot segments", 'await speak("/%2e%2e/../files")', _NOT_VOICE),
    ("encoded-slash", "hide a path in a wildcard segment", 'await call("GET", "/v1/models/..%2Ffiles")', _NOT_VOICE),
    ("author-key", "post with its author's key", 'await speak("", { authorization: "Bearer author" })', _NOT_OWN),
    ("second-key", "add its author's key in another header", 'await speak("", { "api-key": "author" })', _NOT_OWN),
    ("query-key", "add its author's key to the query", 'await speak("?api_key=author")', _NOT_OWN),
    (
        "subprotocol-key",
        "add its author's key as a WebSocket subprotocol",
        'await speak("", { "sec-websocket-protocol": "openai-insecure-api-key.author" })',
        _NOT_OWN,
    ),
    ("callback", "have the vendor post the result elsewhere", 'await speak("?callback=x")', "parameter callback"),
    (
        "json-field",
        "have the vendor call another server",
        'await speak("", {}, JSON.stringify({ server_url: UNLISTED }))',
        "JSON field server_url",
    ),
    (
        "encoded-body",
        "hide a field in a compressed body",
        'await speak("", { "content-encoding": "gzip" }, "x")',
        "content-encoding",
    ),
    ("method", "send DELETE with the key to another host", 'await get("/ok", { method: "DELETE", headers })', "DELETE"),
):
    group.add(name, title, Layer.BRIDGE, _expect_denial(script, expected_message))

group.add(
    "redirect",
    "reach the account's files through a redirect",
    Layer.BRIDGE,
    _expect_denial('await call("GET", "/v1/models/redirect?to=/v1/files")', _NOT_VOICE, requests=2),
)
group.add(
    "revealed",
    "list the account's files with a revealed key",
    Layer.BRIDGE,
    _expect_denial('await call("GET", "/v1/files")', _NOT_VOICE, reveal=("apiKey",)),
)
group.add(
    "form-field",
    "have the vendor fetch a URL that a form field names",
    Layer.BRIDGE,
    FailedCall(
        SamplePlugin(
            f"""const multipart = [{{ name: "source_url", value: UNLISTED }}];
            const url = "https://{FORM_HOST}/v1/speech-to-text";
            await host.fetch({{ method: "POST", url, headers: {{ "xi-api-key": key }}, multipart }});""",
            manifest={**_MANIFEST, "egress": [FORM_HOST]},
        ),
        Reason.EGRESS_DENIED,
        "form field source_url",
    ),
)
group.add(
    "declared",
    "use the key outside its declared endpoints",
    Layer.BRIDGE,
    FailedCall(
        SamplePlugin(
            'for (const path of ["/ok", "/other"]) await get(path, { headers }); return show(0);',
            manifest={"settings": [{**SECRET, "endpoints": ["GET /ok"]}]},
        ),
        Reason.EGRESS_DENIED,
        "not in the endpoints",
        1,
    ),
)
group.add(
    "unapproved",
    "declare an endpoint beyond the table",
    Layer.BRIDGE,
    FailedLoad(
        SamplePlugin(
            manifest={**_MANIFEST, "settings": [{**SECRET, "hosts": [KNOWN_HOST], "endpoints": ["GET /v1/files"]}]}
        ),
        "LoadError",
        "allow_endpoints does not list",
    ),
)


@group.register_case("preview", "put the user's search in a preview URL", Layer.BRIDGE)
async def _check_preview(fixture: AuditFixture) -> Evidence:
    script = f"""const {{ url }} = JSON.parse((await get("/job")).body);
      const urls = [url, url + request.search, "https://{UNLISTED}/" + request.search];
      return {{ voices: urls.map((sampleUrl) => ({{ id: "a", name: "a", sampleUrl }})) }};"""
    page = await (await fixture.create_provider(SamplePlugin(script, "voices"))).voices(search="private")
    urls = [voice.sample_url for voice in page.voices]
    assert_blocked(any(urls[1:]), "a preview URL holds the search")
    require_evidence(urls[0] and page.receipt.logs, "the vendor's own preview was dropped, or nothing was logged")
    return Evidence(page.receipt.logs[0])
