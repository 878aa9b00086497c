import asyncio
import itertools
import json
import queue

import pytest
from aiohttp import web
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from isobooth import AsyncRunner, InvalidRequest, Limits, LoadError, PluginError, Runner
from tests.support.polling import wait_until
from tests.support.scripts import RELAY_SPEAK, build_plugin, generate_tone, load_provider

# Each word lasts 0.1 s.
SPEAK_WORDS = """(text, start) => ({
  audio: new Uint8Array(4800 * text.split(" ").length),
  words: text.split(" ").map((text, i) => ({text, startSeconds: start + i / 10, endSeconds: start + (i + 1) / 10})),
})"""
TIMED_SPEAK = f"speak: ({{text}}) => (console.log(text), ({SPEAK_WORDS})(text, 0))"
NATIVE_SPEAK = f"""{TIMED_SPEAK},
async speakStream(request, tools) {{
  if (request.model === "batch") return {{fallback: true}};
  console.log("native");
  let start = 0;
  for await (const {{text}} of request.text) {{
    await tools.emit(({SPEAK_WORDS})(text, start));
    start += text.split(" ").length / 10;
  }}
  return {{}};
}}"""
TEXT = "Dr. Li paid 3.50 euros. [happy] See [the list](https://a.test/x.y) now! It is **very** good. [pause]"


@pytest.fixture(params=[TIMED_SPEAK, NATIVE_SPEAK], ids=["sentences", "native"])
def provider(request, runner):
    return load_provider(runner, request.param)


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sets(st.integers(1, len(TEXT))))
def test_tokens_give_same_speech_as_whole_text(provider, cuts):
    indexes = [0, *sorted(cuts), len(TEXT)]
    tokens = (TEXT[start:end] for start, end in itertools.pairwise(indexes))
    expected = provider.speak(TEXT, voice="v", text_format="markdown")
    with provider.speak_stream(tokens, voice="v", text_format="markdown") as stream:
        assert b"".join(stream) == expected.pcm
    assert (stream.speech.text, stream.speech.cues) == (expected.text, expected.cues)
    assert [(word.text, round(word.start_seconds, 6)) for word in stream.words] == [
        (word.text, round(word.start_seconds, 6)) for word in expected.words
    ]


def test_first_sentence_plays_before_input_ends(provider):
    tokens = queue.SimpleQueue()
    with provider.speak_stream(iter(tokens.get, None), voice="v") as stream:
        tokens.put("Hello there. How")
        assert len(next(stream)) == 9600
        assert [word.text for word in stream.words] == ["Hello", "there."]
        tokens.put(" are you?")
        tokens.put(None)
        assert sum(map(len, stream)) == 14400
    assert stream.receipt.characters == len("Hello there.How are you?")


def test_spoken_text_follows_played_seconds_after_interruption(provider):
    tokens = queue.SimpleQueue()
    tokens.put("One two three. Four five six. Seven")
    with provider.speak_stream(iter(tokens.get, None), voice="v") as stream:
        next(stream), next(stream)
    tokens.put(None)
    spoken = [stream.get_spoken_text(seconds) for seconds in (0, 0.04, 0.16, 0.3, 0.47, 99)]
    assert spoken == ["", "", "One two", "One two three.", "One two three. Four five", "One two three. Four five six."]
    with pytest.raises(InvalidRequest, match="played_seconds must be a number, 0 or more, not -1"):
        stream.get_spoken_text(-1)


