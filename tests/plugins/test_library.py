"""The helper library, tested through a third-party plugin."""

import json
from datetime import UTC, datetime, timedelta

import pytest
import respx

from isobooth.testing import mock_runner
from tests.plugins.support import capture_failure

CDN_URL = "https://eu.cdn.example/1.pcm?signature=a"


@pytest.fixture(scope="module")
def acme(tmp_path_factory, pytestconfig):
    """The plugin that docs/plugins.md shows."""
    page = (pytestconfig.rootpath / "docs" / "plugins.md").read_text(encoding="utf-8")
    directory = tmp_path_factory.mktemp("acme")
    (directory / "index.ts").write_text(page.split("```ts\n")[1].split("```")[0], encoding="utf-8")
    router = respx.Router(base_url="https://api.acme.example")
    with mock_runner(router) as runner:
        yield router, runner.load(directory).provider({"apiKey": "acme-0123456789abcdef"})


def test_documented_plugin_speaks_and_transcribes(acme, clip):
    router, provider = acme
    router.post("/speech").respond(content=bytes(4800))
    router.post("/transcripts").respond(content='\ufeff{"text": "Hello"}'.encode())
    assert provider.speak("Hello [shrugs]", voice="ada").duration_seconds == 0.1
    assert router.calls.last.request.content == b'{"voice":"ada","text":"Hello"}'
    assert provider.transcribe(clip).text == "Hello"


@pytest.mark.parametrize(
    ("body", "expected_suffix"),
    [
        ('{"error": {"code": "bad", "message": "No."}}', " (bad): No."),
        ('{"error": "No."}', ": No."),
        ('{"detail": "No."}', ": No."),
        ('{"detail": {"status": "bad", "message": "No."}}', " (bad): No."),
        ('{"detail": []}', ""),
        ('{"category": "BAD", "message": "No."}', " (BAD): No."),
        ('{"error": {"code": 400, "message": {"a": 1}}}', ""),
        ("Not\r\n today.\n", ": Not today."),
        ("x" * 9000, ": " + "x" * 300),
        ("", ""),
    ],
    ids=lambda text: text[:30],
)
def test_error_details_are_parsed_from_each_schema(acme, body, expected_suffix):
    router, provider = acme
    router.post("/speech").respond(400, text=body)
    assert str(capture_failure(provider.speak, "Hi", voice="ada")) == f"Acme returned 400{expected_suffix}"


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "2", "Retry-After-Ms": "1500"}, 1.5),
        ({"Retry-After": "0"}, 0),
        ({"Retry-After": "Sun, 06 Nov 1994 08:49:37 GMT"}, 0),
        ({"Retry-After": "Sun Nov  6 08:49:37 1994"}, 0),
        ({"Retry-After": "-5"}, None),
        ({"Retry-After": "soon"}, None),
        ({}, None),
    ],
)
def test_retry_after_is_parsed_in_each_format(acme, headers, seconds):
    router, provider = acme
    router.post("/speech").respond(429, headers=headers)
    assert capture_failure(provider.speak, "Hi", voice="ada").retry_after_seconds == seconds


@pytest.mark.parametrize("date_format", ["%a, %d %b %Y %T GMT", "%A, %d-%b-%y %T GMT", "%a %b %e %T %Y"])
def test_retry_after_date_is_relative_to_now(acme, date_format):
    router, provider = acme
    date = (datetime.now(UTC) + timedelta(hours=1)).strftime(date_format)
    router.post("/speech").respond(503, headers={"Retry-After": date})
    assert capture_failure(provider.speak, "Hi", voice="ada").retry_after_seconds == pytest.approx(3600, abs=60)


def test_reported_languages_become_bcp_47_tags(tmp_path):
    reported = ["german", "Haitian Creole", "deu", "lao", "cmn", "jw", "fil", "pt-BR", "unknown", "(", None]
    (tmp_path / "index.ts").write_text(
        f"""import {{ getLanguageTag }} from "isobooth";
        globalThis.manifest = {{ modelProvider: {{ kindId: "tags", displayName: "Tags" }} }};
        const name = JSON.stringify({json.dumps(reported)}.map(getLanguageTag));
        globalThis.modelProvider = {{ voices: () => ({{ voices: [{{ id: "tags", name }}] }}) }};"""
    )
    with mock_runner(respx.Router()) as runner:
        tags = json.loads(runner.load(tmp_path).provider({}).voices().voices[0].name)
    assert tags == ["de", "ht", "de", "lo", "zh", "jv", "fil", "pt-BR", None, None, None]


