import asyncio
import json
import shutil
from pathlib import Path

import pytest

from isobooth import LoadError, PluginError
from isobooth.audio.wav import encode_wav
from isobooth.bundling import bundle_plugin
from tests.support.scripts import API, KEY, build_plugin, build_reporting_plugin, generate_tone, get_reported_value

NODE_MODULES = Path(__file__).parents[2] / "node_modules"
IMPORT = 'import "isobooth/web";'


@pytest.fixture
def load_source(runner, write_files):
    def load(source, *packages, files=None):
        directory = write_files({"plugin/index.ts": source, **(files or {})})
        for name in packages:
            ignore = shutil.ignore_patterns("*.map", "*.d.*ts", "src")
            shutil.copytree(NODE_MODULES / name, directory / "node_modules" / name, ignore=ignore)
        return runner.load(directory).provider({"apiKey": KEY})

    return load


@pytest.fixture
def evaluate_with_web(load_source):
    def evaluate(body, *packages, top=""):
        return get_reported_value(load_source(build_reporting_plugin(body, top=IMPORT + top).text, *packages).voices())

    return evaluate


def test_encoding_and_url_globals(evaluate_with_web):
    body = """const decoder = new TextDecoder(), bytes = new TextEncoder().encode("é😀");
      const url = new URL("../b c?x=1", "https://Bücher.test/a/d");
      url.searchParams.append("y", "ä&");
      return [[...bytes], decoder.decode(bytes.slice(0, 3), {stream: true}) + decoder.decode(bytes.slice(3)),
        url.href, btoa("a\\xff"), atob("Yf8=").charCodeAt(1), structuredClone(new Map([[1, 2]])).get(1)]"""
    url = "https://xn--bcher-kva.test/b%20c?x=1&y=%C3%A4%26"
    assert evaluate_with_web(body) == [list("é😀".encode()), "é😀", url, "Yf8=", 255, 2]


def test_timers_run_in_order_and_cleared_ones_hold_nothing(evaluate_with_web):
    body = """const log = [];
      for (let i = 0; i < 500; i++) clearTimeout(setTimeout(() => log.push("cleared"), 1e6 + i));
      setTimeout(() => log.push("second"), 500);
      setTimeout((name) => log.push(name), 0, "first");
      await new Promise((resolve) => setTimeout(resolve, 520));
      await new Promise((resolve) => {
        const id = setInterval(() => log.push("tick") === 5 && resolve(clearInterval(id)), 1);
      });
      await host.sleep(20);
      return log"""
    assert evaluate_with_web(body) == ["first", "second", "tick", "tick", "tick"]


def test_fetch_sends_bodies_and_streams_response(evaluate_with_web, vendor):
    vendor.add_response("POST", "/", '{"a": "é"}', content_type="application/json")
    body = f"""const post = (body) => fetch("{API}/", {{method: "post", body, headers: {{Authorization: key}}}});
      const form = new FormData();
      form.append("file", new Blob([new Uint8Array([1, 2])], {{type: "audio/wav"}}), "a.wav");
      const response = await post(new URLSearchParams({{b: "c d"}}));
      const chunks = await Array.fromAsync((await post(form)).body);
      return [response.ok, response.headers.get("Content-Type"), await response.json(), chunks[0].length]"""
    assert evaluate_with_web(body) == [True, "application/json", {"a": "é"}, 11]
    first, second = vendor.requests
    assert (first.body, first.headers["Authorization"]) == (b"b=c+d", KEY)
    assert b'filename="a.wav"\r\nContent-Type: audio/wav\r\n\r\n\x01\x02\r\n' in second.body


def test_abort_signal_rejects_fetch(evaluate_with_web, vendor):
    vendor.add_handler("GET", "/", lambda _: asyncio.Event().wait())
    body = f"""const signals = [AbortSignal.any([AbortSignal.timeout(10)]), AbortSignal.abort()];
      return Promise.all(signals.map((signal) => fetch("{API}/", {{signal}}).catch((error) => error.name)))"""
    assert evaluate_with_web(body) == ["TimeoutError", "AbortError"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ('fetch("https://other.test/")', "egress"),
        (f'fetch("{API}/", {{method: "POST", body: new Blob([key])}})', "body"),
    ],
)
def test_fetch_has_no_rights_of_its_own(evaluate_with_web, vendor, call, message):
    with pytest.raises(PluginError, match=message) as error_info:
        evaluate_with_web(f"await {call}")
    assert (error_info.value.reason, vendor.requests) == ("egressDenied", [])


