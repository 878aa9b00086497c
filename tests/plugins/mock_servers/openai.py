"""OpenAI's audio endpoints and Realtime WebSocket, and OpenAI-compatible servers."""

import base64
import json
import math

from aiohttp import web

from tests.plugins.mock_servers.base import (
    KEY,
    TRANSCRIPT,
    VendorError,
    VendorMock,
    encode_wav,
    get_duration,
    split_chunks,
    synthesize_pcm,
)
from tests.plugins.mock_servers.live import LiveSession, MockRecognizer, build_words

EXTENSIONS = ("flac", "mp3", "mp4", "mpeg", "mpga", "m4a", "ogg", "wav", "webm")
REALTIME_VOICES = ("alloy", "ash", "ballad", "coral", "echo", "sage", "shimmer", "verse", "marin", "cedar")
_PART = {"response_id": "resp_1", "item_id": "item_1", "output_index": 0, "content_index": 0}


class OpenAIAudioMock(VendorMock):
    plugin = "openai-voice"
    hosts = ("api.openai.com",)
    voice = "alloy"
    max_length = 4096
    rate = 24000

    def get_endpoints(self):
        return {
            ("POST", "/v1/audio/speech"): self.handle_speech,
            ("POST", "/v1/audio/transcriptions"): self.handle_transcription,
        }

    def build_error_body(self, code, message):
        return {"error": {"message": message, "type": "invalid_request_error", "param": None, "code": code}}

    async def handle_speech(self, request, parsed):
        text, audio_format = parsed.body["input"], parsed.body["response_format"]
        self.record_text(text)
        rate = parsed.body.get("sample_rate", self.rate)
        audio = {"pcm": synthesize_pcm(text, rate), "wav": encode_wav(synthesize_pcm(text, rate), rate)}[audio_format]
        return await self.stream_response(request, split_chunks(audio), f"audio/{audio_format}")

    async def handle_transcription(self, request, parsed):
        form = parsed.body
        model, file, verbose = form["model"], form["file"], form.get("response_format") == "verbose_json"
        if file.name.rpartition(".")[2] not in EXTENSIONS or (verbose and model.startswith("gpt-")):
            raise VendorError(400, "unsupported_value")
        if ("language" if model == "gpt-transcribe" else "languages[]") in form:
            raise VendorError(400, "unsupported_parameter")
        self.clips.append(file.data)
        seconds = get_duration(file.data)
        response = {"text": TRANSCRIPT, "usage": {"type": "duration", "seconds": math.ceil(seconds)}}
        if model.startswith("gpt-4o"):
            response["usage"] = {"type": "tokens", "input_tokens": 14, "output_tokens": 5, "total_tokens": 19}
        words = build_words(TRANSCRIPT, 0, seconds)
        if model == "gpt-transcribe":
            response["languages"] = [{"code": "de"}]
        if verbose:
            response |= {"language": "german", "duration": seconds}
        if verbose and form.get("timestamp_granularities[]") == "word":
            response["words"] = [{"word": word.strip(",."), "start": start, "end": end} for word, start, end in words]
        if form.get("response_format") == "diarized_json" and "diarize" in model:
            segments = [
                {
                    "type": "transcript.text.segment",
                    "id": "s",
                    "speaker": label,
                    "text": text,
                    "start": start,
                    "end": end,
                }
                for label, (text, start, end) in zip("AB", words, strict=True)
            ]
            response |= {"task": "transcribe", "duration": seconds, "segments": segments}
        return web.json_response(response)


class OpenAICompatibleMock(OpenAIAudioMock):
    plugin = "openai-compatible"
    hosts = ()
    voice = "af_bella"

    def __init__(self):
        super().__init__()
        self.voice_list = {
            "voices": [
                {"id": "af_bella", "name": "Bella", "language": "en-US", "gender": "female"},
                {"id": "am_adam", "name": "Adam"},
            ]
        }

    def get_settings(self, origin):
        return {"apiKey": KEY, "baseUrl": f"{origin}/v1"}

    def get_endpoints(self):
        return super().get_endpoints() | {("GET", "/v1/audio/voices"): self.list_voices}

    async def list_voices(self, request, parsed):
        return web.json_response(self.voice_list)


