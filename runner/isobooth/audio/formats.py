"""Sample formats and their supported ranges."""

from dataclasses import dataclass
from enum import IntEnum

from isobooth.audio.wav import SAMPLE_BYTES

# MIN_RATE bounds the expansion ratio: 8-bit audio at 8 kHz grows sixfold as 16-bit audio at 24 kHz.
MIN_RATE = 8_000
MAX_RATE = 192_000
MAX_CHANNELS = 64


class InvalidAudioError(ValueError):
    """The data is malformed, or is audio in an unsupported format."""


class NotAudioError(InvalidAudioError):
    """The data is an HTML, XML or JSON document."""


class UnsupportedFormatError(InvalidAudioError):
    """The data is well formed, but the host's own converter does not handle its sample format."""


class CompressedAudioError(UnsupportedFormatError):
    """The stream has the compressed `media_type`. `prefix` is all of it that the decoder was given."""

    def __init__(self, media_type: str, prefix: bytes) -> None:
        super().__init__(f"the audio is {media_type}; expected raw PCM or WAV")
        self.media_type = media_type
        self.prefix = prefix


class SampleEncoding(IntEnum):
    """A sample encoding. The values are WAV format tags."""

    INTEGER = 1
    FLOAT = 3
    A_LAW = 6
    MU_LAW = 7


_SUPPORTED_SAMPLE_BYTES = {
    SampleEncoding.INTEGER: (1, 2, 3, 4),
    SampleEncoding.FLOAT: (4, 8),
    SampleEncoding.A_LAW: (1,),
    SampleEncoding.MU_LAW: (1,),
}


@dataclass(frozen=True, slots=True)
class SampleFormat:
    """Little-endian interleaved samples, 16-bit mono by default. Raises `InvalidAudioError` if unsupported."""

    rate: int
    channels: int = 1
    sample_bytes: int = SAMPLE_BYTES
    encoding: SampleEncoding = SampleEncoding.INTEGER

    def __post_init__(self) -> None:
        if not MIN_RATE <= self.rate <= MAX_RATE:
            raise UnsupportedFormatError(f"the sample rate is {self.rate} Hz; it must be from {MIN_RATE} to {MAX_RATE}")
        if not 1 <= self.channels <= MAX_CHANNELS:
            raise UnsupportedFormatError(f"the audio has {self.channels} channels; it must have 1 to {MAX_CHANNELS}")
        if self.sample_bytes not in _SUPPORTED_SAMPLE_BYTES[self.encoding]:
            raise UnsupportedFormatError(
                f"{8 * self.sample_bytes}-bit {self.encoding.name.lower()} samples are not supported"
            )

    @property
    def frame_bytes(self) -> int:
        """The size of one frame: one sample of every channel."""
        return self.channels * self.sample_bytes
