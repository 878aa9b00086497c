import base64
import json

import pytest

from isobooth import InvalidRequest, PluginError, TranscriptSegment, Voice, Word
from isobooth.audio.wav import encode_wav
from tests.support.scripts import API, RELAY_SPEAK, generate_tone, load_provider

CLIP = encode_wav(generate_tone(2))
TIMED_SPEAK = """speak(request, tools) {
  if (request.model === "basic") tools.ignoreOption("speed");
  console.log(request.speed);
  return {audio: new Uint8Array(96000), words: [{text: "Hi", startSeconds: 1, endSeconds: 2}]};
}"""
ECHO_TRANSCRIBE = "transcribe: ({audio, ...request}) => ({text: JSON.stringify({...request, audioBase64: 0})})"


@pytest.mark.parametrize(
    ("declared", "model", "logged_speed", "seconds"),
    [
        ({"features": ["speed"]}, None, "2", 2),
        ({"features": ["speed"], "speedRange": [0.7, 1.2]}, None, "undefined", 1),
        ({"features": ["speed"]}, "basic", "2", 1),
        ({}, None, "undefined", 1),
    ],
    ids=["native", "out of range", "ignored by model", "no feature"],
)
def test_speed_goes_to_plugin_or_host_changes_tempo(runner, declared, model, logged_speed, seconds):
    speech = load_provider(runner, TIMED_SPEAK, provider=declared).speak("Hi", voice="v", model=model, speed=2)
    assert (speech.receipt.logs, speech.receipt.ignored_options) == ([logged_speed], [])
    assert speech.duration_seconds == pytest.approx(seconds, abs=0.05)
    assert speech.words == [Word("Hi", seconds / 2, seconds)]


@pytest.mark.parametrize("features", [[], ["instructions"]])
def test_instructions_are_passed_or_named_as_ignored(runner, vendor, features):
    vendor.add_response("POST", "/", generate_tone(0.1))
    provider = load_provider(runner, RELAY_SPEAK, provider={"features": features})
    speech = provider.speak("Hi", voice="v", instructions="Warm")
    assert json.loads(vendor.requests[0].body).get("instructions") == ("Warm" if features else None)
    assert speech.receipt.ignored_options == ([] if features else ["instructions"])


def test_markdown_is_stripped_and_language_is_normalized(runner, vendor):
    vendor.add_response("POST", "/", generate_tone(0.1))
    provider = load_provider(runner, RELAY_SPEAK)
    provider.speak("**See** [this](https://a.test) [happy]", voice="v", text_format="markdown", language="en_us")
    provider.speak("**See**", voice="v", language="auto")
    first, second = (json.loads(request.body) for request in vendor.requests)
    assert (first["text"], first["cues"][0]["name"], first["language"]) == ("See this", "happy", "en-US")
    assert (second["text"], "language" in second) == ("**See**", False)


def test_transcription_hints_reach_only_plugins_that_list_them(runner):
    options = {"prompt": "About clusters", "keywords": ["Kubernetes"]}
    listed = load_provider(runner, ECHO_TRANSCRIBE, provider={"features": ["prompt", "keywords", "diarize"]})
    request = json.loads(listed.transcribe(CLIP, diarize=True, **options).text)
    assert (request["prompt"], request["keywords"], request["diarize"]) == ("About clusters", ["Kubernetes"], True)
    unlisted = load_provider(runner, ECHO_TRANSCRIBE)
    transcript = unlisted.transcribe(CLIP, **options)
    assert ("prompt" in transcript.text, transcript.receipt.ignored_options) == (False, ["prompt", "keywords"])
    with pytest.raises(InvalidRequest, match="diarize is not a feature of sample"):
        unlisted.transcribe(CLIP, diarize=True)


