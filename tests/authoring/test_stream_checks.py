"""`isobooth check` on stream methods, features and result fields."""

import pytest

from isobooth.cli.output import ExitCode
from tests.authoring.test_checks import FAIL_BY_STATUS

CONNECT = f"""{FAIL_BY_STATUS}
  const socket = await host.connect({{ url: "wss://api.vendor.test/live" }});
  if (socket.status !== 101) return createFailure(socket.status);"""
SPEAK_STREAM = f"""speak: () => ({{ audio: new Uint8Array(480) }}),
async speakStream(request, tools) {{ {CONNECT}
  await socket.send(JSON.stringify({{ id: Uint8Array.from(Array(16), () => Math.random() * 256).toHex() }}));
  await socket.send(JSON.stringify({{ rate: request.speed, style: request.instructions }}));
  for await (const {{ text }} of request.text) await socket.send(text);
  await socket.send("end");
  for await (const message of socket) {{
    if (typeof message === "string") return {{}};
    await tools.emit({{ audio: message }});
  }}
  return createFailure(500);
}}"""
SPEECH_REPLIES = [{"messages": [{"after": "end", "audioSeconds": 0.2}, {"text": "done"}]}]
TRANSCRIBE_STREAM = f"""transcribe: () => ({{ text: "" }}),
async transcribeStream(request, tools) {{ {CONNECT}
  await socket.send(JSON.stringify({{ terms: request.keywords, speakers: request.diarize }}));
  await socket.pipe(request.audio);
  await socket.send("end");
  for await (const message of socket) {{
    const event = JSON.parse(message);
    await tools.emit({{ text: event.text, isFinal: event.final, words: event.words }});
  }}
  return socket.closeCode === 1000 ? {{}} : createFailure(500);
}}"""
WORD = {"text": "Hi", "startSeconds": 0.1, "endSeconds": 0.4}


def build_transcript_replies(**word_fields):
    final = {"text": "Hi", "final": True, "words": [WORD | word_fields]}
    return [{"messages": [{"json": {"text": "H", "final": False}}, {"after": "end", "json": final}]}]


def build_manifest(*features):
    return f'modelProvider: {{ kindId: "sample", displayName: "Sample", features: {list(features)} }}'


def test_conforming_speak_stream_passes(run_check):
    manifest = build_manifest("speed", "instructions")
    assert run_check(SPEAK_STREAM, manifest=manifest, replies=SPEECH_REPLIES, subject="speakStream") == (0, {})


def test_conforming_transcribe_stream_passes(run_check):
    manifest, replies = build_manifest("keywords", "diarize", "wordTimestamps"), build_transcript_replies(speaker="A")
    assert run_check(TRANSCRIBE_STREAM, manifest=manifest, replies=replies, subject="transcribeStream") == (0, {})


@pytest.mark.parametrize(
    ("original", "replacement", "expected_checks", "detail"),
    [
        ("createFailure(socket.status)", "createFailure(500)", ["401", "402", "429"], "got unavailable"),
        ("return createFailure(500);", "return {};", ["closed with 1011"], "expected unavailable, got a result"),
        ("rate: request.speed,", "", ["speed"], "features lists speed, but no request has it"),
        ("style: request.instructions", "", ["instructions"], "or call tools.ignoreOption"),
    ],
    ids=range(4),
)
def test_speak_stream_defect_fails_related_checks(run_check, original, replacement, expected_checks, detail):
    source, manifest = SPEAK_STREAM.replace(original, replacement), build_manifest("speed", "instructions")
    status, findings = run_check(source, manifest=manifest, replies=SPEECH_REPLIES, subject="speakStream")
    assert (status, list(findings)) == (ExitCode.FINDINGS, expected_checks)
    assert all(text.startswith("fail") and detail in text for text in findings.values())