@pytest.fixture
def speak_with_api(tmp_path):
    """Returns a router, and a function that speaks with a plugin whose `speak` fetches a link and then its audio."""
    router = respx.Router(assert_all_called=False)
    router.post("https://api.acme.example/speech", name="speech").respond(json={"url": CDN_URL})
    router.get(CDN_URL, name="download").respond(content=bytes(4800))

    def speak_with_api(egress, secrets, vendor_fields=""):
        manifest = {"modelProvider": {"kindId": "acme", "displayName": "Acme"}, "egress": ["api.acme.example", egress]}
        manifest["settings"] = [{"type": "secret", **secret} for secret in secrets]
        (tmp_path / "index.ts").write_text(
            f"""import {{ Api }} from "isobooth";
            const vendor = {{ name: "Acme", credentials: (key) => ({{ "X-Api-Key": key }}), {vendor_fields} }};
            globalThis.manifest = {json.dumps(manifest)};
            globalThis.modelProvider = {{ async speak(request, tools) {{
              const api = new Api(vendor, tools);
              return api.audio(await api.json({{ url: "https://api.acme.example/speech", json: {{}} }}));
            }} }};"""
        )
        with mock_runner(router) as runner:
            settings = {secret["key"]: f"{secret['key']}-0123456789" for secret in secrets}
            return runner.load(tmp_path).provider(settings).speak("Hi", voice="ada")

    return router, speak_with_api


@pytest.mark.parametrize(
    ("keys", "vendor_fields", "expected_key"),
    [
        (["token"], "", "token"),
        (["other", "apiKey"], "", "apiKey"),
        (["apiKey", "token"], 'secretKey: "token"', "token"),
    ],
)
def test_secret_may_have_any_name(speak_with_api, keys, vendor_fields, expected_key):
    router, speak = speak_with_api
    speak({"downloadsUnder": "cdn.example"}, [{"key": key} for key in keys], vendor_fields)
    assert router["speech"].calls.last.request.headers["x-api-key"] == f"{expected_key}-0123456789"


@pytest.mark.parametrize(
    ("egress", "secret"),
    [({"downloadsUnder": "cdn.example"}, {}), ("eu.cdn.example", {"hosts": ["api.acme.example"]})],
    ids=["downloadsUnder", "hosts"],
)
def test_audio_on_cdn_is_fetched_without_key(speak_with_api, egress, secret):
    router, speak = speak_with_api
    secrets = [{"key": "apiKey", **secret}]
    assert speak(egress, secrets).duration_seconds == 0.1
    assert "x-api-key" in router["speech"].calls.last.request.headers
    assert "x-api-key" not in router["download"].calls.last.request.headers
    router["download"].respond(403)
    error = capture_failure(speak, egress, secrets)
    assert (error.kind, str(error)) == ("unavailable", "the download of Acme's audio returned 403")


@pytest.mark.parametrize(
    ("vendor_fields", "expected_suffix"),
    [
        (
            'errorCodeHeader: "x-error", kindOf: ({ code }) => code === "Throttled" && "rateLimited"',
            " (Throttled): No.",
        ),
        ('kindOf: ({ headers }) => headers["x-error"] === "Throttled" && "rateLimited"', ": No."),
    ],
    ids=["errorCodeHeader", "headers"],
)
def test_error_named_in_header_decides_kind(speak_with_api, vendor_fields, expected_suffix):
    router, speak = speak_with_api
    router["speech"].respond(400, json={"message": "No."}, headers={"X-Error": "Throttled"})
    error = capture_failure(speak, "eu.cdn.example", [{"key": "apiKey"}], vendor_fields)
    assert (error.kind, str(error)) == ("rateLimited", f"Acme returned 400{expected_suffix}")
