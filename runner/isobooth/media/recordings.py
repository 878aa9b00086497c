"""A recording, measured and divided into parts that fit a plugin."""

import math
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from isobooth.audio.formats import MIN_RATE, InvalidAudioError
from isobooth.audio.splitting import SilenceSplitter
from isobooth.audio.wav import HEADER_BYTES, SAMPLE_BYTES, WAV_MEDIA_TYPE, build_wav_header
from isobooth.errors import InvalidRequest
from isobooth.media.sources import Source
from isobooth.media.tracks import MIN_CLIP_SECONDS, Track
from isobooth.media.worker import ReservationProtocol
from isobooth_bridge.limits import MIB

MIN_PART_SECONDS = 1
# Bounds the host's memory while several parts are in flight.
MAX_SPLIT_PART_BYTES = 5 * MIB
# The rate of speech recognition models.
CONVERSION_RATE = 16_000


class ClipLimits(NamedTuple):
    """What each part must fit. `sample_rate` is the plugin's `clipSampleRate`."""

    max_bytes: int
    max_seconds: float | None
    sample_rate: int | None


@dataclass(frozen=True, slots=True)
class Clip:
    """One part of a recording, which starts `start_seconds` into it."""

    data: bytes = field(repr=False)
    media_type: str
    seconds: float
    start_seconds: float


def create_unreadable_error(source: Source, error: InvalidAudioError) -> InvalidRequest:
    return InvalidRequest(f"{source.name} is not audio that can be read: {error}")


class Recording:
    """The `track` of `source`. Raises InvalidRequest if it can't be divided into parts that fit `limits`."""

    def __init__(
        self,
        source: Source,
        track: Track,
        limits: ClipLimits,
        run_job: Callable[[Callable[[], Any]], Awaitable[Any]],
        reservation: ReservationProtocol,
    ) -> None:
        self._source = source
        self._track = track
        self._limits = limits
        self._run_job = run_job
        self._reservation = reservation
        self._rate = limits.sample_rate or max(MIN_RATE, min(track.sample_rate, CONVERSION_RATE))
        self._iterators: list[AsyncGenerator[Clip]] = []
        self.seconds = track.seconds
        self.is_empty = track.seconds < MIN_CLIP_SECONDS
        """Vendors reject such a clip, so it has no parts."""
        self.max_part_count = self._count_parts()

    def restrict_parts(self, max_bytes: int, max_seconds: float) -> None:
        """Lowers the limits for later calls of `iter_parts`. Raises InvalidRequest if they become too small."""
        self._limits = self._limits._replace(
            max_bytes=min(max_bytes, self._limits.max_bytes),
            max_seconds=min(max_seconds, self._limits.max_seconds or math.inf),
        )
        self.max_part_count = self._count_parts()

    def iter_parts(self) -> AsyncGenerator[Clip]:
        """Yields the original file if it fits, or else 16-bit mono WAVs that end at silences."""
        self._iterators.append(self._generate_parts())
        return self._iterators[-1]

    async def aclose(self) -> None:
        """Stops the worker of any iterator that the caller abandoned."""
        for iterator in self._iterators:
            if not iterator.ag_running:  # type: ignore[attr-defined]
                await iterator.aclose()

    def _is_within_limits(self) -> bool:
        return self._source.size <= self._limits.max_bytes and self.seconds <= (self._limits.max_seconds or math.inf)

    def _count_parts(self) -> int:
        if self.is_empty:
            return 0
        # A WAV may need conversion to `sample_rate`, which changes its size.
        is_resampled = self._track.media_type == WAV_MEDIA_TYPE and self._limits.sample_rate
        if self._track.media_type and self._is_within_limits() and not is_resampled:
            return 1
        return self._create_splitter().count_max_parts(self._get_max_pcm_bytes())

    def _get_max_pcm_bytes(self) -> int:
        return math.ceil(self._track.max_seconds * self._rate - 1e-6) * SAMPLE_BYTES

    def _create_splitter(self) -> SilenceSplitter:
        limits, bytes_per_second = self._limits, self._rate * SAMPLE_BYTES
        part_bytes = int(min(limits.max_bytes - HEADER_BYTES, (limits.max_seconds or math.inf) * bytes_per_second))
        if self._get_max_pcm_bytes() <= part_bytes:
            return SilenceSplitter(self._rate, min(part_bytes, self._get_max_pcm_bytes() + bytes_per_second))
        if part_bytes < MIN_PART_SECONDS * bytes_per_second:
            raise InvalidRequest(
                f"{self._source.name} exceeds the limit for one clip (max_bytes={limits.max_bytes}, max_seconds="
                f"{limits.max_seconds}), and parts at {self._rate} Hz would be shorter than {MIN_PART_SECONDS} s"
            )
        return SilenceSplitter(self._rate, min(part_bytes, MAX_SPLIT_PART_BYTES))

    async def _generate_parts(self) -> AsyncGenerator[Clip]:
        if self.is_empty:
            return
        try:
            if self._track.media_type and self._is_within_limits() and await self._has_expected_format():
                yield Clip(await self._source.read_range(0, self._source.size), self._track.media_type, self.seconds, 0)
                return
            async with aclosing(self._convert_parts()) as clips:
                async for clip in clips:
                    yield clip
        except InvalidAudioError as error:
            raise create_unreadable_error(self._source, error) from None

    async def _has_expected_format(self) -> bool:
        if self._track.media_type != WAV_MEDIA_TYPE or not self._limits.sample_rate:
            return True
        header = build_wav_header(self._source.size - HEADER_BYTES, self._limits.sample_rate)
        return await self._source.read_range(0, HEADER_BYTES) == header

    async def _convert_parts(self) -> AsyncGenerator[Clip]:
        splitter, share = self._create_splitter(), self._reservation.create_sibling()
        start_sample = 0

        async def cut_part(length: int) -> Clip:
            nonlocal start_sample
            # On the event loop, each part reuses the memory of an earlier one. Each thread has a heap of its own.
            is_small = length <= MAX_SPLIT_PART_BYTES
            data = splitter.cut_part(length) if is_small else await self._run_job(partial(splitter.cut_part, length))
            sample_count = length // SAMPLE_BYTES
            start_sample += sample_count
            return Clip(data, WAV_MEDIA_TYPE, sample_count / self._rate, (start_sample - sample_count) / self._rate)

        try:
            share.reserve("memory", splitter.max_part_bytes + MIB)
            async with aclosing(self._track.iter_pcm(self._rate)) as chunks:
                async for pcm in chunks:
                    splitter.append_pcm(pcm)
                    while splitter.is_full:
                        yield await cut_part(await self._run_job(splitter.find_part_length))
            if not start_sample and not splitter.buffered_bytes:
                raise InvalidAudioError("none of its packets can be decoded")
            yield await cut_part(splitter.buffered_bytes)
        finally:
            share.release_all()
