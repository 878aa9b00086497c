"""Opens the registry."""

import os
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Self

from sqlalchemy import URL, Connection, delete, select

from isobooth.registry import tables
from isobooth.registry.accounts import DEFAULT_ACCOUNT, Accounts, Tokens, ensure_account, increment_revision
from isobooth.registry.aliases import Aliases
from isobooth.registry.database import Database
from isobooth.registry.errors import StorageError
from isobooth.registry.models import Models
from isobooth.registry.plugins import Plugins
from isobooth.registry.providers import Providers, save_settings
from isobooth.registry.publishers import Publishers
from isobooth.registry.secret_cipher import MASTER_KEY_VARIABLE, Keyring
from isobooth.registry.stored_settings import StoredSettings
from isobooth.registry.usage import Usage, delete_usage_before


@dataclass(frozen=True)
class Account:
    """The resources of one account."""

    providers: Providers
    models: Models
    aliases: Aliases
    usage: Usage


class Registry:
    """Plugins, accounts, providers and usage in one database. Methods are blocking and thread-safe. `home`,
    `database_url` and `master_key` default to ISOBOOTH_HOME, ISOBOOTH_DATABASE_URL and ISOBOOTH_MASTER_KEY.
    `forget_keys` recovers from a lost master key: it deletes every stored key, and adopts the current master key or
    generates one. Raises `StorageError` if the database or the master key is unusable.
    """

    def __init__(
        self,
        home: str | os.PathLike[str] | None = None,
        *,
        database_url: str | None = None,
        master_key: str | None = None,
        forget_keys: bool = False,
    ) -> None:
        home = Path(home or os.environ.get("ISOBOOTH_HOME") or "~/.isobooth").expanduser().absolute()
        database_url = database_url or os.environ.get("ISOBOOTH_DATABASE_URL", "").strip()
        if master_key is None:
            master_key = os.environ.get(MASTER_KEY_VARIABLE)
        self.home = home
        self.keyring = Keyring(master_key, home / "master.key")
        self.database = Database(database_url or URL.create("sqlite", database=str(home / "registry.db")))
        try:
            if not database_url:
                home.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.database.migrate()
            with self.database.begin_write() as connection:
                if forget_keys:
                    _forget_keys(connection)
                self.keyring.initialize(connection)
                ensure_account(connection, DEFAULT_ACCOUNT)
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise StorageError(f"can't open the registry: {error}") from None
            raise
        self.plugins = Plugins(self.database)
        self.publishers = Publishers(self.database)
        self.accounts = Accounts(self.database)
        self.tokens = Tokens(self.database)
        self.usage = Usage(self.database)

    def account(self, name: str = DEFAULT_ACCOUNT) -> Account:
        """Returns the resources of account `name`. Their methods raise `NotFound` if it does not exist."""
        return Account(
            Providers(self.database, self.keyring, name),
            Models(self.database, name),
            Aliases(self.database, name),
            Usage(self.database, name),
        )

    def prune_usage(self, before: datetime) -> int:
        """Deletes all usage records older than `before` and returns their count. A naive time is `InvalidRequest`."""
        return delete_usage_before(self.database, before)

    def rotate_master_key(self) -> int:
        """Re-encrypts every stored key, and returns their count. A key file gets a new master key. Otherwise
        `master_key` must be NEW_KEY,OLD_KEY here and on every replica, or this raises `Conflict`.
        """
        return self.keyring.rotate(self.database)

    def close(self) -> None:
        """Closes the database connections."""
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _forget_keys(connection: Connection) -> None:
    for row in connection.execute(select(tables.providers).order_by("id")).all():
        save_settings(connection, row, replace(StoredSettings.from_row(row), sealed_keys={}))
    connection.execute(delete(tables.master_key))
    increment_revision(connection)
