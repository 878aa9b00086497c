"""Validates a request's arguments, before any plugin runs."""

import math
from dataclasses import replace

from isobooth.errors import InvalidRequest
from isobooth.models import BaseTranscribeRequest, CallRequest, SpeakRequest, TranscribeStreamRequest, VoicesRequest
from isobooth.text.language import normalize_language

MAX_ARGUMENT_LENGTH = 8192
MAX_KEYWORDS = 1000
MIN_SPEED, MAX_SPEED = 0.25, 4
MIN_STREAM_RATE, MAX_STREAM_RATE = 8000, 48_000
_OPTIONAL_STRINGS = ("model", "search", "cursor", "language", "instructions", "prompt")


def validate_request(request: CallRequest, max_text_length: int) -> CallRequest:
    """Returns `request` with its language normalized. Raises InvalidRequest, naming the parameter."""
    for name in _OPTIONAL_STRINGS:
        if (value := getattr(request, name, None)) is not None:
            check_string(name, value)
    if request.timeout is not None and not (_is_number(request.timeout) and 0 < request.timeout < math.inf):
        raise InvalidRequest(f"timeout must be a number of seconds above 0, not {request.timeout!r:.40}")
    if isinstance(request, VoicesRequest):
        return request
    if isinstance(request, SpeakRequest):
        _validate_speak_request(request, max_text_length)
    else:
        _validate_transcribe_request(request)
    if request.language is None:
        return request
    try:
        return replace(request, language=normalize_language(request.language))
    except ValueError as error:
        raise InvalidRequest(str(error)) from None


def check_string(name: str, value: object, max_length: int = MAX_ARGUMENT_LENGTH) -> None:
    if not isinstance(value, str):
        raise InvalidRequest(f"{name} must be a string, not {type(value).__name__}")
    if len(value) > max_length:
        raise InvalidRequest(f"{name} has {len(value):,} characters; the limit is {max_length:,}")


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _check_flags(request: object, *names: str) -> None:
    for name in names:
        if not isinstance(value := getattr(request, name), bool):
            raise InvalidRequest(f"{name} must be True or False, not {value!r:.40}")


def _validate_speak_request(request: SpeakRequest, max_text_length: int) -> None:
    if not (request.is_streamed and hasattr(request.text, "__aiter__")):
        check_string("text", request.text, max_text_length)
    check_string("voice", request.voice)
    if not request.voice.strip():
        raise InvalidRequest("voice is empty; `voices` lists the ids")
    if request.speed is not None and not (_is_number(request.speed) and MIN_SPEED <= request.speed <= MAX_SPEED):
        raise InvalidRequest(f"speed must be a number from {MIN_SPEED} to {MAX_SPEED}, not {request.speed!r:.40}")
    if request.text_format not in ("plain", "markdown"):
        raise InvalidRequest(f'text_format must be "plain" or "markdown", not {request.text_format!r:.40}')
    _check_flags(request, "keep_audio")


def _validate_transcribe_request(request: BaseTranscribeRequest) -> None:
    _check_flags(request, "diarize", "word_timestamps")
    if request.keywords is not None:
        if not isinstance(request.keywords, tuple) or len(request.keywords) > MAX_KEYWORDS:
            raise InvalidRequest(f"keywords must be a list of at most {MAX_KEYWORDS:,} strings")
        for keyword in request.keywords:
            check_string("each of keywords", keyword, 256)
    if isinstance(request, TranscribeStreamRequest):
        if not hasattr(request.frames, "__aiter__"):
            raise InvalidRequest(f"frames must be an iterable of bytes, not {type(request.frames).__name__}")
        if type(request.sample_rate) is not int or not MIN_STREAM_RATE <= request.sample_rate <= MAX_STREAM_RATE:
            raise InvalidRequest(
                f"sample_rate must be a whole number from {MIN_STREAM_RATE:,} to {MAX_STREAM_RATE:,}, "
                f"not {request.sample_rate!r:.40}"
            )
