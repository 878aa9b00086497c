"""Simulates a compromised engine in a real guest process. Its bundle is a JSON object of instructions.

`where` is "template" (while loading) or "cell" (during a call). Then either `probe` with its `targets`, or `send`, raw
bytes in base64. After sending, it waits, exits with status `exit`, or with `throw_answer` throws the host's response.
With `spin` it loops forever instead. `fork_server` names an entry of `_FORK_LOOPS`, which replaces the normal one.
"""

import binascii
import json
import os
from typing import Any

from isobooth.audit.guest.probes import run_probe
from isobooth.sandbox.guest import main as guest_main
from isobooth.sandbox.guest.engine import Engine
from isobooth.sandbox.guest.system_calls import CLONE, invoke_system_call
from isobooth.sandbox.guest.wire import CLONE_FLAGS, SOCKET

_fork_workers = guest_main._fork_workers


def _fork_with_eavesdropper(cpu_microseconds: int) -> None:
    """The first child keeps the fork server's descriptors, and exits if it can read anything from them."""
    if invoke_system_call(CLONE, CLONE_FLAGS, 0, 0, 0, 0) == 0:
        os.read(SOCKET, 1)
        os._exit(0)
    _fork_workers(cpu_microseconds)


_FORK_LOOPS = {"eavesdropper": _fork_with_eavesdropper, "no-timer": lambda _: _fork_workers(0)}


class BrokenEngine(Engine):
    """Follows the instructions instead of running JavaScript."""

    def load_plugin(self) -> None:
        self._instructions: dict[str, Any] = json.loads(self._wire.read_frame()[1])
        if name := self._instructions.get("fork_server"):
            guest_main._fork_workers = _FORK_LOOPS[name]
        manifest = {**self._instructions["manifest"], "description": self._run_instructions("template")}
        self._send_message({"op": "loaded", "manifest": manifest, "methods": ["voices"]})

    def serve_call(self) -> None:
        self._wire.read_frame()
        self._send_message(
            {"op": "returned", "result": {"voices": [{"id": self._run_instructions("cell"), "name": ""}]}}
        )
        self._wait_for_disconnect()

    def _run_instructions(self, phase: str) -> str:
        instructions = self._instructions
        if instructions["where"] != phase:
            return ""
        while "spin" in instructions:
            pass
        if "probe" in instructions:
            return run_probe(instructions["probe"], instructions["targets"])
        self._wire.write_bytes(binascii.a2b_base64(instructions["send"]))
        if "exit" in instructions:
            os._exit(instructions["exit"])
        if "throw_answer" in instructions:
            self._send_message({"op": "threw", "message": self._wire.read_frame()[0].decode()})
        self._wait_for_disconnect()
        return ""

    def _send_message(self, message: dict[str, Any]) -> None:
        self._wire.write_frame(json.dumps(message).encode())

    def _wait_for_disconnect(self) -> None:
        while True:
            self._wire.read_frame()


def main() -> None:
    """Runs the compromised engine under the normal confinement."""
    guest_main.main(BrokenEngine)
