"""The async runner and the plugins that it loads."""

from collections.abc import Callable, Iterable, Mapping
from typing import Self, Unpack

from isobooth.api.provider import AsyncProvider
from isobooth.bundling import Bundle
from isobooth.calls.sandbox_provider import SandboxProvider
from isobooth.config import Config, RunnerOptions
from isobooth.errors import InvalidRequest
from isobooth.providers import FallbackProvider, FallbackTarget
from isobooth.runtime.loading import LoadedPlugin, PluginSource, load_plugin
from isobooth.runtime.resources import Reservation
from isobooth.runtime.state import RuntimeManager
from isobooth_bridge.policy.manifest import Manifest
from isobooth_bridge.policy.permissions import Permissions
from isobooth_bridge.policy.settings import InvalidSettingsError, check_settings

type SettingValues = Mapping[str, str | float | bool | None]


class BasePlugin:
    """The attributes that the blocking and async plugins share."""

    def __init__(self, loaded: LoadedPlugin) -> None:
        self._loaded = loaded
        self.manifest: Manifest = loaded.manifest
        self.permissions: Permissions = loaded.permissions
        self.methods: tuple[str, ...] = loaded.methods
        self.bundle: Bundle = loaded.spec.bundle
        self.publisher: str | None = loaded.publisher
        """The public key whose signature of `bundle` was verified, or None if it is unsigned."""

    def __repr__(self) -> str:
        return f"<plugin {self.manifest.model_provider.kind_id} {self.bundle.sha256[:12]}>"


class AsyncPlugin(BasePlugin):
    """A loaded plugin, with its `manifest`, `permissions`, `methods` and `bundle`. `AsyncRunner.load` returns it."""

    def __init__(self, loaded: LoadedPlugin, runtimes: RuntimeManager) -> None:
        super().__init__(loaded)
        self._runtimes = runtimes

    def provider(
        self, settings: SettingValues | None = None, *, private_origins: Iterable[str] = (), account: str | None = None
    ) -> AsyncProvider:
        """Returns a provider with one account's `settings`.

        `private_origins` lists the origins that a `url` setting may use with a private address or plain HTTP.
        Providers with the same `account` have one share of the runner's resources; by default each has its own.
        Raises `InvalidRequest` if a setting does not match the manifest or `allow_hosts`.
        """
        try:
            validated = check_settings(self.manifest, {} if settings is None else settings, private_origins)
            self._loaded.check_approvals(validated)
        except InvalidSettingsError as error:
            message = str(error)
        else:
            implementation = SandboxProvider(self._loaded, validated, account, self._runtimes)
            return AsyncProvider(implementation, self.manifest.model_provider.kind_id)
        # Error trackers record the local variables of each frame in a traceback.
        del settings
        raise InvalidRequest(message)

    async def aclose(self) -> None:
        """Frees the plugin's processes. Active calls finish; new ones raise `InvalidRequest`."""
        self._loaded.is_closed = True
        self._runtimes.stop_fork_server(self._loaded.spec)


class AsyncRunner:
    """Loads plugins, and owns their processes and connections.

    The options are `limits`, `routes`, `ca_file`, `proxy`, `confinement`, `cues`, `transport` and `trace`. An invalid
    value raises `InvalidRequest`.
    """

    def __init__(self, **options: Unpack[RunnerOptions]) -> None:
        self._runtimes = RuntimeManager(Config.from_options(**options))

    @classmethod
    def _from_config(cls, config: Config) -> Self:
        runner = cls()
        runner._runtimes = RuntimeManager(config)
        return runner

    async def load(
        self,
        source: PluginSource,
        *,
        allow_hosts: Iterable[str] | None = None,
        reveal: Iterable[str] = (),
        allow_endpoints: Iterable[str] = (),
        trusted_publishers: Iterable[str] | None = None,
    ) -> AsyncPlugin:
        """Returns the plugin at `source`: a directory, a `.ts` file, a built `.js` file or a shipped plugin's name.

        `allow_hosts` rejects a manifest that lists any other host. `reveal` names the secrets whose real values the
        plugin receives. `allow_endpoints` approves a manifest's `permissions.extra_endpoints`. `trusted_publishers`
        rejects a plugin that is not signed with one of these public keys, before any of its code runs. Raises
        `LoadError` if the plugin does not build, verify or load, and `InvalidRequest` for an invalid argument.
        """
        return AsyncPlugin(
            await load_plugin(self._runtimes, source, allow_hosts, reveal, allow_endpoints, trusted_publishers),
            self._runtimes,
        )

    def create_fallback_provider(self, targets: Iterable[FallbackTarget]) -> AsyncProvider:
        """Returns a provider that tries `targets` in order. Raises `InvalidRequest` if there are none."""
        fallback = FallbackProvider(targets)
        return AsyncProvider(fallback, fallback.kind_id)

    async def run_cpu_job[T, *Arguments](self, account: str, job: Callable[[*Arguments], T], *args: *Arguments) -> T:
        """Returns `job(*args)`, run on the runner's threads in `account`'s turn."""
        return await self._runtimes.get_runtime().executor.run_job(account, job, *args)

    def open_reservation(self, account: str) -> Reservation:
        """Returns a context manager through which the application counts its own buffers in `account`'s share."""
        return Reservation(self._runtimes.resources, account, object())

    async def aclose(self) -> None:
        """Ends every active call with `InvalidRequest`, and waits until every process has exited."""
        await self._runtimes.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
