"""An OpenAI-compatible speech server on loopback, with real local speech. Needs the `speech` extra."""

from isobooth.local_speech.server import running_server

__all__ = ["running_server"]
