"""A call's live audio: resampled, divided into utterances on request, and read by an invocation."""

from typing import TYPE_CHECKING

from isobooth.audio.decoding import SampleStream
from isobooth.audio.formats import SampleFormat
from isobooth.audio.wav import SAMPLE_BYTES
from isobooth.calls.context import CallContext
from isobooth.calls.invocation import RENEWAL_SECONDS, Invocation
from isobooth.runtime.input_reader import InputReader
from isobooth_bridge.live_audio import AudioPipe

if TYPE_CHECKING:
    from isobooth.audio.utterances import Utterance, UtteranceDetector

MAX_UTTERANCE_SECONDS = 30
_MAX_INLINE_CHUNK_SECONDS = 0.1


class LiveAudio:
    """The caller's frames as chunks of whole samples at `sample_rate`, with their utterances on request."""

    def __init__(self, chunks: InputReader[bytes], source_rate: int, sample_rate: int, call: CallContext) -> None:
        self.sample_rate = sample_rate
        self.seconds = 0.0
        self.has_ended = False
        self.chunks = chunks
        self._source_rate = source_rate
        self._max_merged_bytes = _MAX_INLINE_CHUNK_SECONDS * source_rate * SAMPLE_BYTES
        self._call = call
        self._resampler = SampleStream(SampleFormat(source_rate), sample_rate)
        self._detector: UtteranceDetector | None = None

    async def start_detector(self, max_utterance_seconds: float) -> None:
        if not self._detector:
            self._detector = await self._call.run_cpu_job(_create_detector, self.sample_rate, max_utterance_seconds)

    async def read_chunk(self) -> tuple[bytes, list[Utterance]]:
        return await self.convert_chunk(await self.chunks.read_item())

    async def convert_chunk(self, chunk: bytes | None) -> tuple[bytes, list[Utterance]]:
        """Takes an item of `chunks`. For None, the end of the input, it sets `has_ended` and returns what is left."""
        # Frames that queued during an overload go in one message, so that the cost for each second falls.
        while chunk and (queued := self.chunks.ready_item) and len(chunk) + len(queued) <= self._max_merged_bytes:
            await self.chunks.read_item()
            chunk += queued
        self.has_ended = chunk is None
        self.seconds += (seconds := len(chunk or b"") / (self._source_rate * SAMPLE_BYTES))
        if self._detector and seconds > _MAX_INLINE_CHUNK_SECONDS:
            return await self._call.run_cpu_job(self._process_chunk, chunk)
        return self._process_chunk(chunk)

    def _process_chunk(self, chunk: bytes | None) -> tuple[bytes, list[Utterance]]:
        pcm = self._resampler.flush() if chunk is None else self._resampler.feed(chunk)
        if not self._detector:
            return pcm, []
        return pcm, self._detector.feed(pcm) + (self._detector.flush() if chunk is None else [])


class InvocationAudio:
    """`request.audio` of `transcribeStream`. Each chunk restarts the deadline, and a wait for one does not count."""

    def __init__(self, audio: LiveAudio, invocation: Invocation, call: CallContext) -> None:
        self.sample_rate = audio.sample_rate
        self._audio = audio
        self._invocation = invocation
        self._call = call
        self._renewed_at = 0.0

    async def read_pcm(self) -> bytes:
        pcm = b""
        while not pcm and not self._audio.has_ended:
            self._call.timeout.stop()
            with self._invocation.deadline:
                pcm, _ = await self._audio.read_chunk()
            self._record_chunk()
        return pcm

    async def forward_pcm(self, pipe: AudioPipe, *, detect_utterances: bool) -> None:
        audio, deadline = self._audio, self._invocation.deadline

        async def forward_chunk(chunk: bytes | None) -> None:
            pcm, utterances = await audio.convert_chunk(chunk)
            self._record_chunk()
            if not utterances and pipe.try_send_chunk(pcm):
                return
            deadline.resume()
            try:
                await pipe.send_chunk(pcm, ends_utterance=bool(utterances))
            finally:
                deadline.pause()

        if audio.has_ended:
            return
        self._call.timeout.stop()
        with deadline:
            if detect_utterances:
                await audio.start_detector(MAX_UTTERANCE_SECONDS)
            await audio.chunks.forward_items(forward_chunk)
            await forward_chunk(None)

    def _record_chunk(self) -> None:
        seconds, receipt = self._audio.seconds, self._call.receipt
        self._invocation.deadline.restart()
        if self._audio.has_ended:
            self._call.timeout.restart()
        # Audio that arrives faster than real time gets its allowances in proportion.
        if seconds >= self._renewed_at + RENEWAL_SECONDS:
            self._renewed_at = seconds
            self._invocation.renew_limits()
        receipt.audio_seconds = receipt.billed_seconds = seconds


def _create_detector(sample_rate: int, max_seconds: float) -> UtteranceDetector:
    from isobooth.audio.utterances import UtteranceDetector

    return UtteranceDetector(sample_rate, max_seconds)
