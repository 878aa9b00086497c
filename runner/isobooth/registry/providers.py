"""One account's providers."""

import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, delete, insert, select, update

from isobooth.errors import FailureKind, InvalidRequest
from isobooth.registry.accounts import find_account, increment_revision
from isobooth.registry.database import Database
from isobooth.registry.errors import Conflict, NotFound
from isobooth.registry.names import check_name, match_name
from isobooth.registry.records import METHOD_OF_MODEL_TYPE, Banner, ModelInfo, ModelType, ProviderInfo
from isobooth.registry.reviews import find_plugin, format_kind_label
from isobooth.registry.secret_cipher import SELECT_FINGERPRINT, Keyring
from isobooth.registry.stored_settings import StoredSettings
from isobooth.registry.tables import bundles, get_current_time, models, plugins, providers
from isobooth_bridge.policy.manifest import Manifest
from isobooth_bridge.policy.settings import SettingValue

MAX_PROVIDERS = 1000

# The vendor's error message is not stored, because it can quote the user's text.
_BANNER_MESSAGES = {
    FailureKind.KEY_REJECTED: "The vendor rejected this provider's key.",
    FailureKind.NO_CREDIT: "This provider's account with the vendor is out of credit.",
}

# One statement, so that a provider's keys are never paired with a bundle that they were cleared for,
# or with another master key.
_SELECT_PROVIDERS = (
    select(
        providers,
        plugins.c.sha256,
        plugins.c.reveal,
        plugins.c.approved_endpoints,
        plugins.c.source,
        plugins.c.publisher,
        bundles.c.manifest,
        bundles.c.methods,
    )
    .add_columns(SELECT_FINGERPRINT.scalar_subquery().label("fingerprint"))
    .join_from(providers, plugins)
    .join(bundles, plugins.c.sha256 == bundles.c.sha256)
    .order_by(providers.c.name)
)
_SELECT_MODELS = (
    select(models, providers.c.name.label("provider"), (providers.c.name + "/" + models.c.name).label("id"))
    .add_columns(providers.c.kind, bundles.c.methods)
    .join_from(models, providers)
    .join(plugins)
    .join(bundles, plugins.c.sha256 == bundles.c.sha256)
    .order_by(providers.c.name, models.c.name)
)


def find_provider(connection: Connection, account_id: str, name: str) -> Row[*tuple[Any, ...]]:
    """Returns the row of provider `name` in `account_id`, joined with its plugin, or raises `NotFound`."""
    query = _SELECT_PROVIDERS.where(providers.c.account_id == account_id, match_name(providers.c.name, name))
    if (row := connection.execute(query).first()) is None:
        raise NotFound(f"this account has no provider named {name[:80]!r}")
    return row


def list_models(connection: Connection, account_id: str, *conditions: ColumnElement[bool]) -> list[ModelInfo]:
    """Returns the models of `account_id` that match `conditions`."""
    rows = connection.execute(_SELECT_MODELS.where(providers.c.account_id == account_id, *conditions))
    return [
        ModelInfo.model_validate({**row._mapping, "problem": get_model_problem(row.kind, row.type, row.methods)})
        for row in rows
    ]


def find_model(connection: Connection, account_id: str, model_id: str) -> ModelInfo | None:
    """Returns the model of `account_id` whose id is `model_id`, or None."""
    provider, _, name = model_id.partition("/")
    matches = list_models(
        connection, account_id, match_name(providers.c.name, provider), match_name(models.c.name, name)
    )
    return matches[0] if matches else None


def get_model_problem(kind: str, model_type: ModelType, methods: Sequence[str]) -> str | None:
    """Returns why plugin `kind`, which has `methods`, can't serve a model of `model_type`, or None if it can."""
    method = METHOD_OF_MODEL_TYPE[model_type]
    return None if method in methods else f"the {kind} plugin can't {method}, so it has no {model_type} models"


