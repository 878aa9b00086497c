import asyncio
import json
import logging
import pickle
import re
import traceback

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from isobooth import InvalidRequest, IsoboothError, PluginError
from isobooth_bridge.auth.redaction import SecretRedactor
from tests.support.scripts import (
    API,
    API_KEY,
    KEY,
    build_plugin,
    build_reporting_plugin,
    evaluate,
    generate_tone,
    get_reported_value,
    load_provider,
)


def test_plugin_gets_placeholder_and_vendor_gets_secret(runner, vendor):
    placeholder = evaluate(
        runner, f'await host.fetch({{url: "{API}/", headers: {{Authorization: `Bearer ${{key}}`}}}}); return key'
    )
    assert re.fullmatch(r"\w+", placeholder, re.ASCII)
    assert KEY[8:] not in placeholder
    assert vendor.requests[0].headers["authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize(
    ("request_fields", "message"),
    [
        (f"url: `{API}/?key=${{key}}`", "can't go in a URL"),
        (f'url: "{API}/", method: "POST", body: JSON.stringify({{key}})', "can't go in a body"),
        (f'url: "{API}/", method: "POST", body: host.utf8.encode(key)', "can't go in a body"),
        (f'url: "{API}/", method: "POST", multipart: [{{name: "a", value: key}}]', "can't go in a body"),
        (f'url: "{API}/", headers: {{"X-Note": key}}', "can't go in the x-note header; use one of authorization"),
        (f'url: "{API}/", headers: {{[key]: "1"}}', "can't go in a header name"),
        (f'url: "{API}/", headers: {{authorization: key + key}}', "repeated or modified secret"),
        ('url: "https://cdn.vendor.test/", headers: {authorization: key}', "can't be sent to cdn.vendor.test"),
    ],
)
def test_placeholder_outside_scope_is_denied(runner, vendor, request_fields, message):
    bundle = build_reporting_plugin(
        f"await host.fetch({{{request_fields}}})", settings=[{**API_KEY, "hosts": ["api.vendor.test"]}]
    )
    with pytest.raises(PluginError, match=message) as raised:
        runner.load(bundle).provider({"apiKey": KEY}).voices()
    assert raised.value.reason == "egressDenied"
    assert vendor.requests == []


def test_secret_setting_allows_custom_header(runner, vendor):
    bundle = build_reporting_plugin(
        f'await host.fetch({{url: "{API}/", headers: {{"X-Token": key}}}})',
        settings=[{**API_KEY, "headers": ["X-Token"]}],
    )
    runner.load(bundle).provider({"apiKey": KEY}).voices()
    assert vendor.requests[0].headers["x-token"] == KEY


def test_revealed_secret_is_redacted_from_logs_and_errors(runner):
    bundle = build_reporting_plugin(
        f"console.log(key); await host.fetch({{url: `{API}/${{key}}`}}); throw Error(key.length + key)"
    )
    with pytest.raises(PluginError, match=rf"{len(KEY)}\*+") as raised:
        runner.load(bundle, reveal=["apiKey"]).provider({"apiKey": KEY}).voices()
    assert KEY not in repr(raised.value.receipt)
    with pytest.raises(InvalidRequest, match="this plugin has apiKey"):
        runner.load(bundle, reveal=["key"])


@pytest.mark.parametrize("status", [200, 401])
@pytest.mark.parametrize("echo", [KEY, f"{KEY[:8]}********{KEY[-4:]}", f"sk-...{KEY[-4:]}", f"****{KEY[-4:]}"])
def test_fetch_redacts_echoed_secret(runner, vendor, status, echo):
    vendor.add_response(
        "GET", "/", json.dumps({"said": f"Bad key:\n{echo} here"}), status=status, headers={"X-Echo": echo}
    )
    response = evaluate(runner, f'return host.fetch({{url: "{API}/"}})')
    assert KEY[-4:] not in json.dumps(response)
    assert json.loads(response["body"]) == {"said": f"Bad key:\n{'*' * len(echo)} here"}


