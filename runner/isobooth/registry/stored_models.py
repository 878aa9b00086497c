"""The provider protocol for a stored model and for an alias."""

from contextlib import AsyncExitStack, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace

from isobooth.api.provider import AsyncProvider
from isobooth.errors import FailureKind, InvalidRequest, IsoboothError, LoadError, ProviderError
from isobooth.models import CallRequest, EventSink, SpeakRequest
from isobooth.providers import FallbackProvider, FallbackTarget
from isobooth.registry.accounts import Caller
from isobooth.registry.metering import UsageMeter, get_call_outcome
from isobooth.registry.models import create_model_not_found_error
from isobooth.registry.records import AliasInfo, ModelInfo, ModelType
from isobooth.registry.resolver import ProviderResolver, ResolvedProvider
from isobooth.registry.usage_writer import UsageEntry
from isobooth_bridge.receipt import Receipt


@dataclass(frozen=True, slots=True)
class StoredProvider:
    """The calls of `caller` to the provider `name`, with the vendor's `model` name."""

    resolver: ProviderResolver
    meter: UsageMeter
    caller: Caller
    name: str
    model: str | None

    async def run_call(self, request: CallRequest, receipt: Receipt, emit: EventSink) -> None:
        async with self.resolver.open_provider(self.caller, self.name) as target:
            entry = UsageEntry(target, self.caller, request.method, self.model, receipt)
            await self.meter.run_call(entry, replace(request, model=self.model), emit)

    async def prewarm(self, request: SpeakRequest | None = None) -> None:
        async with self.resolver.open_provider(self.caller, self.name) as target:
            await target.implementation.prewarm(request and replace(request, model=self.model))


@dataclass(slots=True)
class AliasCall:
    """One call of `caller` to `alias`. `fallback` outlives it, because it holds the failure state of the targets."""

    caller: Caller
    alias: AliasInfo
    fallback: FallbackProvider
    attempt_count: int = 0

    async def run_call(self, request: CallRequest, receipt: Receipt, emit: EventSink) -> None:
        if request.timeout is None:
            request = replace(request, timeout=self.alias.timeout)
        with _current_call.set(self):
            try:
                await self.fallback.run_call(request, receipt, emit)
            except IsoboothError as error:
                receipt.outcome = get_call_outcome(error)
                raise

    async def prewarm(self, request: SpeakRequest | None = None) -> None:
        with _current_call.set(self):
            await self.fallback.prewarm(request)


_current_call: ContextVar[AliasCall] = ContextVar("alias_call")


@dataclass(frozen=True, slots=True)
class AliasAttempt:
    """Runs the current `AliasCall` on the model `model_id`, with a usage record of its own."""

    resolver: ProviderResolver
    meter: UsageMeter
    model_id: str
    model_type: ModelType

    async def run_call(self, request: CallRequest, receipt: Receipt, emit: EventSink) -> None:
        call = _current_call.get()
        async with AsyncExitStack() as stack:
            try:
                model, target = await self._open_target(call.caller, stack)
            except (InvalidRequest, LoadError) as error:
                # The target is at fault and not the request, so the next target gets its turn.
                receipt.outcome = FailureKind.UNAVAILABLE.value
                raise ProviderError(FailureKind.UNAVAILABLE, f"alias {call.alias.name}: {error}") from None
            call.attempt_count += 1
            entry = UsageEntry(
                target, call.caller, request.method, model.name, receipt, call.alias.name, call.attempt_count
            )
            await self.meter.run_call(entry, replace(request, model=model.name), emit)

    async def prewarm(self, request: SpeakRequest | None = None) -> None:
        async with AsyncExitStack() as stack:
            with suppress(InvalidRequest, LoadError):
                model, target = await self._open_target(_current_call.get().caller, stack)
                await target.implementation.prewarm(request and replace(request, model=model.name))

    async def _open_target(self, caller: Caller, stack: AsyncExitStack) -> tuple[ModelInfo, ResolvedProvider]:
        model = await get_model_by_id(self.resolver, caller, self.model_id, self.model_type)
        if model.problem:
            raise InvalidRequest(model.problem)
        return model, await stack.enter_async_context(self.resolver.open_provider(caller, model.provider))


async def get_model_by_id(
    resolver: ProviderResolver, caller: Caller, model_id: str, expected_type: ModelType
) -> ModelInfo:
    """Returns the model whose id is exactly `model_id`. Raises `NotFound`, or `InvalidRequest` for another type."""
    model = await resolver.resolve_model(caller, model_id, expected_type)
    if not isinstance(model, ModelInfo) or model.id != model_id:
        raise create_model_not_found_error(model_id)
    return model


def create_fallback(resolver: ProviderResolver, meter: UsageMeter, alias: AliasInfo) -> FallbackProvider:
    """Returns the provider that tries the targets of `alias` in order, within an `AliasCall`."""
    return FallbackProvider(
        FallbackTarget(AsyncProvider(AliasAttempt(resolver, meter, target.model, alias.type), ""), voices=target.voices)
        for target in alias.targets
    )
