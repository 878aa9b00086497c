"""The options that each plugin passes to its vendor, the details that it returns, and its input limits."""

import json

import pytest

from tests.plugins.mock_servers import PRODUCTION
from tests.plugins.mock_servers.base import TRANSCRIPT, encode_wav, get_duration, synthesize_pcm
from tests.plugins.support import capture_failure, list_all_voices, synthesize_utterances

TEXT = "a" * 100 + " [pause] " + "b" * 100


def serialize_traffic(mock_server):
    """Returns the queries, bodies and messages that the vendor received, as one string."""
    return json.dumps(
        [[parsed.query, parsed.body] for parsed in mock_server.requests] + mock_server.events, default=str
    )


@pytest.mark.parametrize(
    ("name", "options", "speed", "expected_text"),
    [
        ("openai", {"voice": "marin"}, 1.5, '"speed": 1.5'),
        ("openai", {"voice": "nova", "model": "tts-1"}, 3, '"speed": 3'),
        ("openai-compatible", {"voice": "af_bella"}, 0.5, '"speed": 0.5'),
        ("elevenlabs", {"voice": "21m00Tcm4"}, 1.2, '"voice_settings": {"speed": 1.2}'),
        ("deepgram", {"voice": "aura-2-thalia-en"}, 0.72, '"speed": "0.72"'),
        ("deepgram", {"voice": "flux-alexis-en"}, 1.15, '"speed": "1.15"'),
        ("azure", {"voice": "en-US-JennyNeural"}, 0.8, r"<prosody rate=\"-20.00%\">aaa"),
        ("cartesia", {"voice": "f786b574-0000"}, 0.6, '"generation_config": {"speed": 0.6}'),
        ("google", {"voice": "en-US-Neural2-F"}, 2, '"speakingRate": 2'),
        ("polly", {"voice": "Joanna"}, 1.25, r"<prosody rate=\"125%\">aaa"),
    ],
)
def test_speed_is_sent_to_vendor(provider, mock_server, options, speed, expected_text):
    speech = provider.speak(TEXT, speed=speed, **options)
    assert expected_text in serialize_traffic(mock_server)
    assert speech.pcm == synthesize_pcm(mock_server.input_texts[0])


@pytest.mark.parametrize(
    ("name", "options", "speed"),
    [
        ("openai", {"voice": "marin"}, 2),
        ("elevenlabs", {"voice": "21m00Tcm4"}, 1.5),
        ("elevenlabs", {"voice": "21m00Tcm4", "model": "eleven_v4"}, 1.2),
        ("deepgram", {"voice": "aura-2-thalia-en"}, 0.6),
        ("deepgram", {"voice": "aura-angus-en"}, 1.2),
        ("deepgram", {"voice": "flux-alexis-en"}, 1.12),
        ("deepgram", {"voice": "flux-alexis-en"}, 1.2),
        ("azure", {"voice": "en-US-JennyNeural"}, 3),
        ("cartesia", {"voice": "f786b574-0000", "model": "sonic-2"}, 1.2),
        ("google", {"voice": "Kore"}, 1.2),
        ("google", {"voice": "en-US-Neural2-F"}, 0.4),
        ("polly", {"voice": "Joanna", "model": "generative"}, 1.2),
        ("assemblyai", {"voice": "aai-jane"}, 1.2),
    ],
)
def test_speed_beyond_model_is_applied_by_host(provider, mock_server, options, speed):
    speech = provider.speak(TEXT, speed=speed, **options)
    assert not any(name in serialize_traffic(mock_server) for name in ("speed", "prosody"))
    assert len(speech.pcm) == pytest.approx(len(synthesize_pcm(mock_server.input_texts[0])) / speed, rel=0.05)


@pytest.mark.parametrize(
    ("name", "model", "is_sent"),
    [
        ("openai", None, True),
        ("openai", "gpt-4o-mini-tts", True),
        ("openai", "tts-1", False),
        ("openai-compatible", None, True),
        ("deepgram", None, False),
        ("google", None, False),
    ],
)
def test_instructions_are_sent_or_reported_as_ignored(provider, mock_server, model, is_sent):
    speech = provider.speak("Hi.", voice=mock_server.voice, model=model, instructions="Warm and slow")
    assert ("Warm and slow" in serialize_traffic(mock_server)) == is_sent
    assert list(speech.receipt.ignored_options) == ([] if is_sent else ["instructions"])