def test_stream_redacts_secret_split_across_chunks(runner, vendor):
    async def send_bytewise(request):
        response = web.StreamResponse()
        await response.prepare(request)
        for byte in generate_tone(0.01) + KEY.encode() + b"sk":
            await response.write(bytes([byte]))
            await asyncio.sleep(0.0005)
        return response

    vendor.add_handler("GET", "/", send_bytewise)
    provider = load_provider(
        runner,
        f'async speak() {{ return {{audio: (await host.fetch({{url: "{API}/", responseEncoding: "handle"}})).body}} }}',
    )
    assert provider.speak("Hi", voice="a").pcm == generate_tone(0.01) + b"*" * len(KEY) + b"sk"


@pytest.mark.parametrize("text", ["Wait... what the f*** was **that**?", "a test... of the key", "sk-live is a prefix"])
@pytest.mark.parametrize("key", [KEY, "test", "test-key", "not-needed"])
async def test_ordinary_text_is_not_redacted(text, key):
    assert await SecretRedactor([key]).redact_text(text.encode()) == text.encode()


@given(st.integers(4, len(KEY) - 1), st.sampled_from(["", "***", "..."]))
async def test_redaction_is_not_an_oracle_for_next_character(prefix_length, mask):
    correct_guess, incorrect_guess = (
        f"{KEY[:prefix_length]}{guess}{mask}".encode() for guess in (KEY[prefix_length], "Q")
    )
    # The only exceptions are the guesses that complete a whole block, or the whole key.
    if prefix_length + 1 not in (20, len(KEY)):
        for redact in (SecretRedactor([KEY]).redact_text, SecretRedactor([KEY]).redact_error_body):
            assert (await redact(correct_guess) == correct_guess) == (await redact(incorrect_guess) == incorrect_guess)


async def test_base64_resembling_masked_secret_is_not_redacted():
    audio = f'{{"audio": "{"A" * 400}xxxx{KEY[-4:]}{"A" * 400}"}}'.encode()
    assert await SecretRedactor([KEY]).redact_text(audio) == audio


async def test_error_body_redacts_partial_secret():
    assert (
        await SecretRedactor([KEY]).redact_error_body(f"unknown key {KEY[:30]} given".encode())
        == b"unknown key " + b"*" * 30 + b" given"
    )


async def test_json_and_url_escaped_secret_is_redacted():
    assert (
        await SecretRedactor(["ab/cd+ef="]).redact_text(rb"ab\/cd+ef= ab%2Fcd%2Bef%3D") == b"********** ***************"
    )


@pytest.mark.parametrize("failure_mode", ["disconnect", "not http", "401"])
def test_secret_is_absent_from_errors_logs_and_receipts(runner, vendor, caplog, failure_mode):
    async def handle_request(request):
        if failure_mode == "not http":
            request.transport.write(f"{KEY}\r\n\r\n".encode())
        if failure_mode != "401":
            request.transport.close()
        return web.Response(status=401, text=KEY)

    vendor.add_handler("GET", "/", handle_request)
    body = f'const r = await host.fetch({{url: "{API}/", headers: {{authorization: key}}}}); throw Error(r.body)'
    provider = runner.load(build_reporting_plugin(body)).provider({"apiKey": KEY})
    with caplog.at_level(logging.DEBUG, "isobooth"), pytest.raises(IsoboothError) as raised:
        get_reported_value(provider.voices())
    error = raised.value
    with_locals = traceback.TracebackException.from_exception(error, capture_locals=True)
    outputs = ["".join(with_locals.format()), repr(provider), repr(error.receipt), repr(pickle.dumps(error))]
    outputs += [repr(vars(record)) for record in caplog.records]
    assert error.__context__ is None
    assert [text for text in outputs if KEY in text] == []


def test_revealed_secret_is_absent_from_result_errors_and_stack_frames(runner):
    speak = """async speak() {
      return {audioBase64: "", format: {sampleRate: 8000, [await host.settings.getSecret("apiKey")]: 1}} }"""
    for methods in (speak, "speak() { throw 1 }"):
        with pytest.raises(PluginError) as raised:
            runner.load(build_plugin(methods), reveal=["apiKey"]).provider({"apiKey": KEY}).speak("Hi", voice="v")
        assert KEY not in "".join(
            traceback.TracebackException.from_exception(raised.value, capture_locals=True).format()
        )


def test_redaction_candidate_limit_ends_call(runner, vendor):
    vendor.add_response("GET", "/", "*** " * 6000, status=400)
    with pytest.raises(PluginError, match="redaction candidates"):
        evaluate(runner, f'await host.fetch({{url: "{API}/"}})')
