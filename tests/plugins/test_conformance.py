"""Conformance tests for every shipped plugin."""

from functools import partial

import pytest

from isobooth import ProviderError
from isobooth.bundling import list_shipped_plugins
from tests.plugins.mock_servers import MOCK_SERVERS, PRODUCTION
from tests.plugins.mock_servers.base import KEY, TRANSCRIPT, encode_wav, synthesize_pcm
from tests.plugins.support import CONTAINERS, build_clip, capture_failure, list_all_voices
from tests.support.command import isobooth

every_plugin = pytest.mark.parametrize("name", MOCK_SERVERS)
production = pytest.mark.parametrize("name", PRODUCTION)
transcriber = pytest.mark.parametrize("name", [name for name in MOCK_SERVERS if name != "polly"])
SENTENCE = "The quick brown fox jumps over the lazy dog, and then it naps in the sun."


def build_audio_calls(provider, mock_server, clip):
    voices = filter(None, [mock_server.voice, mock_server.streaming_voice])
    calls = [partial(provider.speak, SENTENCE, voice=voice) for voice in voices]
    return [*calls, partial(provider.transcribe, clip)] if "transcribe" in mock_server.methods else calls


def open_speech_stream(provider, mock_server):
    return provider.speak_stream(SENTENCE, voice=mock_server.streaming_voice or mock_server.voice)


def build_request_calls(provider, mock_server, clip):
    lists_voices = [provider.voices] if mock_server.plugin not in ("openai", "openai-voice", "assemblyai") else []
    return build_audio_calls(provider, mock_server, clip) + lists_voices


def test_every_shipped_plugin_has_mock_server():
    assert sorted(MOCK_SERVERS) == sorted(list_shipped_plugins())


@every_plugin
def test_plugin_declares_kind_id_and_all_methods(load_plugin, name):
    assert load_plugin(name).manifest.model_provider.kind_id == name
    assert set(load_plugin(name).methods) == set(MOCK_SERVERS[name].methods)


@every_plugin
def test_pagination_terminates_without_duplicates(provider, mock_server):
    ids = [voice.id for voice in list_all_voices(provider)]
    assert mock_server.voice in ids
    assert len(set(ids)) == len(ids)


@every_plugin
def test_search_ignores_case_and_whitespace(provider, mock_server):
    voices = list_all_voices(provider)
    expected_voice = next(voice for voice in voices if voice.id == mock_server.voice)
    matches = list_all_voices(provider, search=f" {expected_voice.name.upper()} ")
    assert expected_voice in matches
    assert len(matches) < len(voices)
    assert list_all_voices(provider, search="zz&page_size=1#\ud800") == []


@every_plugin
def test_speak_returns_exact_pcm(provider, mock_server):
    speech = provider.speak(SENTENCE, voice=mock_server.voice)
    assert speech.pcm == synthesize_pcm(SENTENCE)
    assert [word.text for word in speech.words] == SENTENCE.split()


@every_plugin
@pytest.mark.parametrize(
    "text", ['Say "<b>&amp;</b>" or ]]> at /a?b=c#d.', "Line one.\nIt's two.", "今日は晴れです。", "안녕 반가워 😀"]
)
def test_speak_sends_text_unchanged(provider, mock_server, text):
    assert provider.speak(text, voice=mock_server.voice).pcm == synthesize_pcm(text)
    assert mock_server.input_texts == [text]


@every_plugin
def test_nul_and_lone_surrogate_do_not_truncate_text(provider, mock_server):
    provider.speak("one\0two \ud83d three", voice=mock_server.voice)
    assert mock_server.input_texts[0].startswith("one")
    assert mock_server.input_texts[0].endswith("three")


@every_plugin
def test_speak_keeps_footnotes_and_links_and_removes_stage_directions(provider, mock_server):
    provider.speak("See [1] and [the docs](https://example.com) or [this](b) [shrugs]", voice=mock_server.voice)
    assert mock_server.input_texts[0].strip() == "See [1] and [the docs](https://example.com) or [this](b)"


