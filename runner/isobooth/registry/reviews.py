"""Describes stored bundles, and compares a bundle with the installed plugin of its kind."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, select

from isobooth.bundling import list_shipped_plugins
from isobooth.bundling.signing import Signature
from isobooth.registry.errors import NotFound
from isobooth.registry.names import match_name
from isobooth.registry.records import METHOD_OF_MODEL_TYPE, BundleInfo, BundlePublisher, Review, SettingInfo
from isobooth.registry.sources import UPLOAD, format_shipped_source
from isobooth.registry.stored_settings import StoredSettings
from isobooth.registry.tables import bundles, models, plugins, providers, publishers
from isobooth_bridge.policy.manifest import Manifest, Setting
from isobooth_bridge.policy.permissions import Permissions

_PUBLISHER_NAME = (
    select(publishers.c.name).where(publishers.c.public_key == bundles.c.publisher).label("publisher_name")
)
_BUNDLE_COLUMNS = (bundles.c.size, bundles.c.manifest, bundles.c.methods, bundles.c.signature, _PUBLISHER_NAME)
SELECT_PLUGINS = (
    select(plugins, *_BUNDLE_COLUMNS).join(bundles, plugins.c.sha256 == bundles.c.sha256).order_by(plugins.c.kind)
)


def find_plugin(connection: Connection, kind: str) -> Row[*tuple[Any, ...]]:
    """Returns the row of the installed plugin of `kind`, or raises `NotFound`."""
    if (row := connection.execute(SELECT_PLUGINS.where(match_name(plugins.c.kind, kind))).first()) is None:
        installed = ", ".join(connection.scalars(select(plugins.c.kind).order_by("kind").limit(20))) or "none"
        raise NotFound(f"no plugin of kind {kind[:80]!r} is installed (installed: {installed})")
    return row


def find_bundle(connection: Connection, sha256: str) -> Row[*tuple[Any, ...]]:
    """Returns the row of bundle `sha256` without its content, or raises `NotFound`."""
    query = select(bundles.c.sha256, bundles.c.source, bundles.c.reviewed_against, *_BUNDLE_COLUMNS).where(
        match_name(bundles.c.sha256, sha256)
    )
    if (row := connection.execute(query).first()) is None:
        raise NotFound(f"no bundle with the hash {sha256[:64]!r} was reviewed in the last day: review it first")
    return row


def format_kind_label(manifest: Manifest) -> str:
    """Returns the display label of the plugin with `manifest`."""
    return f"{manifest.model_provider.display_name} · from plugin"


def describe_bundle(row: Row[*tuple[Any, ...]]) -> BundleInfo:
    """Converts a `row` from `find_plugin` or `find_bundle` to a record."""
    manifest = Manifest.model_validate(row.manifest)
    return BundleInfo(
        kind=manifest.model_provider.kind_id,
        display_name=manifest.model_provider.display_name,
        label=format_kind_label(manifest),
        methods=row.methods,
        features=list(manifest.model_provider.features),
        settings=[_describe_setting(manifest, setting) for setting in manifest.settings],
        sha256=row.sha256,
        size=row.size,
        source=row.source,
        publisher=_describe_publisher(row),
        # Derived again, because the vendor table may have changed since the review.
        permissions=Permissions.from_manifest(manifest),
    )


def _describe_publisher(row: Row[*tuple[Any, ...]]) -> BundlePublisher | None:
    if row.signature is None:
        return None
    signature = Signature.from_line(row.signature)
    return BundlePublisher(
        public_key=signature.publisher,
        name=row.publisher_name,
        trusted=row.publisher_name is not None,
        signed_at=signature.signed_at,
    )


def _describe_setting(manifest: Manifest, setting: Setting) -> SettingInfo:
    is_multiline = setting.type == "secret" and not (
        manifest.get_credential_headers(setting) or manifest.find_auth_owner(setting)
    )
    return SettingInfo.model_validate({**dict(setting), "multiline": is_multiline}, from_attributes=True)


def review_bundle(connection: Connection, sha256: str) -> Review:
    """Returns what installing bundle `sha256` would change, or raises `NotFound`."""
    row = find_bundle(connection, sha256)
    bundle = describe_bundle(row)
    installed = connection.execute(SELECT_PLUGINS.where(plugins.c.kind == bundle.kind)).first()
    provider_rows = connection.execute(select(providers).filter_by(kind=bundle.kind)).all()
    warnings, widenings, takeover, impact, publisher_warning = [], [], False, _UpgradeImpact(), None
    if bundle.kind in list_shipped_plugins() and bundle.source != format_shipped_source(bundle.kind):
        warnings.append(f"It is not the {bundle.kind} plugin that ships with isobooth, but uses its kindId.")
    if installed and installed.sha256 != sha256:
        installed_bundle = describe_bundle(installed)
        widenings = bundle.permissions.widenings(installed_bundle.permissions)
        impact = _get_upgrade_impact(connection, installed, row, provider_rows)
        takeover = _is_takeover(installed_bundle, bundle)
        if publisher_warning := _get_publisher_warning(installed_bundle.publisher, bundle.publisher):
            warnings.append(publisher_warning)
        if takeover:
            warnings.append(
                f"It claims the kind {bundle.kind}, which is installed from {installed.source}. "
                f"Providers of that kind with stored keys: {impact.keyed_count}."
            )
        elif installed.reveal:
            widenings.append(f"New code would be given the real value of {', '.join(installed.reveal)}.")
        warnings += impact.list_warnings()
    unapproved_endpoints = bundle.permissions.list_unapproved_endpoints(
        installed.approved_endpoints if installed else ()
    )
    installed_sha256 = installed.sha256 if installed else None
    reviewed_facts = [sha256, bundle.source, installed_sha256, takeover, widenings, unapproved_endpoints, warnings]
    return Review(
        **dict(bundle),
        installed_sha256=installed_sha256,
        takeover=takeover,
        providers=len(provider_rows),
        widenings=widenings,
        warnings=warnings,
        needs_approval=bool(
            takeover or publisher_warning or widenings or impact.list_warnings() or (installed and unapproved_endpoints)
        ),
        key_choices=["clear"] if impact.keyed_count and not impact.keepable_count else ["keep", "clear"],
        broken_providers=impact.broken_provider_count,
        broken_models=impact.broken_model_count,
        unapproved_endpoints=unapproved_endpoints,
        review_id=hashlib.sha256(json.dumps(reviewed_facts).encode()).hexdigest()[:16],
    )


def get_public_key(bundle: BundleInfo) -> str | None:
    """Returns the public key that signed `bundle`, or None if it is unsigned."""
    return bundle.publisher.public_key if bundle.publisher else None


def format_publisher(publisher: BundlePublisher) -> str:
    """Returns the public key of `publisher`, with its name or the fact that it is not trusted."""
    return f"{publisher.public_key} ({f'trusted as {publisher.name}' if publisher.trusted else 'not trusted'})"


def _is_takeover(installed: BundleInfo, bundle: BundleInfo) -> bool:
    if get_public_key(bundle) != get_public_key(installed):
        return True
    if bundle.publisher and bundle.publisher.trusted:
        return False
    # Uploads have no identity, so each one counts as a different source.
    return bundle.source != installed.source or bundle.source == UPLOAD


def _get_publisher_warning(installed: BundlePublisher | None, new: BundlePublisher | None) -> str | None:
    """Returns why replacing a bundle of `installed` with one of `new` needs approval, or None."""
    if new is None:
        return (
            f"It is unsigned, but the installed bundle is signed by {format_publisher(installed)}."
            if installed
            else None
        )
    if installed is None:
        return f"It is signed by {format_publisher(new)}, but the installed bundle is unsigned."
    if new.public_key != installed.public_key:
        return f"It is signed by {format_publisher(new)}, but the installed bundle by {format_publisher(installed)}."
    # Anyone can submit an old release, with its valid signature and its known vulnerabilities.
    if new.signed_at <= installed.signed_at:
        return (
            f"It may be a downgrade: it was signed at {new.signed_at:%Y-%m-%dT%H:%M:%SZ}, "
            f"and the installed bundle at {installed.signed_at:%Y-%m-%dT%H:%M:%SZ}."
        )
    # The operator may have removed the publisher because its key leaked.
    return None if new.trusted else f"Its publisher {new.public_key} is not trusted."


@dataclass
class _UpgradeImpact:
    """Counts of providers, unless named otherwise. A provider is broken if it would be even with `keys="keep"`."""

    keyed_count: int = 0
    keepable_count: int = 0
    key_loss_count: int = 0
    redirected_count: int = 0
    broken_provider_count: int = 0
    broken_model_count: int = 0

    def list_warnings(self) -> list[str]:
        warnings = []
        if self.key_loss_count:
            warnings.append(f"It removes a secret setting. Providers whose keys it would clear: {self.key_loss_count}.")
        if self.redirected_count:
            warnings.append(
                "It adds a URL setting with a default, to which keys can then go. Unless you keep them, "
                f"providers whose keys it would clear: {self.redirected_count}."
            )
        if self.broken_provider_count:
            warnings.append(
                f"Providers that would stop working until their settings are changed: {self.broken_provider_count}."
            )
        if self.broken_model_count:
            warnings.append(f"Models that would stop working: {self.broken_model_count}.")
        return warnings


def _get_upgrade_impact(
    connection: Connection,
    installed: Row[*tuple[Any, ...]],
    bundle: Row[*tuple[Any, ...]],
    provider_rows: Sequence[Row[*tuple[Any, ...]]],
) -> _UpgradeImpact:
    old_manifest, new_manifest = Manifest.model_validate(installed.manifest), Manifest.model_validate(bundle.manifest)
    impact, broken_ids = _UpgradeImpact(), set()
    for row in provider_rows:
        stored = StoredSettings.from_row(row)
        upgraded = stored.apply_upgrade(old_manifest, new_manifest, "keep")
        impact.keyed_count += bool(stored.sealed_keys)
        impact.keepable_count += bool(upgraded.sealed_keys)
        impact.key_loss_count += upgraded.sealed_keys != stored.sealed_keys
        impact.redirected_count += upgraded != stored.apply_upgrade(old_manifest, new_manifest)
        if upgraded.get_validation_error(new_manifest) and not stored.get_validation_error(old_manifest):
            broken_ids.add(row.id)
    impact.broken_provider_count = len(broken_ids)
    for model in connection.execute(select(models).join(providers).where(providers.c.kind == installed.kind)):
        method = METHOD_OF_MODEL_TYPE[model.type]
        if method in installed.methods and (method not in bundle.methods or model.provider_id in broken_ids):
            impact.broken_model_count += 1
    return impact
