"""What the mocks of the live protocols share."""

import asyncio

import numpy as np
from aiohttp import web

from isobooth.mock_server import drop_connection

UTTERANCES = ("Good morning.", "Second thought.", "Third time.")
"""The transcripts of successive utterances, repeated cyclically."""
_END_SILENCE_SECONDS = 0.5


def build_words(text, start, end):
    """Returns (text, start, end) for each word of `text`, with equal durations."""
    texts = text.split()
    times = np.linspace(start, end, len(texts) + 1).round(3).tolist()
    return list(zip(texts, times, times[1:], strict=False))


class MockRecognizer:
    """Takes each run of non-zero samples for an utterance."""

    def __init__(self, sample_rate):
        self.sample_rate = sample_rate
        self.utterance_count = 0
        self.seconds = 0.0
        self._start = self._end = None

    @property
    def has_utterance_ended(self):
        return self._start is not None and self.seconds - self._end >= _END_SILENCE_SECONDS

    def feed(self, pcm):
        """Returns the first word if `pcm` starts an utterance."""
        loud_indices = np.flatnonzero(np.abs(np.frombuffer(pcm, "<i2").astype(int)) > 100)
        offset, self.seconds = self.seconds, self.seconds + len(pcm) / 2 / self.sample_rate
        if not len(loud_indices):
            return None
        self._end = offset + int(loud_indices[-1]) / self.sample_rate
        if self._start is not None:
            return None
        self._start = offset + int(loud_indices[0]) / self.sample_rate
        return UTTERANCES[self.utterance_count % len(UTTERANCES)].split()[0]

    def commit(self):
        """Ends the utterance, and returns its text and words; empty if there is none."""
        if self._start is None:
            return "", []
        text = UTTERANCES[self.utterance_count % len(UTTERANCES)]
        words = build_words(text, self._start, self._end)
        self.utterance_count, self._start = self.utterance_count + 1, None
        return text, words


class LiveSession:
    """One WebSocket of `mock`. It records the client's messages, and injects the mock's faults."""

    def __init__(self, mock, request):
        self.socket = web.WebSocketResponse()
        self._mock, self._request = mock, request
        self._result_count = 0

    async def read_messages(self):
        """Yields each binary message as bytes, and each text message as `mock.parse_message` returns it."""
        await self.socket.prepare(self._request)
        for message in self._mock.initial_messages:
            await self.send(message)
        try:
            async for message in self.socket:
                if message.type is web.WSMsgType.BINARY:
                    yield message.data
                elif message.type is web.WSMsgType.TEXT:
                    self._mock.events.append(event := self._mock.parse_message(message.data))
                    yield event
        finally:
            self._mock.client_disconnected.set()

    async def send(self, message):
        """Sends a dictionary as JSON. Messages to a closed socket are dropped."""
        if self.socket.closed or not self._request.transport or self._request.transport.is_closing():
            return
        if isinstance(message, dict):
            self._mock.sent_events.append(message)
            await self.socket.send_json(message)
        else:
            await (self.socket.send_str if isinstance(message, str) else self.socket.send_bytes)(message)

    async def send_result(self, *messages):
        """Sends the `messages` of one final transcript or spoken text, then any fault that follows the first."""
        for message in messages:
            await self.send(message)
        self._result_count += 1
        if self._result_count == 1 and self._mock.socket_fault == "close":
            await self.socket.close()
        elif self._result_count == 1 and self._mock.socket_fault == "drop":
            # A reset may discard data that the client has not read.
            await asyncio.sleep(0.2)
            drop_connection(self._request, flush=True)
