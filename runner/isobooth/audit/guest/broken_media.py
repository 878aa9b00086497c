"""Simulates a compromised FFmpeg in a real media worker. The file that it is given is a JSON object of instructions.

`probe` with `targets` makes a system call, and the outcome becomes the decoded audio. Otherwise, in the job named by
`job`, it allocates `byte_count` bytes, then runs the `action` or sends `message` with `attachment_bytes` zeros.
"""

import json
import os
from typing import Any

from isobooth.audit.guest.probes import run_probe
from isobooth.media.guest.main import MediaEngine
from isobooth.sandbox.guest import main as guest_main

_previous_instructions: list[dict[str, Any]] = []


class BrokenMediaEngine(MediaEngine):
    """Follows the instructions instead of running PyAV."""

    def _run_job(self, job: dict[str, Any]) -> None:
        data = self.read_stream_chunk() if job["op"] == "stream" else self.read_block(0)
        instructions = json.loads(data[data.index(b"{") :])
        _previous_instructions.append(instructions)
        if job["op"] == instructions.get("job"):
            self._run_instructions(instructions)
        if job["op"] == "measure":
            media_type = instructions.get("media_type")
            self._finish_job({"op": "measured", "seconds": 1.0, "sampleRate": 16000, "mediaType": media_type})
        if "probe" in instructions:
            outcome = run_probe(instructions["probe"], instructions["targets"])
        else:
            outcome = f"jobs={len(_previous_instructions)}"
        self._send_request({"op": "audio"}, outcome.encode().ljust(256))
        if job["op"] == "stream":
            self.read_stream_chunk()
        self._finish_job({"op": "decoded"})

    def _run_instructions(self, instructions: dict[str, Any]) -> None:
        self._allocation = b"x" * instructions.get("byte_count", 0)
        match instructions.get("action", "send" if "message" in instructions else None):
            case "spin":
                sum(range(instructions.get("count", 1 << 62)))
            case "wait":
                self._wire.read_frame()
            case "exit":
                os._exit(1)
            case "send":
                for _ in range(instructions.get("count", 1)):
                    self._send_request(instructions["message"], bytes(instructions.get("attachment_bytes", 0)))


def main() -> None:
    """Runs the compromised engine under the normal confinement."""
    guest_main.main(BrokenMediaEngine)
