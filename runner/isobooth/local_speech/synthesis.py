"""Text to speech with Piper."""

from collections.abc import Iterator

from huggingface_hub import hf_hub_download
from piper_tts import PiperVoice, SynthesisConfig

from isobooth.audio.decoding import SpeechDecoder
from isobooth.audio.formats import SampleFormat
from isobooth.audio.wav import SAMPLE_BYTES, SAMPLE_RATE
from isobooth.errors import IsoboothError

VOICE = "en_US-ljspeech-medium"
_REPOSITORY = "rhasspy/piper-voices"
# Piper appends almost no silence to a sentence.
_SENTENCE_GAP = bytes(SAMPLE_BYTES * SAMPLE_RATE // 5)


class Synthesiser:
    """A Piper voice, downloaded to the Hugging Face cache if absent."""

    def __init__(self, voice: str = VOICE) -> None:
        """Loads `voice`, showing download progress on stderr. Raises `IsoboothError` if the download fails."""
        locale, speaker, quality = voice.split("-")
        path = f"{locale.partition('_')[0]}/{locale}/{speaker}/{quality}/{voice}.onnx"
        try:
            model, config = (hf_hub_download(_REPOSITORY, name) for name in (path, f"{path}.json"))
        except OSError as error:
            raise IsoboothError(f"cannot download the voice {voice} from {_REPOSITORY}: {error}") from error
        self._voice = PiperVoice.load(model, config)

    def synthesise_sentences(self, text: str, speed: float = 1.0) -> Iterator[bytes]:
        """Yields one chunk of 24 kHz PCM per sentence of `text` at `speed`. The output is deterministic."""
        # Zero noise scales disable Piper's random variation.
        config = SynthesisConfig(length_scale=1 / speed, noise_scale=0, noise_w_scale=0, volume=0.9)
        is_silent = True
        # espeak reads a C string, so it would stop at a NUL.
        for sentence in self._voice.synthesize(text.replace("\0", " "), config):
            decoder = SpeechDecoder(SampleFormat(sentence.sample_rate))
            yield decoder.feed(sentence.audio_int16_bytes) + decoder.finish() + _SENTENCE_GAP
            is_silent = False
        # Piper yields no audio for "...", and an empty response is classified as `unavailable`.
        if is_silent:
            yield _SENTENCE_GAP
