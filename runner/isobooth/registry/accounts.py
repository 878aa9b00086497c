"""Accounts and their access tokens."""

import hashlib
import secrets
import uuid
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Row, bindparam, delete, insert, select, update

from isobooth.errors import InvalidRequest
from isobooth.registry.database import Database
from isobooth.registry.errors import Conflict, NotFound
from isobooth.registry.names import check_name, check_time, match_name
from isobooth.registry.records import AccountInfo, AccountLimits, NewToken, TokenInfo
from isobooth.registry.statements import PreparedStatement
from isobooth.registry.tables import accounts, get_current_time, monthly_usage, tokens, usage

DEFAULT_ACCOUNT = "default"
_TOKEN_PREFIX = "ib_"
_MAX_LABEL_LENGTH = 200
_MAX_REQUEST_ID_LENGTH = 128
_LIMIT_RANGES = {
    "monthly_characters": (0, 10**15),
    "monthly_audio_seconds": (0, 10**15),
    "requests_per_minute": (1, 10**6),
}

_SELECT_CALLER = PreparedStatement(
    select(accounts.c.id, accounts.c.name, accounts.c.revision, tokens.c.operator, tokens.c.calls_only, tokens.c.id)
    .join_from(tokens, accounts)
    .where(tokens.c.sha256 == bindparam("sha256"))
    .where(tokens.c.expires_at.is_(None) | (tokens.c.expires_at > bindparam("now")))
)


@dataclass(frozen=True, slots=True)
class Caller:
    """A snapshot of an account at `revision`. Use it for one request: calls made with it can miss later changes."""

    account_id: str
    account: str
    revision: int
    operator: bool = False
    calls_only: bool = False
    token_id: str | None = None
    request_id: str | None = None
    """Stored in the usage records of the calls that are made with this caller."""

    def __post_init__(self) -> None:
        if (value := self.request_id) is not None and not (
            len(value) <= _MAX_REQUEST_ID_LENGTH and value.isprintable()
        ):
            raise InvalidRequest(f"request_id must be at most {_MAX_REQUEST_ID_LENGTH} printable characters")


def find_account(connection: Connection, name: str) -> Caller:
    """Returns the account called `name`, or raises `NotFound`."""
    query = select(accounts.c.id, accounts.c.name, accounts.c.revision).where(match_name(accounts.c.name, name))
    if (row := connection.execute(query).first()) is None:
        raise NotFound(f"found no account named {name[:80]!r}")
    return Caller(*row)


def get_limits(connection: Connection, account_id: str) -> AccountLimits:
    """Returns the limits of `account_id`, or raises `NotFound`."""
    if (row := connection.execute(select(accounts).filter_by(id=account_id)).first()) is None:
        raise NotFound("this account was removed")
    return AccountLimits.model_validate(row)


def increment_revision(connection: Connection, account_id: str | None = None) -> None:
    """Invalidates every replica's cached providers for `account_id`, or for all accounts if it is None."""
    statement = update(accounts).values(revision=accounts.c.revision + 1)
    connection.execute(statement.where(accounts.c.id == account_id) if account_id else statement)


def ensure_account(connection: Connection, name: str) -> bool:
    """Creates the account `name` unless it exists. Returns True if it was created."""
    if connection.scalar(select(accounts.c.id).where(accounts.c.name == name)):
        return False
    connection.execute(
        insert(accounts).values(id=uuid.uuid4().hex, name=name, revision=0, created_at=get_current_time())
    )
    return True


