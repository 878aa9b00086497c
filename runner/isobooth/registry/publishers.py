"""The publishers that the operator trusts, and the requirement that plugins have their signature."""

from sqlalchemy import Connection, delete, insert, or_, select

from isobooth.bundling.signing import check_publisher, parse_public_key
from isobooth.errors import LoadError
from isobooth.registry.accounts import increment_revision
from isobooth.registry.database import Database
from isobooth.registry.errors import Conflict, NotFound
from isobooth.registry.names import check_name, match_name
from isobooth.registry.records import PublisherInfo, SignaturePolicy
from isobooth.registry.sources import is_shipped_source
from isobooth.registry.tables import get_current_time, plugins, properties, publishers

_REQUIREMENT_PROPERTY = "require_signature"


class Publishers:
    """Manages the trusted publishers in `database`. For the operator only."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def trust(self, name: str, public_key: str) -> PublisherInfo:
        """Trusts `public_key` under `name`. Raises `InvalidRequest` if either is invalid, and `Conflict` if either
        belongs to another trusted publisher.
        """
        public_key = parse_public_key(public_key)
        check_name("publisher", name)
        query = select(publishers).where(or_(publishers.c.name == name, publishers.c.public_key == public_key))
        with self._database.begin_write() as connection:
            if (row := connection.execute(query).first()) is None:
                connection.execute(
                    insert(publishers).values(name=name, public_key=public_key, created_at=get_current_time())
                )
            elif (row.name, row.public_key) != (name, public_key):
                raise Conflict(f"publisher {row.name} is already trusted with the key {row.public_key}")
            return PublisherInfo.model_validate(connection.execute(query).one())

    def remove(self, name: str) -> SignaturePolicy:
        """Stops trusting publisher `name`, and returns the policy with the kinds now blocked. Raises `NotFound`."""
        with self._database.begin_write() as connection:
            if not connection.execute(delete(publishers).where(match_name(publishers.c.name, name))).rowcount:
                raise NotFound(f"no publisher named {name[:80]!r} is trusted")
            increment_revision(connection)
            return _describe_policy(connection)

    def all(self) -> list[PublisherInfo]:
        """Returns the trusted publishers, sorted by name."""
        with self._database.connect() as connection:
            return [
                PublisherInfo.model_validate(row) for row in connection.execute(select(publishers).order_by("name"))
            ]

    def get_policy(self) -> SignaturePolicy:
        """Returns whether a trusted signature is required, and the installed kinds that this blocks."""
        with self._database.connect() as connection:
            return _describe_policy(connection)

    def set_policy(self, *, require_signature: bool) -> SignaturePolicy:
        """Sets whether every plugin that is not shipped needs a trusted signature. Raises `Conflict` if turning the
        requirement on would block an installed plugin.
        """
        with self._database.begin_write() as connection:
            if not require_signature:
                connection.execute(delete(properties).filter_by(name=_REQUIREMENT_PROPERTY))
            elif not _is_signature_required(connection):
                connection.execute(insert(properties).values(name=_REQUIREMENT_PROPERTY, value="true"))
                if blocked_kinds := _describe_policy(connection).blocked_kinds:
                    raise Conflict(
                        f"installed without a trusted signature: {', '.join(blocked_kinds[:20])}. "
                        "Trust their publishers, install signed versions or remove them first"
                    )
            increment_revision(connection)
            return _describe_policy(connection)


def check_signature_policy(connection: Connection, source: str, publisher: str | None) -> None:
    """Raises `LoadError` if the policy rejects a bundle from `source` that the public key `publisher` signed."""
    if not is_shipped_source(source) and _is_signature_required(connection):
        check_publisher(publisher, connection.scalars(select(publishers.c.public_key)).all())


def _is_signature_required(connection: Connection) -> bool:
    return connection.scalar(select(properties.c.value).filter_by(name=_REQUIREMENT_PROPERTY)) is not None


def _describe_policy(connection: Connection) -> SignaturePolicy:
    blocked_kinds = []
    for row in connection.execute(select(plugins).order_by("kind")).all():
        try:
            check_signature_policy(connection, row.source, row.publisher)
        except LoadError:
            blocked_kinds.append(row.kind)
    return SignaturePolicy(require_signature=_is_signature_required(connection), blocked_kinds=blocked_kinds)
