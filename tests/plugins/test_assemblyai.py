"""AssemblyAI's polling and close codes, and its SDK against the same mock server."""

from urllib.parse import urlsplit

import assemblyai
import pytest
from assemblyai.streaming import v3 as streaming
from assemblyai.tts import TextToSpeech, TTSConfig

from tests.plugins.mock_servers.base import KEY, TRANSCRIPT
from tests.plugins.mock_servers.live import UTTERANCES
from tests.plugins.support import assert_requests_equal, capture_failure, synthesize_utterances, transcribe_live

# The SDK uses deprecated interfaces of websockets and pydantic.
pytestmark = [
    pytest.mark.parametrize("name", ["assemblyai"]),
    pytest.mark.filterwarnings("ignore:connect:DeprecationWarning", "ignore::pydantic.PydanticDeprecatedSince20"),
]
PCM = synthesize_utterances(1)


@pytest.fixture
def sdk_client(server, sdk_environment):
    settings = assemblyai.Settings(api_key=KEY, base_url=server.origin, tts_base_url=server.origin)
    client = assemblyai.Client(settings=settings)
    with client.http_client:
        yield client


def test_polling_continues_until_transcript_is_completed(provider, mock_server, clip):
    mock_server.pending_poll_count = 2
    assert provider.transcribe(clip).text == TRANSCRIPT
    assert [parsed.path for parsed in mock_server.requests[2:]] == ["/v2/transcript/job-0"] * 3


@pytest.mark.parametrize(
    ("message", "kind"),
    [("File does not appear to contain audio.", "requestRejected"), ("Internal server error.", "unavailable")],
)
def test_failed_transcript_quotes_vendor(provider, mock_server, clip, message, kind):
    mock_server.transcript_error = message
    error = capture_failure(provider.transcribe, clip)
    assert (error.kind, str(error)) == (kind, f"AssemblyAI reported an error: {message}")


def test_clip_without_speech_has_empty_text(provider, mock_server, clip):
    mock_server.transcript_error = "language_detection cannot be performed on files with no spoken audio."
    assert provider.transcribe(clip).text == ""


def test_transcript_id_cannot_change_path(provider, mock_server, clip):
    body = '{"upload_url": "https://cdn.assemblyai.com/upload/0", "id": "../upload"}'
    mock_server.response_override = {"text": body, "content_type": "application/json"}
    assert str(capture_failure(provider.transcribe, clip)) == "AssemblyAI sent a malformed response"
    assert len(mock_server.requests) == 2


@pytest.mark.parametrize(("model", "is_sent"), [(None, True), ("universal-2", False)])
def test_prompt_is_sent_or_reported_as_ignored(provider, mock_server, clip, model, is_sent):
    transcript = provider.transcribe(clip, model=model, prompt="A talk.")
    assert ("prompt" in mock_server.requests[1].body, not transcript.receipt.ignored_options) == (is_sent, is_sent)


@pytest.mark.parametrize(
    ("code", "reason", "kind"),
    [
        (4001, b"Not Authorized", "keyRejected"),
        (1008, b"Unauthorized Connection: Invalid API key", "keyRejected"),
        (1008, b"Unauthorized Connection: Too many concurrent sessions", "rateLimited"),
        (4002, b"Insufficient Funds", "noCredit"),
        (3008, b"Session expired", "unavailable"),
    ],
)
def test_close_code_maps_to_kind(provider, mock_server, code, reason, kind):
    mock_server.close_frame = (code, reason)
    error = capture_failure(transcribe_live, provider, [PCM])
    assert (error.kind, str(error).endswith(reason.decode())) == (kind, True)


def test_sdk_sends_same_transcription_requests(sdk_client, provider, mock_server, clip):
    options = {"language_code": "en_uk", "speaker_labels": True, "keyterms_prompt": ["Helm"]}
    config = assemblyai.TranscriptionConfig(speech_models=["universal-3-5-pro", "universal-2"], **options)
    sdk_words = assemblyai.Transcriber(client=sdk_client).transcribe(clip, config).words
    words = provider.transcribe(clip, language="en-GB", diarize=True, keywords=["Helm"]).words
    assert [(word.text, word.end_seconds * 1000, word.speaker) for word in words] == [
        (word.text, word.end, word.speaker) for word in sdk_words
    ]
    assert mock_server.requests[3:5] == mock_server.requests[:2]
    assert [parsed.path for parsed in mock_server.requests[2::3]] == ["/v2/transcript/job-0", "/v2/transcript/job-1"]


def test_sdk_sends_same_speech_request(sdk_client, provider, mock_server):
    config = TTSConfig(voice_id="aai-eve", language="german", sample_rate=24000)
    with TextToSpeech(client=sdk_client).stream("Grüße.", config) as stream:
        pcm = stream.read()
    assert provider.speak("Grüße.", voice="aai-eve", language="de-CH").pcm == pcm
    assert_requests_equal(mock_server)


def test_sdk_opens_same_live_session(server, sdk_environment, provider, mock_server):
    options = {"api_key": KEY, "api_host": urlsplit(server.origin).netloc, "connect_timeout": 10}
    sdk, turns = streaming.RealTimeTranscriber(streaming.RealTimeTranscriberOptions(**options)), []
    sdk.on(streaming.RealTimeEvents.Turn, lambda _, turn: turns.append(turn))
    parameters = {"speech_model": "universal-3-6-pro", "encoding": "pcm_s16le", "sample_rate": 16000}
    parameters |= {"format_turns": True, "speaker_labels": True, "language_codes": ["de"], "keyterms_prompt": ["Helm"]}
    sdk.connect(streaming.RealTimeParameters(**parameters, prompt="A talk."))
    sdk.stream([PCM[:19200], PCM[19200:]])
    sdk.disconnect(terminate=True)
    assert (turns[-1].transcript, turns[-1].words[1].speaker) == (UTTERANCES[0], "B")
    transcribe_live(provider, [PCM], language="de", keywords=["Helm"], prompt="A talk.", diarize=True)
    # The SDK writes Python's booleans.
    query = mock_server.requests[0].query
    query |= {key: "true" for key, value in query.items() if value == "True"}
    assert_requests_equal(mock_server)
    assert mock_server.events == [{"type": "Terminate"}] * 2
