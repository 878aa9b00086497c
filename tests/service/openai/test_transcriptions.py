"""Tests /v1/audio/transcriptions with OpenAI's SDK, and validates each response against the SDK's schema."""

import json

import openai
import pytest
from openai.types.audio import Transcription, TranscriptionDiarized, TranscriptionStreamEvent, TranscriptionVerbose
from pydantic import TypeAdapter

from isobooth.audio.wav import encode_wav
from tests.support.platform import PCM, create_response_handler

ARGUMENTS = {"model": "main/stt", "file": ("clip.wav", encode_wav(PCM * 3))}


@pytest.fixture(autouse=True)
def vendor_transcript(vendor):
    vendor.add_handler("POST", "/listen", create_response_handler('"héard it"'.encode()))


def transcribe(sdk, schema, **options):
    response = sdk.audio.transcriptions.with_raw_response.create(**ARGUMENTS, **options)
    return schema.model_validate_json(response.content), response.headers.get("isobooth-ignored")


def test_json_and_text_formats(sdk, vendor):
    transcript, ignored_names = transcribe(sdk, Transcription)
    assert (transcript.text, transcript.usage.seconds, ignored_names) == ("héard it", 2, None)
    assert vendor.requests[0].body == ARGUMENTS["file"][1]
    assert sdk.audio.transcriptions.create(**ARGUMENTS, response_format="text") == "héard it\n"


def test_timed_formats_work_with_a_plugin_that_has_no_word_times(sdk):
    options = {"response_format": "verbose_json", "timestamp_granularities": ["word", "segment"], "language": "en"}
    transcript, ignored_names = transcribe(sdk, TranscriptionVerbose, **options)
    assert (transcript.duration, transcript.language, ignored_names) == (3, "en", None)
    assert [word.word for word in transcript.words] == ["héard", "it"]
    assert (transcript.segments[0].start, transcript.segments[-1].end) == (
        transcript.words[0].start,
        transcript.words[-1].end,
    )
    assert sdk.audio.transcriptions.create(**ARGUMENTS, response_format="srt").startswith("1\n00:00:00,")
    assert sdk.audio.transcriptions.create(**ARGUMENTS, response_format="vtt").startswith("WEBVTT\n\n00:00:00.")


def test_unsupported_hints_and_unknown_fields_are_named_in_a_header(sdk):
    transcript, ignored_names = transcribe(
        sdk,
        Transcription,
        prompt="Names",
        keywords=["Ann"],
        languages=["en", "de"],
        temperature=0.5,
        include=["logprobs"],
        chunking_strategy={"type": "server_vad", "threshold": 0.5},
        known_speaker_names=["Ann"],
        known_speaker_references=["data:audio/wav;base64," + "A" * 1_300_000],
        timestamp_granularities=["word"],
        extra_body={"user": "ann"},
    )
    assert transcript.text == "héard it"
    assert ignored_names == (
        "chunking_strategy, include, keywords, known_speaker_names, known_speaker_references, languages, prompt, "
        "temperature, timestamp_granularities, user"
    )


def test_supported_hints_reach_the_plugin(live_plugin, sdk, vendor):
    transcript, ignored_names = transcribe(sdk, Transcription, prompt="Hi", keywords=["Ann", "Bo"], languages=["de"])
    options = json.loads(vendor.requests[0].body)
    assert (options["prompt"], options["keywords"], options["language"]) == ("Hi", ["Ann", "Bo"], "de")
    assert (transcript.languages[0].code, ignored_names) == ("en", None)


def test_diarized_json_labels_speakers_in_order(live_plugin, sdk):
    transcript, _ = transcribe(sdk, TranscriptionDiarized, response_format="diarized_json")
    segments = [(segment.speaker, segment.text, segment.start) for segment in transcript.segments]
    assert segments == [("A", "Hello.", 0), ("B", "Hi.", 0.5)]


def test_diarized_json_is_rejected_without_the_feature(sdk, vendor):
    with pytest.raises(openai.BadRequestError, match="diarize is not a feature of acme"):
        sdk.audio.transcriptions.create(**ARGUMENTS, response_format="diarized_json")
    assert vendor.requests == []


@pytest.mark.parametrize(("response_format", "segment_count"), [("json", 0), ("text", 0), ("diarized_json", 2)])
def test_stream_yields_the_sdk_events(live_plugin, sdk, response_format, segment_count):
    stream = sdk.audio.transcriptions.create(**ARGUMENTS, stream=True, response_format=response_format)
    delta, *segments, done = [TypeAdapter(TranscriptionStreamEvent).validate_python(item.to_dict()) for item in stream]
    assert (delta.delta, done.text, len(segments)) == ("Hello. Hi.", "Hello. Hi.", segment_count)


def test_errors_map_to_sdk_exceptions(sdk, vendor):
    vendor.add_handler("POST", "/listen", create_response_handler(b"no", 401))
    with pytest.raises(openai.AuthenticationError):
        sdk.audio.transcriptions.create(**ARGUMENTS, stream=True)
    with pytest.raises(openai.BadRequestError, match="not audio"):
        sdk.audio.transcriptions.create(model="main/stt", file=("notes.wav", b"these are my notes"))
    with pytest.raises(openai.BadRequestError, match="response_format"):
        sdk.audio.transcriptions.create(**ARGUMENTS, response_format="docx")
