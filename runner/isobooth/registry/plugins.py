"""Installed plugins. Every operation except `kinds` is for the operator only."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, Literal

from sqlalchemy import Connection, Row, delete, exists, func, insert, or_, select, update

import isobooth
from isobooth.bundling.signing import verify_bundle
from isobooth.errors import InvalidRequest, LoadError
from isobooth.registry.accounts import increment_revision
from isobooth.registry.database import Database
from isobooth.registry.errors import Conflict, StaleReview
from isobooth.registry.providers import save_settings
from isobooth.registry.publishers import check_signature_policy
from isobooth.registry.records import Installation, KeyChoice, Kind, PluginDependent, PluginInfo, Review
from isobooth.registry.reviews import (
    SELECT_PLUGINS,
    describe_bundle,
    find_bundle,
    find_plugin,
    get_public_key,
    review_bundle,
)
from isobooth.registry.sources import Source, build_bundle
from isobooth.registry.stored_settings import StoredSettings
from isobooth.registry.tables import accounts, bundles, get_current_time, models, plugins, providers
from isobooth_bridge.policy.manifest import Manifest
from isobooth_bridge.policy.permissions import ANY_ENDPOINT

__all__ = ["KeyChoice", "Plugins", "check_manifest_unchanged", "format_dependents"]

_MAX_LISTED_ACCOUNTS = 10
_REVIEW_RETENTION = timedelta(days=1)


def check_manifest_unchanged(loaded: Manifest, stored: object) -> None:
    """Raises `LoadError` if `loaded` differs from `stored`: a manifest is code, and could change after its review."""
    if loaded.model_dump() != Manifest.model_validate(stored).model_dump():
        raise LoadError(
            f"manifest of {loaded.model_provider.kind_id!r} differs from the reviewed one; it must be deterministic"
        )


class Plugins:
    """Manages the plugins in `database`. A method raises `NotFound` for an unknown `kind` or `sha256`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def review(self, source: Source, **runner_options: Any) -> Review:
        """Builds `source`, loads it in a `Runner(**runner_options)`, stores it under its hash and returns its review.
        Raises `LoadError` if it does not build or load, if its signature is invalid or the policy rejects it, or if
        its manifest differs from an earlier review.
        """
        bundle, source_name = build_bundle(source, confined=runner_options.get("confinement") != "process")
        bundle, signature = verify_bundle(bundle)
        publisher = signature.publisher if signature else None
        with self._database.connect() as connection:
            check_signature_policy(connection, source_name, publisher)
        with isobooth.Runner(**runner_options) as runner:
            plugin = runner.load(bundle, allow_endpoints=[ANY_ENDPOINT])
        with self._database.begin_write() as connection:
            installed_sha256 = connection.scalar(
                select(plugins.c.sha256).filter_by(kind=plugin.manifest.model_provider.kind_id)
            )
            review_columns = {
                "source": source_name,
                "reviewed_at": get_current_time(),
                "reviewed_against": installed_sha256,
            }
            _delete_expired_bundles(connection)
            if stored := connection.scalar(select(bundles.c.manifest).filter_by(sha256=bundle.sha256)):
                check_manifest_unchanged(plugin.manifest, stored)
                connection.execute(update(bundles).filter_by(sha256=bundle.sha256).values(review_columns))
            else:
                connection.execute(
                    insert(bundles).values(
                        sha256=bundle.sha256,
                        content=bundle.text.encode(),
                        size=bundle.size,
                        manifest=plugin.manifest.model_dump(mode="json", by_alias=True, exclude_unset=True),
                        permissions=plugin.permissions.model_dump(mode="json"),
                        methods=plugin.methods,
                        signature=signature.line if signature else None,
                        publisher=publisher,
                        **review_columns,
                    )
                )
            return review_bundle(connection, bundle.sha256)

    def install(
        self, sha256: str, *, review_id: str | None = None, allow_endpoints: Sequence[str] = ()
    ) -> Installation:
        """Installs the reviewed bundle `sha256`, or leaves it pending if it `needs_approval`. Returns the status.
        Raises `StaleReview` if its review is out of date, and `Conflict` if the signature policy rejects it or a new
        kind has `unapproved_endpoints` that are not in `allow_endpoints`.
        """
        status: Literal["installed", "upgraded", "unchanged", "pending"]
        with self._database.begin_write() as connection:
            review = review_bundle(connection, sha256)
            _check_review(connection, review, review_id)
            if review.installed_sha256 is None:
                _check_endpoints_approved(review, allow_endpoints)
                status = "installed"
                connection.execute(
                    insert(plugins).values(
                        kind=review.kind,
                        sha256=sha256,
                        source=review.source,
                        publisher=get_public_key(review),
                        reveal=[],
                        approved_endpoints=list(review.permissions.extra_endpoints),
                        installed_at=get_current_time(),
                    )
                )
            elif review.installed_sha256 == sha256 and not review.needs_approval:
                status = "unchanged"
            elif review.needs_approval:
                if review_id is None and find_bundle(connection, sha256).reviewed_against != review.installed_sha256:
                    raise StaleReview(
                        f"another version of {review.kind} was installed after this review: review it again"
                    )
                status = "pending"
                connection.execute(update(plugins).filter_by(kind=review.kind).values(pending_sha256=sha256))
            else:
                status = "upgraded"
                _activate_bundle(connection, review, keys=None)
            return Installation(
                status=status, plugin=_describe_plugin(connection, find_plugin(connection, review.kind))
            )

    def approve(
        self, kind: str, sha256: str, *, keys: KeyChoice | None = None, review_id: str | None = None
    ) -> PluginInfo:
        """Activates the pending bundle `sha256` of `kind` and returns the plugin. `keys` keeps or clears the stored
        keys. Raises `StaleReview` if `sha256` is not pending or `review_id` is out of date, and `Conflict` if `keys` is
        not one of the review's `key_choices`, or is missing in a takeover of providers, or the signature policy rejects
        the bundle.
        """
        if keys not in (None, "keep", "clear"):
            raise InvalidRequest(f"keys must be 'keep' or 'clear', not {keys!r}")
        with self._database.begin_write() as connection:
            pending = _get_pending_sha256(connection, kind)
            if pending != sha256:
                raise StaleReview(
                    f"sha256={sha256[:64]!r} is not the full hash of {kind}'s pending bundle: review it again"
                )
            review = review_bundle(connection, pending)
            _check_review(connection, review, review_id)
            if keys and keys not in review.key_choices:
                raise Conflict(
                    f"keys={keys!r} is not possible: "
                    f"the pending bundle of {kind} has none of the secret settings that hold them"
                )
            if review.takeover and review.providers and keys is None:
                raise Conflict(
                    f"the pending bundle of {kind} has a different publisher or source than the installed one: "
                    "set keys to keep or clear for its providers' stored keys"
                )
            _activate_bundle(connection, review, keys=keys)
            return _describe_plugin(connection, find_plugin(connection, kind))

    def reject(self, kind: str) -> None:
        """Discards the pending bundle of `kind`. Raises `Conflict` if there is none."""
        with self._database.begin_write() as connection:
            _get_pending_sha256(connection, kind)
            connection.execute(update(plugins).filter_by(kind=kind).values(pending_sha256=None))

    def reveal(self, kind: str, settings: Sequence[str]) -> PluginInfo:
        """Gives plugin `kind` the real values of exactly the secrets in `settings`, and returns the plugin. Raises
        `InvalidRequest` if one is not a secret setting.
        """
        with self._database.begin_write() as connection:
            manifest = Manifest.model_validate(find_plugin(connection, kind).manifest)
            if unknown_keys := set(settings) - {secret.key for secret in manifest.secrets}:
                raise InvalidRequest(f"{kind} has no secret setting {min(unknown_keys)[:80]!r}")
            connection.execute(update(plugins).filter_by(kind=kind).values(reveal=sorted(set(settings))))
            increment_revision(connection)
            return _describe_plugin(connection, find_plugin(connection, kind))

    def remove(self, kind: str, *, with_providers: bool = False) -> None:
        """Uninstalls `kind`. Raises `Conflict` if it has providers, unless `with_providers` deletes them too. Providers
        never outlive their plugin, so a later plugin of that kind inherits no keys.
        """
        with self._database.begin_write() as connection:
            find_plugin(connection, kind)
            if not with_providers and (dependents := _list_dependents(connection, kind)):
                raise Conflict(
                    f"{kind} still has providers: {format_dependents(dependents)}. "
                    "Remove them first, or together with it"
                )
            connection.execute(delete(providers).filter_by(kind=kind))
            connection.execute(delete(plugins).filter_by(kind=kind))
            _delete_expired_bundles(connection)
            increment_revision(connection)

    def list_dependents(self, kind: str) -> list[PluginDependent]:
        """Returns, for each account with providers of `kind`, what removing them would delete."""
        with self._database.connect() as connection:
            find_plugin(connection, kind)
            return _list_dependents(connection, kind)

    def get(self, kind: str) -> PluginInfo:
        """Returns the installed plugin of `kind`."""
        with self._database.connect() as connection:
            return _describe_plugin(connection, find_plugin(connection, kind))

    def get_manifest(self, sha256: str) -> Manifest:
        """Returns the manifest of the stored bundle `sha256`."""
        with self._database.connect() as connection:
            return Manifest.model_validate(find_bundle(connection, sha256).manifest)

    def all(self) -> list[PluginInfo]:
        """Returns all installed plugins, sorted by kind."""
        with self._database.connect() as connection:
            return [_describe_plugin(connection, row) for row in connection.execute(SELECT_PLUGINS).all()]

    def kinds(self) -> list[Kind]:
        """Returns the subset of each installed plugin's metadata that any account may read."""
        with self._database.connect() as connection:
            return [Kind(**dict(describe_bundle(row))) for row in connection.execute(SELECT_PLUGINS)]


