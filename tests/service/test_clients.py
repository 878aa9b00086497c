"""Runs the examples of docs/clients.md with the real packages, and replays the requests of other applications."""

import os
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from isobooth.audio.wav import encode_wav
from isobooth.registry.records import AliasTarget
from tests.support.platform import PCM, create_response_handler
from tests.support.serving import get_error

ROOT_DIRECTORY = Path(__file__).parents[2]
CLIENT_PYTHON = ROOT_DIRECTORY / ".venv/clients/bin/python"

OFFLINE_PRELUDE = """
import os, sys

def deny_remote_host(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1"):
        print("the client tried to resolve", arguments[0], file=sys.stderr)
        os._exit(1)

sys.addaudithook(deny_remote_host)
"""
LIVEKIT_SCRIPT = """
import asyncio
import aiohttp
from livekit.agents.stt import SpeechEventType
from livekit.agents.utils import http_context
from livekit import rtc

async def main():
    # The default model streams server-sent events, and "tts-1" plain audio.
    for speaker, listener in ((tts, stt), (openai.TTS(**connection), openai.STT(**connection))):
        frame = await speaker.synthesize("Hello!").collect()
        print(round(frame.duration), (await listener.recognize(frame)).alternatives[0].text)
    live_stt = openai.STT(model="whisper-1", use_realtime=True, **connection)
    async with aiohttp.ClientSession() as live_stt._session, live_stt.stream() as stream:
        stream.push_frame(rtc.AudioFrame(bytes(48_000), 24_000, 1, 24_000))
        async for event in stream:
            if event.type is SpeechEventType.FINAL_TRANSCRIPT:
                print(event.alternatives[0].text.split()[-1])
                break

asyncio.run(main())
"""
PIPECAT_SCRIPT = """
import asyncio
from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.services.openai.stt import OpenAIRealtimeSTTService
from pipecat.tests.utils import SleepFrame, run_test

async def collect(processor, input_frames, frame_type):
    down_frames, _ = await run_test(processor, frames_to_send=input_frames, start_timeout=30)
    return [frame for frame in down_frames if isinstance(frame, frame_type)]

async def main():
    audio_frames = await collect(tts, [frames.TTSSpeakFrame("Hello!")], frames.TTSAudioRawFrame)
    print(sum(len(frame.audio) for frame in audio_frames))
    live_url = connection["base_url"].replace("http", "ws") + "/realtime"
    for listener in (stt, OpenAIRealtimeSTTService(base_url=live_url, api_key=connection["api_key"])):
        audio_frame = frames.InputAudioRawFrame(bytes(16_000), 16_000, 1)
        turn = [SleepFrame(2), frames.VADUserStartedSpeakingFrame(), audio_frame]
        turn += [SleepFrame(0.2), frames.VADUserStoppedSpeakingFrame(), SleepFrame(5)]
        print(*[frame.text[:4] for frame in await collect(listener, turn, frames.TranscriptionFrame)])

asyncio.run(main())
"""
NODE_SCRIPT = """
const request = { model: "whisper-1", file, keywords: ["Ann"], languages: ["en"], temperature: 0 };
const options = { response_format: "verbose_json", timestamp_granularities: ["word"] };
console.log((await client.audio.transcriptions.create({ ...request, ...options })).words.length);
const events = await client.audio.transcriptions.create({ ...request, stream: true });
for await (const event of events) console.log(event.type);
"""


@pytest.fixture(autouse=True)
def default_names(live_plugin, populated_registry, vendor):
    """Gives the clients' default model names to the sample plugin."""
    vendor.add_handler("POST", "/speak", create_response_handler())
    vendor.add_handler("POST", "/listen", create_response_handler(b"{}"))
    for name in ("tts-1", "gpt-4o-mini-tts", "whisper-1", "gpt-4o-mini-transcribe", "gpt-realtime-whisper"):
        target = AliasTarget(model="main/tts" if "tts" in name else "main/stt")
        populated_registry.account().aliases.set(name, [target])


