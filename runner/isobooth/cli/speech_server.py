"""Serve real speech on 127.0.0.1 over OpenAI's audio API, with no key: Piper for TTS, pocketsphinx for STT.

The first run downloads a voice of about 60 MB. Needs the speech extra.
"""

import argparse
import signal
from contextlib import suppress

DEFAULT_PORT = 8880


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments to `parser`."""
    parser.add_argument("--port", type=int, default=DEFAULT_PORT, help="0 selects a free port (default: %(default)s)")


def run_command(arguments: argparse.Namespace) -> int:
    """Runs the command with the parsed `arguments` and returns its exit code."""
    from isobooth.local_speech import running_server

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with running_server(arguments.port) as origin, suppress(KeyboardInterrupt):
        print(f"Serving speech at {origin}/v1 until Ctrl-C.", flush=True)
        signal.pause()
    return 0
