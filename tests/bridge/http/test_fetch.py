import asyncio
import base64
import gzip
import json
import random
import tracemalloc
import zlib

import pytest
from aiohttp import web

from isobooth import Limits, PluginError, ProviderError, Runner
from tests.support.scripts import API, KEY, build_reporting_plugin, evaluate

GET = f'return host.fetch({{url: "{API}/"}})'


def capture_error(runner, body, error_type=PluginError, **options):
    with pytest.raises(error_type) as raised:
        evaluate(runner, body, **options)
    return raised.value


async def echo_body(request):
    return web.Response(body=await request.read())


@pytest.mark.parametrize("text", ["a\0b\x01\x03\x01", "今日は 😀", "", "x" * 200_000], ids=len)
def test_text_body_round_trips(runner, vendor, text):
    vendor.add_handler("POST", "/", echo_body)
    body = f'return (await host.fetch({{url: "{API}/", method: "post", body: {json.dumps(text)}}})).body'
    assert evaluate(runner, body) == text
    assert vendor.requests[0].body == text.encode()


def test_lone_surrogate_becomes_replacement_character(runner, vendor):
    evaluate(runner, f'await host.fetch({{url: "{API}/", method: "POST", body: "a\\ud83db"}})')
    assert vendor.requests[0].body == "a\ufffdb".encode()


def test_base64_body_round_trips_all_bytes(runner, vendor):
    vendor.add_handler("POST", "/", echo_body)
    encoded = base64.b64encode(bytes(range(256))).decode()
    request = f'url: "{API}/", method: "POST", body: "{encoded}", bodyEncoding: "base64", responseEncoding: "base64"'
    assert evaluate(runner, f"return (await host.fetch({{{request}}})).body") == encoded
    assert vendor.requests[0].body == bytes(range(256))


@pytest.mark.parametrize("content_type", ["audio/pcm", "text/plain"])
@pytest.mark.parametrize("size", [0, 524_287, 524_288, 2_000_001, 2_000_003])
def test_large_base64_response_round_trips_with_and_without_modification(runner, vendor, size, content_type):
    data = random.Random(size).randbytes(size)
    vendor.add_response("GET", "/", data, content_type=content_type)
    body = f"""const {{body}} = await host.fetch({{url: "{API}/", responseEncoding: "base64"}});
      for (const copy of [body, "AAAA" + body])
        await host.fetch({{url: "{API}/", method: "POST", body: copy, bodyEncoding: "base64"}});"""
    evaluate(runner, body)
    assert [request.body for request in vendor.requests[1:]] == [data, bytes(3) + data]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ('method: "POST", body: "AAAA\\0AAA", bodyEncoding: "base64"', "not valid base64"),
        ('method: "POST", body: {a: 1}', "must be a handle or a Uint8Array"),
        ('method: "TRACE"', "fetch.method"),
        ('body: "x"', "GET request can't have a body"),
        ('responseType: "json"', "fetch.responseType"),
        ("headers: {a: 1}", "fetch.headers.a"),
    ],
)
def test_invalid_request_raises_plugin_error(runner, vendor, fields, message):
    error = capture_error(runner, f'await host.fetch({{url: "{API}/", {fields}}})')
    assert (error.reason, vendor.requests) == ("threw", [])
    assert message in str(error)


def test_requests_run_concurrently(runner, vendor):
    barrier = asyncio.Barrier(5)

    async def wait_at_barrier(request):
        await barrier.wait()
        return web.Response(text=request.query["n"])

    vendor.add_handler("GET", "/", wait_at_barrier)
    body = f"return Promise.all([1,2,3,4,5].map(async (n) => (await host.fetch({{url: `{API}/?n=${{n}}`}})).body))"
    assert evaluate(runner, body) == list("12345")