class OpenAIRealtimeMock(OpenAIAudioMock):
    plugin = "openai"

    def __init__(self):
        super().__init__()
        self.swaps_results = False
        """Whether each second transcript is completed before the first."""
        self.transform_text = lambda text: text
        self.commentary = None
        """If set, the text of an item that precedes the answer."""
        self.final_status = {"status": "completed"}
        self.handshake_error = None
        """An (error event, close reason) pair to send immediately after the handshake."""

    def get_endpoints(self):
        return super().get_endpoints() | {("GET", "/v1/realtime"): self.handle_realtime}

    async def handle_realtime(self, request, parsed):
        if parsed.query == {"intent": "transcription"} and not self.handshake_error:
            return await self._transcribe_live(LiveSession(self, request))
        socket = web.WebSocketResponse()
        await socket.prepare(request)

        async def send_event(event):
            await socket.send_json({"event_id": "event_1", **event})

        if self.handshake_error:
            error, reason = self.handshake_error
            if error:
                await send_event({"type": "error", "error": {"message": "No.", **error}})
            await socket.close(code=3000, message=reason.encode())
            return socket
        await send_event({"type": "session.created", "session": {"type": "realtime", "model": parsed.query["model"]}})
        async for message in socket:
            event = message.json()
            self.events.append(event)
            if event["type"] == "session.update":
                await send_event(_build_session_event(event["session"]))
            elif not await self._respond(request, event["response"], send_event):
                break
        return socket

    async def _transcribe_live(self, session):
        recognizer, item_number, delayed_events = MockRecognizer(24000), 0, []

        def build_event(name, **fields):
            item = {"event_id": "event_1", "item_id": f"item_{item_number}", "content_index": 0}
            return {"type": f"conversation.item.input_audio_transcription.{name}", **item, **fields}

        async for event in session.read_messages():
            if event["type"] == "session.update":
                audio_input = event["session"]["audio"]["input"]
                is_valid = audio_input["format"]["rate"] == 24000 and audio_input["turn_detection"] is None
                if not is_valid or "language" in audio_input["transcription"]:
                    await session.send({"type": "error", "error": {"type": "invalid_request_error", "message": "No."}})
            elif event["type"] == "input_audio_buffer.append":
                self.live_audio += (pcm := base64.b64decode(event["audio"]))
                if first_word := recognizer.feed(pcm):
                    await session.send(build_event("delta", delta=first_word))
            else:
                committed = {"type": "input_audio_buffer.committed", "event_id": "e", "item_id": f"item_{item_number}"}
                await session.send(committed)
                result = {"transcript": recognizer.commit()[0], "languages": [{"code": "de"}]}
                delayed_events.insert(0, build_event("completed", usage={"type": "duration", "seconds": 1}, **result))
                item_number += 1
                if not self.swaps_results or len(delayed_events) == 2:
                    await session.send_result(*delayed_events)
                    delayed_events.clear()
        return session.socket

    async def _respond(self, request, response, send_event):
        text = json.loads(response["input"][0]["content"][0]["text"])["read_aloud"]
        self.record_text(text)
        transcript = self.transform_text(text)
        audio = [
            {"type": "response.output_audio.delta", "delta": base64.b64encode(chunk).decode(), **_PART}
            for chunk in split_chunks(synthesize_pcm(transcript))
        ]
        # The transcript precedes the audio, in deltas that split words.
        deltas = [transcript[start : start + 7] for start in range(0, len(transcript), 7)]
        transcript_events = [
            {"type": "response.output_audio_transcript.delta", "delta": delta, **_PART} for delta in deltas
        ]
        final_events = [
            {"type": "response.output_audio.done", **_PART},
            {"type": "response.output_audio_transcript.done", "transcript": transcript, **_PART},
            {"type": "response.done", "response": {"id": "resp_1", **self.final_status}},
        ]
        await send_event({"type": "response.created", "response": {"id": "resp_1", "status": "in_progress"}})
        for event in _build_commentary_events(self.commentary) if self.commentary else ():
            await send_event(event)
        return await self.send_paced(request, [*audio[:1], *transcript_events, *audio[1:], *final_events], send_event)


def _build_commentary_events(text):
    item = {"id": "item_0", "type": "message", "role": "assistant", "content": [], "phase": "commentary"}
    part = _PART | {"item_id": item["id"]}
    return [
        {"type": "response.output_item.added", "item": item, "response_id": "resp_1", "output_index": 0},
        {"type": "response.output_audio_transcript.delta", "delta": text, **part},
        {"type": "response.output_audio.delta", "delta": base64.b64encode(synthesize_pcm(text)).decode(), **part},
        {"type": "response.output_audio_transcript.done", "transcript": text, **part},
        {"type": "response.output_item.added", "item": item | {"id": "item_1", "phase": "final_answer"}},
    ]


def _build_session_event(session):
    voice = session["audio"]["output"]["voice"]
    if isinstance(voice, dict) or voice in REALTIME_VOICES:
        return {"type": "session.updated", "session": {"type": "realtime"}}
    error = {"type": "invalid_request_error", "code": "invalid_value", "message": f"Invalid voice: {voice}"}
    return {"type": "error", "error": error}
