"""One account's model aliases. An alias names an ordered list of models, each with a voice map."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, delete, insert, select, update

from isobooth.errors import InvalidRequest
from isobooth.registry.accounts import find_account, increment_revision
from isobooth.registry.database import Database
from isobooth.registry.errors import Conflict, NotFound
from isobooth.registry.names import check_name, match_name
from isobooth.registry.providers import find_model
from isobooth.registry.records import AliasInfo, AliasTarget, ModelType
from isobooth.registry.tables import aliases, get_current_time

MAX_ALIASES = 200
MAX_TARGETS = 8
MAX_VOICES = 200
_MAX_VOICE_LENGTH = 256
_MAX_TIMEOUT_SECONDS = 3600


def list_aliases(connection: Connection, account_id: str, name: str | None = None) -> list[AliasInfo]:
    """Returns the aliases of `account_id`, filtered by `name` if it is not None."""
    query = select(aliases).filter_by(account_id=account_id).order_by(aliases.c.name)
    if name is not None:
        query = query.where(match_name(aliases.c.name, name))
    return [_describe_alias(connection, row) for row in connection.execute(query).all()]


class Aliases:
    """Manages the aliases of `account`. A method raises `NotFound` for an unknown account, alias or model."""

    def __init__(self, database: Database, account: str) -> None:
        self._database = database
        self._account = account

    def set(self, name: str, targets: Sequence[AliasTarget], *, timeout: float | None = None) -> AliasInfo:
        """Creates or replaces alias `name`, and returns it. `timeout` applies to each attempt of a call that has none.
        Raises `InvalidRequest` for an invalid argument, and `Conflict` above `MAX_ALIASES`.
        """
        check_name("alias", name)
        _check_targets(targets)
        if timeout is not None and not 0 < timeout <= _MAX_TIMEOUT_SECONDS:
            raise InvalidRequest(f"timeout must be above 0 and at most {_MAX_TIMEOUT_SECONDS} seconds, not {timeout}")
        with self._database.begin_write(self._account) as connection:
            account_id = find_account(connection, self._account).account_id
            model_type = _get_common_type(connection, account_id, targets)
            values = {"type": model_type, "targets": [target.model_dump() for target in targets], "timeout": timeout}
            names = connection.scalars(select(aliases.c.name).filter_by(account_id=account_id)).all()
            if name in names:
                connection.execute(update(aliases).filter_by(account_id=account_id, name=name).values(values))
            elif len(names) >= MAX_ALIASES:
                raise Conflict(f"account {self._account!r} may have at most {MAX_ALIASES} aliases")
            else:
                connection.execute(
                    insert(aliases).values(**values, account_id=account_id, name=name, created_at=get_current_time())
                )
            increment_revision(connection, account_id)
            return list_aliases(connection, account_id, name)[0]

    def get(self, name: str) -> AliasInfo:
        """Returns alias `name`."""
        with self._database.connect() as connection:
            if matches := list_aliases(connection, find_account(connection, self._account).account_id, name):
                return matches[0]
        raise _create_not_found_error(name)

    def all(self) -> list[AliasInfo]:
        """Returns the account's aliases, sorted by name."""
        with self._database.connect() as connection:
            return list_aliases(connection, find_account(connection, self._account).account_id)

    def remove(self, name: str) -> None:
        """Deletes alias `name`. Its models remain."""
        with self._database.begin_write(self._account) as connection:
            account_id = find_account(connection, self._account).account_id
            statement = delete(aliases).filter_by(account_id=account_id).where(match_name(aliases.c.name, name))
            if not connection.execute(statement).rowcount:
                raise _create_not_found_error(name)
            increment_revision(connection, account_id)


def _create_not_found_error(name: str) -> NotFound:
    return NotFound(f"this account has no alias named {name[:80]!r}")


def _check_targets(targets: Sequence[AliasTarget]) -> None:
    if not 1 <= len(targets) <= MAX_TARGETS:
        raise InvalidRequest(f"targets must list 1 to {MAX_TARGETS} models, not {len(targets)}")
    for index, target in enumerate(targets):
        if any(target.model == earlier.model for earlier in targets[:index]):
            raise InvalidRequest(f"targets lists {target.model[:280]!r} twice")
        if len(target.voices) > MAX_VOICES:
            raise InvalidRequest(f"targets[{index}].voices has {len(target.voices)} entries; the limit is {MAX_VOICES}")
        for voice in (*target.voices, *target.voices.values()):
            if not (voice.strip() and voice.isprintable() and len(voice) <= _MAX_VOICE_LENGTH):
                raise InvalidRequest(
                    f"a voice id in targets[{index}].voices must be 1 to {_MAX_VOICE_LENGTH} printable characters, "
                    f"not {voice[:80]!r}"
                )


def _get_common_type(connection: Connection, account_id: str, targets: Sequence[AliasTarget]) -> ModelType:
    model_types: list[ModelType] = []
    for target in targets:
        if (model := find_model(connection, account_id, target.model)) is None:
            raise NotFound(f"this account has no model {target.model[:280]!r}: a target is PROVIDER/MODEL")
        model_types.append(model.type)
        if model.type != model_types[0]:
            raise InvalidRequest(f"{model.id} has type {model.type}, but {targets[0].model} has type {model_types[0]}")
        if target.voices and model.type != "tts":
            raise InvalidRequest(f"{model.id} has type {model.type}, so it takes no voices")
    return model_types[0]


def _describe_alias(connection: Connection, row: Row[*tuple[Any, ...]]) -> AliasInfo:
    problems = []
    for target in row.targets:
        model = find_model(connection, row.account_id, target["model"])
        if model is None or model.type != row.type:
            problems.append(f"the {row.type} model {target['model']} no longer exists")
        elif model.problem:
            problems.append(f"{model.id}: {model.problem}")
    return AliasInfo.model_validate({**row._mapping, "id": row.name, "problem": "; ".join(problems) or None})
