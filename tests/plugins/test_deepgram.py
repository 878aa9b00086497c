import pytest

from tests.plugins.support import capture_failure


@pytest.fixture
def name():
    return "deepgram"


def test_voices_lists_speech_models_with_previews(provider):
    first, *_ = voices = provider.voices().voices
    assert [voice.name for voice in voices] == ["Thalia (aura-2, American)", "Angus (aura, Irish)", "Alexis (flux-tts)"]
    assert (first.id, first.sample_url) == ("aura-2-thalia-en", "https://static.example.com/thalia.wav")
    assert [voice.id for voice in provider.voices(model="aura").voices] == ["aura-angus-en"]
    assert not provider.voices(mine=True).voices


def test_voice_id_is_escaped_in_query(provider, mock_server):
    assert capture_failure(provider.speak, "Hi.", voice="a&callback=b#c").kind == "requestRejected"
    assert mock_server.requests[0].query["model"] == "a&callback=b#c"
    assert "callback" not in mock_server.requests[0].query


def test_pause_controls_are_limited_and_flux_only(provider, mock_server):
    provider.speak("A [short pause] b [long pause] c [happy] d" + " [pause] e" * 9, voice="flux-alexis-en")
    provider.speak("A [pause] b", voice="aura-2-thalia-en")
    flux, aura = mock_server.input_texts
    assert flux.startswith(r"A \{pause:500ms\}b \{pause:1500ms\}c d \{pause:500ms\}e")
    assert (flux.count("pause"), aura) == (8, "A b")


def test_text_cannot_inject_flux_control(provider, mock_server):
    provider.speak(r"Wait \{pause:3000ms\} here", voice="flux-alexis-en")
    assert "\\" not in mock_server.input_texts[0]


def test_language_is_detected_unless_specified(provider, mock_server, clip):
    provider.transcribe(clip)
    provider.transcribe(clip, model="nova-2", language="pt-BR")
    assert [parsed.query for parsed in mock_server.requests] == [
        {"model": "nova-3", "smart_format": "true", "detect_language": "true"},
        {"model": "nova-2", "smart_format": "true", "language": "pt-BR"},
    ]


@pytest.mark.parametrize("model", ["flux-tts", "flux", "flux-alexis-en"])
def test_flux_voices_are_listed_from_v2(provider, mock_server, model):
    assert [voice.id for voice in provider.voices(model=model).voices] == ["flux-alexis-en"]
    assert [parsed.path for parsed in mock_server.requests] == ["/v2/models"]


@pytest.mark.parametrize(
    ("language", "code"), [("de-AT", "de"), ("de-CH", "de-CH"), ("nb-NO", "no"), ("zh-Hant-TW", "zh-Hant")]
)
def test_language_maps_to_listed_variant(provider, mock_server, clip, language, code):
    provider.transcribe(clip, language=language)
    assert mock_server.requests[0].query["language"] == code
