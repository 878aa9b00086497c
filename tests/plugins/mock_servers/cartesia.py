"""Cartesia's voices, speech and transcription."""

import base64
import re

from aiohttp import web

from tests.plugins.mock_servers.base import (
    SECONDS_PER_CHARACTER,
    TRANSCRIPT,
    VendorError,
    VendorMock,
    encode_events,
    get_duration,
    split_chunks,
    synthesize_pcm,
)
from tests.plugins.mock_servers.live import LiveSession, build_words

VOICES = [
    {
        "id": f"f786b574-{index:04}",
        "name": f"Speaker {index:03}",
        "description": "Calm.",
        "tagline": "",
        "language": "en",
        "locales": [{"locale": "en-US", "is_native": True}, {"locale": "de-DE", "is_native": False}],
        "gender": ("feminine", "gender_neutral")[index % 2],
        "is_owner": index == 7,
        "access": "public",
        "visibility": "all",
        "status": "active",
        "created_at": "2027-01-04T00:00:00Z",
    }
    for index in range(130)
]
_OUTPUT_FORMAT = {"container": "raw", "encoding": "pcm_s16le", "sample_rate": 24000}


class CartesiaMock(VendorMock):
    plugin = "cartesia"
    hosts = ("api.cartesia.ai",)
    voice = VOICES[0]["id"]
    max_length = 2500

    def get_endpoints(self):
        return {
            ("GET", "/voices"): self.list_voices,
            ("POST", "/tts/sse"): self.handle_speech,
            ("GET", "/tts/websocket"): self.handle_speech_socket,
            ("POST", "/stt"): self.handle_transcription,
        }

    def build_error_body(self, code, message):
        return {"error_code": code, "title": "Error", "message": message, "request_id": "r-1"}

    async def authenticate(self, request, parsed):
        await super().authenticate(request, parsed)
        if "cartesia-version" not in parsed.headers:
            raise VendorError(400, "missing_version")

    async def list_voices(self, request, parsed):
        query, limit = parsed.query, int(parsed.query["limit"])
        voices = [
            voice
            for voice in VOICES
            if query.get("q", "").lower() in voice["name"].lower()
            and voice["id"] > query.get("starting_after", "")
            and (voice["is_owner"] or query.get("is_owner") != "true")
        ]
        return web.json_response({"data": voices[:limit], "has_more": len(voices) > limit})

    async def handle_speech(self, request, parsed):
        return await self.stream_response(request, encode_events(self._generate(parsed.body)), "text/event-stream")

    async def handle_speech_socket(self, request, parsed):
        session, context_ids = LiveSession(self, request), set()
        async for event in session.read_messages():
            assert event["context_id"] not in context_ids
            context_ids.add(event["context_id"])
            await session.send_result(*self._generate(event))
        return session.socket

    async def handle_transcription(self, request, parsed):
        self.clips.append(clip := parsed.body["file"].data)
        body = {"type": "transcript", "text": TRANSCRIPT, "duration": get_duration(clip), "language": "de"}
        if parsed.body.get("timestamp_granularities[]") == "word":
            words = build_words(TRANSCRIPT, 0, body["duration"])
            body["words"] = [{"word": f" {word}", "start": start, "end": end} for word, start, end in words]
        return web.json_response(body)

    def _generate(self, generation):
        """Returns the events of one context."""
        common = {"context_id": generation.get("context_id", "c"), "done": False, "status_code": 206}
        if generation["voice"]["id"] not in [voice["id"] for voice in VOICES]:
            error = self.build_error_body("voice_not_found", "No such voice.")
            return [common | error | {"type": "error", "done": True, "status_code": 404}]
        assert generation["output_format"] == _OUTPUT_FORMAT
        self.record_text(text := generation["transcript"])
        events = [
            {"type": "chunk", "data": base64.b64encode(chunk).decode(), "step_time": 1.0}
            for chunk in split_chunks(synthesize_pcm(text))
        ]
        if generation.get("add_timestamps"):
            matches = list(re.finditer(r"(?:<\w+ \w+=\S+/>|\S)+", text))
            timestamps = {
                "words": [match[0] for match in matches],
                "start": [match.start() * SECONDS_PER_CHARACTER for match in matches],
                "end": [match.end() * SECONDS_PER_CHARACTER for match in matches],
            }
            events.append({"type": "timestamps", "word_timestamps": timestamps})
        return [common | event for event in self.edit_events([*events, {"type": "done", "done": True}])]

    def edit_events(self, events):
        return events
