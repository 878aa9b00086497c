"""`transcribe`: runs an invocation for each part of a recording, and caps the billed duration."""

import math
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from isobooth.audio.words import Word, estimate_words
from isobooth.calls.context import CallContext
from isobooth.calls.invocation import Invocation
from isobooth.calls.messages import TranscribeResult, validate_result
from isobooth.calls.parts import MAX_CONCURRENT_PARTS, PartJob, PartRunner
from isobooth.calls.word_timings import MAX_INLINE_WORDS, validate_words
from isobooth.errors import PluginError, Reason
from isobooth.media.recordings import Clip, ClipLimits, Recording
from isobooth.models import BaseTranscribeRequest, DurationEvent, EventSink, ProgressEvent, TranscribeRequest
from isobooth.results import TranscriptEvent, shift_words
from isobooth.text.language import normalize_language
from isobooth_bridge.limits import KIB, MIB

# A plugin cannot multiply its limits with tiny parts: a call's parts are in proportion to its audio.
MIN_MEAN_PART_SECONDS = 5
_FREE_PART_COUNT = 8
# Once a split is needed, parts this small keep the host's memory low and finish well within the deadline.
_MAX_PART_BYTES = 10 * MIB
_MAX_PART_SECONDS = 300
# A plugin that states no limit may copy the clip into its own memory, as the specification's does.
_MAX_UNDECLARED_PART_SECONDS = 30
_MAX_UNDECLARED_PART_BYTES = MIB
_FORM_OVERHEAD_BYTES = 16 * KIB


