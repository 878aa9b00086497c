"""Lets the caller read a call's audio or transcripts as they arrive."""

import asyncio
import math
import traceback
from typing import Self

from isobooth.api.collectors import SpeechCollector, TranscriptCollector
from isobooth.api.inputs import InputError
from isobooth.audio.words import Word
from isobooth.errors import InvalidRequest, IsoboothError
from isobooth.models import AudioEvent, CallRequest, Event, ProviderProtocol
from isobooth.results import Speech, Transcript, TranscriptEvent
from isobooth_bridge.limits import MIB
from isobooth_bridge.receipt import Receipt


class BaseStream[T]:
    """Runs the call on a task of its own, so that its limits hold even if the caller stops reading."""

    def __init__(self, provider: ProviderProtocol, request: CallRequest, receipt: Receipt) -> None:
        self.receipt = receipt
        self._provider = provider
        self._request = request
        self._task: asyncio.Task[None] | None = None
        self._pending_item: T | None = None
        self._reader_count = 0
        self._state_changed = asyncio.Event()
        self._item_consumed = asyncio.Event()

    async def __aenter__(self) -> Self:
        if self._task:
            raise InvalidRequest("a stream can be read only once")
        self._task = asyncio.create_task(self._provider.run_call(self._request, self.receipt, self._receive_event))
        self._task.add_done_callback(self._handle_completion)
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._task and self._task.cancel():
            await asyncio.wait([self._task])
        self._pending_item = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        if not self._task:
            raise InvalidRequest("read a stream inside a `with` block, which ends its call")
        while self._pending_item is None and not self._task.done():
            self._state_changed.clear()
            self._reader_count += 1
            try:
                await self._state_changed.wait()
            finally:
                self._reader_count -= 1
        if self._task.cancelled():
            raise InvalidRequest("the stream was closed before its end")
        if self._pending_item is None:
            self._check_completed()
            raise StopAsyncIteration
        item, self._pending_item = self._pending_item, None
        self._item_consumed.set()
        return item

    async def _handle_event(self, event: Event) -> None:
        raise NotImplementedError

    async def _receive_event(self, event: Event) -> None:
        await self._wait_until_read()
        await self._handle_event(event)

    async def _offer_item(self, item: T) -> None:
        """Returns once `item` has been read, or at once if a reader is waiting for it, which saves a task switch."""
        self._pending_item = item
        self._item_consumed.clear()
        self._state_changed.set()
        if not self._reader_count:
            await self._wait_until_read()

    async def _wait_until_read(self) -> None:
        if self._pending_item is not None:
            await self._item_consumed.wait()

    def _check_completed(self) -> None:
        if not self._task or not self._task.done() or self._task.cancelled():
            raise InvalidRequest("the stream has not been read to its end")
        if error := self._task.exception():
            raise error.original if isinstance(error, InputError) else error

    def _handle_completion(self, task: asyncio.Task[None]) -> None:
        try:
            # Marks an error as retrieved: if the caller has left the block, asyncio would log it.
            task.result()
        except (IsoboothError, asyncio.CancelledError) as error:
            # Those frames refer to this stream, and the cycle would keep its audio until a garbage collection.
            traceback.clear_frames(error.__traceback__)
        except Exception:
            pass
        self._state_changed.set()


class AsyncSpeechStream(BaseStream[bytes]):
    """Yields 24 kHz 16-bit mono PCM in whole samples. Leaving the `async with` block ends the call.

    Iteration raises the errors of `speak`, and any that the text's iterable raises. `receipt` is filled in as the
    call proceeds.
    """

    def __init__(
        self, provider: ProviderProtocol, request: CallRequest, receipt: Receipt, collector: SpeechCollector
    ) -> None:
        super().__init__(provider, request, receipt)
        self._collector = collector
        self._speech: Speech | None = None

    @property
    def speech(self) -> Speech:
        """The whole speech. Raises `InvalidRequest` until the stream has been read to its end."""
        self._check_completed()
        self._speech = self._speech or self._collector.build_speech(self.receipt)
        return self._speech

    @property
    def words(self) -> list[Word]:
        """The timings known so far: the vendor's as they arrive, and estimates for each part that is complete."""
        return self._collector.get_known_words()

    def get_spoken_text(self, played_seconds: float) -> str:
        """Returns the text that a listener has heard after `played_seconds` of this audio, even after an interruption.

        Raises `InvalidRequest` unless `played_seconds` is a number, 0 or more.
        """
        if not isinstance(played_seconds, int | float) or not 0 <= played_seconds <= math.inf:
            raise InvalidRequest(f"played_seconds must be a number, 0 or more, not {played_seconds!r:.40}")
        return self._collector.get_spoken_text(played_seconds)

    async def _handle_event(self, event: Event) -> None:
        if not isinstance(event, AudioEvent):
            await self._collector.add_event(event)
            return
        # In slices, so that measuring audio that is not kept never blocks the event loop for long.
        for start in range(0, len(event.pcm), MIB):
            chunk = event if len(event.pcm) <= MIB else AudioEvent(event.pcm[start : start + MIB])
            await self._wait_until_read()
            await self._collector.add_event(chunk)
            await self._offer_item(chunk.pcm)


class AsyncTranscriptStream(BaseStream[TranscriptEvent]):
    """Yields a `TranscriptEvent` for each partial or final result. Leaving the `async with` block ends the call.

    Iteration raises the errors of `transcribe`, and any that the frames' iterable raises. `receipt` is filled in as
    the call proceeds.
    """

    def __init__(self, provider: ProviderProtocol, request: CallRequest, receipt: Receipt) -> None:
        super().__init__(provider, request, receipt)
        self._collector = TranscriptCollector(None)

    @property
    def transcript(self) -> Transcript:
        """The final results so far, even after an error or an interruption."""
        return self._collector.build_transcript(self.receipt)

    async def _handle_event(self, event: Event) -> None:
        await self._collector.add_event(event)
        if isinstance(event, TranscriptEvent):
            await self._offer_item(event)
