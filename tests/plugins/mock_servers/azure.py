"""Azure Speech's voice list, SSML speech and text stream, and short-audio and fast transcription."""

import io
import json
import re
import wave
from xml.etree import ElementTree

from aiohttp import web

from tests.plugins.mock_servers.base import (
    KEY,
    SECONDS_PER_CHARACTER,
    TRANSCRIPT,
    VendorError,
    VendorMock,
    get_duration,
    split_chunks,
    synthesize_pcm,
)
from tests.plugins.mock_servers.live import LiveSession, build_words

SHORT_AUDIO = "/speech/recognition/conversation/cognitiveservices/v1"
FAST = "/speechtotext/transcriptions:transcribe"
VOICES = [
    {
        "ShortName": "en-US-JennyNeural",
        "DisplayName": "Jenny",
        "Locale": "en-US",
        "Gender": "Female",
        "StyleList": ["cheerful"],
    },
    *({"ShortName": f"de-DE-V{number}Neural", "DisplayName": f"V{number}", "Locale": "de-DE"} for number in range(450)),
]


class AzureMock(VendorMock):
    plugin = "azure"
    hosts = tuple(f"westeurope.{service}.microsoft.com" for service in ("tts.speech", "stt.speech", "api.cognitive"))
    voice = "en-US-JennyNeural"
    # Ten minutes of Chinese.
    max_length = 2700
    credential = ("ocp-apim-subscription-key", KEY)

    def __init__(self):
        super().__init__()
        self.recognition_status = "Success"

    def get_settings(self, origin):
        return {"apiKey": KEY, "region": "westeurope"}

    def get_endpoints(self):
        return {
            ("GET", "/cognitiveservices/voices/list"): self.list_voices,
            ("POST", "/cognitiveservices/v1"): self.handle_speech,
            ("GET", "/cognitiveservices/websocket/v2"): self.handle_text_stream,
            ("POST", SHORT_AUDIO): self.handle_short_audio,
            ("POST", FAST): self.handle_fast_transcription,
        }

    def build_error_body(self, code, message):
        return {"error": {"code": code, "message": message}}

    def parse_message(self, text):
        head, _, body = text.partition("\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.split("\r\n"))
        return headers | {"body": json.loads(body) if headers["Content-Type"] == "application/json" else body}

    async def list_voices(self, request, parsed):
        return web.json_response(VOICES)

    async def handle_speech(self, request, parsed):
        raw = parsed.headers.get("x-microsoft-outputformat") == "raw-24khz-16bit-mono-pcm"
        if not raw or request.content_type != "application/ssml+xml" or "User-Agent" not in request.headers:
            raise VendorError(400, "bad_headers")
        try:
            (voice,) = ElementTree.fromstring(parsed.body)
        except (ElementTree.ParseError, ValueError) as error:
            raise VendorError(400, "bad_ssml") from error
        if voice.get("name") not in [listed["ShortName"] for listed in VOICES]:
            raise VendorError(400, "unsupported_voice")
        text = "".join(voice.itertext())
        self.record_text(text)
        return await self.stream_response(request, split_chunks(synthesize_pcm(text)), "audio/basic")

    async def handle_text_stream(self, request, parsed):
        session, character_count = LiveSession(self, request), 0
        async for event in session.read_messages():
            if not re.fullmatch("[0-9a-f]{32}", event["X-RequestId"]):
                await session.socket.close(code=1007, message=b"Invalid request id")
            elif event["Path"] == "synthesis.context":
                if event["body"]["synthesis"]["input"]["voiceName"] != self.voice:
                    await session.socket.close(code=1007, message=b"Unsupported voice")
                await session.send("Path:turn.start\r\n\r\n{}")
            elif event["Path"] == "text.piece":
                self.record_text(text := event["body"].strip())
                headers = b"X-StreamId:1\r\nPath:audio\r\n"
                audio = [len(headers).to_bytes(2) + headers + chunk for chunk in split_chunks(synthesize_pcm(text))]
                await session.send_result(_build_word_boundaries(text, character_count), *audio)
                character_count += len(text)
            elif event["Path"] == "text.end":
                await session.send("Path:turn.end\r\n\r\n{}")
        return session.socket

    async def handle_short_audio(self, request, parsed):
        with wave.open(io.BytesIO(parsed.body)) as clip:
            is_valid_format = (clip.getframerate(), clip.getnchannels(), clip.getsampwidth()) == (16000, 1, 2)
        seconds = get_duration(parsed.body)
        if not is_valid_format or seconds > 60 or "-" not in parsed.query.get("language", ""):
            raise VendorError(400, "bad_request")
        self.clips.append(parsed.body)
        # The words fill the middle of the clip.
        response = {
            "RecognitionStatus": self.recognition_status,
            "Offset": int(seconds * 2e6),
            "Duration": int(seconds * 6e6),
        }
        return web.json_response(
            response | ({"DisplayText": TRANSCRIPT} if self.recognition_status == "Success" else {})
        )

    async def handle_fast_transcription(self, request, parsed):
        parsed.body["definition"] = json.loads(parsed.body["definition"])
        clip = parsed.body["audio"].data
        self.clips.append(clip)
        milliseconds = round(get_duration(clip) * 1000)
        phrases = []
        for index, (text, start, end) in enumerate(build_words(TRANSCRIPT, 0, milliseconds)):
            word = {"text": text, "offsetMilliseconds": int(start), "durationMilliseconds": int(end - start)}
            speaker = {"speaker": index + 1} if parsed.body["definition"].get("diarization") else {}
            phrases.append({**word, **speaker, "words": [word], "locale": "de-DE", "confidence": 0.9})
        return web.json_response(
            {"durationMilliseconds": milliseconds, "combinedPhrases": [{"text": TRANSCRIPT}], "phrases": phrases}
        )


def _build_word_boundaries(text, character_offset):
    ticks = round(SECONDS_PER_CHARACTER * 1e7)
    boundaries = [
        {
            "Offset": (character_offset + word.start()) * ticks,
            "Duration": len(word[0]) * ticks,
            "text": {"Text": word[0]},
        }
        for word in re.finditer(r"\w+", text)
    ]
    metadata = {"Metadata": [{"Type": "WordBoundary", "Data": boundary} for boundary in boundaries]}
    return f"X-RequestId:1\r\nPath:audio.metadata\r\n\r\n{json.dumps(metadata)}"
