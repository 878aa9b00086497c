"""Speech recognition with pocketsphinx and its bundled US English model."""

import io
import threading

import av
from pocketsphinx import Decoder

from isobooth.audio.formats import InvalidAudioError
from isobooth.audio.wav import SAMPLE_BYTES

RATE = 16_000
MAX_SECONDS = 600
# Without silence before it, pocketsphinx often loses the first word.
PADDING_SECONDS = 0.5
_PADDING = bytes(int(PADDING_SECONDS * RATE) * SAMPLE_BYTES)
# FFmpeg also reads playlists, which would have it open whatever files or URLs an upload names.
_CONTAINER_OPTIONS = {"format_whitelist": "wav,mp3,mov,ogg,matroska,flac,aac,aiff,caf,amr,asf,au,w64,mpeg,mpegts,avi"}


def decode_clip(data: bytes) -> bytes:
    """Returns `data` as 16-bit mono PCM at `RATE`. Raises `InvalidAudioError` if undecodable or too long."""
    pcm = bytearray()
    resampler = av.AudioResampler("s16", "mono", RATE)
    try:
        with av.open(io.BytesIO(data), "r", container_options=_CONTAINER_OPTIONS) as container:
            if not container.streams.audio:
                raise InvalidAudioError("the file has no audio track")
            for frame in container.decode(audio=0):
                pcm += b"".join(part.to_ndarray().tobytes() for part in resampler.resample(frame))
                if len(pcm) > MAX_SECONDS * RATE * SAMPLE_BYTES:
                    raise InvalidAudioError(f"the clip is longer than {MAX_SECONDS} seconds")
            pcm += b"".join(part.to_ndarray().tobytes() for part in resampler.resample(None))
    except InvalidAudioError:
        raise
    except (av.FFmpegError, ValueError) as error:
        raise InvalidAudioError("the file could not be decoded as audio") from error
    return bytes(pcm)


def decode_utterance(decoder: Decoder, pcm: bytes) -> None:
    """Runs `decoder` on `pcm`, padded with silence, as one utterance."""
    decoder.start_utt()
    decoder.process_raw(_PADDING + pcm + _PADDING, full_utt=True)
    decoder.end_utt()


class Recogniser:
    """A thread-safe pocketsphinx decoder."""

    def __init__(self) -> None:
        # Dither, because the digital silence in synthetic speech distorts feature extraction.
        self._decoder = Decoder(samprate=RATE, dither=True, seed=1, loglevel="FATAL")
        self._lock = threading.Lock()

    def transcribe(self, pcm: bytes) -> str:
        """Returns the text recognised in `pcm` (16-bit mono at `RATE`), or "" if there is none."""
        if not pcm.strip(b"\0"):
            return ""  # pocketsphinx reports a spurious word for all-zero input.
        with self._lock:
            self._decoder.reinit_feat()  # Resets the noise estimate, which would carry over between clips.
            decode_utterance(self._decoder, pcm)
            hypothesis = self._decoder.hyp()
        return str(hypothesis.hypstr) if hypothesis else ""
