"""Resolves stored models and providers, cached until their account's revision changes."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from cachetools import LRUCache
from sqlalchemy import Row, select

from isobooth.bundling import Bundle
from isobooth.errors import InvalidRequest, LoadError
from isobooth.models import ProviderProtocol
from isobooth.providers import CachedProvider, SpeechCache
from isobooth.registry.accounts import Caller, get_limits
from isobooth.registry.database import Database
from isobooth.registry.models import resolve_model
from isobooth.registry.plugins import check_manifest_unchanged
from isobooth.registry.providers import find_provider
from isobooth.registry.publishers import check_signature_policy
from isobooth.registry.records import AccountLimits, AliasInfo, ModelInfo, ModelType
from isobooth.registry.secret_cipher import Keyring
from isobooth.registry.tables import bundles, plugins

if TYPE_CHECKING:
    from isobooth import AsyncPlugin, AsyncRunner

_CACHE_SIZE = 4096


class PluginKey(NamedTuple):
    """The arguments with which a bundle is loaded."""

    sha256: str
    reveal: tuple[str, ...]
    approved_endpoints: tuple[str, ...]

    @classmethod
    def from_row(cls, row: Row[*tuple[Any, ...]]) -> PluginKey:
        return cls(row.sha256, tuple(row.reveal), tuple(row.approved_endpoints))


@dataclass(eq=False)
class PluginHandle:
    """A plugin that concurrent calls share. Once it is retired, the last of them closes it."""

    key: PluginKey
    load_task: asyncio.Task[AsyncPlugin]
    reference_count: int = 0
    is_retired: bool = False

    async def close_if_unused(self) -> None:
        if self.is_retired and not self.reference_count:
            (plugin,) = await asyncio.gather(self.load_task, return_exceptions=True)
            if not isinstance(plugin, BaseException):
                await plugin.aclose()


@dataclass(frozen=True, slots=True)
class ResolvedProvider:
    """A provider's `implementation`, with the stored metadata that it was created from."""

    revision: int
    provider_id: str
    version: int
    banner_at: datetime | None
    banner_methods: list[str]
    limits: AccountLimits
    name: str
    kind: str
    handle: PluginHandle
    implementation: ProviderProtocol


