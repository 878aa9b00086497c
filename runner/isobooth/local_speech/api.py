"""The subset of OpenAI's audio API that the local server implements. Any key, model and voice is accepted."""

import asyncio
import json
from typing import Literal

from aiohttp import web
from pydantic import BaseModel, Field, ValidationError

from isobooth.audio.formats import InvalidAudioError
from isobooth.audio.wav import SAMPLE_BYTES, build_wav_header
from isobooth.local_speech.recognition import RATE, Recogniser, decode_clip
from isobooth.local_speech.synthesis import VOICE, Synthesiser
from isobooth_bridge.limits import MIB

MAX_UPLOAD_BYTES = 33 * MIB
_MODELS = {"piper": "text-to-speech", "pocketsphinx": "automatic-speech-recognition"}


class _SynthesisRequest(BaseModel):
    input: str = Field(min_length=1, max_length=4096)
    response_format: Literal["pcm", "wav"] = "wav"
    speed: float = Field(default=1.0, ge=0.25, le=4.0)


class SpeechApi:
    """HTTP handlers backed by `synthesiser` and `recogniser`. An invalid request gets status 400."""

    def __init__(self, synthesiser: Synthesiser, recogniser: Recogniser) -> None:
        self._synthesiser = synthesiser
        self._recogniser = recogniser

    def create_application(self) -> web.Application:
        """Returns an aiohttp application with the speech, transcription, voice and model routes."""
        application = web.Application(client_max_size=MAX_UPLOAD_BYTES)
        application.router.add_post("/v1/audio/speech", self._speak)
        application.router.add_post("/v1/audio/transcriptions", self._transcribe)
        application.router.add_get("/v1/audio/voices", self._list_voices)
        application.router.add_get("/v1/models", self._list_models)
        return application

    async def _speak(self, request: web.Request) -> web.StreamResponse:
        try:
            speech_request = _SynthesisRequest.model_validate_json(await request.read())
        except ValidationError as error:
            first_error = error.errors()[0]
            raise _create_bad_request(".".join(map(str, first_error["loc"])) or "body", first_error["msg"]) from error
        response = web.StreamResponse(headers={"Content-Type": f"audio/{speech_request.response_format}"})
        chunks = self._synthesiser.synthesise_sentences(speech_request.input, speech_request.speed)
        try:
            await response.prepare(request)
            if speech_request.response_format == "wav":
                await response.write(build_wav_header(None))
            while pcm := await asyncio.to_thread(next, chunks, b""):
                await response.write(pcm)
        except ConnectionError:
            pass  # The client disconnected.
        return response

    async def _transcribe(self, request: web.Request) -> web.Response:
        try:
            form = await request.post()
        except ValueError as error:
            raise _create_bad_request("body", "must be multipart/form-data") from error
        upload, response_format = form.get("file"), form.get("response_format", "json")
        if not isinstance(upload, web.FileField):
            raise _create_bad_request("file", "must be a file in a multipart/form-data body")
        if response_format not in ("json", "verbose_json", "text"):
            raise _create_bad_request(
                "response_format", f"must be json, verbose_json or text, not {response_format!r:.100}"
            )
        try:
            pcm = await asyncio.to_thread(lambda: decode_clip(upload.file.read()))
        except InvalidAudioError as error:
            raise _create_bad_request("file", str(error)) from error
        text = await asyncio.to_thread(self._recogniser.transcribe, pcm)
        if response_format == "text":
            return web.Response(text=f"{text}\n")
        seconds = len(pcm) / SAMPLE_BYTES / RATE
        body = {"text": text, "usage": {"type": "duration", "seconds": seconds}}
        if response_format == "verbose_json":
            return web.json_response({**body, "task": "transcribe", "language": "english", "duration": seconds})
        return web.json_response(body)

    async def _list_voices(self, request: web.Request) -> web.Response:
        return web.json_response({"voices": [{"id": VOICE, "name": "LJ Speech"}]})

    async def _list_models(self, request: web.Request) -> web.Response:
        shared_fields = {"object": "model", "created": 0, "owned_by": "isobooth"}
        models = [{"id": name, "task": task, **shared_fields} for name, task in _MODELS.items()]
        return web.json_response({"object": "list", "data": models})


def _create_bad_request(field: str, message: str) -> web.HTTPBadRequest:
    error = {"message": f"{field}: {message}", "type": "invalid_request_error", "param": field, "code": None}
    return web.HTTPBadRequest(text=json.dumps({"error": error}), content_type="application/json")
