"""Connections, transactions and migrations, for SQLite and PostgreSQL."""

import fcntl
import os
import select
import sqlite3
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from time import monotonic, sleep
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError, DisconnectionError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from isobooth.registry.errors import StorageError
from isobooth.registry.statements import PreparedStatement
from isobooth.registry.tables import FORMAT_VERSION

_TIMEOUT_SECONDS = 15
_ADVISORY_LOCK_ID = int.from_bytes(b"isobooth")
_SQLITE_BEGIN = PreparedStatement(text("BEGIN IMMEDIATE"))
# The server rolls back the transaction of a replica that froze or lost its network, and so frees its locks.
_POSTGRESQL_BEGIN = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '60s'"
_POSTGRESQL_ARGUMENTS = {
    "connect_timeout": _TIMEOUT_SECONDS,
    "tcp_user_timeout": _TIMEOUT_SECONDS * 1000,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
}
_MAX_WRITE_DUTY_CYCLE = 0.1
_MAX_WRITE_DELAY_SECONDS = 0.2


class WriteThrottle:
    """Runs one account's writes one at a time, and limits the share of time that a backlog of them takes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._account_locks: dict[str, threading.Lock] = {}
        self._writer_counts: Counter[str] = Counter()

    @contextmanager
    def acquire(self, account: str) -> Iterator[None]:
        with self._lock:
            account_lock = self._account_locks.setdefault(account, threading.Lock())
            self._writer_counts[account] += 1
        try:
            with account_lock:
                start_time = monotonic()
                try:
                    yield
                finally:
                    if self._writer_counts[account] > 1:
                        delay = (monotonic() - start_time) * (1 / _MAX_WRITE_DUTY_CYCLE - 1)
                        sleep(min(delay, _MAX_WRITE_DELAY_SECONDS))
        finally:
            with self._lock:
                self._writer_counts[account] -= 1
                if not self._writer_counts[account]:
                    del self._writer_counts[account], self._account_locks[account]


class Database:
    """Connection pools for the database at `url`. Every database failure is raised as `StorageError`."""

    def __init__(self, url: str | URL) -> None:
        self.url = _parse_url(url)
        self._sqlite_path = Path(self.url.database or "") if self.url.drivername == "sqlite" else None
        self._throttle = WriteThrottle()
        # Writers wait on this lock, so that they do not hold the pooled connections that lookups need.
        self._write_lock = threading.Lock()
        # SQLite polls for its own lock with growing sleeps. With this one, a usage write waits for one change at most.
        self._sqlite_lock = threading.Lock() if self._sqlite_path else nullcontext()
        self._engine = self._create_engine(synchronous="FULL")
        # A SQLite commit without fsync still survives SIGKILL, and adds far less latency to a call.
        self._usage_engine = self._create_engine(synchronous="NORMAL")

    def _create_engine(self, *, synchronous: str) -> Engine:
        # In autocommit a lookup is one round trip. The methods below begin transactions themselves.
        engine = create_engine(
            self.url,
            isolation_level="AUTOCOMMIT",
            hide_parameters=True,
            pool_timeout=_TIMEOUT_SECONDS,
            connect_args={"timeout": _TIMEOUT_SECONDS} if self._sqlite_path else _POSTGRESQL_ARGUMENTS,
        )
        if self._sqlite_path:

            @event.listens_for(engine, "connect")
            def set_pragmas(connection: sqlite3.Connection, _: object) -> None:
                connection.executescript(
                    f"PRAGMA foreign_keys=ON; PRAGMA secure_delete=ON; PRAGMA synchronous={synchronous}"
                )

        else:
            event.listen(engine, "checkout", _reject_closed_connection)
        return engine

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """Yields an autocommit connection. Each statement has its own snapshot, so read related data in one."""
        with self._translate_errors(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def begin_write(self, account: str | None = None) -> Iterator[Connection]:
        """Yields a connection in a transaction, serialized across processes so that checks hold until the commit.
        Concurrent writes on behalf of one `account` are throttled.
        """
        with (
            self._throttle.acquire(account) if account else nullcontext(),
            self._write_lock,
            self._begin(self._engine, is_exclusive=True) as connection,
        ):
            yield connection

    def begin_usage_write(self, *, is_exclusive: bool = False) -> AbstractContextManager[Connection]:
        """Yields a connection in a transaction that runs concurrently with `begin_write`, unless `is_exclusive`."""
        return self._begin(self._usage_engine, is_exclusive=is_exclusive)

    @contextmanager
    def connect_usage_writer(self) -> Iterator[Connection]:
        """Yields an autocommit connection for one usage write, which then takes a single round trip."""
        with self._sqlite_lock, self._translate_errors(), self._usage_engine.connect() as connection:
            yield connection

    @contextmanager
    def _begin(self, engine: Engine, *, is_exclusive: bool) -> Iterator[Connection]:
        with self._sqlite_lock, self._translate_errors(), engine.begin() as connection:
            if self._sqlite_path:
                _SQLITE_BEGIN.execute(connection, {})
            else:
                connection.exec_driver_sql(_POSTGRESQL_BEGIN)
            if is_exclusive and not self._sqlite_path:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK_ID})")
            yield connection

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (DBAPIError, PoolTimeout, sqlite3.Error) as error:
            # Later lines can quote the row.
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise StorageError(f"the database {self.url.set(query={})} failed: {cause}") from None

    def migrate(self) -> None:
        """Creates the database or upgrades it to `FORMAT_VERSION`. Safe to call from concurrent processes."""
        with _lock_sqlite_setup(self._sqlite_path) if self._sqlite_path else nullcontext():
            with self.connect() as connection:
                if _get_format_version(connection) == FORMAT_VERSION:
                    return
                if self._sqlite_path:
                    connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            with self.begin_write() as connection:
                _run_migrations(connection)

    def close(self) -> None:
        """Closes all pooled connections."""
        self._engine.dispose()
        self._usage_engine.dispose()


def _reject_closed_connection(connection: Any, *_: object) -> None:
    """An idle connection is readable once its server has shut down. Unlike a ping, this check costs no round trip."""
    poller = select.poll()
    poller.register(connection.fileno(), select.POLLIN)
    if poller.poll(0):
        raise DisconnectionError


def _parse_url(url: str | URL) -> URL:
    with suppress(ArgumentError, ValueError):
        parsed = make_url(url)
        if parsed.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
            return parsed.set(drivername="postgresql+psycopg")
        if parsed.drivername == "sqlite" and parsed.database not in (None, "", ":memory:"):
            return parsed
    raise StorageError("database_url must have the form postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE")


@contextmanager
def _lock_sqlite_setup(path: Path) -> Iterator[None]:
    """SQLite does not wait for its own lock when it changes the journal mode."""
    with open(f"{path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # Never open an existing database file: closing the descriptor would release this process's SQLite locks.
        with suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        yield


def _get_format_version(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    version: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return version


def _run_migrations(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config
    from alembic.script import ScriptDirectory

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "isobooth.registry:migrations")
    known_versions = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    if (version := _get_format_version(connection)) not in {None, *known_versions}:
        raise StorageError(
            f"the database has format {version}, but this isobooth supports formats up to {FORMAT_VERSION}: "
            "upgrade isobooth, or use a dedicated database"
        )
    command.upgrade(config, "head")