class Providers:
    """Manages the providers of `account`. A method raises `NotFound` for an unknown account, provider or kind."""

    def __init__(self, database: Database, keyring: Keyring, account: str) -> None:
        self._database = database
        self._keyring = keyring
        self._account = account

    def add(
        self, name: str, *, kind: str, settings: Mapping[str, SettingValue | None], private_origins: Sequence[str] = ()
    ) -> ProviderInfo:
        """Creates and returns provider `name` of plugin `kind`. Only the operator may supply `private_origins`. Raises
        `InvalidRequest` for an invalid `name` or `settings`, and `Conflict` for a duplicate or above `MAX_PROVIDERS`.
        """
        check_name("provider", name)
        provider_id = uuid.uuid4().hex
        with self._database.begin_write(self._account) as connection:
            account_id = find_account(connection, self._account).account_id
            manifest = Manifest.model_validate(find_plugin(connection, kind).manifest)
            names = connection.scalars(select(providers.c.name).filter_by(account_id=account_id)).all()
            if name in names:
                raise Conflict(f"this account already has a provider named {name!r}")
            if len(names) >= MAX_PROVIDERS:
                raise Conflict(f"account {self._account!r} may have at most {MAX_PROVIDERS:,} providers")
            stored = self._apply_changes(
                connection, StoredSettings(), manifest, settings, private_origins, account_id, provider_id
            )
            if validation_error := stored.get_validation_error(manifest):
                raise InvalidRequest(validation_error)
            identity = {"id": provider_id, "account_id": account_id, "name": name, "kind": kind}
            connection.execute(
                insert(providers).values(**identity, **asdict(stored), version=0, created_at=get_current_time())
            )
            return _get_provider_info(connection, account_id, name)

    def change(
        self, name: str, *, settings: Mapping[str, SettingValue | None], private_origins: Sequence[str] = ()
    ) -> ProviderInfo:
        """Merges `settings` (None unsets) and `private_origins` into provider `name`, and returns it. A changed URL
        clears the keys that are not in `settings`. Raises `InvalidRequest` for invalid values.
        """
        with self._database.begin_write(self._account) as connection:
            account_id = find_account(connection, self._account).account_id
            row = find_provider(connection, account_id, name)
            manifest = Manifest.model_validate(row.manifest)
            stored = self._apply_changes(
                connection, StoredSettings.from_row(row), manifest, settings, private_origins, account_id, row.id
            )
            save_settings(connection, row, stored)
            increment_revision(connection, account_id)
            return _get_provider_info(connection, account_id, name)

    def get(self, name: str) -> ProviderInfo:
        """Returns provider `name`, without its keys."""
        with self._database.connect() as connection:
            return _get_provider_info(connection, find_account(connection, self._account).account_id, name)

    def all(self) -> list[ProviderInfo]:
        """Returns the account's providers, sorted by name."""
        with self._database.connect() as connection:
            account_id = find_account(connection, self._account).account_id
            models_by_provider = defaultdict(list)
            for model in list_models(connection, account_id):
                models_by_provider[model.provider].append(model)
            rows = connection.execute(_SELECT_PROVIDERS.where(providers.c.account_id == account_id))
            return [_describe_provider(row, models_by_provider[row.name]) for row in rows]

    def remove(self, name: str) -> None:
        """Deletes provider `name` with its keys and models. Its usage records remain."""
        with self._database.begin_write(self._account) as connection:
            account_id = find_account(connection, self._account).account_id
            connection.execute(delete(providers).filter_by(id=find_provider(connection, account_id, name).id))
            increment_revision(connection, account_id)

    def _apply_changes(
        self,
        connection: Connection,
        stored: StoredSettings,
        manifest: Manifest,
        changes: Mapping[str, SettingValue | None],
        private_origins: Sequence[str],
        account_id: str,
        provider_id: str,
    ) -> StoredSettings:
        def encrypt_secret(setting: str, key: str) -> str:
            cipher = self._keyring.get_active_cipher(connection)
            return cipher.encrypt_secret(key, account_id=account_id, provider_id=provider_id, setting=setting)

        return stored.apply_changes(manifest, changes, private_origins, encrypt_secret)


def save_settings(connection: Connection, row: Row[*tuple[Any, ...]], stored: StoredSettings) -> None:
    """Writes `stored` to the provider in `row`, and clears its banner if the keys changed."""
    if stored == StoredSettings.from_row(row):
        return
    statement = update(providers).filter_by(id=row.id).values(**asdict(stored), version=row.version + 1)
    if stored.sealed_keys != row.sealed_keys:
        statement = statement.values(banner=None, banner_at=None, banner_methods=[])
    connection.execute(statement)


def _get_provider_info(connection: Connection, account_id: str, name: str) -> ProviderInfo:
    return _describe_provider(
        find_provider(connection, account_id, name),
        list_models(connection, account_id, match_name(providers.c.name, name)),
    )


def _describe_provider(row: Row[*tuple[Any, ...]], provider_models: list[ModelInfo]) -> ProviderInfo:
    manifest = Manifest.model_validate(row.manifest)
    return ProviderInfo(
        name=row.name,
        kind=row.kind,
        label=format_kind_label(manifest),
        settings=row.settings,
        secrets_set=sorted(row.sealed_keys),
        private_origins=row.private_origins,
        banner=row.banner
        and Banner(
            kind=row.banner, message=_BANNER_MESSAGES[row.banner], methods=row.banner_methods, raised_at=row.banner_at
        ),
        problem=StoredSettings.from_row(row).get_validation_error(manifest),
        models=provider_models,
        created_at=row.created_at,
    )
