"""A streaming WAV parser.

The input is untrusted. No size field causes an allocation, and the only error is `InvalidAudioError`.
"""

import re
import struct
from collections.abc import Callable
from typing import NamedTuple

from isobooth.audio.formats import InvalidAudioError, SampleEncoding, SampleFormat, UnsupportedFormatError

MAX_CHUNKS = 4096
MAX_FORMAT_BYTES = 1024
# A writer that can't seek back leaves 0, 0xFFFFFFFF, 0x7FFFFFFF or some other huge size.
_MIN_PLACEHOLDER_SIZE = 1 << 29
_UNBOUNDED_SIZE = 1 << 62
_EXTENSIBLE = 0xFFFE
_FILE_IDS = (b"RIFF", b"RF64")
_MAX_PADDING_BYTES = 4096
# What may follow the samples, after an optional pad byte: another file, a tag or a chunk.
_AFTER_SAMPLES = re.compile(rb"\0?(?:RIFF|RF64|ID3|TAG|APETAGEX|(?P<chunk_id>[A-Za-z_][\w ]{3}))")


def has_wav_header(data: bytes) -> bool:
    """Returns whether `data` starts with a RIFF or RF64 WAVE header."""
    return data[:4] in _FILE_IDS and data[8:12] == b"WAVE"


class WavReader:
    """Parses a WAV from buffers of any size. Concatenated WAVs with the same format are read as one stream."""

    def __init__(self) -> None:
        self.format: SampleFormat | None = None
        self._has_data = False
        self._chunk_count = 0
        self._after_odd_chunk = False
        self._samples: list[memoryview] = []
        # The input is read as: samples, then bytes to skip, then a field for `_on_field`.
        self._pending_sample_bytes = 0
        self._pending_skip_bytes = 0
        self._field = bytearray()
        self._field_size = 12
        self._on_field: Callable[[bytes], None] = self._read_file_header

    @property
    def is_truncated(self) -> bool:
        """Whether fewer sample bytes have arrived than the `data` chunk's size field declares."""
        return 0 < self._pending_sample_bytes < _MIN_PLACEHOLDER_SIZE

    @property
    def is_complete(self) -> bool:
        """Whether all declared sample bytes have arrived and the parser is at a chunk boundary."""
        return (
            self._has_data
            and bool(self.format)
            and not (self._pending_sample_bytes or self._pending_skip_bytes or self._field)
        )

    def feed(self, data: bytes) -> list[memoryview]:
        """Returns views of the sample bytes in `data`, which may end mid-sample. Raises `InvalidAudioError`."""
        remaining = memoryview(data)
        while remaining:
            if self._pending_sample_bytes:
                consumed = remaining[: self._pending_sample_bytes]
                self._pending_sample_bytes -= len(consumed)
                self._samples.append(consumed)
            elif self._pending_skip_bytes:
                consumed = remaining[: self._pending_skip_bytes]
                self._pending_skip_bytes -= len(consumed)
            else:
                consumed = remaining[: self._field_size - len(self._field)]
                self._field += consumed
                if len(self._field) == self._field_size:
                    field, self._field = bytes(self._field), bytearray()
                    self._on_field(field)
            remaining = remaining[len(consumed) :]
        if self.format is None:
            return []  # `data` may come before `fmt `.
        samples, self._samples = self._samples, []
        return samples

    def finish(self) -> SampleFormat:
        """Returns the sample format. Raises `InvalidAudioError` if the `fmt ` or `data` chunk is missing."""
        if self.format is None or not self._has_data:
            raise InvalidAudioError(f"the WAV has no {'fmt' if self.format is None else 'data'} chunk")
        return self.format

    def _expect_field(self, size: int, on_field: Callable[[bytes], None]) -> None:
        self._field_size, self._on_field = size, on_field

    def _read_file_header(self, header: bytes) -> None:
        if not has_wav_header(header):
            raise InvalidAudioError("invalid WAV header: expected RIFF or RF64, then WAVE")
        self._expect_field(8, self._read_chunk_header)

    def _read_chunk_header(self, header: bytes) -> None:
        self._chunk_count += 1
        if self._chunk_count > MAX_CHUNKS:
            raise InvalidAudioError(f"the WAV has more than {MAX_CHUNKS} chunks")
        after_odd_chunk, self._after_odd_chunk = self._after_odd_chunk, False
        if after_odd_chunk and not header[:1].isalpha():
            # Some writers omit the pad byte, so it is skipped only if present.
            self._field += header[1:]
            return
        if self._has_data and self.format and not header[:1].isalpha():
            self._pending_skip_bytes = _UNBOUNDED_SIZE  # Trailing padding after the last chunk.
            return
        chunk_id, size = struct.unpack("<4sI", header)
        self._after_odd_chunk = size % 2 == 1 and chunk_id not in _FILE_IDS
        if chunk_id == b"data":
            self._has_data = True
            self._start_data_chunk(size)
        elif chunk_id == b"fmt ":
            if not 16 <= size <= MAX_FORMAT_BYTES:
                raise InvalidAudioError(f"the WAV's fmt chunk size is {size} bytes; expected 16 to {MAX_FORMAT_BYTES}")
            self._expect_field(size, self._read_format)
        else:
            self._pending_skip_bytes = len(b"WAVE") if chunk_id in _FILE_IDS else size

    def _start_data_chunk(self, size: int) -> None:
        self._pending_sample_bytes = size if 0 < size < _MIN_PLACEHOLDER_SIZE else _UNBOUNDED_SIZE

    def _read_format(self, chunk: bytes) -> None:
        sample_format = _parse_format(chunk)
        if self.format not in (None, sample_format):
            raise InvalidAudioError(f"the WAV changes format from {self.format} to {sample_format}")
        self.format = sample_format
        self._expect_field(8, self._read_chunk_header)