class ProviderResolver:
    """Loads the providers in `database` on `runner`, with keys that `keyring` decrypts, behind `speech_cache`."""

    def __init__(
        self, database: Database, keyring: Keyring, runner: AsyncRunner, speech_cache: SpeechCache | None
    ) -> None:
        self._database = database
        self._keyring = keyring
        self._runner = runner
        self._speech_cache = speech_cache
        self._providers: LRUCache[tuple[str, str], ResolvedProvider] = LRUCache(_CACHE_SIZE)
        self._models: LRUCache[tuple[str, int, str, ModelType | None], ModelInfo | AliasInfo] = LRUCache(_CACHE_SIZE)
        self._handles: dict[PluginKey, PluginHandle] = {}
        # A dedicated pool, so that a lookup never queues behind a build or an encoder.
        self._executor = ThreadPoolExecutor(4, thread_name_prefix="isobooth-lookup")

    async def run_lookup[T](self, read: Callable[..., T], *arguments: object) -> T:
        """Runs the blocking `read(*arguments)` on a lookup thread and returns its result."""
        return await asyncio.get_running_loop().run_in_executor(self._executor, read, *arguments)

    async def resolve_model(self, caller: Caller, name: str, expected_type: ModelType | None) -> ModelInfo | AliasInfo:
        """Returns the model or alias that `name` means to `caller`. Raises `NotFound` or `InvalidRequest`."""
        if not isinstance(name, str):
            raise InvalidRequest(f"model must be a string, not {type(name).__name__}")
        key = (caller.account_id, caller.revision, name, expected_type)
        if (model := self._models.get(key)) is None:
            model = self._models[key] = await self.run_lookup(self._read_model, caller.account_id, name, expected_type)
        return model

    @asynccontextmanager
    async def open_provider(self, caller: Caller, name: str) -> AsyncIterator[ResolvedProvider]:
        """Yields provider `name` of `caller`, whose plugin stays loaded until the block ends. Raises `NotFound`,
        `InvalidRequest`, `LoadError` or `StorageError`.
        """
        key, stored = (caller.account_id, name), None
        resolved = self._providers.get(key)
        if resolved and resolved.revision >= caller.revision:
            handle = resolved.handle
        else:
            self._providers.pop(key, None)
            stored = await self.run_lookup(self._read_provider, caller.account_id, name)
            handle = self._get_handle(stored[0])
        handle.reference_count += 1
        try:
            if stored:
                row, limits, installed_keys = stored
                await self._retire_handles(installed_keys | {handle.key})
                resolved = await self._create_provider(caller, row, limits, handle, resolved)
                if not handle.is_retired:
                    self._providers[key] = resolved
            assert resolved
            yield resolved
        finally:
            handle.reference_count -= 1
            await handle.close_if_unused()

    async def aclose(self) -> None:
        """Closes the loaded plugins and stops the lookup threads."""
        await self._retire_handles(set())
        await asyncio.to_thread(self._executor.shutdown)

    async def _create_provider(
        self,
        caller: Caller,
        row: Row[*tuple[Any, ...]],
        limits: AccountLimits,
        handle: PluginHandle,
        previous: ResolvedProvider | None,
    ) -> ResolvedProvider:
        if previous and (previous.provider_id, previous.version, previous.handle) == (row.id, row.version, handle):
            # Keeps its access tokens and prewarmed connections.
            implementation = previous.implementation
        else:
            implementation = self._create_implementation(await asyncio.shield(handle.load_task), row)
        return ResolvedProvider(
            revision=caller.revision,
            provider_id=row.id,
            version=row.version,
            banner_at=row.banner_at,
            banner_methods=row.banner_methods,
            limits=limits,
            name=row.name,
            kind=row.kind,
            handle=handle,
            implementation=implementation,
        )

    def _create_implementation(self, plugin: AsyncPlugin, row: Row[*tuple[Any, ...]]) -> ProviderProtocol:
        cipher = self._keyring.get_cipher(row.fingerprint)
        keys = {
            setting: cipher.decrypt_secret(ciphertext, account_id=row.account_id, provider_id=row.id, setting=setting)
            for setting, ciphertext in row.sealed_keys.items()
        }
        try:
            provider = plugin.provider(row.settings | keys, private_origins=row.private_origins, account=row.account_id)
        except InvalidRequest as error:
            raise InvalidRequest(f"provider {row.name} has invalid settings: {error}") from None
        finally:
            # Error trackers record the local variables of each frame in a traceback.
            del keys
        if self._speech_cache is None:
            return provider.implementation
        return CachedProvider(
            provider.implementation, self._speech_cache, (row.account_id, row.id, row.version, row.sha256)
        )

    def _read_model(self, account_id: str, name: str, expected_type: ModelType | None) -> ModelInfo | AliasInfo:
        with self._database.connect() as connection:
            return resolve_model(connection, account_id, name, expected_type)

    def _read_provider(self, account_id: str, name: str) -> tuple[Row[*tuple[Any, ...]], AccountLimits, set[PluginKey]]:
        with self._database.connect() as connection:
            row = find_provider(connection, account_id, name)
            check_signature_policy(connection, row.source, row.publisher)
            installed_keys = set(map(PluginKey.from_row, connection.execute(select(plugins))))
            return row, get_limits(connection, account_id), installed_keys

    def _get_handle(self, row: Row[*tuple[Any, ...]]) -> PluginHandle:
        """Concurrent calls share one load. The next call retries a failed load."""
        key = PluginKey.from_row(row)
        handle = self._handles.get(key)
        if handle is None or ((task := handle.load_task).done() and (task.cancelled() or task.exception())):
            handle = self._handles[key] = PluginHandle(key, asyncio.create_task(self._load_plugin(key, row.manifest)))
        return handle

    async def _retire_handles(self, retained_keys: set[PluginKey]) -> None:
        retired = [self._handles.pop(key) for key in self._handles.keys() - retained_keys]
        for handle in retired:
            handle.is_retired = True
        if retired:
            for key in [key for key, resolved in self._providers.items() if resolved.handle.is_retired]:
                del self._providers[key]
            await asyncio.shield(asyncio.gather(*(handle.close_if_unused() for handle in retired)))

    async def _load_plugin(self, key: PluginKey, reviewed_manifest: object) -> AsyncPlugin:
        bundle = await self.run_lookup(self._read_bundle, key.sha256)
        plugin = await self._runner.load(bundle, reveal=key.reveal, allow_endpoints=key.approved_endpoints)
        try:
            check_manifest_unchanged(plugin.manifest, reviewed_manifest)
        except LoadError:
            await plugin.aclose()
            raise
        return plugin

    def _read_bundle(self, sha256: str) -> Bundle:
        with self._database.connect() as connection:
            content = connection.scalar(select(bundles.c.content).filter_by(sha256=sha256)) or b""
        bundle = Bundle(content.decode(errors="replace"))
        if bundle.sha256 != sha256:
            raise LoadError(f"the stored bundle no longer has the approved hash {sha256}")
        return bundle