@pytest.mark.parametrize(
    ("name", "model", "expected_text", "ignored_options"),
    [
        ("openai", None, '"prompt": "A talk.", "keywords[]": ["Helm", "Kube ctl"]', []),
        ("openai", "whisper-1", '"prompt": "A talk. Helm, Kube ctl"', []),
        ("openai", "gpt-4o-transcribe-diarize", '"json", "chunking_strategy": "auto"', ["keywords", "prompt"]),
        ("openai-compatible", None, '"prompt": "A talk. Helm, Kube ctl"', []),
        ("elevenlabs", None, '"keyterms": ["Helm", "Kube ctl"]', ["prompt"]),
        ("deepgram", None, '"keyterm": ["Helm", "Kube ctl"]', ["prompt"]),
        ("deepgram", "nova-2", '"keywords": ["Helm", "Kube ctl"]', ["prompt"]),
        ("azure", None, '"phraseList": {"phrases": ["Helm", "Kube ctl"]}', ["prompt"]),
        ("google", None, '"phrases": [{"value": "Helm"}, {"value": "Kube ctl"}]', ["prompt"]),
        ("assemblyai", None, '"keyterms_prompt": ["Helm", "Kube ctl"]', ["prompt"]),
    ],
)
def test_hints_are_sent_or_reported_as_ignored(provider, mock_server, clip, model, expected_text, ignored_options):
    transcript = provider.transcribe(clip, model=model, prompt="A talk.", keywords=["Helm", "Kube ctl"])
    assert expected_text in serialize_traffic(mock_server)
    assert sorted(transcript.receipt.ignored_options) == ignored_options


@pytest.mark.parametrize("name", ["elevenlabs"])
def test_invalid_keyterms_are_omitted_and_logged(provider, mock_server, clip):
    transcript = provider.transcribe(clip, keywords=["Helm", "x" * 51, "a b c d e f", "List<T>"])
    assert mock_server.requests[0].body["keyterms"] == "Helm"
    assert "Omitted 3 of keywords" in transcript.receipt.logs[0]


@pytest.mark.parametrize(
    ("name", "model", "language", "confidence"),
    [
        ("openai", "whisper-1", "de", None),
        ("openai-compatible", None, "de", None),
        ("elevenlabs", None, "de", 0.9),
        ("deepgram", None, "de", 0.9),
        ("azure", None, "de-DE", 0.9),
        ("cartesia", None, "de", None),
        ("google", None, "de-DE", 0.9),
        ("assemblyai", None, "de", 0.9),
    ],
)
def test_transcript_has_language_and_punctuated_words(provider, clip, model, language, confidence):
    transcript = provider.transcribe(clip, model=model, word_timestamps=True)
    assert (transcript.language, transcript.words_estimated) == (language, False)
    words = [(word.text, word.start_seconds, word.end_seconds) for word in transcript.words]
    assert words == [("Grüße,", 0, 1.5), ("世界.", 1.5, 3)]
    assert transcript.words[0].confidence == pytest.approx(confidence)


@pytest.mark.parametrize("name", ["openai"])
def test_model_without_word_times_yields_estimated_words(provider, clip):
    transcript = provider.transcribe(clip, word_timestamps=True)
    assert (transcript.language, transcript.words_estimated) == ("de", True)


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("openai-compatible", "my-diarize"),
        *[(name, None) for name in ("openai", "elevenlabs", "deepgram", "azure", "google", "assemblyai")],
    ],
)
def test_diarize_labels_each_word(provider, clip, model):
    words = provider.transcribe(clip, model=model, diarize=True, language="de").words
    assert [word.text for word in words] == TRANSCRIPT.split()
    assert len({word.speaker for word in words} - {None}) == 2


@pytest.mark.parametrize(("name", "cause"), [("openai", "cannot diarize"), ("openai-compatible", "no speakers")])
def test_diarize_on_model_without_speakers_is_rejected(provider, clip, cause):
    error = capture_failure(provider.transcribe, clip, model="whisper-1", diarize=True)
    assert (error.kind, cause in str(error)) == ("requestRejected", True)


@pytest.mark.parametrize(
    ("name", "languages", "description"),
    [
        ("openai-compatible", ["en-US"], None),
        ("elevenlabs", ["en", "de-DE"], "Calm."),
        ("deepgram", ["en"], "clear"),
        ("azure", ["en-US"], "Styles: cheerful"),
        ("cartesia", ["en-US", "de-DE"], "Calm."),
        ("google", ["en-US"], None),
        ("polly", ["en-US"], "Engines: generative, neural, standard"),
    ],
)
def test_voice_has_languages_gender_and_description(provider, languages, description):
    voice = list_all_voices(provider)[0]
    assert (list(voice.languages), voice.gender, voice.description) == (languages, "female", description)


@pytest.mark.parametrize(
    ("name", "max_seconds"),
    [
        *[("openai", 300), ("openai-compatible", 120), ("deepgram", 900), ("google", 60)],
        *[(name, 600) for name in ("elevenlabs", "azure", "cartesia", "assemblyai")],
    ],
)
def test_long_recording_is_split_within_limits(provider, mock_server, max_seconds):
    transcript = provider.transcribe(encode_wav(synthesize_utterances(400), 16000))
    durations = [get_duration(clip) for clip in mock_server.clips]
    assert max(durations) <= max_seconds
    assert sum(durations) == pytest.approx(transcript.clip_seconds, rel=0.01)
    assert transcript.text.count(TRANSCRIPT) == len(durations)


@pytest.mark.parametrize("name", [name for name in PRODUCTION if name != "openai-compatible"])
def test_parts_of_chinese_text_are_limited_in_bytes(provider, mock_server):
    provider.speak("今天天气很好。" * 200, voice=mock_server.voice)
    assert sum(map(len, mock_server.input_texts)) == 1400
    assert max(map(len, mock_server.input_texts)) <= 1000
