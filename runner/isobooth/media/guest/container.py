"""Measures and decodes the audio track of a file, with PyAV."""

import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, Self

import av
from av.stream import Discard, Disposition

from isobooth.audio.media_types import OGG_FIRST_PAGE

# Left out: demuxers that open other files or URLs (concat, hls), and those that accept text or images.
_DEMUXERS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dss,eac3,flac,flv,loas,matroska,mov,mp3,mpeg,mpegts,nistsphere,ogg,w64,wav,wv"
)
# The containers and codecs that a plugin receives unconverted.
_MEDIA_TYPES = {
    "mp3": ("audio/mpeg", {"mp3"}),
    "mov": ("audio/mp4", {"aac"}),
    "ogg": ("audio/ogg", {"opus", "vorbis", "flac"}),
    "matroska": ("audio/webm", {"opus", "vorbis"}),
    "flac": ("audio/flac", {"flac"}),
}
# libavformat otherwise reads up to five seconds of a stream before it returns the first packet.
_LOW_LATENCY_OPTIONS = {"probesize": "32", "analyzeduration": "1"}
_MAX_CONSECUTIVE_ERRORS = 100
_MIN_TRUSTED_SECONDS = 1
_RUN_PACKETS = 12
_RUN_INTERVAL = 256
# The first packets after a flush only prime the decoder.
_PRIMING_PACKETS = 3
_MAX_DISTINCT_DURATIONS = 64
# Matroska rounds each duration down to a millisecond.
_DURATION_TOLERANCE = 0.04
# A long recording may have a few damaged packets or seams.
_MIN_MATCHING_FRACTION = 0.98
# A longer duration is usually a pause in the recording, which the container added to the packet before it.
_MAX_PACKET_SECONDS = 0.5

type AudioPacket = av.Packet[av.AudioStream]


class MediaError(Exception):
    """The file can't be read. The argument is an `ErrorCode` of the host."""


def _list_audio_decoders() -> Iterator[str]:
    for name in av.codecs_available:
        with suppress(ValueError):
            if (codec := av.Codec(name, "r")).type == "audio":
                yield codec.name


# With `codec_whitelist`, no video or image decoder runs while libavformat inspects the streams.
_OPTIONS = {
    "format_whitelist": _DEMUXERS,
    "protocol_whitelist": "none",
    "codec_whitelist": ",".join(_list_audio_decoders()),
}


