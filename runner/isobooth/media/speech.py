"""Decodes a plugin's speech as it arrives: raw samples and WAV in the host, compressed audio in the media worker."""

from collections.abc import Awaitable, Callable
from functools import partial

from isobooth.audio.decoding import SPEECH_FORMAT, SpeechDecoder
from isobooth.audio.formats import CompressedAudioError, InvalidAudioError, SampleFormat
from isobooth.audio.media_types import has_file_header
from isobooth.audio.wav import SAMPLE_BYTES, SAMPLE_RATE
from isobooth.media.worker import (
    BASE_MEMORY_BYTES,
    MAX_CHUNK_BYTES,
    JobRunner,
    MediaJob,
    MediaWorkers,
    ReservationProtocol,
    WorkerMessage,
    compute_cpu_limit,
    create_violation_error,
)
from isobooth_bridge.errors import LimitExceededError
from isobooth_bridge.limits import MIB

# Each takes a worker. An invocation's audio is about eleven minutes, so this allows one for each short sentence.
MAX_COMPRESSED_STREAMS = 512
_STREAM_SETUP_CPU_SECONDS = 0.02


class SpeechReader:
    """Decodes one invocation's streams in turn, and passes 24 kHz PCM to `emit_pcm`, which must bound the total.

    `feed` and `finish_stream` raise InvalidAudioError. `close` must be called.
    """

    def __init__(
        self,
        workers: MediaWorkers,
        run_job: JobRunner,
        reservation: ReservationProtocol,
        emit_pcm: Callable[[bytes], Awaitable[None]],
    ) -> None:
        self._workers = workers
        self._run_job = run_job
        self._reservation = reservation
        self._emit_pcm = emit_pcm
        self._raw_format = SPEECH_FORMAT
        self._decoder: SpeechDecoder | None = None
        self._job: MediaJob | None = None
        self._has_decoded_audio = False
        # The streams share one CPU limit, so that many small ones get no more than one large one.
        self._stream_count = self._compressed_bytes = self._decoded_bytes = 0
        self._used_cpu_seconds = 0.0

    @property
    def has_open_stream(self) -> bool:
        return bool(self._decoder or self._job)

    def is_continuation(self, data: bytes, raw_format: SampleFormat) -> bool:
        """Chunks form one stream, which may be cut anywhere, until a file begins, a WAV ends or the format changes."""
        is_complete = self._decoder and self._decoder.is_complete
        return raw_format == self._raw_format and not is_complete and not has_file_header(data)

    async def feed(self, data: bytes, raw_format: SampleFormat) -> None:
        """Emits all the audio that `data` completes. `raw_format` applies if the stream has no header."""
        if self._job:
            await self._feed_worker(self._job, data)
            return
        self._raw_format = raw_format
        decoder = self._decoder = self._decoder or SpeechDecoder(raw_format)
        must_convert = decoder.must_convert(data)
        if must_convert and len(data) > MIB:
            # In slices, so that audio which grows as it is resampled exceeds the limit early.
            for start in range(0, len(data), MIB):
                await self.feed(data[start : start + MIB], raw_format)
        else:
            await self._decode_in_host(partial(decoder.feed, data), must_convert)

    async def finish_stream(self) -> None:
        """Emits the rest of the open stream, if there is one."""
        if decoder := self._decoder:
            self._decoder = None
            await self._decode_in_host(decoder.finish, must_convert=False)
        if job := self._job:
            await self._emit_until("decoded", job, await job.respond())
            self._used_cpu_seconds += job.get_cpu_seconds()
            self.close()
            if not self._has_decoded_audio:
                raise InvalidAudioError("none of its packets can be decoded")

    def close(self) -> None:
        """Stops the worker of an unfinished stream."""
        if self._job:
            self._job.close()
            self._job = None

    async def _decode_in_host(self, decode: Callable[[], bytes], must_convert: bool) -> None:
        try:
            pcm = await self._run_job(self._reservation.account, decode) if must_convert else decode()
        except CompressedAudioError as detection:
            await self._start_worker(detection)
        else:
            await self._emit_pcm(pcm)

    async def _start_worker(self, detection: CompressedAudioError) -> None:
        self._decoder, self._has_decoded_audio = None, False
        self._stream_count += 1
        if self._stream_count > MAX_COMPRESSED_STREAMS:
            raise LimitExceededError(f"the invocation's audio has more than {MAX_COMPRESSED_STREAMS} compressed files")
        job = self._job = await self._workers.start_job(self._reservation, self._get_cpu_limit(), BASE_MEMORY_BYTES)
        request = {"op": "stream", "mediaType": detection.media_type, "sampleRate": SAMPLE_RATE}
        await self._emit_until("next", job, await job.start(request))
        await self._feed_worker(job, detection.prefix)

    async def _feed_worker(self, job: MediaJob, data: bytes) -> None:
        for start in range(0, len(data), MAX_CHUNK_BYTES):
            chunk = data[start : start + MAX_CHUNK_BYTES]
            self._compressed_bytes += len(chunk)
            job.set_cpu_limit(self._get_cpu_limit())
            await self._emit_until("next", job, await job.respond(chunk))

    async def _emit_until(self, expected_op: str, job: MediaJob, response: tuple[WorkerMessage, bytes]) -> None:
        message, pcm = response
        while message.op == "audio":
            self._decoded_bytes += len(pcm)
            self._has_decoded_audio = True
            await self._emit_pcm(pcm)
            job.set_cpu_limit(self._get_cpu_limit())
            message, pcm = await job.respond()
        if message.op != expected_op:
            raise create_violation_error(f"unexpected op={message.op!r}; expected {expected_op!r}")

    def _get_cpu_limit(self) -> float:
        """Returns the current stream's share. Raises LimitExceededError if earlier streams have left too little."""
        total_seconds = compute_cpu_limit(self._compressed_bytes, self._decoded_bytes / SAMPLE_BYTES / SAMPLE_RATE)
        total_seconds += self._stream_count * _STREAM_SETUP_CPU_SECONDS
        if total_seconds - self._used_cpu_seconds < 1:
            raise LimitExceededError(f"decoding the invocation's audio takes more than {total_seconds:.0f} s of CPU")
        return total_seconds - self._used_cpu_seconds