def test_ignored_option_passes(run_check):
    source = SPEAK_STREAM.replace("rate: request.speed, style: request.instructions", "").replace(
        "const socket", 'for (const name of ["speed", "instructions"]) tools.ignoreOption(name); const socket'
    )
    manifest = build_manifest("speed", "instructions")
    assert run_check(source, manifest=manifest, replies=SPEECH_REPLIES, subject="speakStream") == (0, {})


@pytest.mark.parametrize(
    ("original", "replacement", "check", "detail"),
    [
        ("socket.closeCode === 1000", "true", "closed with 1011", "fail: expected unavailable, got a result"),
        ("isFinal: event.final", "isFinal: false", "result", "fail: the method emitted no chunk with isFinal"),
        ("isFinal: event.final", "isFinal: !event.final", "result", "warn: the partial result 'Hi' never became"),
        ("terms: request.keywords,", "", "keywords", "fail: features lists keywords"),
        ("words: event.words", "wrds: 1", "fields", "warn: [isobooth] the chunk for tools.emit.wrds is an unknown"),
    ],
    ids=range(5),
)
def test_transcribe_stream_defect_is_reported(run_check, original, replacement, check, detail):
    source, replies = TRANSCRIBE_STREAM.replace(original, replacement), build_transcript_replies()
    _, findings = run_check(source, manifest=build_manifest("keywords"), replies=replies, subject="transcribeStream")
    assert list(findings) == [check]
    assert findings[check].startswith(detail)


def test_swallowed_socket_drop_fails(run_check):
    source = TRANSCRIBE_STREAM.replace("await socket.send(JSON", "try { await socket.send(JSON").replace(
        "return socket.closeCode",
        "} catch { for await (const _ of request.audio); return {}; } return socket.closeCode",
    )
    _, findings = run_check(source, replies=build_transcript_replies(), subject="transcribeStream")
    assert findings["dropped midway"] == "fail: expected unavailable, got a result"


def test_diarize_needs_request_and_speakers(run_check):
    options = {"manifest": build_manifest("diarize"), "replies": build_transcript_replies()}
    findings = run_check(TRANSCRIBE_STREAM, **options, subject="transcribeStream")[1]
    assert findings["diarize"].startswith("warn: requested, but the result has no speaker")
    source = TRANSCRIBE_STREAM.replace("speakers: request.diarize", "")
    findings = run_check(source, **options, subject="transcribeStream")[1]
    assert findings["diarize"].startswith("fail: features lists diarize")


def test_word_times_in_milliseconds_are_reported(run_check):
    replies = build_transcript_replies(startSeconds=100, endSeconds=400)
    findings = run_check(TRANSCRIBE_STREAM, replies=replies, subject="transcribeStream")[1]
    assert "are the times in milliseconds?" in findings["fields"]


def test_invalid_voice_fields_are_reported(run_check):
    voice = '{ id: "a", name: "A", languages: ["en-US", "English"], previewUrl: "" }'
    detail = run_check(f"voices: () => ({{ voices: [{voice}] }})")[1]["fields"]
    assert "voices[0].previewUrl is an unknown field" in detail
    assert "languages has 'English', which is not a BCP 47 tag" in detail


def test_feature_without_method_is_reported(run_check):
    findings = run_check("voices: () => ({ voices: [] })", manifest=build_manifest("speed"), subject="manifest")[1]
    assert findings == {"speed": "warn: this feature needs a speak method"}


def test_unsent_awaited_message_is_named(run_check):
    replies = [{"messages": [{"after": "goodbye", "text": "done"}]}]
    findings = run_check(SPEAK_STREAM, "--deadline-seconds", "1", replies=replies, subject="speakStream")[1]
    assert findings["result"].endswith("the plugin sent no message that contains 'goodbye'")


def test_missing_socket_response_fails_only_result(run_check):
    findings = run_check(SPEAK_STREAM, replies=[{"path": "/live"}], subject="speakStream")[1]
    assert findings == {"result": "fail: no mock response matches a WebSocket at path /live"}
