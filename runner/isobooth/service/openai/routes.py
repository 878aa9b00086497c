"""The OpenAI-compatible routes."""

import asyncio

from fastapi import APIRouter, Request, Response, WebSocket

from isobooth.registry import Account, NotFound
from isobooth.registry.records import AliasInfo, ModelInfo
from isobooth.service.disconnect import run_until_disconnect
from isobooth.service.encoding import MEDIA_TYPES
from isobooth.service.openai.realtime import RealtimeTranscriber
from isobooth.service.openai.schemas import (
    ModelVoicePage,
    OpenAIModel,
    OpenAIModelList,
    OpenAISpeechRequest,
    OpenAITranscriptionForm,
    SpeechModelList,
)
from isobooth.service.openai.speech_response import StreamingSpeechResponse, build_call_headers
from isobooth.service.openai.transcripts import render_transcript
from isobooth.service.serialization import build_result_response
from isobooth.service.state import PACED, CallerAccount, get_caller, get_service, run_cpu_job
from isobooth.service.uploads import build_request_body_schema, transcribe_upload
from isobooth.service.websocket_session import WebSocketSession

router = APIRouter(prefix="/v1", tags=["OpenAI-compatible"])


@router.post(
    "/audio/speech",
    response_class=Response,
    responses={200: {"content": {media_type: {} for media_type in (*MEDIA_TYPES.values(), "text/event-stream")}}},
)
async def stream_speech(body: OpenAISpeechRequest, request: Request) -> Response:
    """Streams audio as the vendor sends it. A later failure closes the connection without the terminating chunk."""
    speech = await get_service(request).calls.create_audio_stream(body.model, body.to_request(), get_caller(request))
    return StreamingSpeechResponse(request, speech, body)


@router.post(
    "/audio/transcriptions",
    response_class=Response,
    responses={200: {"content": {"application/json": {}, "text/plain": {}, "text/vtt": {}, "text/event-stream": {}}}},
    openapi_extra=build_request_body_schema(OpenAITranscriptionForm, "multipart/form-data"),
)
async def create_transcription(request: Request) -> Response:
    form, transcript = await transcribe_upload(request, OpenAITranscriptionForm)
    content, content_type = await run_cpu_job(request, render_transcript, transcript, form)
    return Response(content, headers=build_call_headers(form, transcript.receipt), media_type=content_type)


@router.websocket("/realtime")
async def serve_realtime_socket(websocket: WebSocket) -> None:
    transcriber = RealtimeTranscriber(websocket.query_params)
    await WebSocketSession(websocket).serve(transcriber.run)


@router.get("/audio/voices", response_model=ModelVoicePage)
async def list_model_voices(
    request: Request,
    account: CallerAccount,
    model: str | None = None,
    search: str | None = None,
    cursor: str | None = None,
) -> Response:
    """Lists one page of the voices of `model`, which defaults to the first of `/v1/audio/models`."""
    service, caller = get_service(request), get_caller(request)
    if not model:
        async with service.pacer.pace_request(caller.account_id):
            models = (await asyncio.to_thread(list_speech_models, account)).models
        if not models:
            raise NotFound("the account has no text-to-speech model: see `isobooth model add`")
        model = models[0].id
    call = service.calls.list_model_voices(model, search=search, cursor=cursor, account=caller)
    page = await run_until_disconnect(call, request.receive)
    return await build_result_response(request, ModelVoicePage, vars(page) | {"model": model})


@router.get("/audio/models", dependencies=[PACED])
def list_speech_models(account: CallerAccount) -> SpeechModelList:
    """Lists the text-to-speech aliases and models."""
    return SpeechModelList(models=[model for model in _list_all_models(account) if model.type == "tts"])


@router.get("/models", dependencies=[PACED])
def list_models(account: CallerAccount) -> OpenAIModelList:
    return OpenAIModelList(data=_list_all_models(account))


@router.get("/models/{model_id:path}", dependencies=[PACED])
def get_model(model_id: str, account: CallerAccount) -> OpenAIModel:
    return _to_openai_model(account.models.resolve(model_id))


def _list_all_models(account: Account) -> list[OpenAIModel]:
    return [*map(_to_openai_model, account.aliases.all()), *map(_to_openai_model, account.models.all())]


def _to_openai_model(model: ModelInfo | AliasInfo) -> OpenAIModel:
    owner = model.provider if isinstance(model, ModelInfo) else "alias"
    return OpenAIModel(id=model.id, created=int(model.created_at.timestamp()), owned_by=owner, type=model.type)
