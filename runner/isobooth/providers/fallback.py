"""Tries providers in order until one answers."""

from collections.abc import AsyncIterator, Iterable, Mapping, Sized
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from time import monotonic, perf_counter
from typing import Any, Protocol

from isobooth.calls.error_mapping import get_outcome
from isobooth.errors import FailureKind, InvalidRequest, PluginError, ProviderError
from isobooth.models import (
    AudioEvent,
    CallRequest,
    Event,
    EventSink,
    ProviderProtocol,
    ResetEvent,
    SpeakRequest,
    TranscribeStreamRequest,
)
from isobooth.results import TranscriptEvent, VoicePage
from isobooth.runtime.input_reader import InputReader
from isobooth_bridge.limits import MIB
from isobooth_bridge.receipt import Receipt

FAILURES_BEFORE_SKIP = 3
SKIP_SECONDS = 30
# Over four minutes of 16 kHz audio without a result. Past it, the input can't be replayed to another target.
_MAX_REPLAY_SIZE = 8 * MIB


class _Provider(Protocol):
    @property
    def implementation(self) -> ProviderProtocol: ...

    @property
    def kind_id(self) -> str: ...


@dataclass(frozen=True)
class FallbackTarget:
    """A `provider` to try. `voices` maps the caller's voice ids to its own, and `model` replaces the caller's."""

    provider: _Provider
    voices: Mapping[str, str] | None = None
    model: str | None = None


@dataclass(slots=True)
class _TargetState:
    target: FallbackTarget
    failure_count: int = 0
    retry_time: float = 0.0


class _InputReplay[T]:
    """Each iteration yields the caller's input from its start."""

    def __init__(self, reader: InputReader[T]) -> None:
        self._reader = reader
        self._items: list[T] = []
        self._size = 0
        self.can_replay = True

    def stop_recording(self) -> None:
        self.can_replay, self._items = False, []

    async def __aiter__(self) -> AsyncIterator[T]:
        for item in list(self._items):
            yield item
        while (next_item := await self._reader.read_item()) is not None:
            self._size += 64 + (len(next_item) if isinstance(next_item, Sized) else 0)
            if self._size > _MAX_REPLAY_SIZE:
                self.stop_recording()
            elif self.can_replay:
                self._items.append(next_item)
            yield next_item


class FallbackProvider:
    """After a vendor or plugin failure the next target is tried, unless output has reached the caller."""

    def __init__(self, targets: Iterable[FallbackTarget]) -> None:
        self._states = [_TargetState(target) for target in targets]
        if not self._states or not all(isinstance(state.target, FallbackTarget) for state in self._states):
            raise InvalidRequest("targets must be a list of one or more FallbackTarget")
        self.kind_id = self._states[0].target.provider.kind_id

    async def prewarm(self, request: SpeakRequest | None = None) -> None:
        for state in self._states:
            await state.target.provider.implementation.prewarm(request and _adapt_request(request, state.target))

    async def run_call(self, request: CallRequest, receipt: Receipt, emit: EventSink) -> None:
        start_time = perf_counter()
        try:
            async with AsyncExitStack() as stack:
                name = "frames" if isinstance(request, TranscribeStreamRequest) else "text"
                replay = None
                if hasattr(source := getattr(request, name, None), "__aiter__"):
                    replay = _InputReplay(await stack.enter_async_context(InputReader[Any](source)))  # type: ignore[arg-type]
                    request = replace(request, **{name: replay})  # type: ignore[arg-type]
                await self._try_targets(request, receipt, emit, replay)
            receipt.outcome = "ok"
        except BaseException as error:
            receipt.outcome = get_outcome(error)
            vars(error)["receipt"] = receipt
            raise
        finally:
            _sum_attempts(receipt)
            receipt.seconds = perf_counter() - start_time

    async def _try_targets(
        self, request: CallRequest, receipt: Receipt, emit: EventSink, replay: _InputReplay[Any] | None
    ) -> None:
        has_output = False

        async def forward_event(event: Event) -> None:
            nonlocal has_output
            if request.is_streamed and not has_output and isinstance(event, AudioEvent | TranscriptEvent):
                has_output = True
                if replay:
                    replay.stop_recording()
            await emit(replace(event, receipt=receipt) if isinstance(event, VoicePage) else event)

        # A target that is being skipped goes last: it costs nothing unless every other one fails too.
        states = sorted(self._states, key=lambda state: state.retry_time > monotonic())
        for state in states:
            target = state.target
            receipt.attempts.append(attempt := Receipt(target.provider.kind_id, request.method))
            receipt.used_backup = state is not self._states[0]
            if state.failure_count >= FAILURES_BEFORE_SKIP:
                # This call is the probe, so concurrent ones keep skipping the target.
                state.retry_time = monotonic() + SKIP_SECONDS
            try:
                await target.provider.implementation.run_call(_adapt_request(request, target), attempt, forward_event)
            except (ProviderError, PluginError) as error:
                _record_failure(state, error)
                if has_output or state is states[-1] or (replay and not replay.can_replay):
                    raise
                await emit(ResetEvent())
            else:
                if not attempt.cache_hit:
                    state.failure_count, state.retry_time = 0, 0.0
                return


def _adapt_request[Request: CallRequest](request: Request, target: FallbackTarget) -> Request:
    if isinstance(request, SpeakRequest) and target.voices and isinstance(request.voice, str):
        request = replace(request, voice=target.voices.get(request.voice, request.voice))
    return replace(request, model=target.model) if target.model else request


def _record_failure(state: _TargetState, error: ProviderError | PluginError) -> None:
    # A rejected request says nothing of the target's health.
    if not (isinstance(error, ProviderError) and (error.kind is FailureKind.REQUEST_REJECTED or error.overloaded)):
        state.failure_count += 1
        if state.failure_count >= FAILURES_BEFORE_SKIP:
            state.retry_time = monotonic() + SKIP_SECONDS


def _sum_attempts(receipt: Receipt) -> None:
    for attempt in receipt.attempts:
        receipt.plugin, receipt.cache_hit = attempt.plugin, attempt.cache_hit
        receipt.ignored_options, receipt.settings_read = attempt.ignored_options, attempt.settings_read
        receipt.requests += attempt.requests
        receipt.logs += attempt.logs
        receipt.cpu_seconds += attempt.cpu_seconds
        receipt.characters += attempt.characters
        receipt.audio_seconds += attempt.audio_seconds
        receipt.billed_seconds += attempt.billed_seconds
