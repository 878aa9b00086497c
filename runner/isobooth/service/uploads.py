"""Transcribes the multipart form of a request, with a large recording spooled to disk."""

import asyncio
import errno
import math
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack
from typing import Any, Protocol

from fastapi import Request
from pydantic import BaseModel
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from isobooth import Transcript
from isobooth.errors import InvalidRequest
from isobooth.models import TranscribeOptions
from isobooth.service.bodies import create_too_large_error
from isobooth.service.context import get_context
from isobooth.service.disconnect import run_until_disconnect
from isobooth.service.errors import validate_input
from isobooth.service.state import get_caller, get_service
from isobooth_bridge.errors import OverloadError
from isobooth_bridge.limits import KIB, MIB

# OpenAI's `known_speaker_references` are up to four data URLs of 10 s each.
MAX_FIELD_BYTES = 12 * MIB
_MAX_FIELD_COUNT = 1100
_MAX_MEMORY_FILE_BYTES = MIB
_SLICE_BYTES = 256 * KIB
# The parser runs Python for each occurrence of the boundary, and for each byte of a part's headers.
_DENSE_SLICE_BYTES = 2 * KIB


class _TranscriptionFields(Protocol):
    model: str

    def to_options(self) -> TranscribeOptions: ...


class _FormParser(MultiPartParser):
    """Parses the body of `request` in slices. Disk space is charged to the account until `stack` is closed."""

    spool_max_size = _MAX_MEMORY_FILE_BYTES

    def __init__(self, request: Request, stack: AsyncExitStack) -> None:
        slices = self._generate_slices(request)
        super().__init__(request.headers, slices, max_files=1, max_fields=_MAX_FIELD_COUNT, max_part_size=4 * MIB)
        self._service, self._context, self._stack = get_service(request), get_context(request.scope), stack
        self._max_file_bytes = self._service.options.recording_bytes
        self._file_bytes = self._field_bytes = self._reserved_disk_bytes = 0
        self._is_in_file = False
        # Reserved before the body is read, so that an upload of known length is not rejected halfway.
        expected_bytes = int(request.headers.get("content-length", _MAX_MEMORY_FILE_BYTES))
        self._context.reservation.reserve("memory", 2 * min(expected_bytes, _MAX_MEMORY_FILE_BYTES))
        self._reserve_disk(expected_bytes)

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        self._is_in_file = self._current_part.file is not None
        if self._is_in_file:
            self._file_bytes += end - start
            if self._file_bytes > self._max_file_bytes:
                raise create_too_large_error("recording", self._max_file_bytes)
            self._reserve_disk(self._file_bytes)
        else:
            self._field_bytes += end - start
            if self._field_bytes > MAX_FIELD_BYTES:
                raise create_too_large_error("the total of the form's fields", MAX_FIELD_BYTES)
            self._context.reservation.reserve("memory", 2 * (end - start))
        super().on_part_data(data, start, end)

    def _reserve_disk(self, file_bytes: int) -> None:
        total_bytes = min(math.ceil(file_bytes / MIB) * MIB, self._max_file_bytes)
        if total_bytes > max(_MAX_MEMORY_FILE_BYTES, self._reserved_disk_bytes):
            if not self._reserved_disk_bytes:
                self._context.reservation.reserve("descriptors", 1)
            extra_bytes = total_bytes - self._reserved_disk_bytes
            self._stack.enter_context(self._service.spool.reserve(self._context.caller.account_id, extra_bytes))
            self._reserved_disk_bytes = total_bytes

    async def _generate_slices(self, request: Request) -> AsyncGenerator[bytes]:
        async for chunk in request.stream():
            offset = 0
            while offset < len(chunk):
                end = offset + (_SLICE_BYTES if self._is_in_file else 0)
                # Every boundary starts with these bytes.
                delimiter_index = chunk.find(b"\r\n--", offset, end)
                end = (end if delimiter_index < 0 else delimiter_index) + _DENSE_SLICE_BYTES
                yield chunk[offset:end]
                offset = end
                await asyncio.sleep(0)


def build_request_body_schema(model: type[BaseModel], media_type: str) -> dict[str, Any]:
    """Returns the `openapi_extra` for a route that parses its own `media_type` body as `model`."""
    schema = model.model_json_schema()
    if media_type == "multipart/form-data":
        schema["properties"] = {"file": {"type": "string", "format": "binary"}} | schema["properties"]
        schema["required"].append("file")
    return {"requestBody": {"required": True, "content": {media_type: {"schema": schema}}}}


async def transcribe_upload[Form: _TranscriptionFields](
    request: Request, schema: type[Form]
) -> tuple[Form, Transcript]:
    """Returns the fields of `request` parsed as the pydantic model `schema`, and the transcript of its file."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise InvalidRequest("Content-Type must be multipart/form-data, with the fields file and model")
    async with AsyncExitStack() as stack:
        parts = await _parse_form(request, stack)
        stack.push_async_callback(parts.close)
        file = parts.get("file")
        if not isinstance(file, UploadFile):
            raise InvalidRequest("multipart form requires a part named file, with a filename")
        # The spooled file has no name, so not even SIGKILL leaves a recording on disk.
        is_spooled = (file.size or 0) > _MAX_MEMORY_FILE_BYTES
        audio = f"/dev/fd/{file.file.fileno()}" if is_spooled else await file.read()
        form = _validate_fields(parts, schema)
        call = get_service(request).calls.transcribe(
            form.model, audio, media_type=file.content_type, account=get_caller(request), **form.to_options()
        )
        try:
            return form, await run_until_disconnect(call, request.receive)
        except InvalidRequest as error:
            if isinstance(audio, str):
                error.args = (str(error).replace(repr(audio), "the recording"),)
            raise


async def _parse_form(request: Request, stack: AsyncExitStack) -> FormData:
    try:
        return await _FormParser(request, stack).parse()
    except MultiPartException as error:
        raise InvalidRequest(f"invalid multipart form: {error}") from None
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise OverloadError("the temporary directory (TMPDIR) has no space for the recording") from None
        raise


def _validate_fields[Form](parts: FormData, schema: type[Form]) -> Form:
    assert issubclass(schema, BaseModel)
    values_by_name: dict[str, list[object]] = {}
    for name, value in parts.multi_items():
        if name != "file" and value != "":
            # SDKs send an array as "keywords[]" and an object as "chunking_strategy[type]".
            values_by_name.setdefault(name.partition("[")[0], []).append(value)
    list_names = {name for name, field in schema.model_fields.items() if field.default == []}
    fields = {name: values if name in list_names else values[-1] for name, values in values_by_name.items()}
    return validate_input(schema, fields)