@production
@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ("Press [Enter] to go on.", "Press Enter to go on."),
        ("Press [Page Down] or [F1].", "Press Page Down or F1."),
        ("Well [clears throat] hello", "Well hello"),
        ("[räuspert sich] Gut [nods] [winks], danke[shrugs]sehr [nods].", "Gut, danke sehr."),
        ("Yes [nods] [yawning] [winks] sure", "Yes sure"),
        ("One\n[nods] two", "One\ntwo"),
    ],
)
def test_only_lower_case_bracketed_words_are_stage_directions(provider, mock_server, text, expected_text):
    provider.speak(text, voice=mock_server.voice)
    assert mock_server.input_texts == [expected_text]


@production
@pytest.mark.parametrize("text", ["[happy]", "  ", "[shrugs]", "[pause] [shrugs] "])
def test_empty_text_returns_empty_speech_without_request(provider, mock_server, text):
    assert provider.speak(text, voice=mock_server.voice).pcm == b""
    assert mock_server.requests == []


@production
def test_long_text_is_split_at_sentences_and_joined(provider, mock_server):
    text = " ".join([SENTENCE] * 72)
    speech = provider.speak(text, voice=mock_server.voice)
    assert len(text) > 5311
    # Parts run concurrently, so they arrive in any order. The last one is the shortest.
    parts = sorted(mock_server.input_texts, key=len, reverse=True)
    assert " ".join(parts) == text
    assert all(part.endswith(".") for part in parts)
    assert speech.pcm == b"".join(map(synthesize_pcm, parts))
    starts = [word.start_seconds for word in speech.words]
    assert len(starts) == len(text.split())
    assert starts == sorted(starts)


@production
def test_empty_segment_does_not_fail_call(provider, mock_server):
    speech = provider.speak("Hello. " + "[shrugs] " * 1000 + "Bye.", voice=mock_server.voice)
    assert sorted(mock_server.input_texts) == ["Bye.", "Hello."]
    assert speech.pcm == synthesize_pcm("Hello.") + synthesize_pcm("Bye.")


@production
def test_first_chunk_arrives_before_response_ends(provider, mock_server):
    mock_server.resume_event.clear()
    with open_speech_stream(provider, mock_server) as stream:
        chunks = iter(stream)
        first = next(chunks)
        assert first
        assert not mock_server.response_finished.is_set()
        mock_server.resume_event.set()
        chunks = [first, *chunks]
    assert all(len(chunk) % 2 == 0 for chunk in chunks)
    assert b"".join(chunks) == stream.speech.pcm == synthesize_pcm(SENTENCE)


@production
def test_closing_stream_closes_vendor_connection(provider, mock_server):
    mock_server.resume_event.clear()
    with open_speech_stream(provider, mock_server) as stream:
        next(iter(stream))
    assert mock_server.client_disconnected.wait(10)


@production
def test_interrupted_stream_raises_after_received_audio(provider, mock_server):
    mock_server.resume_event.clear()
    mock_server.drops_connection = True
    with pytest.raises(ProviderError) as caught, open_speech_stream(provider, mock_server) as stream:
        for _ in stream:
            mock_server.resume_event.set()
    assert mock_server.resume_event.is_set()
    assert caught.value.kind == "unavailable"


@every_plugin
def test_dropped_connection_is_unavailable_without_retry(provider, mock_server):
    mock_server.drops_connection = True
    assert capture_failure(provider.speak, SENTENCE, voice=mock_server.voice).kind == "unavailable"
    assert mock_server.input_texts == [SENTENCE]


@transcriber
def test_transcribe_uploads_exact_clip_and_returns_text(provider, mock_server, clip):
    transcript = provider.transcribe(clip)
    assert mock_server.clips == [clip]
    assert transcript.text == TRANSCRIPT
    assert transcript.billed_seconds == (1 if mock_server.plugin == "openai-voice" else 3)


