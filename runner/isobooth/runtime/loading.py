"""Builds a plugin, runs its top-level code in a fork server, and validates what it declares."""

import asyncio
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import ValidationError

from isobooth.bundling import Bundle, bundle_plugin
from isobooth.bundling.signing import parse_public_keys, verify_bundle
from isobooth.config import Config, normalize_names
from isobooth.errors import InvalidRequest, LoadError, PluginError, Reason
from isobooth.runtime.state import Runtime, RuntimeManager
from isobooth.sandbox.filters import compile_filters
from isobooth.sandbox.fork_server import SandboxSpec
from isobooth_bridge.errors import OverloadError
from isobooth_bridge.policy.auth_schemes import SettingReference
from isobooth_bridge.policy.egress import parse_base_url
from isobooth_bridge.policy.manifest import Manifest, MaxTextLength
from isobooth_bridge.policy.permissions import Permissions
from isobooth_bridge.policy.settings import InvalidSettingsError, Settings
from isobooth_bridge.schemas import Items, Schema, format_validation_error

type PluginSource = str | os.PathLike[str] | Bundle


class _ProviderDeclaration(Schema):
    methods: Items[Literal["voices", "speak", "transcribe"]]
    stream_methods: Items[Literal["speakStream", "transcribeStream"]] | None = None
    max_text_length: MaxTextLength | SettingReference | None = None


@dataclass
class LoadedPlugin:
    """What a plugin declared at load. A restarted fork server cannot change it."""

    spec: SandboxSpec
    manifest: Manifest
    permissions: Permissions
    methods: tuple[str, ...]
    stream_methods: tuple[str, ...]
    max_text_length: int | SettingReference | None
    allow_hosts: frozenset[str] | None
    reveal: frozenset[str]
    publisher: str | None
    is_closed: bool = False

    def check_approvals(self, settings: Settings) -> None:
        """Raises InvalidSettingsError if `settings` need more than `allow_hosts` and `reveal` grant."""
        token_origins = (secret.token_url.origin for secret in settings.secrets if secret.token_url)
        hosts = {origin.host for origin in (*settings.egress.allowed, *token_origins)}
        if self.allow_hosts is not None and (unlisted_hosts := hosts - self.allow_hosts):
            raise InvalidSettingsError(f"the settings point at {min(unlisted_hosts)}, which allow_hosts does not list")
        for secret in settings.secrets:
            if secret.needs_reveal and secret.key not in self.reveal:
                raise InvalidSettingsError(
                    f"the plugin needs the real value of {secret.key}; if you trust it with that, load it with reveal"
                )

    def get_max_text_length(self, settings: Settings) -> int | None:
        """The lower of the manifest's limit and the `modelProvider` global's, which may name a setting."""
        limit = self.max_text_length
        if isinstance(limit, SettingReference):
            value = settings.values.get(limit.setting, "")
            if value and not (value.isdecimal() and len(value) < 10 and int(value)):
                raise InvalidRequest(f"the setting {limit.setting} must be a whole number above 0, not {value!r:.40}")
            limit = int(value) if value else None
        return min(filter(None, (limit, self.manifest.model_provider.max_text_length)), default=None)