@pytest.mark.parametrize(
    ("heading", "script", "expected_lines"),
    [
        ("OpenAI's Python SDK", "", ["Hello. Hi."]),
        ("OpenAI's Node.js SDK", NODE_SCRIPT, ["Hello. Hi.", "2", "transcript.text.delta", "transcript.text.done"]),
        ("LiveKit", LIVEKIT_SCRIPT, ["1 Hello. Hi.", "1 Hello. Hi.", "at1"]),
        ("Pipecat", PIPECAT_SCRIPT, ["48000", "Hell", "at0."]),
        ("LiteLLM", "", ["Hello. Hi."]),
    ],
    ids=["python", "node", "livekit", "pipecat", "litellm"],
)
def test_documented_client_speaks_and_transcribes(origin, populated_registry, heading, script, expected_lines):
    section = (ROOT_DIRECTORY / "docs/clients.md").read_text().split(f"## {heading}\n")[1]
    language, _, example = section.split("```")[1].partition("\n")
    source = example.replace("http://127.0.0.1:8000", origin) + script
    python = CLIENT_PYTHON if CLIENT_PYTHON.exists() else sys.executable
    command = (
        ["node", "--input-type=module", "-e", source] if language == "js" else [python, "-c", OFFLINE_PRELUDE + source]
    )
    environment = {
        "PATH": os.environ["PATH"],
        "ISOBOOTH_TOKEN": populated_registry.tokens.new(calls_only=True).token,
        # LiteLLM otherwise downloads its price list when it is imported.
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    }
    result = subprocess.run(command, env=environment, cwd=ROOT_DIRECTORY, capture_output=True, text=True, timeout=240)
    assert (result.returncode, result.stdout.splitlines()) == (0, expected_lines), result.stderr
    assert {record.outcome for record in populated_registry.account().usage.recent()} <= {"ok", "cancelled"}


def test_own_openai_compatible_plugin_lists_speaks_and_transcribes(origin, token, runner):
    settings = {"baseUrl": f"{origin}/v1", "apiKey": token}
    provider = runner.load("openai-compatible").provider(settings, private_origins=[origin])
    assert [voice.id for voice in provider.voices(model="tts-1").voices] == ["ann"]
    speech = provider.speak("Hello!", voice="ann", model="tts-1", language="en")
    assert (speech.pcm, provider.transcribe(speech.wav(), model="whisper-1").text) == (PCM, "Hello. Hi.")


@pytest.mark.parametrize(
    "fields",
    [{"instructions": "", "speed": 1.0}, {"instructions": "Speak warmly"}, {"speed": 1.25}],
    ids=["Home Assistant", "Home Assistant with a prompt", "SillyTavern"],
)
def test_replayed_speech_request_succeeds(client, fields):
    body = {"model": "tts-1", "voice": "alloy", "input": "Hello!", "response_format": "mp3"} | fields
    assert client.post("/v1/audio/speech", json=body).headers["content-type"] == "audio/mpeg"


def test_replayed_home_assistant_transcription_succeeds(client):
    form = {"model": "gpt-4o-mini-transcribe", "response_format": "json", "language": "en", "prompt": "A smart home"}
    assert client.post("/v1/audio/transcriptions", data=form, files={"file": encode_wav(PCM)}).json()["text"]


def test_open_webui_lists_need_a_token(origin, client, other_client):
    assert [(voice["id"], voice["name"]) for voice in client.get("/v1/audio/voices").json()["voices"]] == [
        ("ann", "Ann")
    ]
    assert [model["id"] for model in client.get("/v1/audio/models").json()["models"]] == [
        "gpt-4o-mini-tts",
        "tts-1",
        "main/tts",
    ]
    assert get_error(other_client.get("/v1/audio/voices")) == (404, "notFound")
    for path in ("/v1/audio/voices", "/v1/audio/models"):
        assert get_error(httpx.get(origin + path, trust_env=False)) == (401, "invalidToken")