class Accounts:
    """Manages the accounts in `database`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, name: str) -> AccountInfo:
        """Creates and returns an account. Raises `InvalidRequest` for an invalid `name`, `Conflict` for a duplicate."""
        check_name("account", name)
        with self._database.begin_write() as connection:
            if not ensure_account(connection, name):
                raise Conflict(f"an account named {name!r} already exists")
            return _get_account_info(connection, name)

    def get(self, name: str) -> AccountInfo:
        """Returns account `name`, or raises `NotFound`."""
        with self._database.connect() as connection:
            return _get_account_info(connection, name)

    def set_limits(self, name: str, limits: AccountLimits) -> AccountInfo:
        """Replaces all limits of account `name`, and returns it. Raises `InvalidRequest` for a value out of range."""
        for field, (minimum, maximum) in _LIMIT_RANGES.items():
            if (value := getattr(limits, field)) is not None and not minimum <= value <= maximum:
                raise InvalidRequest(f"{field} must be from {minimum} to {maximum:,}, not {value}")
        with self._database.begin_write() as connection:
            account_id = find_account(connection, name).account_id
            connection.execute(update(accounts).filter_by(id=account_id).values(limits.model_dump()))
            increment_revision(connection, account_id)
            return _get_account_info(connection, name)

    def all(self) -> list[AccountInfo]:
        """Returns all accounts, sorted by name."""
        with self._database.connect() as connection:
            return [_describe_account(row) for row in connection.execute(select(accounts).order_by("name"))]

    def get_caller(self, name: str) -> Caller:
        """Returns the current snapshot of account `name`, or raises `NotFound`."""
        with self._database.connect() as connection:
            return find_account(connection, name)

    def remove(self, name: str) -> None:
        """Deletes account `name` with its providers, keys, tokens and usage. Raises `NotFound` or `Conflict`."""
        if name == DEFAULT_ACCOUNT:
            raise Conflict(f"the default account (name={name!r}) can't be removed")
        with self._database.begin_write() as connection:
            account_id = find_account(connection, name).account_id
            for table in (usage, monthly_usage):
                connection.execute(delete(table).filter_by(account_id=account_id))
            connection.execute(delete(accounts).where(accounts.c.id == account_id))


def _get_account_info(connection: Connection, name: str) -> AccountInfo:
    account_id = find_account(connection, name).account_id
    return _describe_account(connection.execute(select(accounts).filter_by(id=account_id)).one())


def _describe_account(row: Row[*tuple[Any, ...]]) -> AccountInfo:
    return AccountInfo(name=row.name, limits=AccountLimits.model_validate(row), created_at=row.created_at)


class Tokens:
    """Manages the access tokens in `database`, which stores only their hashes."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def new(
        self,
        account: str = DEFAULT_ACCOUNT,
        *,
        operator: bool = False,
        calls_only: bool = False,
        expires_at: datetime | None = None,
        label: str = "",
    ) -> NewToken:
        """Creates and returns a token for `account`. It has operator rights with `operator`, and no management rights
        with `calls_only`. Raises `NotFound` for an unknown `account`, and `InvalidRequest` for other invalid arguments.
        """
        if operator and calls_only:
            raise InvalidRequest("a token can't be both operator and calls_only")
        if expires_at is not None and (expires_at := check_time("expires_at", expires_at)) <= get_current_time():
            raise InvalidRequest(f"expires_at must be in the future, not {expires_at}")
        if len(label) > _MAX_LABEL_LENGTH or not label.isprintable():
            raise InvalidRequest(
                f"label must be one printable line of at most {_MAX_LABEL_LENGTH} characters (length={len(label)})"
            )
        token_id = secrets.token_hex(6)
        # The token contains its id, so that a leaked token can be revoked.
        token = f"{_TOKEN_PREFIX}{token_id}_{secrets.token_urlsafe(32)}"
        record = NewToken(
            id=token_id,
            account=account,
            operator=operator,
            calls_only=calls_only,
            expires_at=expires_at,
            label=label,
            created_at=get_current_time(),
            token=token,
        )
        with self._database.begin_write() as connection:
            connection.execute(
                insert(tokens).values(
                    **record.model_dump(exclude={"account", "token"}),
                    sha256=_hash_token(token),
                    account_id=find_account(connection, account).account_id,
                )
            )
        return record

    def all(self) -> list[TokenInfo]:
        """Returns the tokens of all accounts, oldest first, without their values."""
        query = select(tokens, accounts.c.name.label("account")).join(accounts).order_by(tokens.c.created_at)
        with self._database.connect() as connection:
            return [TokenInfo.model_validate(row) for row in connection.execute(query)]

    def revoke(self, token_id: str) -> None:
        """Deletes the token with `token_id`, or raises `NotFound`."""
        with self._database.begin_write() as connection:
            if not connection.execute(delete(tokens).where(match_name(tokens.c.id, token_id))).rowcount:
                # The value is omitted because it may be a whole token.
                raise NotFound("token_id not found: expected the 12 characters after the token's ib_ prefix")

    def authenticate(self, token: str) -> Caller | None:
        """Returns the caller that `token` identifies, or None if it is invalid, revoked or expired."""
        if not (token.startswith(_TOKEN_PREFIX) and token.isascii()):
            return None
        parameters = {"sha256": _hash_token(token), "now": get_current_time()}
        with self._database.connect() as connection:
            rows = _SELECT_CALLER.execute(connection, parameters).fetchall()
        if not rows:
            return None
        account_id, account, revision, operator, calls_only, token_id = rows[0]
        return Caller(account_id, account, revision, bool(operator), bool(calls_only), token_id)


def _hash_token(token: str) -> str:
    # A token has 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(token.encode()).hexdigest()