@transcriber
@pytest.mark.parametrize("media_type", CONTAINERS)
def test_transcribe_accepts_every_container(provider, mock_server, media_type):
    assert provider.transcribe(build_clip(media_type)).text == TRANSCRIPT
    assert mock_server.clips == [build_clip(media_type)]


@transcriber
def test_empty_clip_sends_no_request(provider, mock_server):
    transcript = provider.transcribe(encode_wav(b"", 16000))
    assert (transcript.text, transcript.billed_seconds, mock_server.requests) == ("", 0, [])


@every_plugin
def test_key_whitespace_is_stripped(create_provider, mock_server):
    provider = create_provider(**{mock_server.secret_key: f" {KEY}\n"})
    assert provider.speak("Hi.", voice=mock_server.voice).pcm == synthesize_pcm("Hi.")


@every_plugin
def test_invalid_key_shows_banner_and_is_redacted(create_provider, mock_server, clip):
    invalid_key = "wrong-9876543210zyxwvutsrqponmlk"
    for call in build_request_calls(create_provider(**{mock_server.secret_key: invalid_key}), mock_server, clip):
        error = capture_failure(call)
        assert (error.kind, error.shows_banner) == ("keyRejected", True)
        assert invalid_key not in f"{error} {error.receipt}"


@every_plugin
@pytest.mark.parametrize(
    ("status", "kind"),
    [(400, "requestRejected"), (402, "noCredit"), (413, "requestRejected"), (429, "rateLimited"), (503, "unavailable")],
)
def test_status_maps_to_default_kind(provider, mock_server, clip, status, kind):
    mock_server.inject_error(status, "some_code")
    assert {capture_failure(call).kind for call in build_request_calls(provider, mock_server, clip)} == {kind}


@production
def test_failure_includes_vendor_message_and_retry_after(provider, mock_server, clip):
    mock_server.inject_error(429, "slow_down", "Too fast.", {"Retry-After": "7", "X-Request-Id": "req_42"})
    for call in build_request_calls(provider, mock_server, clip):
        error = capture_failure(call)
        code = "" if mock_server.plugin == "assemblyai" else " (slow_down)"
        assert str(error).endswith(f"returned 429{code}: Too fast.")
        assert error.retry_after_seconds == 7
        assert "req_42" in "".join(error.receipt.logs)


@production
@pytest.mark.parametrize("status", [408, 502])
def test_html_error_page_is_unavailable_and_not_quoted(provider, mock_server, clip, status):
    mock_server.response_override = {
        "status": status,
        "text": "<html><h1>Bad gateway</h1></html>",
        "content_type": "text/html",
    }
    for call in build_request_calls(provider, mock_server, clip):
        error = capture_failure(call)
        assert error.kind == "unavailable"
        assert str(error).endswith(f"returned {status}")


@production
@pytest.mark.parametrize(
    "response",
    [
        {"text": "<!DOCTYPE html><html><body>Sign in to the network</body></html>", "content_type": "text/html"},
        {"text": '{"error": {"message": "Try later."}}', "content_type": "application/json"},
        {"text": "null", "content_type": "application/json"},
        {"body": b""},
    ],
    ids=["html", "json error", "null", "empty"],
)
def test_malformed_200_is_unavailable(provider, mock_server, clip, response):
    mock_server.response_override = response
    assert {capture_failure(call).kind for call in build_request_calls(provider, mock_server, clip)} == {"unavailable"}