class AudioTrack:
    """The default audio track of `file`. `demuxer` names the format of a stream that can't seek. Raises MediaError."""

    def __init__(self, file: Any, demuxer: str | None = None, on_packet: Callable[[], None] = lambda: None) -> None:
        self._on_packet = on_packet
        self._file = file
        self._is_reopened = False
        self._open_container(demuxer, _LOW_LATENCY_OPTIONS if demuxer else {})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()

    @property
    def sample_rate(self) -> int:
        return self._decoder.sample_rate

    @property
    def media_type(self) -> str | None:
        """The plugin contract's media type for this container and codec, if it has one."""
        media_type, codecs = _MEDIA_TYPES.get(self._container.format.name.partition(",")[0], (None, ()))
        return media_type if self._decoder.codec.canonical_name in codecs and not self._is_reopened else None

    def sum_packet_seconds(self, max_seconds: float) -> float | None:
        """Returns the total duration of the packets, or None if decoding a sample of them contradicts it.

        A run of packets is decoded at regular intervals, and wherever a packet declares a new duration.
        """
        tick_seconds = float(self._stream.time_base or 0)
        total_seconds = previous_seconds = 0.0
        known_durations: set[float] = set()
        run: list[AudioPacket] = []
        comparisons: list[tuple[float, float]] = []
        for index, packet in enumerate(self._iter_packets()):
            seconds = (packet.duration or 0) * tick_seconds
            if self._is_reopened or seconds > _MAX_PACKET_SECONDS or len(known_durations) > _MAX_DISTINCT_DURATIONS:
                return None
            # Only once another packet follows, because the last one may be declared shorter than it decodes.
            if len(run) == _RUN_PACKETS:
                declared_ticks = sum(member.duration or 0 for member in run[_PRIMING_PACKETS:])
                comparisons.append((declared_ticks * tick_seconds, self._decode_run(run)))
                run = []
            if run or index % _RUN_INTERVAL == 0 or seconds not in known_durations:
                run.append(packet)
                known_durations.add(seconds)
            total_seconds += seconds
            if packet.has_sidedata("skip_samples") and self.sample_rate:
                # The encoder's delay and padding. Some demuxers have taken the padding off the duration already.
                delay, padding = struct.unpack_from("<II", packet.get_sidedata("skip_samples"))
                total_seconds -= (delay + (padding if seconds >= previous_seconds else 0)) / self.sample_rate
            previous_seconds = seconds
            if total_seconds > max_seconds / (1 - 2 * _DURATION_TOLERANCE):
                break
        scale = _compute_duration_scale(comparisons)
        return total_seconds * scale if scale and total_seconds >= _MIN_TRUSTED_SECONDS else None

    def sum_frame_seconds(self, max_seconds: float) -> float:
        """Decodes the track and returns its duration. Stops once that exceeds `max_seconds`."""
        seconds = 0.0
        for frame in self._iter_frames():
            seconds += frame.samples / frame.sample_rate
            if seconds > max_seconds:
                break
        return seconds

    def iter_pcm(self, sample_rate: int) -> Iterator[memoryview]:
        """Yields the track as 16-bit mono PCM at `sample_rate`."""
        for frame in _resample_frames(self._iter_frames(), sample_rate):
            yield memoryview(frame.planes[0])[: 2 * frame.samples]

    def _decode_run(self, packets: list[AudioPacket]) -> float:
        self._decoder.flush_buffers()
        frame_lists = [self._decode_packet(packet) or [] for packet in packets]
        return sum(frame.samples / frame.sample_rate for frames in frame_lists[_PRIMING_PACKETS:] for frame in frames)

    def _decode_packet(self, packet: AudioPacket | None) -> list[av.AudioFrame] | None:
        try:
            return [frame for frame in self._decoder.decode(packet) if frame.sample_rate > 0]
        except MemoryError:
            raise
        except av.FFmpegError:
            return None

    def _iter_frames(self) -> Iterator[av.AudioFrame]:
        """Skips undecodable packets, such as the tag between two concatenated MP3s, unless they are the majority."""
        error_balance = 0
        for packet in self._iter_packets():
            frames = self._decode_packet(packet)
            error_balance += packet.size if frames is None else -packet.size
            yield from frames or ()
        if error_balance > 0:
            raise MediaError("damaged")
        yield from self._decode_packet(None) or ()

    def _iter_packets(self) -> Iterator[AudioPacket]:
        """Resumes after a demuxer error. An error that persists must not pass for the end of the track."""
        error_count = position = 0
        while True:
            try:
                for packet in self._container.demux(self._stream):
                    if packet.size:
                        error_count, position = 0, packet.pos or position
                        self._on_packet()
                        yield packet
            except MemoryError:
                raise
            except av.FFmpegError:
                error_count += 1
                if error_count < _MAX_CONSECUTIVE_ERRORS:
                    continue
            if not self._open_next_ogg_stream(position):
                break
            error_count = position = 0
        if error_count >= _MAX_CONSECUTIVE_ERRORS:
            raise MediaError("damaged")

    def _open_next_ogg_stream(self, position: int) -> bool:
        """libavformat stops at a chained Ogg stream that has another codec, rate or channel count."""
        if self._container.format.name != "ogg" or not position or not self._file.seekable():
            return False
        if not self._file.trim_to_marker(OGG_FIRST_PAGE, position):
            return False
        self._container.close()
        self._is_reopened = True
        self._open_container("ogg", {})
        return True

    def _open_container(self, demuxer: str | None, options: dict[str, str]) -> None:
        try:
            self._container = av.open(self._file, "r", format=demuxer, container_options=_OPTIONS | options)
        except MemoryError:
            raise
        except av.FFmpegError:
            raise MediaError("unreadable") from None
        if not (streams := self._container.streams.audio):
            raise MediaError("noAudioTrack")
        self._stream = max(streams, key=lambda stream: Disposition.default in stream.disposition)
        if not self._stream.codec_context:
            raise MediaError("unsupportedCodec")
        self._decoder: av.AudioCodecContext = self._stream.codec_context
        self._decoder.thread_count = 1
        for stream in self._container.streams:
            if stream.index != self._stream.index:
                stream.discard = Discard.all


def _compute_duration_scale(comparisons: list[tuple[float, float]]) -> float | None:
    """Returns decoded seconds per declared second, or None if too many (declared, decoded) pairs disagree."""
    matches = [pair for pair in comparisons if abs(pair[0] - pair[1]) < _DURATION_TOLERANCE * pair[1]]
    if not matches or len(matches) < _MIN_MATCHING_FRACTION * len(comparisons):
        return None
    return sum(decoded for _, decoded in matches) / sum(declared for declared, _ in matches)


def _resample_frames(frames: Iterator[av.AudioFrame], sample_rate: int) -> Iterator[av.AudioFrame]:
    """A resampler accepts one input format, and concatenated files may each have their own."""
    resampler, input_format = None, None
    for frame in frames:
        frame_format = (frame.format.name, frame.layout.name, frame.sample_rate)
        if not resampler or frame_format != input_format:
            yield from resampler.resample(None) if resampler else ()
            resampler, input_format = av.AudioResampler("s16", "mono", sample_rate, threads=1), frame_format
        frame.pts = None
        yield from resampler.resample(frame)
    yield from resampler.resample(None) if resampler else ()
