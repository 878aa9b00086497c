import base64
import json

import pytest

from isobooth.audio.wav import encode_wav
from tests.support.platform import PCM, create_response_handler, install_plugin


def test_voices_response_includes_receipt(client):
    page = client.get("/api/providers/main/voices", params={"search": "Bo", "model": "tts"}).json()
    assert page["voices"] == [
        {"id": "ann", "name": "Bo", "sample_url": None, "languages": [], "gender": None, "description": None}
    ]
    assert (page["next_cursor"], page["receipt"]["outcome"]) == (None, "ok")


def test_model_voices_forward_the_filters(client, populated_registry, source):
    extra = "modelProvider.voices = (request) => ({ voices: [{ id: request.model, name: `${request.mine}` }] });"
    install_plugin(populated_registry, source, extra=extra)
    (voice,) = client.get("/api/voices", params={"model": "tts", "mine": True}).json()["voices"]
    assert (voice["id"], voice["name"]) == ("tts", "true")


def test_speech_response_includes_words_and_cues(client, vendor):
    vendor.add_handler("POST", "/speak", create_response_handler())
    body = {"model": "main/tts", "voice": "ann", "input": "Hello [happy] there"}
    speech = client.post("/api/speech", json=body).json()
    assert base64.b64decode(speech["audio_base64"]) == encode_wav(PCM)
    assert [word["text"] for word in speech["words"]] == ["Hello", "there"]
    assert ([cue["name"] for cue in speech["cues"]], speech["words_estimated"]) == (["happy"], True)
    assert speech["receipt"]["requests"][0]["path"] == "/speak"


def test_transcript_response_includes_clip_and_billed_seconds(client, vendor):
    vendor.add_handler("POST", "/listen", create_response_handler(b'"heard"'))
    transcript = client.post(
        "/api/transcriptions", data={"model": "main/stt"}, files={"file": encode_wav(PCM * 30)}
    ).json()
    assert (transcript["text"], transcript["clip_seconds"], transcript["billed_seconds"]) == ("heard", 30, 2)


def test_long_speech_is_valid_json(client, vendor):
    vendor.add_handler("POST", "/speak", create_response_handler(PCM * 20))
    speech = client.post("/api/speech", json={"model": "main/tts", "voice": "ann", "input": "Hello"}).json()
    assert base64.b64decode(speech["audio_base64"], validate=True) == encode_wav(PCM * 20)


def test_speech_options_apply(client, vendor):
    vendor.add_handler("POST", "/speak", create_response_handler())
    options = {"speed": 2, "instructions": "Warm", "text_format": "markdown", "timeout": 30}
    speech = client.post("/api/speech", json={"model": "main/tts", "voice": "ann", "input": "**Hi**"} | options).json()
    assert (speech["text"], speech["receipt"]["ignored_options"]) == ("Hi", ["instructions"])
    assert speech["duration_seconds"] == pytest.approx(0.5, abs=0.05)


def test_transcript_has_words_speakers_and_subtitles(live_plugin, client, vendor):
    vendor.add_handler("POST", "/listen", create_response_handler(b"{}"))
    form = {"model": "main/stt", "keywords": ["Ann", "Bo"], "diarize": "true", "word_timestamps": "true"}
    transcript = client.post("/api/transcriptions", data=form, files={"file": encode_wav(PCM)}).json()
    assert json.loads(vendor.requests[0].body)["keywords"] == ["Ann", "Bo"]
    expected_word = {"text": "Hello.", "start_seconds": 0, "end_seconds": 0.25, "speaker": "7", "confidence": 0.5}
    assert (transcript["language"], transcript["words"][0]) == ("en", expected_word)
    assert [segment["speaker"] for segment in transcript["segments"]] == ["7", "3"]
    assert ("00:00:00,500" in transcript["srt"], "00:00:00.500" in transcript["vtt"]) == (True, True)


@pytest.mark.parametrize(("voice", "status"), [("ann", 200), ("throw", 502)])
def test_speech_input_may_contain_lone_surrogate_and_nul(client, vendor, voice, status):
    vendor.add_handler("POST", "/speak", create_response_handler())
    body = json.dumps({"model": "main/tts", "voice": voice, "input": "a\0b \ud83d"})
    response = client.post("/api/speech", content=body, headers={"content-type": "application/json"})
    assert response.status_code == status
    assert "a\\u0000b" in response.text


@pytest.mark.parametrize(
    ("request_options", "expected_message"),
    [
        ({"json": {"model": "main/stt"}}, "multipart/form-data"),
        ({"files": {"model": (None, "main/stt")}}, "part named file"),
        ({"files": {"file": encode_wav(PCM)}}, "model"),
        ({"content": b"junk", "headers": {"content-type": "multipart/form-data"}}, "boundary"),
        ({"content": b"junk", "headers": {"content-type": "multipart/form-data; boundary=x"}}, "form"),
    ],
)
def test_invalid_form_is_rejected_with_reason(client, request_options, expected_message):
    response = client.post("/api/transcriptions", **request_options)
    assert response.status_code == 400
    assert expected_message in response.json()["error"]["message"]
