"""Calls to stored providers. Each has a usage record, which is committed before the call starts."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Self, Unpack

from cachetools import LRUCache

from isobooth.api.provider import AsyncProvider
from isobooth.api.streams import AsyncSpeechStream, AsyncTranscriptStream, BaseStream
from isobooth.models import (
    AudioEvent,
    AudioSource,
    Event,
    FrameSource,
    SpeakOptions,
    SpeakRequest,
    TextSource,
    TranscribeOptions,
)
from isobooth.providers import FallbackProvider
from isobooth.registry.accounts import DEFAULT_ACCOUNT, Caller
from isobooth.registry.metering import UsageMeter
from isobooth.registry.records import AliasInfo, ModelInfo, ModelType
from isobooth.registry.registry import Registry
from isobooth.registry.resolver import ProviderResolver
from isobooth.registry.speech_cache import AccountSpeechCache
from isobooth.registry.stored_models import AliasCall, StoredProvider, create_fallback, get_model_by_id
from isobooth.registry.usage_spool import UsageSpool
from isobooth.registry.usage_writer import UsageEntry, UsageWriter
from isobooth.results import Speech, Transcript, VoicePage
from isobooth_bridge.receipt import Receipt

if TYPE_CHECKING:
    from isobooth import AsyncRunner

_MAX_CACHED_ALIASES = 4096


class AudioStream(BaseStream[bytes]):
    """Yields the PCM of a call, and keeps nothing but its `receipt`."""

    async def _handle_event(self, event: Event) -> None:
        if isinstance(event, AudioEvent):
            await self._offer_item(event.pcm)


class Calls:
    """Calls the providers stored in `registry` on `runner`. `observe` receives the usage entry of each call. With
    `cache_bytes`, up to that much speech is kept in memory, separately for each account.

    `account` is a name, or the `Caller` that `authenticate` returned, which saves a lookup. `model` is an alias, a
    model id (PROVIDER/MODEL), or a model's name if it is unambiguous. A call raises `NotFound` for an unknown name,
    `QuotaExceeded`, `RequestRateExceeded`, `StorageError` if it can't be recorded, and the errors of `AsyncProvider`.
    """

    def __init__(
        self,
        registry: Registry,
        runner: AsyncRunner,
        *,
        observe: Callable[[UsageEntry], None] | None = None,
        cache_bytes: int = 0,
    ) -> None:
        self._registry = registry
        speech_cache = AccountSpeechCache(cache_bytes) if cache_bytes else None
        self._resolver = ProviderResolver(registry.database, registry.keyring, runner, speech_cache)
        self._meter = UsageMeter(
            UsageWriter(registry.database, UsageSpool(registry.home, registry.database.url)), observe
        )
        self._fallbacks: LRUCache[tuple[str, str], tuple[AliasInfo, FallbackProvider]] = LRUCache(_MAX_CACHED_ALIASES)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Commits the remaining usage records, and closes the loaded plugins."""
        await self._meter.aclose()
        await self._resolver.aclose()

    async def check_health(self) -> None:
        """Raises `StorageError` unless usage can be recorded, and this process has the active master key."""
        await self._meter.check_health()
        await self._resolver.run_lookup(self._check_master_key)

    async def authenticate(self, token: str) -> Caller | None:
        """Returns the caller that `token` identifies, or None if it is not valid."""
        return await self._resolver.run_lookup(self._registry.tokens.authenticate, token)

    async def get_caller(self, account: str) -> Caller:
        """Returns the caller for the account named `account`."""
        return await self._resolver.run_lookup(self._registry.accounts.get_caller, account)

    async def prewarm(self, model: str, *, account: str | Caller = DEFAULT_ACCOUNT) -> None:
        """Loads the plugins of `model` before a call needs them. It sends no request and writes no record."""
        await (await self._get_provider(account, model, None)).prewarm()

    async def voices(
        self,
        provider: str,
        *,
        search: str | None = None,
        cursor: str | None = None,
        mine: bool = False,
        model: str | None = None,
        timeout: float | None = None,
        account: str | Caller = DEFAULT_ACCOUNT,
    ) -> VoicePage:
        """Returns a page of `provider`'s voices. Here `model` is the name of one of its text-to-speech models."""
        caller = await self._resolve_caller(account)
        if model is not None:
            await get_model_by_id(self._resolver, caller, f"{provider}/{model}", "tts")
        stored = AsyncProvider(StoredProvider(self._resolver, self._meter, caller, provider, model), "")
        return await stored.voices(search=search, cursor=cursor, mine=mine, timeout=timeout)

    async def list_model_voices(
        self,
        model: str,
        *,
        search: str | None = None,
        cursor: str | None = None,
        mine: bool = False,
        account: str | Caller = DEFAULT_ACCOUNT,
    ) -> VoicePage:
        """Returns a page of the voices of `model`. Those of an alias are the voices of its first model."""
        caller = await self._resolve_caller(account)
        resolved = await self._resolver.resolve_model(caller, model, "tts")
        provider, _, name = (resolved.id if isinstance(resolved, ModelInfo) else resolved.targets[0].model).partition(
            "/"
        )
        return await self.voices(provider, search=search, cursor=cursor, mine=mine, model=name, account=caller)

    async def speak(
        self,
        model: str,
        text: str,
        *,
        voice: str,
        account: str | Caller = DEFAULT_ACCOUNT,
        **options: Unpack[SpeakOptions],
    ) -> Speech:
        """Returns `text` spoken by `voice`."""
        return await (await self._get_provider(account, model, "tts")).speak(text, voice=voice, **options)

    @asynccontextmanager
    async def speak_stream(
        self,
        model: str,
        text: TextSource,
        *,
        voice: str,
        keep_audio: bool = True,
        account: str | Caller = DEFAULT_ACCOUNT,
        **options: Unpack[SpeakOptions],
    ) -> AsyncIterator[AsyncSpeechStream]:
        """Like `speak`, as a stream. `text` may be an iterable of strings."""
        provider = await self._get_provider(account, model, "tts")
        async with provider.speak_stream(text, voice=voice, keep_audio=keep_audio, **options) as stream:
            yield stream

    async def create_audio_stream(self, model: str, request: SpeakRequest, caller: Caller) -> AudioStream:
        """Returns a stream for `request` that, unlike that of `speak_stream`, measures no audio for word timings."""
        provider = await self._get_provider(caller, model, "tts")
        return AudioStream(provider.implementation, request, Receipt(provider.kind_id, request.method))

    async def transcribe(
        self,
        model: str,
        audio: AudioSource,
        *,
        media_type: str | None = None,
        account: str | Caller = DEFAULT_ACCOUNT,
        **options: Unpack[TranscribeOptions],
    ) -> Transcript:
        """Returns the transcript of `audio`, a recording's bytes or path."""
        provider = await self._get_provider(account, model, "stt")
        return await provider.transcribe(audio, media_type=media_type, **options)

    @asynccontextmanager
    async def transcribe_stream(
        self,
        model: str,
        frames: FrameSource,
        *,
        sample_rate: int,
        account: str | Caller = DEFAULT_ACCOUNT,
        **options: Unpack[TranscribeOptions],
    ) -> AsyncIterator[AsyncTranscriptStream]:
        """Yields a stream of the results for `frames`: 16-bit mono PCM at `sample_rate`."""
        provider = await self._get_provider(account, model, "stt")
        async with provider.transcribe_stream(frames, sample_rate=sample_rate, **options) as stream:
            yield stream

    def _check_master_key(self) -> None:
        with self._registry.database.connect() as connection:
            self._registry.keyring.get_active_cipher(connection)

    async def _resolve_caller(self, account: str | Caller) -> Caller:
        return await self.get_caller(account) if isinstance(account, str) else account

    async def _get_provider(self, account: str | Caller, name: str, model_type: ModelType | None) -> AsyncProvider:
        caller = await self._resolve_caller(account)
        model = await self._resolver.resolve_model(caller, name, model_type)
        if isinstance(model, ModelInfo):
            return AsyncProvider(StoredProvider(self._resolver, self._meter, caller, model.provider, model.name), "")
        key = (caller.account_id, model.name)
        cached = self._fallbacks.get(key)
        # Not by revision: a banner increments it, and must not reset the failure state.
        if cached is None or (cached[0].type, cached[0].targets) != (model.type, model.targets):
            cached = self._fallbacks[key] = (model, create_fallback(self._resolver, self._meter, model))
        return AsyncProvider(AliasCall(caller, model, cached[1]), "")