@pytest.mark.parametrize(
    ("name", "status", "code", "message", "kind"),
    [
        ("openai", 429, "insufficient_quota", "", "noCredit"),
        ("openai", 429, "credit_balance_exhausted", "", "noCredit"),
        ("openai", 429, "billing_not_active", "", "noCredit"),
        ("openai", 429, "project_spend_limit_exceeded", "", "noCredit"),
        ("openai", 429, "organization_usage_limit_exceeded", "", "noCredit"),
        ("openai", 429, "rate_limit_exceeded", "", "rateLimited"),
        ("openai", 403, "model_not_found", "", "requestRejected"),
        ("openai", 403, "unsupported_country_region_territory", "", "requestRejected"),
        ("openai", 403, None, "Missing scopes: model.request", "keyRejected"),
        ("openai-compatible", 429, "insufficient_quota", "", "noCredit"),
        ("openai-compatible", 403, None, "Invalid API key", "keyRejected"),
        ("openai-compatible", 403, "model_not_found", "", "requestRejected"),
        ("elevenlabs", 401, "quota_exceeded", "", "noCredit"),
        ("elevenlabs", 401, "missing_permissions", "", "requestRejected"),
        ("elevenlabs", 401, "detected_unusual_activity", "", "keyRejected"),
        ("elevenlabs", 402, "paid_plan_required", "", "requestRejected"),
        ("elevenlabs", 403, "feature_not_available", "", "requestRejected"),
        ("deepgram", 402, "ASR_PAYMENT_REQUIRED", "", "noCredit"),
        ("deepgram", 403, "INSUFFICIENT_PERMISSIONS", "", "requestRejected"),
        ("azure", 403, "403", "Out of call volume quota.", "noCredit"),
        ("azure", 403, "403", "Public access is disabled.", "keyRejected"),
        ("cartesia", 429, "quota_exceeded", "", "noCredit"),
        ("cartesia", 402, "plan_upgrade_required", "", "requestRejected"),
        ("google", 403, "PERMISSION_DENIED BILLING_DISABLED", "", "noCredit"),
        ("google", 403, "PERMISSION_DENIED SERVICE_DISABLED", "", "requestRejected"),
        ("google", 403, "PERMISSION_DENIED API_KEY_SERVICE_BLOCKED", "", "requestRejected"),
        ("google", 403, "PERMISSION_DENIED IAM_PERMISSION_DENIED", "", "requestRejected"),
        ("polly", 400, "ThrottlingException", "", "rateLimited"),
        ("polly", 402, "ServiceQuotaExceededException", "", "rateLimited"),
        ("polly", 400, "ExpiredTokenException", "", "keyRejected"),
        ("polly", 403, "AccessDeniedException", "", "requestRejected"),
        ("assemblyai", 400, "", "Your current account balance is negative.", "noCredit"),
    ],
)
def test_error_body_overrides_status(provider, mock_server, clip, status, code, message, kind):
    mock_server.inject_error(status, code, message)
    assert {capture_failure(call).kind for call in build_audio_calls(provider, mock_server, clip)} == {kind}


@production
def test_isobooth_check_passes_without_skipped_results(name, pytestconfig):
    report = isobooth("check", pytestconfig.rootpath / "plugin_src" / name, "--strict", "--json").json
    assert report["passed"]
    assert {finding["verdict"] for finding in report["findings"] if finding["check"] == "result"} == {"pass"}


@production
def test_documented_command_speaks_and_transcribes(server, mock_server, monkeypatch, name):
    monkeypatch.setenv("KEY", KEY)
    settings = mock_server.get_settings(server.origin) | {mock_server.secret_key: "env:KEY"}
    options = [f"--set={key}={value}" for key, value in settings.items()]
    options += [f"--route={host}={server.origin}" for host in mock_server.hosts]
    options += ["--ca-file", server.ca_file, "--private-origin", server.origin]
    speech = isobooth("speak", name, "Hello there.", *options, "-o", "-")
    assert mock_server.input_texts == ["Hello there."]
    if "transcribe" in mock_server.methods:
        assert isobooth("transcribe", name, "-", *options, stdin=speech.stdout).out == f"{TRANSCRIPT}\n"
