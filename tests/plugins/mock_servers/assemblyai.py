"""AssemblyAI's upload, polled transcripts, live transcription and speech."""

from aiohttp import web

from tests.plugins.mock_servers.base import (
    KEY,
    TRANSCRIPT,
    VendorError,
    VendorMock,
    get_duration,
    split_chunks,
    synthesize_pcm,
)
from tests.plugins.mock_servers.live import LiveSession, MockRecognizer, build_words

_MAX_TRANSCRIPTS = 16


class AssemblyAIMock(VendorMock):
    plugin = "assemblyai"
    hosts = ("api.assemblyai.com", "streaming.assemblyai.com", "tts.us.assemblyai.com")
    voice = "aai-jane"
    max_length = 5000
    credential = ("authorization", KEY)
    pending_poll_count = 0
    """The number of polls that find a transcript still in progress."""
    transcript_error = None
    close_frame = None
    """If set, the code and reason with which the socket closes after its first message."""

    def __init__(self):
        super().__init__()
        self._jobs = []
        self.initial_messages = [{"type": "Begin", "id": "s-1", "expires_at": 1800000000}]

    def get_endpoints(self):
        return {
            ("POST", "/v1/speech"): self.handle_speech,
            ("POST", "/v2/upload"): self.handle_upload,
            ("POST", "/v2/transcript"): self.create_transcript,
            **{("GET", f"/v2/transcript/job-{index}"): self.get_transcript for index in range(_MAX_TRANSCRIPTS)},
            ("GET", "/v3/ws"): self.handle_socket,
        }

    def build_error_body(self, code, message):
        return {"error": message}

    async def handle_speech(self, request, parsed):
        self.record_text(text := parsed.body["text"])
        pcm = synthesize_pcm(text, parsed.body["sample_rate"])
        return await self.stream_response(request, split_chunks(pcm), "application/octet-stream")

    async def handle_upload(self, request, parsed):
        self.clips.append(parsed.body)
        return web.json_response({"upload_url": f"https://cdn.assemblyai.com/upload/{self.clips.index(parsed.body)}"})

    async def create_transcript(self, request, parsed):
        job = parsed.body
        if {"prompt", "keyterms_prompt"} <= job.keys() or ("language_code" in job) == ("language_detection" in job):
            raise VendorError(400, "conflicting_parameters")
        self._jobs.append({"id": f"job-{len(self._jobs)}", "status": "queued", **job})
        return web.json_response(self._jobs[-1])

    async def get_transcript(self, request, parsed):
        job = self._jobs[int(parsed.path.rpartition("-")[2])]
        if self.pending_poll_count:
            self.pending_poll_count -= 1
            return web.json_response(job | {"status": "processing", "text": None})
        if self.transcript_error:
            return web.json_response(job | {"status": "error", "error": self.transcript_error})
        seconds = get_duration(self.clips[int(job["audio_url"].rpartition("/")[2])])
        words = _convert_words(build_words(TRANSCRIPT, 0, seconds), job.get("speaker_labels"))
        result = {"text": TRANSCRIPT, "words": words, "audio_duration": round(seconds), "language_code": "de"}
        return web.json_response(job | result | {"status": "completed"})

    async def handle_socket(self, request, parsed):
        session, rate = LiveSession(self, request), int(parsed.query["sample_rate"])
        recognizer = MockRecognizer(rate)

        def build_turn(text, words, *, end_of_turn=True, turn_is_formatted=True):
            words = [word | {"word_is_final": True} for word in _convert_words(words, "speaker_labels" in parsed.query)]
            turn = {"turn_order": recognizer.utterance_count, "end_of_turn_confidence": 0.5, "language_code": "de"}
            flags = {"end_of_turn": end_of_turn, "turn_is_formatted": turn_is_formatted}
            return {"type": "Turn", "transcript": text, "words": words, **turn, **flags}

        async def end_turn():
            text, words = recognizer.commit()
            if parsed.query["speech_model"].startswith("universal-streaming"):
                await session.send(build_turn(text.lower().strip("."), words, turn_is_formatted=False))
            await session.send_result(build_turn(text, words))

        async for message in session.read_messages():
            if self.close_frame:
                await session.socket.close(code=self.close_frame[0], message=self.close_frame[1])
            elif isinstance(message, bytes):
                # A message may be one sample short of 50 ms, for a rate that is not a multiple of 20.
                if not rate // 20 <= len(message) // 2 <= rate:
                    await session.socket.close(code=3007, message=b"Input duration violation")
                self.live_audio += message
                if first_word := recognizer.feed(message):
                    await session.send(build_turn(first_word, [], end_of_turn=False))
                if recognizer.has_utterance_ended:
                    await end_turn()
            elif message["type"] == "Terminate":
                await end_turn()
                await session.send({"type": "Termination", "audio_duration_seconds": round(recognizer.seconds)})
                await session.socket.close()
        return session.socket


def _convert_words(words, has_speakers):
    return [
        {"text": text, "start": round(start * 1000), "end": round(end * 1000), "confidence": 0.9}
        | {"speaker": "AB"[index % 2] if has_speakers else None}
        for index, (text, start, end) in enumerate(words)
    ]
