"""One account's models, and the resolution of the name that a call gives."""

from sqlalchemy import Connection, delete, insert, select

from isobooth.errors import InvalidRequest
from isobooth.registry.accounts import find_account, increment_revision
from isobooth.registry.aliases import list_aliases
from isobooth.registry.database import Database
from isobooth.registry.errors import Conflict, NotFound
from isobooth.registry.names import check_model_name, match_name
from isobooth.registry.providers import find_model, find_provider, get_model_problem, list_models
from isobooth.registry.records import METHOD_OF_MODEL_TYPE, AliasInfo, ModelInfo, ModelType
from isobooth.registry.tables import get_current_time, models

MAX_MODELS = 200
_MAX_LISTED_CANDIDATES = 10


def resolve_model(
    connection: Connection, account_id: str, name: str, expected_type: ModelType | None = None
) -> ModelInfo | AliasInfo:
    """Returns the alias `name`, or else the model with that id, or else the only model with that name. Raises
    `NotFound`, or `InvalidRequest` if `name` is ambiguous or its type is not `expected_type`.
    """
    matches: list[ModelInfo | AliasInfo] = [*list_aliases(connection, account_id, name)]
    if not matches and (model := find_model(connection, account_id, name)):
        matches = [model]
    matches = matches or [*list_models(connection, account_id, match_name(models.c.name, name))]
    if not matches:
        raise create_model_not_found_error(name)
    candidates = [match for match in matches if expected_type in (None, match.type)]
    if not candidates:
        raise InvalidRequest(f"{name} has type {matches[0].type}, expected {expected_type}")
    if len(candidates) > 1:
        ids = ", ".join(candidate.id for candidate in candidates[:_MAX_LISTED_CANDIDATES])
        raise InvalidRequest(f"model {name!r} is ambiguous: use one of {ids}, or add an alias with that name")
    return candidates[0]


def create_model_not_found_error(name: str) -> NotFound:
    """Returns the error for the unknown model `name`."""
    return NotFound(f"this account has no model {name[:280]!r}: expected an alias, PROVIDER/MODEL or a model's name")


class Models:
    """Manages the models of `account`. A method raises `NotFound` for an unknown account, provider or model."""

    def __init__(self, database: Database, account: str) -> None:
        self._database = database
        self._account = account

    def add(self, provider: str, name: str, *, type: ModelType) -> ModelInfo:
        """Adds model `name` to `provider` and returns it. Raises `InvalidRequest` for an invalid `name` or an
        unsupported `type`, and `Conflict` for a duplicate or above `MAX_MODELS`.
        """
        check_model_name(name)
        if type not in METHOD_OF_MODEL_TYPE:
            raise InvalidRequest(f"model type must be tts or stt, not {type!r}")
        with self._database.begin_write(self._account) as connection:
            account_id = find_account(connection, self._account).account_id
            row = find_provider(connection, account_id, provider)
            if problem := get_model_problem(row.kind, type, row.methods):
                raise InvalidRequest(problem)
            names = connection.scalars(select(models.c.name).filter_by(provider_id=row.id)).all()
            if name in names:
                raise Conflict(f"the model {provider}/{name} already exists")
            if len(names) >= MAX_MODELS:
                raise Conflict(f"provider {provider!r} may have at most {MAX_MODELS} models")
            model = ModelInfo(
                id=f"{provider}/{name}",
                provider=provider,
                name=name,
                type=type,
                problem=None,
                created_at=get_current_time(),
            )
            connection.execute(
                insert(models).values(provider_id=row.id, name=name, type=type, created_at=model.created_at)
            )
            increment_revision(connection, account_id)
            return model

    def all(self) -> list[ModelInfo]:
        """Returns the account's models, sorted by provider and name."""
        with self._database.connect() as connection:
            return list_models(connection, find_account(connection, self._account).account_id)

    def get(self, provider: str, name: str) -> ModelInfo:
        """Returns model `name` of `provider`."""
        with self._database.connect() as connection:
            model = find_model(connection, find_account(connection, self._account).account_id, f"{provider}/{name}")
        if model is None or model.provider != provider:
            raise create_model_not_found_error(f"{provider}/{name}")
        return model

    def resolve(self, name: str) -> ModelInfo | AliasInfo:
        """Returns what `name` means in a call: an alias, a model id, or a model's name if it is unambiguous."""
        with self._database.connect() as connection:
            return resolve_model(connection, find_account(connection, self._account).account_id, name)

    def remove(self, provider: str, name: str) -> None:
        """Deletes model `name` of `provider`."""
        with self._database.begin_write(self._account) as connection:
            account_id = find_account(connection, self._account).account_id
            provider_id = find_provider(connection, account_id, provider).id
            statement = delete(models).where(models.c.provider_id == provider_id, match_name(models.c.name, name))
            if not connection.execute(statement).rowcount:
                raise create_model_not_found_error(f"{provider}/{name}")
            increment_revision(connection, account_id)
