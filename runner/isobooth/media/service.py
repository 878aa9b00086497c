"""The entry point for recordings and compressed speech."""

import io
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from functools import partial

from isobooth.audio.formats import InvalidAudioError
from isobooth.audio.media_types import FORMAT_NAMES, sniff_media_type
from isobooth.audio.wav import SAMPLE_BYTES, SAMPLE_RATE
from isobooth.errors import InvalidRequest
from isobooth.media.recordings import Clip, ClipLimits, Recording, create_unreadable_error
from isobooth.media.sources import AudioInput, Source, open_source, wrap_buffer
from isobooth.media.speech import SpeechReader
from isobooth.media.tracks import MAX_RECORDING_SECONDS, Track, open_track
from isobooth.media.worker import MEDIA_GUEST_MODULE, JobRunner, MediaWorkers, ReservationProtocol
from isobooth.sandbox.processes import ProcessGroup

_SIGNATURE_BYTES = 4096


class MediaService:
    """Reads media for one event loop. `on_start` receives each process group, and its owner reaps them."""

    def __init__(
        self,
        run_job: JobRunner,
        on_start: Callable[[ProcessGroup], None],
        *,
        is_confined: bool = True,
        program: str = MEDIA_GUEST_MODULE,
    ) -> None:
        self._run_job = run_job
        self.workers = MediaWorkers(is_confined, on_start, program)

    @asynccontextmanager
    async def open_recording(
        self, audio: AudioInput, media_type: str | None, limits: ClipLimits, reservation: ReservationProtocol
    ) -> AsyncIterator[Recording]:
        """Measures `audio`. Its content determines its type, not `media_type`. Raises InvalidRequest."""
        _validate_media_type(media_type)
        async with open_source(audio, reservation) as source:
            track = await self._open_track(source, reservation)
            run_job = partial(self._run_job, reservation.account)
            async with aclosing(Recording(source, track, limits, run_job, reservation)) as recording:
                yield recording

    async def decode_clip(self, clip: Clip, reservation: ReservationProtocol) -> bytes:
        """Returns `clip` as 24 kHz mono PCM. Raises InvalidRequest."""
        source, output, share = wrap_buffer(clip.data), io.BytesIO(), reservation.create_sibling()
        track = await self._open_track(source, reservation)
        try:
            share.reserve("memory", int(track.max_seconds * SAMPLE_RATE) * SAMPLE_BYTES)
            async with aclosing(track.iter_pcm(SAMPLE_RATE)) as chunks:
                async for pcm in chunks:
                    output.write(pcm)
        except InvalidAudioError as error:
            raise create_unreadable_error(source, error) from None
        finally:
            share.release_all()
        return output.getvalue()

    def create_speech_reader(
        self, reservation: ReservationProtocol, emit_pcm: Callable[[bytes], Awaitable[None]]
    ) -> SpeechReader:
        return SpeechReader(self.workers, self._run_job, reservation, emit_pcm)

    def evict_idle(self) -> None:
        """Stops an idle fork server. Call it every few seconds."""
        self.workers.evict_idle()

    async def aclose(self) -> None:
        self.workers.stop()

    async def _open_track(self, source: Source, reservation: ReservationProtocol) -> Track:
        if not source.size:
            return Track(0, 0, SAMPLE_RATE, None, _iter_no_pcm)
        try:
            track = await open_track(source, self.workers, self._run_job, reservation)
        except InvalidAudioError as error:
            if sniff_media_type(await source.read_range(0, _SIGNATURE_BYTES)):
                raise create_unreadable_error(source, error) from None
            raise InvalidRequest(
                f"{source.name} is not audio in a supported format ({FORMAT_NAMES}): {error}"
            ) from None
        if track.seconds > MAX_RECORDING_SECONDS:
            raise InvalidRequest(f"{source.name} is longer than the limit of {MAX_RECORDING_SECONDS:,} s")
        return track


async def _iter_no_pcm(sample_rate: int) -> AsyncGenerator[bytes]:
    yield b""


def _validate_media_type(media_type: object) -> None:
    if media_type is None:
        return
    if not isinstance(media_type, str):
        raise InvalidRequest(f"the media type must be a string, not {type(media_type).__name__}")
    if not media_type.replace("\t", " ").isprintable():
        raise InvalidRequest(f"the media type {media_type[:100]!r} contains a line break or another control character")
