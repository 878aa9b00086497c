"""Answers a repeated `speak` from memory."""

import asyncio
import threading
from collections.abc import Hashable
from dataclasses import dataclass, field

from cachetools import LRUCache

from isobooth.calls.receipts import CallRecorder
from isobooth.errors import InvalidRequest
from isobooth.models import AudioEvent, CallRequest, Event, EventSink, ProviderProtocol, ResetEvent, SpeakRequest
from isobooth_bridge.receipt import Receipt

# Generous for the text and word timings that an entry holds beside its audio.
_BYTES_PER_CHARACTER = 200
_BYTES_PER_EVENT = 200
_MAX_SHARED_WAIT_SECONDS = 30


@dataclass(slots=True)
class _Entry:
    size: int
    events: list[Event] = field(default_factory=list)
    ignored_options: tuple[str, ...] = ()


class SpeechCache:
    """Up to `max_bytes` of complete speech; the least recently used goes first. Several providers can share one."""

    def __init__(self, max_bytes: int) -> None:
        if type(max_bytes) is not int or max_bytes < 1:
            raise InvalidRequest(f"max_bytes must be a whole number above 0, not {max_bytes!r:.40}")
        self.max_bytes = max_bytes
        self.pending_calls: dict[Hashable, asyncio.Event] = {}
        self._entries: LRUCache[Hashable, _Entry] = LRUCache(max_bytes, getsizeof=lambda entry: entry.size)
        self._lock = threading.Lock()

    def get_entry(self, key: Hashable) -> _Entry | None:
        with self._lock:
            return self._entries.get(key)

    def store_entry(self, key: Hashable, entry: _Entry) -> None:
        with self._lock:
            self._entries[key] = entry


class CachedProvider:
    """`namespace` must differ for each bundle, settings and account whose providers share `cache`."""

    def __init__(self, inner: ProviderProtocol, cache: SpeechCache, namespace: Hashable) -> None:
        self._inner = inner
        self._cache = cache
        self._namespace = namespace

    async def prewarm(self, request: SpeakRequest | None = None) -> None:
        await self._inner.prewarm(request)

    async def run_call(self, request: CallRequest, receipt: Receipt, emit: EventSink) -> None:
        if not isinstance(request, SpeakRequest) or not isinstance(request.text, str) or not _is_hashable(request):
            await self._inner.run_call(request, receipt, emit)
            return
        key = (self._namespace, request)
        pending_key = (asyncio.get_running_loop(), key)
        while not (entry := self._cache.get_entry(key)) and (pending := self._cache.pending_calls.get(pending_key)):
            # The first call may be slow, or stalled by its own reader, so the wait for it is bounded.
            timeout = request.timeout if isinstance(request.timeout, int | float) else _MAX_SHARED_WAIT_SECONDS
            try:
                await asyncio.wait_for(pending.wait(), min(timeout, _MAX_SHARED_WAIT_SECONDS))
            except TimeoutError:
                break
        if entry:
            await self._replay_entry(entry, receipt, emit)
            return
        is_first = pending_key not in self._cache.pending_calls
        finished = self._cache.pending_calls.setdefault(pending_key, asyncio.Event())
        try:
            await self._run_and_store(key, request, len(request.text), receipt, emit)
        finally:
            if is_first:
                del self._cache.pending_calls[pending_key]
                finished.set()

    async def _run_and_store(
        self, key: Hashable, request: SpeakRequest, text_length: int, receipt: Receipt, emit: EventSink
    ) -> None:
        entry = _Entry(text_length * _BYTES_PER_CHARACTER)

        async def record_event(event: Event) -> None:
            entry.size += _BYTES_PER_EVENT + (len(event.pcm) if isinstance(event, AudioEvent) else 0)
            if entry.size > self._cache.max_bytes or isinstance(event, ResetEvent):
                entry.events.clear()
            else:
                entry.events.append(event)
            await emit(event)

        await self._inner.run_call(request, receipt, record_event)
        # A backup's voice must not outlive the outage that it stood in for.
        if entry.size <= self._cache.max_bytes and not receipt.used_backup:
            entry.ignored_options = tuple(receipt.ignored_options)
            self._cache.store_entry(key, entry)

    async def _replay_entry(self, entry: _Entry, receipt: Receipt, emit: EventSink) -> None:
        with CallRecorder(receipt):
            receipt.cache_hit = True
            receipt.ignored_options += entry.ignored_options
            for event in entry.events:
                await emit(event)


def _is_hashable(request: SpeakRequest) -> bool:
    """An invalid argument, such as a list, is for the inner provider to report."""
    try:
        hash(request)
    except TypeError:
        return False
    return True
