"""A misspelled method or result field is named in the receipt's log."""

import pytest

from isobooth import Runner
from isobooth.audio.wav import encode_wav
from tests.support.command import write_plugin

AUDIO = "audio: new Uint8Array(480)"


@pytest.fixture
def load_provider(tmp_path):
    with Runner() as runner:
        yield lambda methods: runner.load(write_plugin(tmp_path, methods)).provider()


@pytest.mark.parametrize(
    ("methods", "expected_warning"),
    [
        (f"speak: () => ({{ {AUDIO}, timings: [] }})", "the result of speak.timings is an unknown field"),
        (
            f'speak: () => ({{ {AUDIO}, words: [{{ text: "Hi", startSeconds: 0, end: 1 }}] }})',
            "the result of speak.words[0].end is an unknown field",
        ),
        (
            f"async speak(_, tools) {{ for (const _ of [1, 2]) await tools.emit({{ {AUDIO}, rate: 1 }}); }}",
            "the chunk for tools.emit.rate is an unknown field",
        ),
        (f"speak: () => ({{ {AUDIO} }}), speakStreaming() {{}}", "modelProvider.speakStreaming is an unknown method"),
    ],
    ids=range(4),
)
def test_unknown_name_is_logged_once(load_provider, methods, expected_warning):
    (line,) = load_provider(methods).speak("Hi", voice="a").receipt.logs
    assert line.startswith(f"warn: [isobooth] {expected_warning}")


def test_unknown_transcript_field_lists_known_fields(load_provider):
    transcript = load_provider('transcribe: () => ({ text: "Hi", duration: 1 })').transcribe(encode_wav(bytes(4800)))
    assert transcript.receipt.logs == [
        "warn: [isobooth] the result of transcribe.duration is an unknown field; "
        "the fields are text, durationSeconds, language, words"
    ]


def test_helper_and_state_are_not_reported(load_provider):
    provider = load_provider(f"count: 0, _build: () => ({{ {AUDIO} }}), speak() {{ return this._build(); }}")
    assert provider.speak("Hi", voice="a").receipt.logs == []
