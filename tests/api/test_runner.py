import asyncio
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from isobooth import AsyncRunner, InvalidRequest, Runner
from tests.support.scripts import build_reporting_plugin, get_reported_value, load_provider

ECHO = build_reporting_plugin("return request.search")


def test_runner_serves_many_threads(runner):
    provider = runner.load(ECHO).provider()
    words = [str(number) for number in range(300)]
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(lambda word: get_reported_value(provider.voices(search=word)), words)) == words


async def test_blocking_api_works_inside_running_loop():
    with Runner() as runner:
        assert get_reported_value(runner.load(ECHO).provider().voices(search="a")) == "a"


def test_async_runner_outlives_its_first_loop():
    provider = asyncio.run(AsyncRunner().load(ECHO)).provider()
    assert [get_reported_value(asyncio.run(provider.voices(search=word))) for word in "ab"] == ["a", "b"]


FORKING = """
import gc, os, sys, warnings
from isobooth import Runner
from tests.support.scripts import API, build_reporting_plugin, get_reported_value
warnings.simplefilter("ignore", DeprecationWarning)
runner = Runner(routes={"api.vendor.test": sys.argv[1]}, ca_file=sys.argv[2])
bundle = build_reporting_plugin(f'return (await host.fetch({{url: "{API}/"}})).body + request.search')
provider = runner.load(bundle).provider()
provider.voices()
child = os.fork()
name = "parent" if child else "child"
assert all(get_reported_value(provider.voices(search=name)) == "hello " + name for _ in range(30))
if child:
    assert os.waitpid(child, 0)[1] == 0
    print(get_reported_value(provider.voices(search="again")))
runner.close()
del runner, provider
gc.collect()
"""


def test_runner_works_in_parent_and_child_after_fork(vendor):
    vendor.add_response("GET", "/", "hello ")
    command = [sys.executable, "-c", FORKING, vendor.origin, vendor.ca_file]
    process = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (process.stdout, process.stderr, process.returncode) == ("hello again\n", "", 0)


@pytest.mark.parametrize("text", ["\ud800", "\ud83d and \ude00", "a\0b", "😀\u2028"])
def test_special_strings_round_trip(runner, text):
    provider = load_provider(
        runner, "voices: ({search}) => (console.log(search), {voices: [{id: search, name: search}]})"
    )
    [voice] = provider.voices(search=text).voices
    assert (voice.id, voice.name) == (text, text)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"confinement": "none"}, "confinement must be"),
        ({"limits": {"cpu_seconds": 1}}, "limits must be an instance of Limits"),
        ({"routes": {"https://a.test": "https://b.test"}}, 'write "a.test"'),
        ({"routes": "a.test=https://b.test"}, "routes must be a valid dictionary"),
        ({"routes": {"a.test": "https://b.test/v1"}}, "no path"),
        ({"routes": {"a.test": "127.0.0.1:8443"}}, "must be a URL"),
        ({"ca_file": "missing.pem"}, "missing.pem can't be used: No such file"),
        ({"ca_file": __file__}, "no PEM certificate"),
        ({"proxy": 5}, "proxy must be a valid string"),
        ({"cues": ["happy", 1]}, "cues must be a valid string"),
        ({"proxy": "socks5://me:password@proxy.test"}, "^proxy must be a URL such as http://proxy.example:3128$"),
    ],
)
def test_invalid_option_raises_invalid_request(options, message):
    with pytest.raises(InvalidRequest, match=message):
        Runner(**options)


def test_concurrent_close_ends_active_calls():
    runner = Runner()
    provider = runner.load(build_reporting_plugin("await host.sleep(1e6)")).provider()
    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(provider.voices) for _ in range(4)]
        time.sleep(0.2)
        closes = [pool.submit(runner.close) for _ in range(4)]
    assert [close.result() for close in closes] == [None] * 4
    assert [repr(call.exception()) for call in calls] == ["InvalidRequest('the runner is closed')"] * 4


def test_bundle_may_start_with_hashbang(runner):
    assert (
        get_reported_value(
            runner.load(build_reporting_plugin("return 1", top="#!/usr/bin/env node\n")).provider().voices()
        )
        == 1
    )


def test_argument_of_wrong_type_is_rejected(runner):
    with pytest.raises(TypeError, match="no option limit"):
        Runner(limit=None)
    with pytest.raises(InvalidRequest, match="not from int"):
        runner.load(1)
    with pytest.raises(InvalidRequest, match="media type must be a string"):
        load_provider(runner, "transcribe() {}").transcribe(b"clip", media_type=1)