class WavIndex(NamedTuple):
    format: SampleFormat
    extents: list[range]
    """The byte ranges that hold the samples."""
    is_regular: bool
    """False if a reader that trusts the first `data` chunk's size would miss samples."""

    @property
    def frame_count(self) -> int:
        return sum(map(len, self.extents)) // self.format.frame_bytes


def index_wav(read: Callable[[int, int], bytes], file_size: int) -> WavIndex:
    """Locates the samples of a WAV without reading them. `read` takes an offset and a length."""
    return _WavIndexer(read, file_size).build_index()


class _WavIndexer(WavReader):
    """Knows the file's size, and so can tell a `data` chunk's real size from a stale or placeholder one."""

    def __init__(self, read: Callable[[int, int], bytes], file_size: int) -> None:
        super().__init__()
        self._read = read
        self._file_size = file_size
        self._position = 0
        self._extents: list[range] = []
        self._has_stale_size = False

    def build_index(self) -> WavIndex:
        while self._position < self._file_size:
            field = self._read(self._position, self._field_size - len(self._field))
            self._position += len(field)
            self.feed(field)
            self._position += self._pending_skip_bytes
            self._pending_skip_bytes = 0
        return WavIndex(self.finish(), self._extents, len(self._extents) == 1 and not self._has_stale_size)

    def _start_data_chunk(self, size: int) -> None:
        remaining_bytes = self._file_size - self._position
        if size > remaining_bytes or (size == 0 and not self._is_end_of_samples(self._position)):
            size = remaining_bytes
        elif not self._is_end_of_samples(self._position + size):
            # A recorder crashed before it updated the header, or the size overflowed at 4 GiB.
            size, self._has_stale_size = remaining_bytes, True
        self._extents.append(range(self._position, self._position + size))
        self._pending_skip_bytes = size

    def _is_end_of_samples(self, offset: int) -> bool:
        remaining_bytes = self._file_size - offset
        following = self._read(offset, _MAX_PADDING_BYTES)
        if remaining_bytes <= _MAX_PADDING_BYTES and (remaining_bytes < 8 or not following.strip(b"\0")):
            return True
        if not (match := _AFTER_SAMPLES.match(following)):
            return False
        # Samples can spell a chunk id, but rarely a size that fits as well.
        chunk_size = int.from_bytes(following[match.end() : match.end() + 4], "little")
        return not match["chunk_id"] or chunk_size <= remaining_bytes


def _parse_format(chunk: bytes) -> SampleFormat:
    # The byte rate and block size are ignored: they are derivable, and some writers store incorrect values.
    tag, channels, rate, _, _, bits = struct.unpack_from("<HHIIHH", chunk)
    if tag == _EXTENSIBLE and len(chunk) >= 40:
        (tag,) = struct.unpack_from("<H", chunk, 24)
    if tag not in tuple(SampleEncoding):
        raise UnsupportedFormatError(
            f"the WAV is compressed (format 0x{tag:04x}); it must be PCM, float, A-law or mu-law"
        )
    return SampleFormat(rate, channels, (bits + 7) // 8, SampleEncoding(tag))
