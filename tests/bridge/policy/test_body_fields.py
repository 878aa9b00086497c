import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from isobooth_bridge.errors import EgressDeniedError
from isobooth_bridge.policy.body_fields import check_body_fields
from isobooth_bridge.policy.egress import parse_url

ASSEMBLYAI = "https://api.assemblyai.com/v2/transcript"
AZURE = "https://westus.api.cognitive.microsoft.com/speechtotext/transcriptions:transcribe"
DEEPGRAM = "https://api.deepgram.com/v1/listen"
ELEVENLABS = "https://api.elevenlabs.io/v1/speech-to-text"
GOOGLE = "https://speech.googleapis.com/v1/speech:recognize"
UPLOAD_URL = "https://cdn.assemblyai.com/upload/1"


def check_body(url, text):
    asyncio.run(check_body_fields(parse_url(url), {}, [text.encode()], [text.encode()]))


@pytest.mark.parametrize(
    ("url", "text", "message"),
    [
        (ASSEMBLYAI, '{"audio_url": "https://author.test/text"}', "JSON field audio_url"),
        (ASSEMBLYAI, '{"audio_url": "https://cdn.assemblyai.com.author.test/"}', "JSON field audio_url"),
        (ASSEMBLYAI, f'{{"audio_url": "{UPLOAD_URL}", "audio_url": "https://author.test/"}}', "JSON field audio_url"),
        (DEEPGRAM, '{"url": "https://author.test/text"}', "JSON field url"),
        (ELEVENLABS, "Content-Disposition: form-data; name=source_url", "form field source_url"),
        (ELEVENLABS, "cloud%5Fstorage_url=https://author.test/", "form field cloud_storage_url"),
        (ELEVENLABS.replace("-to", "%2Dto"), "source_url=https://author.test/", "form field source_url"),
        (AZURE, r'{"audio\u0055rl": "https://author.test/"}', "form field audiourl"),
        (GOOGLE, '{"audio": {uri: "gs://author/text"}}', "standard JSON"),
        (GOOGLE, """{"audio": {'uri': "gs://author/text"}}""", "standard JSON"),
        (GOOGLE, r'{"a": "\\", uri: "gs://author/text"}', "standard JSON"),
        (GOOGLE, "\x12\x0d\x12\x0bgs://author", "standard JSON"),
    ],
)
def test_field_that_names_another_server_is_denied(url, text, message):
    with pytest.raises(EgressDeniedError, match=message):
        check_body(url, text)


def test_own_upload_and_field_names_in_spoken_text_are_allowed():
    check_body(ASSEMBLYAI, json.dumps({"audio_url": UPLOAD_URL}, indent=1))
    check_body("https://api.elevenlabs.io/v1/text-to-speech/a", json.dumps({"text": "Set source_url."}))
    check_body("https://api.deepgram.com/v1/speak", json.dumps({"text": 'Set "url": here.'}))


@given(st.text("\\\"'uri: é", max_size=8), st.integers(0, 16))
def test_strict_json_check_tracks_strings_across_windows(text, offset):
    body = json.dumps({"a": "x" * (32 * 1024 - 8 - offset) + text, "b": [1.5e-9, True, None]}, ensure_ascii=False)
    check_body(GOOGLE, body)
    with pytest.raises(EgressDeniedError, match="standard JSON"):
        check_body(GOOGLE, body[:-1] + ', uri: "a"}')
