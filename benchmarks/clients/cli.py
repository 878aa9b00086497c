"""isobooth's command line: a new process for each call."""

import json
import os
import sys
import wave
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from benchmarks.builds import PluginBuild
from benchmarks.client import BenchmarkClient, SpeechOutput
from benchmarks.processes import check_output
from benchmarks.samples import CLIP_RATE, TRANSCRIPTION_MODEL, VOICE
from benchmarks.vendor import HOST, VendorController
from benchmarks.vendor_server import LIVE_HOST

CLI_COMMAND = (sys.executable, "-m", "isobooth.cli")


def build_vendor_options(vendor: VendorController) -> list[str]:
    return [*(f"--route={host}={vendor.origin}" for host in (HOST, LIVE_HOST)), "--ca-file", vendor.ca_file]


class CliClient(BenchmarkClient):
    def __init__(self, build: PluginBuild, vendor: VendorController) -> None:
        self._build = build
        self._output_path = str(build.file.with_suffix(".wav"))
        self._env = os.environ | {f"BENCH_{key}": value for key, value in build.settings.items()}
        self._options = build_vendor_options(vendor)
        self._options += [f"--set={key}=env:BENCH_{key}" for key in build.settings]
        self._options += [f"--private-origin={origin}" for origin in build.private_origins]

    async def list_voices(self) -> list[str]:
        return [voice["id"] for voice in json.loads(await self._run_command("voices", "--json"))["voices"]]

    async def speak(self, text: str, **options: Any) -> SpeechOutput:
        await self._run_speak(text, *(f"--{name.replace('_', '-')}={value}" for name, value in options.items()))
        return SpeechOutput(self._read_output_pcm())

    async def speak_tokens(self, tokens: list[str]) -> SpeechOutput:
        await self._run_speak("".join(tokens), "--stream")
        return SpeechOutput(self._read_output_pcm())

    async def speak_with_words(self, text: str) -> SpeechOutput:
        words: Any = json.loads(await self._run_speak(text, "--json"))["words"]
        return SpeechOutput(self._read_output_pcm(), [word["start_seconds"] for word in words])

    async def transcribe(self, clip: bytes) -> str:
        return (await self._run_transcribe(clip, TRANSCRIPTION_MODEL)).strip()

    async def transcribe_to_srt(self, clip: bytes) -> str:
        return await self._run_transcribe(clip, TRANSCRIPTION_MODEL, "--format=srt")

    async def transcribe_frames(self, frames: list[bytes], model: str) -> list[str]:
        output = await self._run_transcribe(b"".join(frames), model, "--stream", f"--sample-rate={CLIP_RATE}")
        return output.splitlines()

    async def _run_transcribe(self, audio: bytes, model: str, *options: str) -> str:
        return (await self._run_command("transcribe", "-", "--model", model, *options, stdin=audio)).decode()

    async def _run_speak(self, text: str, *options: str) -> bytes:
        speech_options = ("--voice", VOICE, "--model", self._build.speech_model, "--output", self._output_path)
        return await self._run_command("speak", "-", *speech_options, *options, stdin=text.encode())

    def _read_output_pcm(self) -> bytes:
        with wave.open(self._output_path) as file:
            pcm: bytes = file.readframes(file.getnframes())
        os.remove(self._output_path)
        return pcm

    async def _run_command(self, command: str, *arguments: str, stdin: bytes = b"") -> bytes:
        return await check_output(
            *CLI_COMMAND, command, self._build.file, *arguments, *self._options, stdin=stdin, env=self._env
        )


@asynccontextmanager
async def open_cli_client(build: PluginBuild, vendor: VendorController) -> AsyncIterator[BenchmarkClient]:
    yield CliClient(build, vendor)