@pytest.mark.parametrize(
    "header",
    ["Host", "Content-Length", "Transfer-Encoding", "transfer_encoding", "Proxy-Authorization", "Range", "a b"],
)
def test_routing_and_framing_headers_are_denied(runner, vendor, header):
    error = capture_error(runner, f'await host.fetch({{url: "{API}/", headers: {{"{header}": "1"}}}})')
    assert (error.reason, vendor.requests) == ("egressDenied", [])


def test_header_value_with_line_break_is_denied(runner, vendor):
    error = capture_error(runner, f'await host.fetch({{url: "{API}/", headers: {{a: "1\\r\\nb: 2"}}}})')
    assert (error.reason, vendor.requests) == ("egressDenied", [])


@pytest.mark.parametrize("manifest", [{"egress": []}, {"egress": ["cdn.vendor.test"]}])
def test_route_does_not_allow_unlisted_host(runner, vendor, manifest):
    error = capture_error(runner, GET, **manifest)
    assert (error.reason, vendor.requests) == ("egressDenied", [])
    assert "api.vendor.test" in error.receipt.requests[0].refused


def test_egress_denial_cannot_be_reported_as_vendor_failure(runner):
    body = 'try { await host.fetch({url: "https://other.test/"}) } catch { throw tools.fail("keyRejected", "no") }'
    assert capture_error(runner, body).reason == "egressDenied"


def test_redirect_to_unlisted_host_is_denied_before_connecting(runner, vendor):
    vendor.add_response("GET", "/", status=302, headers={"Location": "https://api.openai.com/next"})
    error = capture_error(runner, GET)
    assert error.reason == "egressDenied"
    assert [request.path for request in vendor.requests] == ["/"]
    assert [(record.host, record.status) for record in error.receipt.requests] == [
        ("api.vendor.test", 302),
        ("api.openai.com", None),
    ]


@pytest.mark.parametrize(("location", "key"), [("/next", KEY), ("https://cdn.vendor.test/next", None)])
def test_secret_follows_only_same_origin_redirect(runner, vendor, location, key):
    vendor.add_response("GET", "/", status=302, headers={"Location": location})
    evaluate(runner, f'await host.fetch({{url: "{API}/", headers: {{"xi-api-key": key}}}})')
    assert [request.headers.get("xi-api-key") for request in vendor.requests] == [KEY, key]


@pytest.mark.parametrize(
    ("status", "expected_request"), [(302, ("GET", b"")), (303, ("GET", b"")), (307, ("POST", b"x"))]
)
def test_redirect_status_determines_post_method_and_body(runner, vendor, status, expected_request):
    vendor.add_response("POST", "/", status=status, headers={"Location": "next"})
    evaluate(runner, f'await host.fetch({{url: "{API}/", method: "POST", body: "x"}})')
    assert (vendor.requests[1].method, vendor.requests[1].body) == expected_request


def test_redirects_count_against_request_limit(runner, vendor):
    vendor.add_response("GET", "/", status=302, headers={"Location": "/"})
    assert capture_error(runner, f'try {{ await host.fetch({{url: "{API}/"}}) }} catch {{}}').reason == "limit"
    assert len(vendor.requests) == Limits().requests


def test_cookies_are_not_stored_or_exposed(vendor):
    vendor.add_response("GET", "/", headers={"Set-Cookie": "session=1"})
    with Runner(routes={"api.vendor.test": f"https://localhost:{vendor.port}"}, ca_file=vendor.ca_file) as runner:
        first, _ = evaluate(runner, GET), evaluate(runner, GET)
    assert "set-cookie" not in first["headers"]
    assert "cookie" not in vendor.requests[1].headers


@pytest.mark.parametrize(
    ("encoding", "body"),
    [
        ("gzip", gzip.compress(b"ab" * 300_000)),
        ("gzip", gzip.compress(b"ab" * 150_000) * 2),
        ("deflate", zlib.compress(b"ab" * 300_000)),
    ],
    ids=["gzip", "two members", "deflate"],
)
def test_compressed_response_is_decompressed(runner, vendor, encoding, body):
    vendor.add_response("GET", "/", body, headers={"Content-Encoding": encoding})
    assert evaluate(runner, f'return (await host.fetch({{url: "{API}/"}})).body === "ab".repeat(300000)')


