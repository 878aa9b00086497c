"""ElevenLabs' voice library, timed speech stream and transcription."""

import base64
import json
import math

from aiohttp import web

from tests.plugins.mock_servers.base import (
    KEY,
    SECONDS_PER_CHARACTER,
    TRANSCRIPT,
    VendorError,
    VendorMock,
    get_duration,
    synthesize_pcm,
)
from tests.plugins.mock_servers.live import LiveSession, MockRecognizer, build_words

CHARACTERS_PER_LINE = 9
VOICES = [
    {
        "voice_id": "21m00Tcm4",
        "name": "Rachel",
        "preview_url": "https://cdn.example.com/r.mp3",
        "is_owner": False,
        "description": "Calm.",
        "labels": {"gender": "female", "language": "en"},
        "verified_languages": [{"language": "de", "locale": "de-DE", "model_id": "eleven_v4"}],
    },
    {"voice_id": "myClone1", "name": None, "preview_url": None, "is_owner": True},
    *({"voice_id": f"stock{number}", "name": f"Stock {number}", "is_owner": False} for number in range(228)),
]


class ElevenLabsMock(VendorMock):
    plugin = "elevenlabs"
    hosts = ("api.elevenlabs.io",)
    voice = "21m00Tcm4"
    max_length = 5000
    credential = ("xi-api-key", KEY)

    def __init__(self):
        super().__init__()
        self.edit_lines = lambda lines: lines
        self.sends_live_words = True
        self.auto_commit_seconds = 36

    def get_endpoints(self):
        return {
            ("GET", "/v2/voices"): self.list_voices,
            ("POST", f"/v1/text-to-speech/{self.voice}/stream/with-timestamps"): self.handle_speech,
            ("POST", "/v1/speech-to-text"): self.handle_transcription,
            ("GET", f"/v1/text-to-speech/{self.voice}/stream-input"): self.handle_speech_socket,
            ("GET", "/v1/text-to-dialogue/stream-input"): self.handle_dialogue_socket,
            ("GET", "/v1/speech-to-text/realtime"): self.handle_transcription_socket,
        }

    def build_error_body(self, code, message):
        return {"detail": {"type": "invalid_request", "code": code, "status": code, "message": message}}

    async def list_voices(self, request, parsed):
        query = parsed.query
        size, start = int(query.get("page_size", 10)), int(query.get("next_page_token", "+/0=").strip("+/="))
        if size > 100:
            raise VendorError(400, "invalid_page_size")
        matches = [voice for voice in VOICES if query.get("search", "").lower() in (voice["name"] or "").lower()]
        if query.get("voice_type") in ("personal", "non-community"):
            matches = [voice for voice in matches if voice["is_owner"]]
        # Only has_more marks the last page.
        paging = {"has_more": start + size < len(matches), "next_page_token": f"+/{start + size}="}
        return web.json_response({"voices": matches[start : start + size], "total_count": len(matches), **paging})

    async def handle_speech(self, request, parsed):
        if parsed.query.get("output_format") != "pcm_24000":
            raise VendorError(400, "invalid_output_format")
        if "language_code" in parsed.body and parsed.body["model_id"] == "eleven_multilingual_v2":
            raise VendorError(400, "unsupported_language")
        text = parsed.body["text"]
        self.record_text(text)
        pcm = synthesize_pcm(text)
        lines = self.edit_lines([_build_line(text, pcm, start) for start in range(0, len(text), CHARACTERS_PER_LINE)])
        return await self.stream_response(
            request, [f"{json.dumps(line)}\n\n".encode() for line in lines], "application/json"
        )

    async def handle_transcription(self, request, parsed):
        clip = parsed.body["file"].data
        self.clips.append(clip)
        text = TRANSCRIPT if parsed.body.get("tag_audio_events") == "false" else f"(laughter) {TRANSCRIPT}"
        language = {"language_code": "deu", "language_probability": 0.9}
        words = _build_word_entries(build_words(text, 0, get_duration(clip)), parsed.body.get("diarize") == "true")
        return web.json_response({"text": text, "words": words, "audio_duration_secs": get_duration(clip), **language})

    async def handle_speech_socket(self, request, parsed):
        if parsed.query["model_id"].startswith(("eleven_v3", "eleven_v4")):
            raise VendorError(403, "unsupported_model")
        session, text = LiveSession(self, request), ""
        async for event in session.read_messages():
            text += event["text"]
            if (event.get("flush") or not event["text"]) and text.strip():
                await self._speak(session, text, ("charStartTimesMs", "charDurationsMs"))
                text = ""
            if not event["text"]:
                await session.send({"isFinal": True})
                await session.socket.close()
        return session.socket

    async def handle_dialogue_socket(self, request, parsed):
        session, text, voices = LiveSession(self, request), "", []
        async for event in session.read_messages():
            voices = voices or event["voices"]
            text += "".join(entry["text"] for entry in event.get("inputs", []) if entry["voice_id"] in voices)
            if (event.get("flush") or event.get("close_socket")) and text:
                await self._speak(session, text, ("char_start_times_ms", "char_durations_ms"))
                text = ""
            if event.get("close_socket"):
                await session.send({"is_final": True})
                await session.socket.close()
        return session.socket

    async def handle_transcription_socket(self, request, parsed):
        session, query = LiveSession(self, request), parsed.query
        recognizer = MockRecognizer(int(query["audio_format"].removeprefix("pcm_")))
        if "diarize" in query and query["model_id"] != "scribe_v3_live":
            raise VendorError(400, "invalid_request")
        committed_seconds = 0
        async for event in session.read_messages():
            self.live_audio += (pcm := base64.b64decode(event["audio_base_64"]))
            if first_word := recognizer.feed(pcm):
                await session.send({"message_type": "partial_transcript", "text": first_word})
            uncommitted_seconds = recognizer.seconds - committed_seconds
            if event["commit"] and uncommitted_seconds < 0.3:
                await session.send({"message_type": "commit_throttled", "error": "Under 0.3 s of audio."})
            elif event["commit"] or uncommitted_seconds > self.auto_commit_seconds:
                committed_seconds = recognizer.seconds
                await session.send_result(*self._build_commit_events(*recognizer.commit(), query))
        return session.socket

    def _build_commit_events(self, text, words, query):
        yield {"message_type": "committed_transcript", "text": text}
        if self.sends_live_words and query.get("include_timestamps") == "true":
            details = {"text": text, "language_code": "deu", "words": _build_word_entries(words, False)}
            yield {"message_type": "committed_transcript_with_timestamps", **details}
        if query.get("diarize") == "true":
            details = {"text": text, "segment_index": 0, "words": _build_word_entries(words, True)}
            yield {"message_type": "diarized_transcript", **details}

    async def _speak(self, session, text, time_fields):
        """Each message's times count from the start of its own audio."""
        self.record_text(text.strip())
        pcm, events = synthesize_pcm(text.strip()), []
        milliseconds, character_bytes = round(SECONDS_PER_CHARACTER * 1000), len(synthesize_pcm("a"))
        for start in range(0, len(text.strip()), CHARACTERS_PER_LINE):
            end = start + CHARACTERS_PER_LINE
            characters = list(text.lstrip()[start : end + (end == len(text.strip()))])
            times = ([index * milliseconds for index in range(len(characters))], [milliseconds] * len(characters))
            audio = base64.b64encode(pcm[start * character_bytes : end * character_bytes]).decode()
            events.append(
                {"audio": audio, "alignment": {"chars": characters} | dict(zip(time_fields, times, strict=True))}
            )
        await session.send_result(*self.edit_lines(events))


def _build_word_entries(words, diarize):
    entries = []
    for index, (text, start, end) in enumerate(words):
        common = {"end": end, "logprob": math.log(0.9)} | ({"speaker_id": f"speaker_{index}"} if diarize else {})
        entries += [{"text": text, "type": "word", "start": start, **common}]
        entries += [{"text": " ", "type": "spacing", "start": end, **common}]
    return entries[:-1]


def _build_line(text, pcm, start):
    indices = range(start, min(start + CHARACTERS_PER_LINE, len(text)))
    size = len(pcm) // len(text)
    return {
        "audio_base64": base64.b64encode(pcm[indices.start * size : indices.stop * size]).decode(),
        "alignment": {
            "characters": [text[index] for index in indices],
            "character_start_times_seconds": [round(index * SECONDS_PER_CHARACTER, 3) for index in indices],
            "character_end_times_seconds": [round((index + 1) * SECONDS_PER_CHARACTER, 3) for index in indices],
        },
        "normalized_alignment": None,
    }
