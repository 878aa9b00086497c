"""Detects media types from file signatures.

Raw PCM can start with any bytes, so each signature is long enough to make an accidental match improbable.
"""

import re
from collections.abc import Callable

from isobooth.audio.wav_reader import has_wav_header

FORMAT_NAMES = "WAV, MP3, M4A, AAC, Ogg, WebM, FLAC, AIFF, AMR, WMA and others"

# The number of bytes that `is_text` examines: 5 ms of audio.
_TEXT_PROBE_BYTES = 256
_BOM = b"\xef\xbb\xbf"
_BINARY_BYTE = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f\xf8-\xff]")
_DOCUMENT = re.compile(
    rb"""\s*(?:
        <(?:!doctype|!--|\?xml|[a-z][a-z0-9]*[\s/>])
        | (?:\[\s*)? \{\s* (?:\}|"[^"]*"\s*:)
        | \[\s* (?:\]|"[^"]*"\s*[,\]])
    )""",
    re.IGNORECASE | re.VERBOSE,
)

ID3_HEADER_BYTES = 10
OGG_FIRST_PAGE = b"OggS\0\2"
_ID3 = re.compile(rb"ID3[\x02-\x04]\x00.([\x00-\x7f]{4})", re.DOTALL)
_CONTAINERS = {
    "audio/ogg": re.compile(rb"OggS\x00"),
    "audio/flac": re.compile(rb"fLaC"),
    "audio/webm": re.compile(rb"\x1a\x45\xdf\xa3"),
    "audio/mp4": re.compile(rb"\x00\x00\x00[^\x00]ftyp(?!hei[cx]|mif1|avif)"),  # These brands are images.
}
_SIGNATURE_PREFIXES = (b"RIFF", b"RF64", b"ID3", b"OggS", b"fLaC", b"\x1a\x45\xdf\xa3")
# Does not match silence (repeated 00 00 or FF FF), so silence is never buffered.
_FRAME_OR_MP4_START = re.compile(rb"\xff\Z|\x00{1,3}\Z|\x00\x00\x00[^\x00]")
_SIGNATURE_BYTES = 12
# The EBML header, whose DocType tells WebM from other Matroska files.
_DOC_TYPE_BYTES = 64

# MPEG audio Layer III, by the header's version bits: sample rates, then bit rates in kbit/s.
_LOW_BIT_RATES = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_MP3_VERSIONS = {
    3: ((44100, 48000, 32000), (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)),
    2: ((22050, 24000, 16000), _LOW_BIT_RATES),
    0: ((11025, 12000, 8000), _LOW_BIT_RATES),
}
_MP3_HEADER = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb][\x10-\xef]")
ADTS_SYNC = re.compile(rb"\xff[\xf0\xf1\xf8\xf9]")
_ADTS_RATE_COUNT = 13
# AAC allows 768 bytes for each of two channels, and the header adds up to 9.
_MAX_ADTS_FRAME_BYTES = 2 * 768 + 9
_FRAME_SYNC = re.compile(rb"\xff[\xe2\xe3\xf0-\xf3\xf8-\xfb]")
_FRAME_HEADER_BYTES = 6
_PROBE_FRAME_COUNT = 3


def sniff_media_type(data: bytes, detects_frames: bool = True) -> str | None:
    """Returns the media type of `data` if it is WAV, MP3, AAC, M4A, Ogg, WebM or FLAC, otherwise None.

    Without `detects_frames`, MP3 and AAC that have no tag are not detected.
    """
    if has_wav_header(data):
        return "audio/wav"
    if tag_length := get_id3_tag_length(data):
        return "audio/flac" if data.startswith(b"fLaC", tag_length) else "audio/mpeg"
    for media_type, get_frame_length in _FRAME_PARSERS.items():
        if detects_frames and _starts_with_frames(data, get_frame_length):
            return media_type
    return next((media_type for media_type, signature in _CONTAINERS.items() if signature.match(data)), None)