def format_dependents(dependents: Sequence[PluginDependent]) -> str:
    """Returns one line that names the accounts in `dependents`, with their counts."""
    listed = [
        f"account {dependent.account} "
        f"(providers={dependent.providers}, keys={dependent.keys}, models={dependent.models})"
        for dependent in dependents[:_MAX_LISTED_ACCOUNTS]
    ]
    return ", ".join(listed) + (f" and {len(dependents) - len(listed):,} more" if len(dependents) > len(listed) else "")


def _list_dependents(connection: Connection, kind: str) -> list[PluginDependent]:
    model_count = select(func.count()).where(models.c.provider_id == providers.c.id).scalar_subquery()
    query = select(accounts.c.name, providers.c.sealed_keys, model_count).join_from(providers, accounts)
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for account, sealed_keys, count in connection.execute(query.where(providers.c.kind == kind)):
        counts[account].update(providers=1, keys=len(sealed_keys), models=count)
    return [PluginDependent(account=account, **counts[account]) for account in sorted(counts)]


def _check_endpoints_approved(review: Review, allow_endpoints: Sequence[str]) -> None:
    try:
        endpoints = review.permissions.list_unapproved_endpoints(allow_endpoints)
    except ValueError as error:
        raise InvalidRequest(f"allow_endpoints: {error}") from None
    if endpoints:
        raise Conflict(
            f"{review.kind} calls more than voice endpoints: list {', '.join(map(repr, endpoints))} in allow_endpoints"
        )


