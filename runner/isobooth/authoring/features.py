"""Checks that each feature in a manifest has an effect on the vendor's requests, or on the result."""

import re

from pydantic.alias_generators import to_snake

from isobooth import Speech, Transcript
from isobooth.authoring.calls import CheckedCall, MethodCaller
from isobooth.authoring.findings import CheckVerdict, Evaluation
from isobooth_bridge.policy.manifest import ModelProvider

FEATURE_METHODS = {
    "speed": "speak",
    "instructions": "speak",
    "prompt": "transcribe",
    "keywords": "transcribe",
    "diarize": "transcribe",
    "wordTimestamps": "transcribe",
}
# One short lowercase word, which no encoding changes.
_MARKER = "checkmarker"
_SPEED = 1.1
# Timestamps, and runs as long as a random id, a multipart boundary or base64 audio.
_VOLATILE_TEXT = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+|[0-9A-Fa-f-]{24,}|[A-Za-z0-9+/]{32,}=*")


async def check_feature(
    caller: MethodCaller, method: str, feature: str, declared: ModelProvider, baseline: CheckedCall
) -> Evaluation:
    """Calls `method` with `feature` set, and compares it with `baseline`, a successful call without it."""
    min_speed, max_speed = declared.speed_range or (_SPEED, _SPEED)
    speed = min(max(_SPEED, min_speed), max_speed)
    values = {"speed": min_speed if speed == 1 else speed, "diarize": True, "wordTimestamps": True}
    call = await caller.call_method(method, None, 0, **{to_snake(feature): values.get(feature, _MARKER)})
    if evaluation := call.evaluate_error():
        return evaluation
    if feature in call.receipt.ignored_options:
        return CheckVerdict.PASS, "reported as ignored for this model"
    if not call.session.requests:
        return CheckVerdict.PASS, "the method declines to stream with it"
    not_sent = CheckVerdict.FAIL, f"features lists {feature}, but no request has it; send it"
    if feature != "diarize":
        not_sent = not_sent[0], f"{not_sent[1]}, or call tools.ignoreOption"
    if feature not in values:
        is_sent = any(_MARKER in text for text in _list_sent_texts(call))
        return (CheckVerdict.PASS, "sent to the vendor") if is_sent else not_sent

    baseline_texts = _list_stable_texts(baseline)
    is_sent = bool(_list_stable_texts(call) - baseline_texts)
    if isinstance(call.outcome, Transcript):
        return _evaluate_words(call.outcome, feature, is_sent) or not_sent
    assert isinstance(call.outcome, Speech)
    if not is_sent:
        is_tempo_changed = call.content != baseline.content
        return (CheckVerdict.PASS, "reported as ignored; the host changes the tempo") if is_tempo_changed else not_sent
    repeated_texts = _list_stable_texts(await caller.call_method(method))
    if repeated_texts - baseline_texts and baseline_texts - repeated_texts:
        return CheckVerdict.SKIP, "the requests differ between two identical calls"
    return CheckVerdict.PASS, "sent to the vendor"


def _evaluate_words(transcript: Transcript, feature: str, is_sent: bool) -> Evaluation | None:
    """Returns None if `feature` had no effect and the host can't provide it."""
    if feature == "diarize":
        if any(word.speaker for word in transcript.words):
            return CheckVerdict.PASS, "the words have speakers"
    elif transcript.words and not transcript.words_estimated:
        return CheckVerdict.PASS, "the words have the vendor's times"
    elif not is_sent:
        return CheckVerdict.PASS, "not requested for this model; the host estimates the times"
    missing = "speaker" if feature == "diarize" else "words"
    return (
        (CheckVerdict.WARN, f"requested, but the result has no {missing}; are any in the replies?") if is_sent else None
    )


def _list_sent_texts(call: CheckedCall) -> list[str]:
    """Returns each request with its headers and body, and each text message."""
    texts = list(call.session.messages)
    for request in call.session.requests:
        headers = [item for item in request.headers.items() if not _is_volatile_header(item[0])]
        texts.append(f"{request.path} {list(request.query.items())} {headers} {request.body.decode('latin-1')}")
    return texts


def _list_stable_texts(call: CheckedCall) -> set[str]:
    return {_VOLATILE_TEXT.sub("", text) for text in _list_sent_texts(call)}


def _is_volatile_header(name: str) -> bool:
    return name.lower() in ("authorization", "content-length", "content-type", "sec-websocket-key", "x-amz-date")
