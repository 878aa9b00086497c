"""Renders a transcript in each of OpenAI's response formats."""

from typing import Any

from isobooth import Transcript
from isobooth.service.openai.schemas import OpenAITranscriptionForm
from isobooth.service.serialization import format_server_sent_event, serialize_json

type _JsonObject = dict[str, Any]

# The SDK's schema requires these, and no plugin reports them. The values pass Whisper's usual quality filters.
_NEUTRAL_SEGMENT_FIELDS = {
    "seek": 0,
    "tokens": [],
    "temperature": 0.0,
    "avg_logprob": 0.0,
    "compression_ratio": 1.0,
    "no_speech_prob": 0.0,
}


def render_transcript(transcript: Transcript, form: OpenAITranscriptionForm) -> tuple[bytes, str]:
    """Returns the body and the media type that `form` asks for. CPU-bound."""
    if form.stream:
        return b"".join(map(format_server_sent_event, _build_events(transcript, form))), "text/event-stream"
    match form.response_format:
        case "text":
            return f"{transcript.text}\n".encode(errors="replace"), "text/plain"
        case "srt":
            return transcript.to_srt().encode(errors="replace"), "text/plain"
        case "vtt":
            return transcript.to_vtt().encode(errors="replace"), "text/vtt"
    body: _JsonObject = {"text": transcript.text, "usage": build_duration_usage(transcript.billed_seconds)}
    if form.response_format == "json":
        body |= build_language_fields(transcript.language)
    else:
        body |= {"task": "transcribe", "duration": transcript.clip_seconds}
        is_diarized = form.response_format == "diarized_json"
        body |= {"segments": _build_speaker_segments(transcript)} if is_diarized else _build_timings(transcript, form)
    return serialize_json(body).encode(), "application/json"


def build_duration_usage(seconds: float) -> _JsonObject:
    """Returns OpenAI's `usage` object for `seconds` of billed audio."""
    return {"type": "duration", "seconds": seconds}


def build_language_fields(language: str | None) -> _JsonObject:
    """Returns OpenAI's `languages` field, or no field if the vendor reported no `language`."""
    return {"languages": [{"code": language}]} if language else {}


def _build_timings(transcript: Transcript, form: OpenAITranscriptionForm) -> _JsonObject:
    segments = [
        {"id": index, "start": segment.start_seconds, "end": segment.end_seconds, "text": segment.text}
        | _NEUTRAL_SEGMENT_FIELDS
        for index, segment in enumerate(transcript.segments)
    ]
    fields = {"language": transcript.language or form.to_options()["language"] or "", "segments": segments}
    if "word" in form.timestamp_granularities:
        words = [{"word": word.text, "start": word.start_seconds, "end": word.end_seconds} for word in transcript.words]
        return fields | {"words": words}
    return fields


def _build_speaker_segments(transcript: Transcript) -> list[_JsonObject]:
    speakers = dict.fromkeys(segment.speaker for segment in transcript.segments)
    labels = {speaker: _get_speaker_label(index) for index, speaker in enumerate(speakers)}
    return [
        {
            "type": "transcript.text.segment",
            "id": f"seg_{index}",
            "start": segment.start_seconds,
            "end": segment.end_seconds,
            "text": segment.text,
            "speaker": labels[segment.speaker],
        }
        for index, segment in enumerate(transcript.segments)
    ]


def _get_speaker_label(index: int) -> str:
    """Returns A to Z, then AA, AB and so on."""
    return (_get_speaker_label(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


def _build_events(transcript: Transcript, form: OpenAITranscriptionForm) -> list[_JsonObject]:
    segments = _build_speaker_segments(transcript) if form.response_format == "diarized_json" else []
    return [
        {"type": "transcript.text.delta", "delta": transcript.text},
        *segments,
        {"type": "transcript.text.done", "text": transcript.text} | build_language_fields(transcript.language),
    ]
