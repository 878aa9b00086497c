"""Incrementally decodes a plugin's speech output to 24 kHz 16-bit mono PCM."""

from contextlib import suppress

from isobooth.audio import media_types
from isobooth.audio.formats import CompressedAudioError, InvalidAudioError, NotAudioError, SampleFormat
from isobooth.audio.wav import SAMPLE_RATE
from isobooth.audio.wav_reader import WavReader, has_wav_header

SPEECH_FORMAT = SampleFormat(SAMPLE_RATE)
_HEADER_PROBE_BYTES = 1024


def _convert_to_bytes(data: bytes | memoryview) -> bytes:
    """Returns `data` as bytes, without a copy if it is a view of a whole bytes object."""
    if isinstance(data, memoryview) and isinstance(data.obj, bytes) and len(data) == len(data.obj):
        return data.obj
    return bytes(data)


class SampleStream:
    """Converts chunks in the `source` format, split at any offset, to whole 16-bit mono samples at `rate`."""

    def __init__(self, source: SampleFormat, rate: int) -> None:
        self.frame_bytes = source.frame_bytes
        self.partial_frame = b""
        self._converter = None
        if source != SampleFormat(rate):
            from isobooth.audio.conversion import SampleConverter

            self._converter = SampleConverter(source, rate)

    def feed(self, data: bytes | memoryview) -> bytes:
        """Returns the PCM for the whole frames in `data`, and buffers the remainder in `partial_frame`."""
        if self.partial_frame:
            data, self.partial_frame = self.partial_frame + data, b""
        if remainder := len(data) % self.frame_bytes:
            data, self.partial_frame = memoryview(data)[:-remainder], bytes(data[-remainder:])
        return self._converter.convert(data) if self._converter else _convert_to_bytes(data)

    def flush(self) -> bytes:
        """Returns the PCM still buffered in the converter."""
        return self._converter.flush() if self._converter else b""


class SpeechDecoder:
    """Decodes one stream: samples in `raw_format`, or a WAV, whose header declares its format.

    `feed` and `finish` raise `NotAudioError` for HTML, XML or JSON, `CompressedAudioError` for a stream that
    needs another decoder, and `InvalidAudioError` for other invalid data.
    """

    def __init__(self, raw_format: SampleFormat = SPEECH_FORMAT) -> None:
        self._raw_format = raw_format
        # Quiet mu-law audio is full of MP3 and ADTS sync words.
        self._detects_frames = raw_format.sample_bytes > 1
        self._prefix: bytes | None = b""
        self._wav_reader: WavReader | None = None
        self._stream: SampleStream | None = None

    @property
    def is_complete(self) -> bool:
        """Whether a WAV with a declared length has ended, so that further samples would be discarded."""
        return self._wav_reader is not None and self._wav_reader.is_complete

    def must_convert(self, data: bytes) -> bool:
        """Returns whether `feed(data)` may convert samples, and so should run outside the event loop."""
        if self._prefix == b"" and has_wav_header(data):
            probe = WavReader()
            with suppress(InvalidAudioError):
                probe.feed(data[:_HEADER_PROBE_BYTES])
            return probe.format != SPEECH_FORMAT
        return self._format != SPEECH_FORMAT

    @property
    def _format(self) -> SampleFormat | None:
        return self._wav_reader.format if self._wav_reader else self._raw_format

    def feed(self, data: bytes) -> bytes:
        """Returns the whole samples decoded so far. Raw 24 kHz `data` of even length is returned without a copy."""
        if self._prefix is not None:
            data = self._prefix = self._prefix + data
            if media_types.needs_more_bytes(data, self._detects_frames):
                return b""
            self._detect_format(data)
        return self._decode_chunk(data)

    def finish(self) -> bytes:
        """Returns the remaining samples. Raises `InvalidAudioError` if the stream is truncated."""
        pcm = b""
        if prefix := self._prefix:
            self._detect_format(prefix)
            pcm = self._decode_chunk(prefix)
        if self._wav_reader:
            self._wav_reader.finish()
            if self._wav_reader.is_truncated:
                raise InvalidAudioError("the WAV is truncated: it ends before the size declared by its data chunk")
        if self._stream is None:
            return pcm
        if self._stream.partial_frame:
            raise InvalidAudioError(
                f"the audio ends in the middle of a sample (frame_bytes={self._stream.frame_bytes})"
            )
        return pcm + self._stream.flush()

    def _detect_format(self, prefix: bytes) -> None:
        if media_types.is_document(prefix):
            raise NotAudioError("the audio is an HTML page or a JSON document")
        media_type = media_types.sniff_media_type(prefix, self._detects_frames)
        if media_type == "audio/wav":
            self._wav_reader = WavReader()
        elif media_type is not None:
            raise CompressedAudioError(media_type, prefix)
        self._prefix = None

    def _decode_chunk(self, data: bytes) -> bytes:
        chunks = self._wav_reader.feed(data) if self._wav_reader else [data]
        if self._stream is None:
            if self._format is None:
                return b""
            self._stream = SampleStream(self._format, SAMPLE_RATE)
        return b"".join([self._stream.feed(chunk) for chunk in chunks])