class ClipTranscriber:
    """Transcribes one clip in one invocation: a part of a recording, or an utterance of live audio."""

    def __init__(self, request: BaseTranscribeRequest, call: CallContext) -> None:
        self._request = request
        self._call = call
        self.has_sent_request = False
        self.options: dict[str, Any] = {"model": request.model, "language": request.language}
        self.options |= call.select_hints(
            prompt=request.prompt,
            keywords=request.keywords,
            diarize=request.diarize,
            word_timestamps=request.word_timestamps,
        )
        declared, body_bytes = call.plugin.manifest.model_provider, call.limits.body_bytes
        max_bytes = body_bytes - min(_FORM_OVERHEAD_BYTES, body_bytes // 16)
        self.limits = ClipLimits(
            min(declared.max_clip_bytes or max_bytes, max_bytes), declared.max_clip_seconds, declared.clip_sample_rate
        )

    async def transcribe_clip(self, clip: Clip, part_number: int | None) -> TranscriptEvent:
        """`part_number` qualifies the speakers of a call with several parts: a vendor labels each part's afresh."""
        invocation, result = Invocation(self._call), None
        try:
            async with invocation:
                audio = {"handle": invocation.host.create_handle(clip.data), "byteLength": len(clip.data)}
                arguments = {"audio": audio, "mediaType": clip.media_type, "clipSeconds": clip.seconds}
                await invocation.start("transcribe", arguments | self.options)
                result = validate_result(
                    TranscribeResult, await invocation.receive_result(), "the result of transcribe"
                )
        finally:
            self.has_sent_request |= bool(invocation.client.records)
            if result or invocation.has_reached_vendor:
                self._call.receipt.audio_seconds += clip.seconds
        self._call.receipt.billed_seconds += _get_billed_seconds(result.duration_seconds, clip)
        words = await self.convert_words(result.words, clip.seconds)
        if is_estimated := bool(not words and self._request.word_timestamps and result.text.strip()):
            pcm = await self._call.runtime.media.decode_clip(clip, self._call.reservation)
            words = await self._call.run_cpu_job(estimate_words, result.text, pcm)
        if part_number is not None:
            words = await self._call.run_cpu_job(_offset_words, words, clip.start_seconds, part_number) if words else []
        start, end = clip.start_seconds, clip.start_seconds + clip.seconds
        return TranscriptEvent(result.text, True, start, end, words, convert_language(result.language), is_estimated)

    async def convert_words(self, values: object, duration: float) -> list[Word]:
        """Invalid timings are discarded, with a line in the receipt's log."""
        try:
            if isinstance(values, list) and len(values) > MAX_INLINE_WORDS:
                return await self._call.run_cpu_job(validate_words, values, duration)
            return validate_words(values, duration) if values else []
        except ValueError as error:
            self._call.record_log(f"[the plugin's word timings were discarded: {error}]")
            return []


class TranscribeCall:
    def __init__(self, request: TranscribeRequest, call: CallContext) -> None:
        self._request = request
        self._call = call
        self._transcriber = ClipTranscriber(request, call)

    async def run(self, emit: EventSink) -> None:
        request, call, limits = self._request, self._call, self._transcriber.limits
        declared = call.plugin.manifest.model_provider
        states_limit = bool(declared.max_clip_bytes or declared.max_clip_seconds)
        call.timeout.restart()
        async with call.runtime.media.open_recording(
            request.audio, request.media_type, limits, call.reservation
        ) as audio:
            await emit(DurationEvent(audio.seconds))
            if audio.is_empty:
                return
            if audio.max_part_count == 1:
                try:
                    await self._transcribe_whole(audio, emit)
                    return
                except PluginError as error:
                    is_too_large = (
                        error.reason in (Reason.MEMORY, Reason.CPU) and audio.seconds > _MAX_UNDECLARED_PART_SECONDS
                    )
                    if states_limit or not is_too_large or self._transcriber.has_sent_request:
                        raise
            if states_limit:
                audio.restrict_parts(_MAX_PART_BYTES, _MAX_PART_SECONDS)
            else:
                audio.restrict_parts(_MAX_UNDECLARED_PART_BYTES, _MAX_UNDECLARED_PART_SECONDS)
            if audio.max_part_count > (maximum := _FREE_PART_COUNT + int(audio.seconds / MIN_MEAN_PART_SECONDS)):
                raise PluginError(
                    Reason.LIMIT,
                    f"the plugin's clip limit divides {audio.seconds:,.0f} s into {audio.max_part_count:,} parts; "
                    f"at most {maximum:,} are allowed",
                )
            await PartRunner(emit, call.reservation, MAX_CONCURRENT_PARTS).run_jobs(self._create_jobs(audio))

    async def _transcribe_whole(self, recording: Recording, emit: EventSink) -> None:
        for clip in [clip async for clip in recording.iter_parts()]:
            await self._transcribe_part(clip, None, recording.seconds, emit)

    async def _create_jobs(self, recording: Recording) -> AsyncIterator[PartJob]:
        part_number = 0
        async with aclosing(recording.iter_parts()) as clips:
            async for clip in clips:
                part_number += 1
                yield partial(self._transcribe_part, clip, part_number, recording.seconds)

    async def _transcribe_part(
        self, clip: Clip, part_number: int | None, total_seconds: float, emit: EventSink
    ) -> None:
        with self._call.reservation.create_sibling() as reservation:
            reservation.reserve("memory", len(clip.data))
            result = await self._transcriber.transcribe_clip(clip, part_number)
        await emit(result)
        await emit(ProgressEvent(min(result.end_seconds / total_seconds, 1.0)))


def convert_language(value: str | None) -> str | None:
    with suppress(ValueError):
        return normalize_language(value) if value else None
    return None


def _offset_words(words: list[Word], start_seconds: float, part_number: int) -> list[Word]:
    return [
        replace(word, speaker=f"{part_number}.{word.speaker}") if word.speaker else word
        for word in shift_words(words, start_seconds)
    ]


def _get_billed_seconds(claimed_seconds: float | None, clip: Clip) -> float:
    return 1.0 if claimed_seconds is None else float(min(claimed_seconds, math.ceil(clip.seconds)))
