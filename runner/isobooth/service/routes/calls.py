"""Non-streaming calls: voices, speech with words and cues, and transcripts. Each response includes the receipt."""

import asyncio
from collections.abc import AsyncIterator

import pybase64
from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from isobooth.audio.wav import build_wav_header
from isobooth.service.context import get_context
from isobooth.service.disconnect import run_until_disconnect
from isobooth.service.schemas import (
    SpeechMetadata,
    SpeechRequestBody,
    SpeechResponse,
    TranscriptionForm,
    TranscriptResponse,
    VoicePageResponse,
)
from isobooth.service.serialization import build_result_response, serialize_result
from isobooth.service.state import get_caller, get_service, run_cpu_job
from isobooth.service.uploads import build_request_body_schema, transcribe_upload
from isobooth_bridge.limits import KIB

router = APIRouter(prefix="/api", tags=["Calls"])

# A multiple of 3, so that each slice encodes without padding.
_BASE64_SLICE_BYTES = 384 * KIB


@router.get("/providers/{provider}/voices", response_model=VoicePageResponse)
async def list_voices(
    request: Request,
    provider: str,
    search: str | None = None,
    cursor: str | None = None,
    mine: bool = False,
    model: str | None = None,
) -> Response:
    """Lists one page of voices. `model` is the name of a text-to-speech model of `provider`, such as `tts-1`."""
    call = get_service(request).calls.voices(
        provider, search=search, cursor=cursor, mine=mine, model=model, account=get_caller(request)
    )
    return await build_result_response(request, VoicePageResponse, await run_until_disconnect(call, request.receive))


@router.get("/voices", response_model=VoicePageResponse)
async def list_model_voices(
    request: Request, model: str, search: str | None = None, cursor: str | None = None, mine: bool = False
) -> Response:
    """Lists one page of the voices of `model`: an alias, PROVIDER/MODEL, or a bare model name."""
    call = get_service(request).calls.list_model_voices(
        model, search=search, cursor=cursor, mine=mine, account=get_caller(request)
    )
    return await build_result_response(request, VoicePageResponse, await run_until_disconnect(call, request.receive))


@router.post("/speech", response_model=SpeechResponse)
async def create_speech(body: SpeechRequestBody, request: Request) -> Response:
    call = get_service(request).calls.speak(
        body.model, body.input, voice=body.voice, account=get_caller(request), **body.to_options()
    )
    speech = await run_until_disconnect(call, request.receive)
    # The call's own reservation has ended, and the audio stays in memory until the client has read it.
    get_context(request.scope).reservation.reserve("memory", len(speech.pcm))
    metadata = await run_until_disconnect(
        run_cpu_job(request, serialize_result, SpeechMetadata, speech), request.receive
    )
    return StreamingResponse(_generate_speech_json(metadata, speech.pcm), media_type="application/json")


async def _generate_speech_json(metadata: bytes, pcm: bytes) -> AsyncIterator[bytes]:
    """Yields `metadata` with the WAV file of `pcm` added as `audio_base64`, without a second copy of the audio."""
    header = build_wav_header(len(pcm))
    first_end = _BASE64_SLICE_BYTES - len(header)
    yield metadata[:-1] + b', "audio_base64": "' + pybase64.b64encode(header + pcm[:first_end])
    for start in range(first_end, len(pcm), _BASE64_SLICE_BYTES):
        # A send suspends only when the socket is full.
        await asyncio.sleep(0)
        yield pybase64.b64encode(pcm[start : start + _BASE64_SLICE_BYTES])
    yield b'"}'


@router.post(
    "/transcriptions",
    response_model=TranscriptResponse,
    openapi_extra=build_request_body_schema(TranscriptionForm, "multipart/form-data"),
)
async def create_transcript(request: Request) -> Response:
    _, transcript = await transcribe_upload(request, TranscriptionForm)
    return await build_result_response(request, TranscriptResponse, transcript)