def has_file_header(data: bytes) -> bool:
    """Returns whether `data` is the start of a file, as opposed to a later Ogg page, frame or sample."""
    if data.startswith(b"OggS"):
        return data.startswith(OGG_FIRST_PAGE)
    return sniff_media_type(data, detects_frames=False) is not None


def get_id3_tag_length(data: bytes) -> int:
    """Returns the length of the ID3v2 tag that `data` starts with, or 0."""
    if not (tag := _ID3.match(data)):
        return 0
    return ID3_HEADER_BYTES + sum(byte << shift for byte, shift in zip(tag[1], (21, 14, 7, 0), strict=True))


def confirm_media_type(header: bytes, media_type: str | None) -> bool:
    """Returns whether a file that starts with `header` has the signature of `media_type`, and not of a relative."""
    if media_type == "audio/webm" and b"webm" not in header[:_DOC_TYPE_BYTES]:
        return False
    if media_type == "audio/mp4" and header[8:10] in (b"qt", b"3g"):
        return False
    return sniff_media_type(header) == media_type


def is_text(data: bytes) -> bool:
    """Returns whether the first 256 bytes of `data` contain only bytes that occur in text."""
    return not _BINARY_BYTE.search(data, 0, _TEXT_PROBE_BYTES)


def is_document(data: bytes) -> bool:
    """Returns whether `data` starts like HTML, XML or JSON."""
    return is_text(data) and _DOCUMENT.match(data[:_TEXT_PROBE_BYTES].removeprefix(_BOM)) is not None


def needs_more_bytes(prefix: bytes, detects_frames: bool = True) -> bool:
    """Returns whether more bytes could identify a stream that starts with `prefix` as other than raw PCM."""
    if len(prefix) < _SIGNATURE_BYTES and any(
        prefix[: len(start)] == start[: len(prefix)] for start in _SIGNATURE_PREFIXES
    ):
        return True
    if len(prefix) < _SIGNATURE_BYTES and _FRAME_OR_MP4_START.match(prefix):
        return True
    if len(prefix) < _TEXT_PROBE_BYTES and is_text(prefix):
        return _BOM.startswith(prefix) or prefix.removeprefix(_BOM).lstrip()[:1] in b"<{["
    has_sync_word = detects_frames and _FRAME_SYNC.match(prefix) is not None
    return has_sync_word and any(_starts_with_frames(prefix, parser) is None for parser in _FRAME_PARSERS.values())


def _starts_with_frames(data: bytes, get_frame_length: Callable[[bytes], int]) -> bool | None:
    """Returns whether `data` starts with consecutive frames, or None if it is too short to decide."""
    position = 0
    for _ in range(_PROBE_FRAME_COUNT):
        if position + _FRAME_HEADER_BYTES > len(data):
            return None
        if not (length := get_frame_length(data[position : position + _FRAME_HEADER_BYTES])):
            return False
        position += length
    return True


def _get_mp3_frame_length(header: bytes) -> int:
    if not _MP3_HEADER.match(header):
        return 0
    version, fields = header[1] >> 3 & 3, header[2]
    rates, bit_rates = _MP3_VERSIONS[version]
    if (rate_index := fields >> 2 & 3) == len(rates):
        return 0
    bytes_per_kilobit = 144_000 if version == 3 else 72_000
    return bytes_per_kilobit * bit_rates[(fields >> 4) - 1] // rates[rate_index] + (fields >> 1 & 1)


def _get_adts_frame_length(header: bytes) -> int:
    if not ADTS_SYNC.match(header) or header[2] >> 2 & 15 >= _ADTS_RATE_COUNT:
        return 0
    length = int.from_bytes(header[3:6]) >> 5 & 0x1FFF
    return length if _FRAME_HEADER_BYTES < length <= _MAX_ADTS_FRAME_BYTES else 0


_FRAME_PARSERS = {"audio/mpeg": _get_mp3_frame_length, "audio/aac": _get_adts_frame_length}