def test_transcript_has_language_words_segments_and_subtitles(runner):
    words = [
        {"text": "Hello.", "startSeconds": 0.1, "endSeconds": 0.5, "speaker": "A", "confidence": 0.9},
        {"text": "Hi.", "startSeconds": 1, "endSeconds": 1.5, "speaker": "B"},
    ]
    provider = load_provider(runner, f"transcribe: () => ({{text: 'Hello. Hi.', language: 'en_us', words: {words}}})")
    transcript = provider.transcribe(CLIP)
    assert (transcript.language, transcript.words_estimated) == ("en-US", False)
    assert transcript.words == [Word("Hello.", 0.1, 0.5, "A", 0.9), Word("Hi.", 1, 1.5, "B")]
    assert transcript.segments == [TranscriptSegment("Hello.", 0.1, 0.5, "A"), TranscriptSegment("Hi.", 1, 1.5, "B")]
    assert "00:00:01,000 --> 00:00:01,500" in transcript.to_srt()
    assert transcript.to_vtt().startswith("WEBVTT\n")


def test_word_timestamps_are_estimated_only_on_request(runner):
    provider = load_provider(runner, "transcribe: () => ({text: 'one two'})")
    assert provider.transcribe(CLIP).words == []
    assert provider.transcribe(CLIP).segments == [TranscriptSegment("one two", 0, 2)]
    transcript = provider.transcribe(CLIP, word_timestamps=True)
    assert ([word.text for word in transcript.words], transcript.words_estimated) == (["one", "two"], True)
    assert transcript.receipt.ignored_options == []


def test_voices_have_languages_gender_and_description(runner):
    voice = {"id": "a", "name": "A", "languages": ["de-DE"], "gender": "female", "description": "Calm"}
    page = load_provider(runner, f"voices: () => ({{voices: [{voice}]}})").voices()
    assert page.voices == [Voice("a", "A", None, ("de-DE",), "female", "Calm")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"speed": 4.1}, "speed must be a number from 0.25 to 4, not 4.1"),
        ({"speed": 0}, "speed must be a number from 0.25 to 4"),
        ({"speed": float("nan")}, "speed must be"),
        ({"speed": "1"}, "speed must be"),
        ({"timeout": 0}, "timeout must be a number of seconds above 0"),
        ({"text_format": "ssml"}, 'text_format must be "plain" or "markdown"'),
        ({"instructions": ["a"]}, "instructions must be a string"),
        ({"language": "not a tag"}, "language"),
        ({"on_progress": 1}, "on_progress must be callable"),
    ],
)
def test_invalid_speak_option_is_named(runner, options, message):
    with pytest.raises(InvalidRequest, match=message):
        load_provider(runner, "speak() { throw 1 }").with_cache().speak("Hi", voice="v", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keywords": 5}, "keywords must be a list"),
        ({"keywords": ["a"] * 1001}, "at most 1,000"),
        ({"keywords": [1]}, "each of keywords must be a string"),
        ({"diarize": "no"}, "diarize must be True or False"),
        ({"prompt": "a" * 8193}, "prompt has 8,193 characters; the limit is 8,192"),
    ],
    ids=range(5),
)
def test_invalid_transcribe_option_is_named(runner, options, message):
    with pytest.raises(InvalidRequest, match=message):
        load_provider(runner, "transcribe() { throw 1 }").transcribe(CLIP, **options)


def test_unknown_option_is_type_error(runner):
    with pytest.raises(TypeError, match="'sped'"):
        load_provider(runner, "speak() {}").speak("Hi", voice="v", sped=2)


def test_sample_rate_outside_format_is_named(runner):
    with pytest.raises(PluginError, match=r"sampleRate: Unknown field; write format"):
        load_provider(runner, "speak: () => ({audio: new Uint8Array(2), sampleRate: 16000})").speak("Hi", voice="v")


def test_host_base64_fills_in_handle_and_bare_handle_is_rejected(runner, vendor):
    vendor.add_response("POST", "/", "heard")
    method = f"""async transcribe({{audio, model}}) {{
      const body = JSON.stringify({{size: audio.byteLength, content: model ? audio : host.base64(audio)}});
      return {{text: (await host.fetch({{url: "{API}/", method: "POST", body}})).body}};
    }}"""
    provider = load_provider(runner, method)
    provider.transcribe(CLIP)
    assert json.loads(vendor.requests[0].body) == {"size": len(CLIP), "content": base64.b64encode(CLIP).decode()}
    with pytest.raises(PluginError, match=r"put host\.base64\(handle\) in its place"):
        provider.transcribe(CLIP, model="bare")
