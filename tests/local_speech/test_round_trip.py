"""Round trips of synthesised speech through the bundled plugins and the local server."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from isobooth import Runner
from tests.audio.samples import measure_wav_seconds


def run_python(*arguments, cwd):
    return subprocess.check_output([sys.executable, *arguments], cwd=cwd, text=True)


@pytest.mark.parametrize("plugin", ["openai-voice", "openai-compatible"])
def test_plugin_transcribes_its_own_speech(origin, plugin):
    with Runner(routes={"api.openai.com": origin}) as runner:
        settings = {"apiKey": "any-key-will-do"} if plugin == "openai-voice" else {"baseUrl": f"{origin}/v1"}
        provider = runner.load(plugin).provider(settings, private_origins=[origin])
        voice = provider.voices().voices[0].id
        speech = provider.speak("Good morning. [happy] The weather is very nice today.", voice=voice)
        transcript = provider.transcribe(speech.wav())
    assert transcript.text == "good morning the weather is very nice today"
    assert transcript.clip_seconds == speech.duration_seconds
    assert speech.words_estimated
    assert speech.words[2].start_seconds - speech.words[1].end_seconds > 0.15, "the pause between sentences"


def test_demo_writes_wav_and_prints_transcript(tmp_path):
    output = run_python("-m", "isobooth.local_speech.demo", cwd=tmp_path)
    assert "heard: good morning the program you're listening to cannot read your files" in output
    assert "POST api.openai.com/v1/audio/speech: 200" in output
    assert 3 < measure_wav_seconds((tmp_path / "out/demo.wav").read_bytes()) < 8


def test_docs_example_prints_transcript(tmp_path):
    (example,) = re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/audio.md").read_text(), re.DOTALL
    )
    assert run_python("-c", example, cwd=tmp_path) == "the weather is very nice today\n"