def test_zod_formats_are_right(evaluate_with_web):
    body = """return [[z.url(), "https://a.test/b"], [z.url(), "no"], [z.base64(), "YQ=="], [z.base64(), "Y"]]
      .map(([schema, value]) => schema.safeParse(value).success)"""
    assert evaluate_with_web(body, "zod", top='import * as z from "zod";') == [True, False, True, False]


def test_openai_sdk_speaks_and_transcribes_unchanged(load_source, vendor):
    vendor.add_response("POST", "/v1/audio/speech", generate_tone(1), content_type="audio/pcm")
    vendor.add_response("POST", "/v1/audio/transcriptions", '{"text": "heard"}', content_type="application/json")
    methods = """async speak({text, voiceId}) {
      const response = await (await connect()).speech.create({model: "tts-1", voice: voiceId, input: text});
      return {audio: new Uint8Array(await response.arrayBuffer())};
    },
    async transcribe({audioBase64}) {
      const file = new File([Uint8Array.fromBase64(audioBase64)], "a.wav");
      return (await connect()).transcriptions.create({model: "whisper-1", file});
    }"""
    top = f"""{IMPORT} import OpenAI from "openai";
      const connect = async () => new OpenAI({{apiKey: await host.settings.getSecret("apiKey")}}).audio"""
    provider = load_source(build_plugin(methods, top=top, egress=["api.openai.com"]).text, "openai")
    assert provider.speak("Hi", voice="nova").pcm == generate_tone(1)
    assert provider.transcribe(clip := encode_wav(generate_tone(1))).text == "heard"
    assert json.loads(vendor.requests[0].body) == {"model": "tts-1", "voice": "nova", "input": "Hi"}
    assert (vendor.requests[0].headers["Authorization"], clip in vendor.requests[1].body) == (f"Bearer {KEY}", True)


def test_cartesia_sdk_speaks_unchanged(load_source, vendor):
    vendor.add_response("POST", "/tts/bytes", generate_tone(1), content_type="audio/pcm")
    method = """async speak({text, voiceId}) {
      const client = new Cartesia({apiKey: await host.settings.getSecret("apiKey"), baseURL: "https://api.vendor.test"});
      const output_format = {container: "raw", encoding: "pcm_s16le", sample_rate: 24000};
      const response = await client.tts.generate({model_id: "m", transcript: text, voice: voiceId, output_format});
      return {audio: new Uint8Array(await response.arrayBuffer())};
    }"""
    top = f'{IMPORT} import Cartesia from "@cartesia/cartesia-js"'
    provider = load_source(build_plugin(method, top=top).text, "@cartesia/cartesia-js")
    assert provider.speak("Hi", voice="v").pcm == generate_tone(1)
    assert vendor.requests[0].headers["Authorization"] == f"Bearer {KEY}"


def test_missing_global_names_the_import_and_unused_polyfills_are_not_bundled(runner, write_files):
    source = build_reporting_plugin("new TextEncoder()", top='import { Api } from "isobooth"; console.log(Api)').text
    bundle = bundle_plugin(write_files({"plugin/index.ts": source}))
    assert "ReadableStream" not in bundle.text
    with pytest.raises(PluginError, match=r'TextEncoder is not defined .*import "isobooth/web"'):
        runner.load(bundle).provider().voices()


DECORATED = "let count; class A { @((...args) => { count = args.length; }) method() {} }"


@pytest.mark.parametrize(
    ("files", "argument_count"),
    [
        ({}, 2),
        ({"tsconfig.json": '\ufeff{ // "x"\r\n "compilerOptions": {"experimentalDecorators": true, /* , */ },}'}, 3),
        ({"tsconfig.json": '{"compilerOptions": { /* "experimentalDecorators": true */ }}'}, 2),
        (
            {
                "tsconfig.json": '{"extends": "./base"}',
                "base.json": '{"compilerOptions": {"experimentalDecorators": true}}',
            },
            3,
        ),
        (
            {
                "tsconfig.json": '{"extends": "../a"}',
                "../a.json": '{"compilerOptions": {"experimentalDecorators": true}}',
            },
            2,
        ),
    ],
    ids=["none", "comments", "commented out", "extends", "extends outside"],
)
def test_experimental_decorators_are_honoured(load_source, files, argument_count):
    files = {f"plugin/{name}": text for name, text in files.items()}
    provider = load_source(build_reporting_plugin("return count", top=DECORATED).text, files=files)
    assert get_reported_value(provider.voices()) == argument_count


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"compilerOptions": {"emitDecoratorMetadata": true}}', "emitDecoratorMetadata"), ("{", "not a valid tsconfig")],
)
def test_unusable_tsconfig_is_named(load_source, text, message):
    with pytest.raises(LoadError, match=message):
        load_source("", files={"plugin/tsconfig.json": text})
