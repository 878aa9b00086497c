"""Deepgram's models, speech and transcription."""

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

MODELS = [
    {
        "name": name,
        "canonical_name": f"{family.removesuffix('-tts')}-{name}-en",
        "architecture": family,
        "languages": ["en"],
        "metadata": {
            "accent": accent,
            "sample": f"https://static.example.com/{name}.wav",
            "tags": ["feminine", "clear"],
        },
    }
    for family, name, accent in [
        ("aura-2", "thalia", "American"),
        ("aura", "angus", "Irish"),
        ("flux-tts", "alexis", None),
    ]
]
_MAX_FLUSHES = 20
_STREAM_METADATA = {"request_id": "r-1", "model_uuid": "m", "model_info": {"name": "n", "version": "1", "arch": "a"}}


class DeepgramMock(VendorMock):
    plugin = "deepgram"
    hosts = ("api.deepgram.com",)
    voice = "aura-2-thalia-en"
    max_length = 2000
    credential = ("authorization", f"Token {KEY}")
    invalid_key_code = "INVALID_AUTH"

    def get_endpoints(self):
        return {
            ("GET", "/v1/models"): self.list_models,
            ("GET", "/v2/models"): self.list_models,
            ("POST", "/v1/speak"): self.handle_speech,
            ("POST", "/v2/speak"): self.handle_speech,
            ("POST", "/v1/listen"): self.handle_transcription,
            ("GET", "/v1/speak"): self.handle_speech_socket,
            ("GET", "/v2/speak"): self.handle_speech_socket,
            ("GET", "/v1/listen"): self.handle_nova_socket,
            ("GET", "/v2/listen"): self.handle_flux_socket,
        }

    def build_error_body(self, code, message):
        return {"err_code": code, "err_msg": message, "request_id": "r-1"}

    async def list_models(self, request, parsed):
        models = [model for model in MODELS if (model["architecture"] == "flux-tts") == (parsed.path == "/v2/models")]
        return web.json_response({"stt": [{"name": "general", "canonical_name": "nova-3-general"}], "tts": models})

    async def handle_speech(self, request, parsed):
        query = _validate_speech_query(parsed)
        self.record_text(parsed.body["text"])
        rate = int(query["sample_rate"])
        pcm = synthesize_pcm(parsed.body["text"], rate)
        if query.get("container") != "none":
            return web.Response(body=encode_wav(pcm, rate), content_type="audio/wav")
        return await self.stream_response(request, split_chunks(pcm), f"audio/l16;rate={rate}")

    async def handle_transcription(self, request, parsed):
        self.clips.append(parsed.body)
        metadata = {"request_id": "r-1", "sha256": "0", "created": "2027-01-04T00:00:00Z", "channels": 1}
        metadata |= {"duration": get_duration(parsed.body), "models": [], "model_info": {}}
        words = build_words(TRANSCRIPT, 0, metadata["duration"])
        channel = {"alternatives": [_build_alternative(TRANSCRIPT, words, parsed.query)], "detected_language": "de"}
        return web.json_response({"metadata": metadata, "results": {"channels": [channel]}})

    async def handle_speech_socket(self, request, parsed):
        is_flux, session = parsed.path == "/v2/speak", LiveSession(self, request)
        if "container" in _validate_speech_query(parsed):
            raise VendorError(400, "INVALID_QUERY_PARAMETER")
        text, flush_count = "", 0
        async for event in session.read_messages():
            if event["type"] == "Close":
                await session.socket.close()
            elif event["type"] == "Speak":
                text += event["text"]
            elif "\\{pause" in text or flush_count == _MAX_FLUSHES:
                await session.send({"type": "Error", "code": "DATA-0002", "description": "Pause or too many flushes."})
            else:
                self.record_text(text)
                audio = split_chunks(synthesize_pcm(text))
                if is_flux:
                    await session.send_result({"type": "Flushed", "speech_id": "s"}, *audio, _build_turn_end(text))
                else:
                    await session.send_result(*audio, {"type": "Flushed", "sequence_id": flush_count})
                text, flush_count = "", flush_count + 1
        return session.socket

    async def handle_nova_socket(self, request, parsed):
        session, recognizer = self._start_listening(request, parsed)

        def build_results(text, words, is_final):
            channel = {"alternatives": [_build_alternative(text, words, parsed.query)]}
            span = {"start": 0.0, "duration": recognizer.seconds, "channel_index": [0, 1]}
            return {"type": "Results", "is_final": is_final, "channel": channel, "metadata": _STREAM_METADATA, **span}

        async for message in session.read_messages():
            if isinstance(message, bytes):
                self.live_audio += message
                if (first_word := recognizer.feed(message)) and parsed.query.get("interim_results") == "true":
                    await session.send(build_results(first_word, [], False))
                if recognizer.has_utterance_ended:
                    await session.send_result(build_results(*recognizer.commit(), True), build_results("", [], True))
            elif message["type"] == "CloseStream":
                await session.send(build_results(*recognizer.commit(), True))
                metadata = dict.fromkeys(("transaction_key", "request_id", "sha256", "created"), "0")
                await session.send({"type": "Metadata", "duration": recognizer.seconds, "channels": 1, **metadata})
                await session.socket.close()
        return session.socket

    async def handle_flux_socket(self, request, parsed):
        session, recognizer = self._start_listening(request, parsed)

        def build_turn_info(event, text, words):
            words = [{"word": word, "start": start, "end": end, "confidence": 0.9} for word, start, end in words]
            turn = {"turn_index": 0, "audio_window_start": 0.0, "audio_window_end": recognizer.seconds}
            turn |= {"request_id": "r-1", "sequence_id": 0, "end_of_turn_confidence": 0.5}
            return {"type": "TurnInfo", "event": event, "transcript": text, "words": words, **turn}

        async for message in session.read_messages():
            if isinstance(message, bytes):
                self.live_audio += message
                if first_word := recognizer.feed(message):
                    await session.send(build_turn_info("StartOfTurn", first_word, []))
                if recognizer.has_utterance_ended:
                    await session.send_result(build_turn_info("EndOfTurn", *recognizer.commit()))
            elif message["type"] == "CloseStream":
                await session.send(build_turn_info("Update", *recognizer.commit()))
                await session.socket.close()
            else:
                await session.send({"type": "Error", "sequence_id": 0, "code": "UNPARSABLE", "description": "No."})
        return session.socket

    def _start_listening(self, request, parsed):
        query = parsed.query
        is_wrong_version = query["model"].startswith("flux") != (parsed.path == "/v2/listen")
        if is_wrong_version or query.get("encoding") != "linear16" or "detect_language" in query:
            raise VendorError(400, "INVALID_QUERY_PARAMETER")
        return LiveSession(self, request), MockRecognizer(int(query["sample_rate"]))


def _validate_speech_query(parsed):
    query = parsed.query
    family = {model["canonical_name"]: model["architecture"] for model in MODELS}.get(query["model"])
    if not family or (family == "flux-tts") != (parsed.path == "/v2/speak") or query.get("encoding") != "linear16":
        raise VendorError(400, "INVALID_QUERY_PARAMETER")
    return query


def _build_turn_end(text):
    counts = dict.fromkeys(("audio_duration_ms", "input_character_count", "billable_character_count"), len(text))
    controls = dict.fromkeys(("pronunciations_applied", "breaks_applied", "pronunciation_warnings"), 0)
    return {"type": "SpeechMetadata", "speech_id": "s", "controls_applied": controls, **counts}


def _build_alternative(text, words, query):
    entries = [
        {"word": word.lower().strip(",."), "punctuated_word": word, "start": start, "end": end, "confidence": 0.9}
        | ({"speaker": index} if "diarize_model" in query else {})
        for index, (word, start, end) in enumerate(words)
    ]
    languages = {"languages": ["de"]} if query.get("language") == "multi" else {}
    return {"transcript": text, "confidence": 0.9, "words": entries, **languages}
