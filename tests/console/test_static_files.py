import re
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import Error, expect

from isobooth.service import console, create_app


@pytest.fixture
def anonymous_client(origin):
    with httpx.Client(base_url=origin, trust_env=False) as client:
        yield client


def test_page_is_public_and_csp_denies_inline_and_external_sources(anonymous_client):
    for path in ("/", "/console", "/console/"):
        response = anonymous_client.get(path, follow_redirects=True)
        assert (response.status_code, response.headers["content-type"]) == (200, "text/html; charset=utf-8")
        policy = dict(part.split(" ", 1) for part in response.headers["content-security-policy"].split("; "))
        assert set(policy.values()) == {"'none'", "'self'", "'script'"}
        assert policy["default-src"] == policy["frame-ancestors"] == policy["trusted-types"] == "'none'"


def test_only_static_files_are_served(anonymous_client):
    assert anonymous_client.get("/console/studio/studio.js").headers["content-type"] == "text/javascript; charset=utf-8"
    for path in ("/console/static_files.py", "/console/%2e%2e/static_files.py", "/console/views", "/console/%00"):
        assert anonymous_client.get(path).status_code == 404


def test_trusted_types_reject_html_string(page, open_view):
    open_view()
    with pytest.raises(Error, match="TrustedHTML"):
        page.evaluate("() => { document.body.innerHTML = '<b>bold</b>'; }")
    expect(page.get_by_role("heading", level=1)).to_have_text("Studio")
    page.errors.clear()


def test_type_declarations_match_openapi_schema():
    schemas = create_app().openapi()["components"]["schemas"]
    text = Path(console.__file__).with_name("api.d.ts").read_text()
    declared = dict(re.findall(r"^  interface (\w+).*?\{\n(.*?)^  \}", text, re.DOTALL | re.MULTILINE))
    assert len(declared) == text.count("interface ")
    # The OpenAPI schema inlines these base classes into their subclasses.
    schemas["BundleInfo"] = schemas["PluginInfo"]
    schemas["SpeechMetadata"] = schemas["SpeechResponse"]
    for name, body in declared.items():
        assert set(re.findall(r"^    (\w+)\??:", body, re.MULTILINE)) <= set(schemas[name]["properties"]), name
