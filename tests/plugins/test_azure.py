from xml.etree import ElementTree

import pytest

from isobooth import InvalidRequest
from tests.plugins.mock_servers.azure import FAST, SHORT_AUDIO, VOICES
from tests.plugins.mock_servers.base import TRANSCRIPT, encode_wav, get_duration, synthesize_pcm
from tests.plugins.support import capture_failure, list_all_voices

VOICE = "en-US-JennyNeural"


@pytest.fixture
def name():
    return "azure"


def test_region_selects_host_and_is_validated(create_provider):
    assert create_provider().voices().receipt.requests[0].host == "westeurope.tts.speech.microsoft.com"
    with pytest.raises(InvalidRequest, match="region"):
        create_provider(region="my-own-name")


def test_voices_are_paginated_and_searchable_by_locale(provider):
    assert provider.voices().next_cursor
    assert [voice.id for voice in list_all_voices(provider)] == [voice["ShortName"] for voice in VOICES]
    assert [voice.name for voice in provider.voices(search="en-us").voices] == ["Jenny (en-US)"]


def test_cues_become_styles_and_breaks(provider, mock_server):
    provider.speak("So. [happy] Yes [pause] & no [laughing] ha. [neutral] Bye. [sad]", voice=VOICE)
    assert mock_server.requests[0].body.decode() == (
        '<speak version="1.0" xmlns="http://www.w3.org/2001/10/synthesis" xmlns:mstts="https://www.w3.org/2001/mstts"'
        f' xml:lang="en-US"><voice name="{VOICE}">So. <mstts:express-as style="cheerful">Yes <break time="500ms"/>'
        "&amp; no ha. </mstts:express-as>Bye.</voice></speak>"
    )


def test_markup_in_text_and_voice_is_escaped(provider, mock_server):
    text, voice = '</voice><audio src="https://example.com/a.wav"/>\x0b.', 'a"><break/>'
    capture_failure(provider.speak, text, voice=voice)
    _, element = ElementTree.fromstring(mock_server.requests[0].body).iter()
    assert (element.get("name"), element.text) == (voice, text.replace("\x0b", " "))


def test_stereo_clip_is_downmixed_and_resampled(provider, mock_server):
    assert provider.transcribe(encode_wav(synthesize_pcm("a" * 200, 44100), 44100, channels=2)).text == TRANSCRIPT
    assert get_duration(mock_server.clips[0]) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("language", "locale"),
    [
        ("de", "de-DE"),
        ("en-GB", "en-GB"),
        ("fr_CA", "fr-CA"),
        ("mr", "mr-IN"),
        ("no", "nb-NO"),
        ("tl", "fil-PH"),
        ("zh-Hans", "zh-CN"),
        ("zh-Hant", "zh-TW"),
        ("zh-Hant-HK", "zh-HK"),
        ("es-419", "es-MX"),
        ("de-LU", "de-DE"),
        ("sr-Latn-ME", "sr-ME"),
        ("zh-CN-sichuan", "zh-CN-sichuan"),
    ],
)
def test_language_maps_to_locale(provider, mock_server, clip, language, locale):
    provider.transcribe(clip, language=language)
    assert mock_server.requests[0].query["language"] == locale


@pytest.mark.parametrize(("seconds", "model", "path"), [(60, None, SHORT_AUDIO), (61, None, FAST), (1, "fast", FAST)])
def test_long_clip_or_fast_model_uses_fast_transcription(provider, mock_server, seconds, model, path):
    transcript = provider.transcribe(encode_wav(bytes(32000 * seconds), 16000), model=model, language="en")
    assert (mock_server.requests[0].path, transcript.billed_seconds) == (path, seconds)


@pytest.mark.parametrize("recognition_status", ["InitialSilenceTimeout", "BabbleTimeout"])
def test_clip_without_speech_returns_empty_transcript(provider, mock_server, clip, recognition_status):
    mock_server.recognition_status = recognition_status
    assert provider.transcribe(clip, language="en").text == ""


def test_error_status_in_200_is_unavailable(provider, mock_server, clip):
    mock_server.recognition_status = "Error"
    assert capture_failure(provider.transcribe, clip, language="en").kind == "unavailable"


def test_unsupported_language_is_rejected_before_request(provider, mock_server, clip):
    error = capture_failure(provider.transcribe, clip, language="haw")
    assert (error.kind, str(error)) == ("requestRejected", 'Azure Speech has no locale for language "haw"')
    assert mock_server.requests == []


def test_language_is_detected_unless_specified(provider, mock_server, clip):
    provider.transcribe(clip)
    assert mock_server.requests[0].path == FAST
    assert "locales" not in mock_server.requests[0].body["definition"]


def test_no_match_is_rejection_except_for_short_noise(provider, mock_server):
    mock_server.recognition_status = "NoMatch"
    error = capture_failure(provider.transcribe, encode_wav(synthesize_pcm("a" * 4000, 16000), 16000), language="de")
    assert error.kind == "requestRejected"
    assert "(NoMatch): the speech has no words in de-DE" in str(error)
    assert provider.transcribe(encode_wav(synthesize_pcm("a" * 100, 16000), 16000), language="de").text == ""
