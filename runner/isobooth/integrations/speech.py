"""A speech stream in the form that both frameworks take: audio, interleaved with the text that it speaks."""

import asyncio
from collections.abc import AsyncIterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from isobooth.api.blocking import Provider
from isobooth.api.collectors import SpeechCollector
from isobooth.api.inputs import adapt_input
from isobooth.api.provider import AsyncProvider
from isobooth.api.streams import BaseStream
from isobooth.audio.wav import SAMPLE_BYTES, SAMPLE_RATE
from isobooth.audio.words import Word, get_text_prefix
from isobooth.errors import InvalidRequest, IsoboothError
from isobooth.models import AudioEvent, Event, ResetEvent, SegmentEndEvent, SpeakRequest, TextEvent, WordsEvent
from isobooth_bridge.limits import MIB
from isobooth_bridge.receipt import Receipt

type AnyProvider = AsyncProvider | Provider

SILENCE = bytes(SAMPLE_RATE // 100 * SAMPLE_BYTES)
"""10 ms. Both frameworks treat a turn with no audio as a failure, so text that has only cues gets this."""

_MAX_SEARCH_LENGTH = 500
_MAX_UNMATCHED_WORDS = 30


class TimedText(NamedTuple):
    """A word as the caller wrote it, with its punctuation and the space before it."""

    text: str
    start_seconds: float
    end_seconds: float


def convert_to_async(provider: AnyProvider) -> AsyncProvider:
    """Returns a provider that runs the calls of `provider` on the caller's event loop."""
    if not isinstance(provider, AsyncProvider | Provider):
        raise InvalidRequest(f"provider must be the result of plugin.provider(...), not {type(provider).__name__}")
    return AsyncProvider(provider.implementation, provider.kind_id)


async def prewarm_provider(provider: AsyncProvider, **speak_options: Any) -> None:
    """Ignores a failure, since the first call reports it through the framework."""
    with suppress(IsoboothError):
        await provider.prewarm(**speak_options)


class WordAligner:
    """Divides `text` among a vendor's words, which may omit its punctuation and spell out its numbers.

    The frameworks rebuild the conversation's history from timed words, so those must add up to the text.
    """

    def __init__(self) -> None:
        self.text = ""
        self.word_count = 0
        self._offset = 0
        self._seconds = 0.0
        # The words since the last exact match, and its offset. Matching from there keeps the time linear.
        self._unmatched_words: list[Word] = []
        self._match_offset = 0

    def align_words(self, words: list[Word]) -> list[TimedText]:
        """Returns the text for `words`, which follow those of earlier calls."""
        results = []
        for word in words:
            self._unmatched_words.append(word)
            window = self.text[self._match_offset : self._offset + _MAX_SEARCH_LENGTH]
            end = self._match_offset + len(get_text_prefix(window, self._unmatched_words))
            text, self._offset = self.text[self._offset : end], max(self._offset, end)
            if word.text.strip().casefold() in text.casefold() or len(self._unmatched_words) > _MAX_UNMATCHED_WORDS:
                self._unmatched_words, self._match_offset = [], self._offset
            if text:
                start_seconds = max(word.start_seconds, self._seconds)
                self._seconds = max(word.end_seconds, start_seconds)
                results.append(TimedText(text, start_seconds, self._seconds))
        self.word_count += len(words)
        return results

    def get_remaining_text(self) -> list[TimedText]:
        """Returns any text after the last word, such as an emoji."""
        text = self.text[self._offset :].rstrip()
        return [TimedText(text, self._seconds, self._seconds)] if text else []


class TimedSpeechStream(BaseStream[bytes | list[TimedText]]):
    """Yields PCM as `speak_stream` does, and the timed text as soon as it is known. It keeps no audio."""

    def __init__(self, provider: AnyProvider, text: str | AsyncIterable[str], options: Mapping[str, Any]) -> None:
        fields = dict(options)
        self._collector = SpeechCollector(fields.pop("on_progress", None), keep_audio=False)
        request = SpeakRequest(text=adapt_input(text), keep_audio=False, is_streamed=True, **fields)
        super().__init__(provider.implementation, request, Receipt(provider.kind_id, "speak"))
        self.aligner = WordAligner()
        self.has_audio = False

    async def _handle_event(self, event: Event) -> None:
        if isinstance(event, AudioEvent):
            had_audio, self.has_audio = self.has_audio, True
            # In slices, so that measuring the audio never blocks the event loop for long.
            for start in range(0, len(event.pcm), MIB):
                await self._collector.add_event(chunk := AudioEvent(event.pcm[start : start + MIB]))
                await self._offer_item(chunk.pcm)
            if not had_audio:
                await self._offer_words()
            return
        await self._collector.add_event(event)
        match event:
            case TextEvent():
                self.aligner.text += event.text
            case ResetEvent():
                self.aligner = WordAligner()
            # Until there is audio, a fallback provider may still discard the words.
            case WordsEvent() | SegmentEndEvent() if self.has_audio:
                await self._offer_words()

    async def _offer_words(self) -> None:
        def align_new_words() -> list[TimedText]:
            return self.aligner.align_words(self._collector.get_known_words()[self.aligner.word_count :])

        if words := await asyncio.to_thread(align_new_words):
            await self._offer_item(words)
