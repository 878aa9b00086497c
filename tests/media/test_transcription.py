"""Recordings that headers misdescribe, through a runner and a plugin."""

import json
import math
import subprocess
import sys

import pytest

from isobooth.audio.wav import build_wav_header
from tests.media.samples import build_amr, encode_tone, encode_vbr_mp3, encode_video
from tests.sandbox.test_platforms import GVISOR, ROOT, RUNSC
from tests.support.scripts import load_provider

REPORT_CLIP = """async transcribe(request) {
  return {text: request.mediaType, durationSeconds: 1e6, words: [{text: "a", startSeconds: 1, endSeconds: 1.5}]};
}"""
RECORDINGS = {
    "fragmented mp4": (
        lambda: encode_tone("mp4", "aac", 20, 16000, movflags="frag_keyframe", frag_duration="50000"),
        None,
        "audio/mp4",
        20,
    ),
    "joined mp3": (lambda: encode_tone("mp3", "mp3", 1.5) + encode_tone("mp3", "mp3", 25), None, "audio/mpeg", 26.5),
    "live webm": (lambda: encode_tone("webm", "libopus", 600, 8000, live="1"), None, "audio/webm", 600),
    "vbr mp3": (lambda: encode_vbr_mp3(12), None, "audio/mpeg", 12),
    "adts": (lambda: encode_tone("adts", "aac"), "audio/aac", "audio/wav", 2),
    "amr": (lambda: build_amr(4), "audio/amr", "audio/wav", 4),
    "mkv": (lambda: encode_video("matroska", "aac"), "video/x-matroska", "audio/wav", 2),
    "m4a as text": (lambda: encode_tone("ipod", "aac"), "text/plain", "audio/mp4", 2),
}


@pytest.mark.parametrize("name", RECORDINGS)
def test_recording_is_transcribed_and_billed_at_its_real_length(runner, name):
    build, label, expected_type, seconds = RECORDINGS[name]
    transcript = load_provider(runner, REPORT_CLIP).transcribe(build(), media_type=label)
    assert (transcript.text, transcript.clip_seconds) == (expected_type, pytest.approx(seconds, abs=0.2))
    assert transcript.billed_seconds == math.ceil(transcript.clip_seconds)


def test_hour_of_wav_is_split_and_joined_with_shifted_times(runner, tmp_path):
    path = tmp_path / "hour.wav"
    with path.open("wb") as file:
        file.write(build_wav_header(3600 * 32000, 16000))
        file.truncate(44 + 3600 * 32000)
    transcript = load_provider(runner, REPORT_CLIP, provider={"maxClipSeconds": 600}).transcribe(path)
    starts = [word.start_seconds for word in transcript.words]
    assert (transcript.clip_seconds, transcript.text.count("audio/wav")) == (3600, len(starts))
    assert (starts[0], starts == sorted(set(starts)), starts[-1] > 3400) == (1, True, True)


TRANSCRIBE_FILE = """
import json, sys
from isobooth import Runner
from tests.support.scripts import load_provider

with Runner(confinement=sys.argv[1]) as runner:
    transcript = load_provider(runner, sys.argv[2]).transcribe(sys.stdin.buffer.read())
print(json.dumps([transcript.text, transcript.clip_seconds, "av" in sys.modules]))
"""


@pytest.mark.parametrize("platform", ["seccomp", "process", GVISOR])
def test_host_never_imports_pyav(platform):
    prefix, confinement = (RUNSC, "seccomp") if platform == "gvisor" else ([], platform)
    command = [*prefix, sys.executable, "-c", TRANSCRIBE_FILE, confinement, REPORT_CLIP]
    output = subprocess.check_output(command, cwd=ROOT, input=build_amr(4), timeout=120)
    assert json.loads(output) == ["audio/wav", 4, False]