@pytest.mark.parametrize(
    ("encoding", "body", "cause"),
    [
        ("gzip", gzip.compress(b"abc" * 99)[:-9], "truncated"),
        ("gzip", b"no", "corrupt"),
        ("br", b"x", "unsupported Content-Encoding 'br'"),
    ],
    ids=["truncated", "corrupt", "brotli"],
)
def test_invalid_compressed_response_raises_provider_error(runner, vendor, encoding, body, cause):
    vendor.add_response("GET", "/", body, headers={"Content-Encoding": encoding})
    error = capture_error(runner, GET, ProviderError)
    assert error.kind == "unavailable"
    assert cause in str(error)


def test_gzip_bomb_is_rejected_with_bounded_memory(runner, vendor):
    vendor.add_response("GET", "/", gzip.compress(bytes(128 << 20), 6), headers={"Content-Encoding": "gzip"})
    provider = runner.load(build_reporting_plugin(GET)).provider()
    tracemalloc.start()
    with pytest.raises(PluginError, match="body_bytes") as raised:
        provider.voices()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert raised.value.reason == "limit"
    assert peak < 48 << 20


def test_slow_response_ends_at_deadline(vendor_options, vendor):
    async def send_slowly(request):
        response = web.StreamResponse()
        await response.prepare(request)
        while True:
            await response.write(b"x")
            await asyncio.sleep(0.05)

    vendor.add_handler("GET", "/", send_slowly)
    with Runner(limits=Limits(deadline_seconds=1.5), **vendor_options) as runner:
        error = capture_error(runner, GET)
    assert error.reason == "deadline"
    assert error.receipt.requests[0].bytes_received > 1


@pytest.mark.parametrize("method", ["POST", "GET", "PUT"])
def test_request_is_not_retried_after_disconnect(runner, vendor, method):
    async def close_connection(request):
        request.transport.close()
        return web.Response()

    vendor.add_response("GET", "/")
    vendor.add_handler(method, "/billed", close_connection)
    body = f'await host.fetch({{url: "{API}/"}}); await host.fetch({{url: "{API}/billed", method: "{method}"}})'
    error = capture_error(runner, body, ProviderError)
    assert (error.kind, error.shows_banner) == ("unavailable", False)
    assert [request.path for request in vendor.requests] == ["/", "/billed"]


def test_plugin_cannot_forge_network_error(runner):
    body = 'throw Object.assign(Error("api.vendor.test: the connection broke"), {name: "NetworkError", request: 1})'
    assert capture_error(runner, body).reason == "threw"


def test_untrusted_certificate_prevents_request(vendor):
    with Runner(routes={"api.vendor.test": vendor.origin}) as runner:
        error = capture_error(runner, GET, ProviderError)
    assert str(error) == "api.vendor.test: TLS certificate verification failed"
    assert vendor.requests == []


def test_invalid_redirect_url_raises_provider_error(runner, vendor):
    vendor.add_response("GET", "/", status=302, headers={"Location": "https://[broken/"})
    assert capture_error(runner, GET, ProviderError).kind == "unavailable"


def test_error_response_is_read_before_upload_completes(runner, vendor):
    upload = f'return (await host.fetch({{url: "{API}/early", method: "POST", body: "x".repeat(2e7)}})).errorText'
    assert evaluate(runner, upload) == "too large"


def test_total_response_bytes_are_limited(vendor_options, vendor):
    vendor.add_response("GET", "/", "x" * 900_000)
    with (
        Runner(limits=Limits(body_bytes=1_000_000), **vendor_options) as runner,
        pytest.raises(PluginError, match="total transfer size exceeds"),
    ):
        evaluate(runner, f'for (let count = 0; count < 6; count++) await host.fetch({{url: "{API}/"}})')
