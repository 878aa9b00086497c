"""A measured source that can be decoded: PCM WAV in the host, and any other format in the media worker."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from isobooth.audio.decoding import SampleStream
from isobooth.audio.formats import InvalidAudioError, UnsupportedFormatError
from isobooth.audio.media_types import confirm_media_type
from isobooth.audio.wav import SAMPLE_BYTES, WAV_MEDIA_TYPE
from isobooth.audio.wav_reader import WavIndex, has_wav_header, index_wav
from isobooth.media.sources import Source
from isobooth.media.worker import (
    MAX_CHUNK_BYTES,
    JobRunner,
    MeasuredMessage,
    MediaJob,
    MediaWorkers,
    ReadMessage,
    ReservationProtocol,
    WorkerMessage,
    compute_cpu_limit,
    compute_memory_limit,
    create_violation_error,
)
from isobooth_bridge.limits import KIB, MIB

MIN_CLIP_SECONDS = 0.1
MAX_RECORDING_SECONDS = 24 * 3600
_HEADER_BYTES = 4 * KIB
# A recorder that is stopped at once writes little more than headers.
_MAX_EMPTY_FILE_BYTES = 32 * KIB
_WAV_BLOCK_BYTES = 512 * KIB
# Measuring may take two passes, and a demuxer reads some ranges again.
_MAX_READ_PASSES = 4
_READ_ALLOWANCE_BYTES = 16 * MIB


@dataclass(frozen=True, slots=True)
class Track:
    seconds: float
    max_seconds: float
    """An upper bound on what `iter_pcm` yields."""
    sample_rate: int
    media_type: str | None
    """None if the source must be converted before a plugin gets it."""
    iter_pcm: Callable[[int], AsyncGenerator[bytes]]
    """Yields 16-bit mono PCM at the given sample rate."""


async def open_track(
    source: Source, workers: MediaWorkers, run_job: JobRunner, reservation: ReservationProtocol
) -> Track:
    """Measures `source`. Raises InvalidAudioError."""
    header = await source.read_range(0, _HEADER_BYTES)
    if has_wav_header(header) and (index := await _index_pcm_wav(source)):
        seconds = index.frame_count / index.format.rate
        iter_pcm = partial(_iter_wav_pcm, source, index, partial(run_job, reservation.account))
        return Track(seconds, seconds, index.format.rate, WAV_MEDIA_TYPE if index.is_regular else None, iter_pcm)
    with closing(await _start_file_job(source, workers, reservation, 0)) as job:
        server = _FileServer(job, source)
        message, _ = await server.serve_reads(
            job.start({"op": "measure", "size": source.size, "maxSeconds": MAX_RECORDING_SECONDS})
        )
    if not isinstance(message, MeasuredMessage):
        raise create_violation_error(f"unexpected op={message.op!r} while measuring")
    if message.seconds < MIN_CLIP_SECONDS and source.size > _MAX_EMPTY_FILE_BYTES:
        raise InvalidAudioError(f"its audio data is damaged: {source.size:,} bytes decode to {message.seconds:.2f} s")
    media_type = message.media_type if confirm_media_type(header, message.media_type) else None
    # The sum of packet durations is close to the decoded length, but not exact.
    max_seconds = 1.05 * message.seconds + 0.5
    iter_pcm = partial(_iter_decoded_pcm, source, workers, reservation, max_seconds)
    return Track(round(message.seconds, 6), max_seconds, message.sample_rate, media_type, iter_pcm)


async def _index_pcm_wav(source: Source) -> WavIndex | None:
    try:
        if source.is_in_memory:
            return index_wav(source.read_blocking, source.size)
        return await asyncio.to_thread(index_wav, source.read_blocking, source.size)
    except UnsupportedFormatError:
        return None


async def _iter_wav_pcm(
    source: Source, index: WavIndex, run_job: Callable[[Callable[[], Any]], Awaitable[Any]], sample_rate: int
) -> AsyncGenerator[bytes]:
    # The constructor may import numpy.
    stream: SampleStream = await run_job(partial(SampleStream, index.format, sample_rate))
    # Upsampling must not make a block larger than this either.
    block_bytes = min(_WAV_BLOCK_BYTES, _WAV_BLOCK_BYTES * index.format.rate // sample_rate)
    for extent in index.extents:
        for offset in extent[::block_bytes]:
            data = await source.read_range(offset, min(block_bytes, extent.stop - offset))
            yield await run_job(partial(stream.feed, data))
    yield stream.flush()


async def _iter_decoded_pcm(
    source: Source, workers: MediaWorkers, reservation: ReservationProtocol, max_seconds: float, sample_rate: int
) -> AsyncGenerator[bytes]:
    remaining_bytes = max_seconds * sample_rate * SAMPLE_BYTES
    with closing(await _start_file_job(source, workers, reservation, max_seconds)) as job:
        server = _FileServer(job, source)
        message, pcm = await server.serve_reads(
            job.start({"op": "decode", "size": source.size, "sampleRate": sample_rate})
        )
        while message.op == "audio":
            remaining_bytes -= len(pcm)
            if remaining_bytes < 0:
                raise InvalidAudioError(f"it decodes to more than the {max_seconds:.1f} s that its packets allow")
            yield pcm
            message, pcm = await server.serve_reads(job.respond())
    if message.op != "decoded":
        raise create_violation_error(f"unexpected op={message.op!r} while decoding")


async def _start_file_job(
    source: Source, workers: MediaWorkers, reservation: ReservationProtocol, audio_seconds: float
) -> MediaJob:
    cpu_seconds = compute_cpu_limit(source.size, audio_seconds)
    return await workers.start_job(reservation, cpu_seconds, compute_memory_limit(source.size))


class _FileServer:
    """Answers the reads of `job` from `source`, up to a total in proportion to its size."""

    def __init__(self, job: MediaJob, source: Source) -> None:
        self._job = job
        self._source = source
        self._max_read_count = (_MAX_READ_PASSES * source.size + _READ_ALLOWANCE_BYTES) // MAX_CHUNK_BYTES
        self._read_count = 0

    async def serve_reads(self, exchange: Awaitable[tuple[WorkerMessage, bytes]]) -> tuple[WorkerMessage, bytes]:
        """Returns the first message, from `exchange` on, that is not a read."""
        message, pcm = await exchange
        while isinstance(message, ReadMessage):
            self._read_count += 1
            if self._read_count > self._max_read_count:
                raise InvalidAudioError(f"decoding it takes more than {self._max_read_count:,} reads")
            message, pcm = await self._job.respond(await self._source.read_range(message.offset, message.length))
        return message, pcm
