"""Incremental encoding of 24 kHz PCM."""

from fractions import Fraction
from typing import Literal, NamedTuple, cast

from isobooth.audio.wav import SAMPLE_BYTES, SAMPLE_RATE

ResponseFormat = Literal["mp3", "opus", "aac", "flac", "wav", "pcm"]

MEDIA_TYPES: dict[ResponseFormat, str] = {
    "mp3": "audio/mpeg",
    "opus": "audio/ogg",
    "aac": "audio/aac",
    "flac": "audio/flac",
    "wav": "audio/wav",
    "pcm": "audio/pcm",
}


def split_pcm(pcm: bytes, seconds: int) -> list[bytes]:
    """Returns `pcm` in slices of at most `seconds`."""
    slice_bytes = seconds * SAMPLE_RATE * SAMPLE_BYTES
    return [pcm[start : start + slice_bytes] for start in range(0, len(pcm), slice_bytes)]


class _CodecConfig(NamedTuple):
    container: str
    codec: str
    bit_rate: int
    container_options: dict[str, str]
    codec_options: dict[str, str] | None = None


_CODEC_CONFIGS = {
    # LAME's level 5 takes about a third of the time of its default, 3.
    "mp3": _CodecConfig("mp3", "libmp3lame", 64_000, {"id3v2_version": "0"}, {"compression_level": "5"}),
    # By default, the Ogg muxer buffers 1 s of audio per page. `page_duration` is in microseconds.
    "opus": _CodecConfig("ogg", "libopus", 32_000, {"page_duration": "100000"}),
    "aac": _CodecConfig("adts", "aac", 64_000, {}),
    "flac": _CodecConfig("flac", "flac", 0, {"metadata_header_padding": "0"}),
}


class _OutputBuffer:
    """A non-seekable file object, so that the muxer cannot rewrite bytes that were already sent."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def write(self, data: bytes) -> int:
        self._chunks.append(data)
        return len(data)

    def drain(self) -> bytes:
        chunks, self._chunks = self._chunks, []
        return b"".join(chunks)


class AudioEncoder:
    """Encodes to `audio_format`: mp3, opus, aac or flac. All methods are CPU-bound, so call them in a thread."""

    def __init__(self, audio_format: ResponseFormat) -> None:
        import av

        config = _CODEC_CONFIGS[audio_format]
        self._output = _OutputBuffer()
        self._sample_count = 0
        options = {"flush_packets": "1", **config.container_options}
        self._container = av.open(self._output, "w", format=config.container, container_options=options)
        stream = self._container.add_stream(config.codec, SAMPLE_RATE, config.codec_options, layout="mono")
        self._stream = cast("av.AudioStream", stream)
        self._stream.codec_context.bit_rate = config.bit_rate
        self._container.start_encoding()

    def encode_chunk(self, pcm: bytes) -> bytes:
        """Encodes `pcm` (16-bit mono) and returns the output that is ready, which may be empty."""
        import av

        frame = av.AudioFrame("s16", "mono", len(pcm) // SAMPLE_BYTES)
        frame.planes[0].update(pcm)
        frame.sample_rate, frame.time_base, frame.pts = SAMPLE_RATE, Fraction(1, SAMPLE_RATE), self._sample_count
        self._sample_count += frame.samples
        self._container.mux(self._stream.encode(frame))
        return self._output.drain()

    def finish_stream(self) -> bytes:
        """Flushes and closes the encoder, and returns the remaining output."""
        # Decoders reject an mp3, aac or opus file with zero frames, so an empty stream gets 10 ms of silence.
        silence = b"" if self._sample_count else self.encode_chunk(bytes(SAMPLE_BYTES * SAMPLE_RATE // 100))
        self._container.mux(self._stream.encode(None))
        self._container.close()
        return silence + self._output.drain()