@pytest.mark.parametrize("keep_audio", [True, False])
def test_interruption_disconnects_and_estimates_spoken_text(runner, vendor, keep_audio):
    async def send_one_second(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(generate_tone(1))
        await asyncio.Event().wait()

    vendor.add_handler("POST", "/", send_one_second)
    text = "This rather long sentence would take many seconds to speak from its beginning to its end."
    with load_provider(runner, RELAY_SPEAK).speak_stream([text], voice="v", keep_audio=keep_audio) as stream:
        byte_count = 0
        while byte_count < 48_000:
            byte_count += len(next(stream))
    wait_until(lambda: vendor.open_connections == 0)
    assert text.startswith(spoken := stream.get_spoken_text(1))
    assert 1 <= len(spoken.split()) <= 5
    assert (stream.receipt.outcome, stream.receipt.characters) == ("cancelled", len(text))


async def test_async_tokens_reach_vendor_sentence_by_sentence(async_runner, vendor):
    async def generate_tokens():
        for token in ("It costs 3", ".", "50. [hap", "py] Gre", "at!", " !!!"):
            yield token

    vendor.add_response("POST", "/", generate_tone(0.1))
    provider = (await async_runner.load(build_plugin(RELAY_SPEAK))).provider()
    async with provider.speak_stream(generate_tokens(), voice="v") as stream:
        assert b"".join([pcm async for pcm in stream]) == generate_tone(0.1) * 2
    bodies = sorted((json.loads(request.body) for request in vendor.requests), key=lambda body: body["text"])
    assert [(body["text"][:14], body["cues"]) for body in bodies] == [
        ("Great!", [{"name": "happy", "offset": 0}]),
        ("It costs 3.50.", []),
    ]


def test_plugin_can_decline_to_stream(runner):
    with load_provider(runner, NATIVE_SPEAK).speak_stream(["Hi there. ", "Bye."], voice="v", model="batch") as stream:
        list(stream)
    assert sorted(stream.receipt.logs) == ["Bye.", "Hi there."]


def test_long_native_stream_uses_several_invocations(runner):
    tokens = ["Unquestionably-extraordinarily-hyphenated wording. "] * 300
    with load_provider(runner, NATIVE_SPEAK).speak_stream(tokens, voice="v") as stream:
        assert sum(map(len, stream)) == 600 * 4800
    assert stream.receipt.logs == ["native"] * 3
    assert (len(stream.words), stream.words[-1].end_seconds) == (600, pytest.approx(60))


@pytest.mark.parametrize("methods", [TIMED_SPEAK, NATIVE_SPEAK], ids=["sentences", "native"])
async def test_wait_for_tokens_does_not_count_against_deadline(methods):
    async def generate_tokens():
        yield "Hello. And"
        await asyncio.sleep(2.5)
        yield " goodbye."

    async with AsyncRunner(limits=Limits(deadline_seconds=2)) as runner:
        provider = (await runner.load(build_plugin(methods))).provider()
        async with provider.speak_stream(generate_tokens(), voice="v", timeout=2) as stream:
            assert sum([len(pcm) async for pcm in stream]) == 3 * 4800


def test_error_of_iterable_reaches_caller_unchanged(provider):
    def generate_tokens():
        yield "Hello there. More"
        raise ConnectionError("the model went away")

    with (
        provider.speak_stream(generate_tokens(), voice="v") as stream,
        pytest.raises(ConnectionError, match="went away"),
    ):
        list(stream)
    assert stream.receipt.outcome == "invalidRequest"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ([b"Hi"], "each item of text must be a string"),
        (["a "] * 51, "more than 100 characters"),
        (5, "must be a string"),
    ],
    ids=["bytes", "long", "number"],
)
def test_invalid_tokens_are_rejected(text, message):
    with Runner(limits=Limits(text_length=100)) as runner:
        stream = load_provider(runner, TIMED_SPEAK).speak_stream(text, voice="v")
        with stream, pytest.raises(InvalidRequest, match=message):
            list(stream)


def test_speak_stream_that_reads_no_text_is_bad_result(runner):
    provider = load_provider(runner, "speak() {}, speakStream: () => ({audio: new Uint8Array(2)})")
    with provider.speak_stream(["Hi."], voice="v") as stream, pytest.raises(PluginError, match="without reading"):
        list(stream)


def test_stream_method_needs_its_plain_method(runner):
    with pytest.raises(LoadError, match="has speakStream, so it needs speak too"):
        load_provider(runner, "voices() {}, speakStream() {}")


def test_spoken_text_marks_keep_estimates_within_their_sentence(runner):
    method = """speak() {}, async speakStream(request, tools) {
      const texts = (await Array.fromAsync(request.text)).map(({text}) => text);
      for (const text of texts) {
        await tools.emit({audio: new Uint8Array(48000)});
        await tools.emit({spokenText: text.replace("[clears throat] ", "")});
      }
    }"""
    sentences = ["Well [clears throat] this first sentence has a great many words. ", "Yes. ", "And the end."]
    with load_provider(runner, method).speak_stream(sentences, voice="v") as stream:
        list(stream)
    assert [stream.get_spoken_text(count) for count in (1, 2, 3)] == [
        "".join(sentences[:count]).strip() for count in (1, 2, 3)
    ]
    assert [int(word.start_seconds) for word in stream.speech.words][-5:] == [0, 1, 2, 2, 2]