def _check_review(connection: Connection, review: Review, review_id: str | None) -> None:
    try:
        check_signature_policy(connection, review.source, get_public_key(review))
    except LoadError as error:
        raise Conflict(str(error)) from None
    if review_id not in (None, review.review_id):
        raise StaleReview(f"{review.kind} or its providers changed after this review: review it again")


def _get_pending_sha256(connection: Connection, kind: str) -> str:
    sha256: str | None = find_plugin(connection, kind).pending_sha256
    if sha256 is None:
        raise Conflict(f"kind {kind!r} has no pending bundle")
    return sha256


def _activate_bundle(connection: Connection, review: Review, *, keys: KeyChoice | None) -> None:
    installed = find_plugin(connection, review.kind)
    old_manifest = Manifest.model_validate(installed.manifest)
    new_manifest = Manifest.model_validate(find_bundle(connection, review.sha256).manifest)
    for row in connection.execute(select(providers).filter_by(kind=review.kind).order_by("id")).all():
        save_settings(connection, row, StoredSettings.from_row(row).apply_upgrade(old_manifest, new_manifest, keys))
    secret_keys = {secret.key for secret in new_manifest.secrets}
    connection.execute(
        update(plugins)
        .filter_by(kind=review.kind)
        .values(
            sha256=review.sha256,
            source=review.source,
            publisher=get_public_key(review),
            reveal=[] if review.takeover else [key for key in installed.reveal if key in secret_keys],
            installed_at=get_current_time(),
            pending_sha256=None,
            approved_endpoints=list(review.permissions.extra_endpoints),
        )
    )
    increment_revision(connection)


def _delete_expired_bundles(connection: Connection) -> None:
    in_use = exists().where(or_(plugins.c.sha256 == bundles.c.sha256, plugins.c.pending_sha256 == bundles.c.sha256))
    connection.execute(delete(bundles).where(bundles.c.reviewed_at < get_current_time() - _REVIEW_RETENTION, ~in_use))


def _describe_plugin(connection: Connection, row: Row[*tuple[Any, ...]]) -> PluginInfo:
    return PluginInfo(
        **dict(describe_bundle(row)),
        reveal=row.reveal,
        installed_at=row.installed_at,
        pending=review_bundle(connection, row.pending_sha256) if row.pending_sha256 else None,
    )
