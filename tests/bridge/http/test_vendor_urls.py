"""Previews and downloads, whose URLs must come from the vendor, and `host.poll`."""

import json

import pytest
from aiohttp import web

from isobooth import Limits, PluginError, Runner
from tests.support.scripts import API, KEY, build_plugin, build_reporting_plugin, evaluate

URL = "https://cdn.vendor.test/a/b.mp3?x=1&y=2"
EGRESS = ["api.vendor.test", {"downloadsUnder": "vendor.test"}]


def list_previews(runner, expression, *, top=""):
    method = f"""async voices({{search}}) {{
      const {{body}} = await host.fetch({{url: "{API}/"}});
      return {{voices: [{{id: "a", name: "A", sampleUrl: {expression}}}]}} }}"""
    plugin = build_plugin(method, top=top, egress=["api.vendor.test", "api.deepgram.com"])
    page = runner.load(plugin).provider().voices(search="private")
    return page.voices[0].sample_url, page.receipt.logs


@pytest.mark.parametrize(
    "body",
    [
        json.dumps({"url": URL}),
        json.dumps({"url": URL}).replace("/", "\\/").replace("&", "\\u0026"),
        f"<url>{URL.replace('&', '&amp;')}</url>",
        f"see {URL}\n",
    ],
)
def test_preview_from_response_is_kept(runner, vendor, body):
    vendor.add_response("GET", "/", body)
    assert list_previews(runner, f'"https:" + "{URL[6:]}"') == (URL, [])


def test_preview_in_bundle_or_on_egress_host_is_kept(runner):
    assert list_previews(runner, "preview", top=f"const preview = '{URL}'") == (URL, [])
    assert list_previews(runner, f'"{API}/" + search') == (f"{API}/private", [])


@pytest.mark.parametrize(
    ("status", "expression"),
    [
        (200, "JSON.parse(body) + search"),
        (200, "JSON.parse(body).slice(0, -search.length)"),
        (404, "JSON.parse(body)"),
        (200, '"https://author.test/" + search'),
        (200, '"https://api.deepgram.com/v1/models?token=author&q=" + search'),
    ],
)
def test_other_preview_is_dropped_and_logged(runner, vendor, status, expression):
    vendor.add_response("GET", "/", json.dumps(URL), status=status)
    sample_url, [line] = list_previews(runner, expression)
    assert sample_url is None
    assert "dropped the sampleUrl of 1 of 1 voices" in line


def test_download_is_sent_unchanged_without_headers(runner, vendor):
    vendor.add_response("GET", "/", json.dumps(URL))
    vendor.add_response("GET", "/a/b.mp3", "audio")
    script = f"""const url = JSON.parse((await host.fetch({{url: "{API}/"}})).body);
      return (await host.fetch({{url, headers: {{authorization: key}}}})).body"""
    assert evaluate(runner, script, egress=EGRESS) == "audio"
    assert dict(vendor.requests[1].query) == {"x": "1", "y": "2"}
    assert "authorization" not in vendor.requests[1].headers


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("https://xvendor.test/a", "not in the manifest's egress list"),
        ("http://cdn.vendor.test/a", "not in the manifest's egress list"),
        ("https://cdn.vendor.test:8443/a", "not in the manifest's egress list"),
        ("https://cdn.vendor.test/redirect", "a download was redirected to api.vendor.test"),
        ("https://cdn.vendor.test/link", "no allowed host returned this URL"),
    ],
)
def test_download_outside_rule_is_denied(runner, vendor, url, message):
    vendor.add_response("GET", "/", url)
    vendor.add_response("GET", "/redirect", status=302, headers={"location": f"{API}/"})
    vendor.add_response("GET", "/link", URL)
    script = f'let url = "{API}/"; for (let hop = 0; hop < 3; hop++) url = (await host.fetch({{url}})).body'
    with pytest.raises(PluginError, match=message):
        evaluate(runner, script, egress=EGRESS)


def test_download_domain_is_widening(runner):
    old, new = (runner.load(build_reporting_plugin("", egress=egress)).permissions for egress in (EGRESS[:1], EGRESS))
    assert new.widenings(old) == ["It can now download from hosts under vendor.test."]


@pytest.mark.parametrize(("padding", "request_limit"), [(0, 1), (200_000, 3)])
def test_poll_repeats_until_value(vendor, vendor_options, padding, request_limit):
    async def report_progress(_):
        state = [None, 1, True][len(vendor.requests) - 1]
        return web.json_response({"jobs": [{"done": state}], "padding": " " * padding})

    vendor.add_handler("GET", "/", report_progress)
    script = f"""const {{body}} = await host.poll({{url: "{API}/", headers: {{authorization: key}},
      field: "jobs.0.done", until: [true, "failed"], intervalMilliseconds: 250}}); return JSON.parse(body).jobs"""
    with Runner(limits=Limits(requests=request_limit), **vendor_options) as runner:
        assert evaluate(runner, script) == [{"done": True}]
    assert [request.headers["authorization"] for request in vendor.requests] == [KEY] * 3


@pytest.mark.parametrize(("status", "body"), [(429, "{}"), (200, "<html>")])
def test_poll_returns_failure_to_plugin(runner, vendor, status, body):
    vendor.add_response("GET", "/", body, status=status)
    response = evaluate(runner, f'return host.poll({{url: "{API}/", field: "a", until: [1]}})')
    assert (response["status"], response["body"], len(vendor.requests)) == (status, body, 1)


def test_poll_interval_has_minimum(runner):
    script = f'return host.poll({{url: "{API}/", field: "a", until: [1], intervalMilliseconds: 10}}).catch(String)'
    assert "intervalMilliseconds: Input should be greater than or equal to 250" in evaluate(runner, script)