async def load_plugin(
    runtimes: RuntimeManager,
    source: PluginSource,
    allow_hosts: Iterable[str] | None,
    reveal: Iterable[str],
    allow_endpoints: Iterable[str],
    trusted_publishers: Iterable[str] | None,
) -> LoadedPlugin:
    allowed_hosts = None if allow_hosts is None else frozenset(map(_parse_host, normalize_names(allow_hosts)))
    revealed_keys = frozenset(normalize_names(reveal))
    trusted_keys = parse_public_keys(trusted_publishers)
    spec, publisher = await asyncio.to_thread(_build_spec, runtimes.config, source, trusted_keys)
    runtime = runtimes.get_runtime()
    report = await _run_top_level(runtime, spec)
    try:
        manifest, provider = _validate_report(report)
        permissions = Permissions.from_manifest(manifest)
        if allowed_hosts is not None and (
            unlisted_hosts := [host for host in permissions.named_hosts if _parse_host(host) not in allowed_hosts]
        ):
            raise LoadError(f"the manifest asks for {', '.join(unlisted_hosts[:5])}, which allow_hosts does not list")
        _check_endpoints(permissions, allow_endpoints)
        if not revealed_keys <= {secret.key for secret in manifest.secrets}:
            secret_keys = ", ".join(secret.key for secret in manifest.secrets) or "none"
            raise InvalidRequest(f"reveal takes the keys of secret settings; this plugin has {secret_keys}")
    except BaseException:
        runtime.stop_fork_server(spec)
        raise
    methods = tuple(dict.fromkeys(provider.methods))
    return LoadedPlugin(
        spec,
        manifest,
        permissions,
        methods,
        tuple(provider.stream_methods or ()),
        provider.max_text_length,
        allowed_hosts,
        revealed_keys,
        publisher,
    )


def _check_endpoints(permissions: Permissions, allow_endpoints: Iterable[str]) -> None:
    try:
        unapproved = permissions.list_unapproved_endpoints(list(normalize_names(allow_endpoints)))
    except ValueError as error:
        raise InvalidRequest(f"allow_endpoints: {error}") from None
    if unapproved:
        raise LoadError(
            f"the manifest asks for {', '.join(unapproved[:5])}, which is beyond the vendor's voice endpoints "
            "and which allow_endpoints does not list"
        )


def _parse_host(location: str) -> str:
    """The host of a name, with or without a scheme and a port."""
    try:
        return parse_base_url(location if "://" in location else f"https://{location}").origin.host
    except ValueError:
        raise InvalidRequest(f"allow_hosts takes host names, with no wildcards, not {location!r}") from None


def _build_spec(
    config: Config, source: PluginSource, trusted_keys: frozenset[str] | None
) -> tuple[SandboxSpec, str | None]:
    """Returns the spec and the verified publisher of `source`. None of its code has run yet."""
    if not isinstance(source, str | os.PathLike | Bundle):
        raise InvalidRequest(f"a plugin is loaded from a path or a shipped name, not from {type(source).__name__}")
    is_confined = config.confinement == "seccomp"
    filters = compile_filters() if is_confined else None
    bundle = source if isinstance(source, Bundle) else bundle_plugin(source, confined=is_confined)
    bundle, signature = verify_bundle(bundle, trusted_keys)
    return SandboxSpec(bundle, config.limits, filters, config.program), signature.publisher if signature else None


async def _run_top_level(runtime: Runtime, spec: SandboxSpec) -> dict[str, Any]:
    timeout = spec.limits.deadline_seconds
    try:
        with runtime.open_scope():
            return await asyncio.wait_for(runtime.get_supervisor(spec).load(), timeout)
    except PluginError as error:
        raise LoadError(f"the plugin did not load: {error}", reason=error.reason, stack=error.stack) from None
    except TimeoutError:
        raise LoadError(f"the plugin took more than {timeout:g} s to load", reason=Reason.DEADLINE) from None
    except (OSError, OverloadError) as error:
        raise LoadError(f"no process could be started for the plugin: {error}") from None


def _validate_report(report: dict[str, Any]) -> tuple[Manifest, _ProviderDeclaration]:
    if report.get("manifest") is None:
        raise LoadError("the plugin has no manifest; set globalThis.manifest")
    root = "manifest"
    try:
        manifest = Manifest.model_validate(report["manifest"])
        root = "modelProvider"
        provider = _ProviderDeclaration.model_validate(report)
    except ValidationError as error:
        raise LoadError(format_validation_error(error, root)) from None
    if not provider.methods:
        raise LoadError("the plugin has no method; give globalThis.modelProvider voices, speak or transcribe")
    for name in provider.stream_methods or ():
        if (method := name.removesuffix("Stream")) not in provider.methods:
            raise LoadError(f"modelProvider has {name}, so it needs {method} too")
    return manifest, provider
