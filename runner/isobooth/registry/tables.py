"""The database's tables. A change here needs a migration and a new `FORMAT_VERSION`."""

from datetime import UTC, datetime

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
    false,
    text,
)

FORMAT_VERSION = "2"


def get_current_time() -> datetime:
    """Returns the current time in UTC."""
    return datetime.now(UTC)


class UtcTime(TypeDecorator[datetime]):
    """A datetime stored as naive UTC, because SQLite stores no time zone."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


metadata = MetaData()

master_key = Table("master_key", metadata, Column("fingerprint", Text, primary_key=True))

# Values that apply to the whole registry, by name.
properties = Table(
    "properties", metadata, Column("name", Text, primary_key=True), Column("value", Text, nullable=False)
)

accounts = Table(
    "accounts",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    # Incremented by every change that can affect the account's calls, so one lookup validates a replica's cache.
    Column("revision", BigInteger, nullable=False),
    Column("created_at", UtcTime, nullable=False),
    Column("monthly_characters", BigInteger),
    Column("monthly_audio_seconds", Double),
    Column("requests_per_minute", Integer),
)

tokens = Table(
    "tokens",
    metadata,
    Column("id", Text, primary_key=True),
    Column("sha256", Text, nullable=False, unique=True),
    Column("account_id", ForeignKey("accounts.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("operator", Boolean, nullable=False),
    Column("label", Text, nullable=False),
    Column("created_at", UtcTime, nullable=False),
    Column("calls_only", Boolean, nullable=False, server_default=false()),
    Column("expires_at", UtcTime),
)

# The publishers that the operator trusts. `publisher` in the other tables is a public key too.
publishers = Table(
    "publishers",
    metadata,
    Column("public_key", Text, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("created_at", UtcTime, nullable=False),
)

bundles = Table(
    "bundles",
    metadata,
    Column("sha256", Text, primary_key=True),
    Column("content", LargeBinary, nullable=False),
    Column("size", Integer, nullable=False),
    Column("manifest", JSON, nullable=False),
    Column("permissions", JSON, nullable=False),
    Column("methods", JSON, nullable=False),
    Column("source", Text, nullable=False),
    Column("reviewed_at", UtcTime, nullable=False),
    # The bundle that was installed for this kind at `reviewed_at`.
    Column("reviewed_against", Text),
    Column("signature", Text),
    Column("publisher", Text),
)

plugins = Table(
    "plugins",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("sha256", ForeignKey("bundles.sha256"), nullable=False),
    Column("source", Text, nullable=False),
    Column("reveal", JSON, nullable=False),
    Column("installed_at", UtcTime, nullable=False),
    Column("pending_sha256", ForeignKey("bundles.sha256")),
    Column("approved_endpoints", JSON, nullable=False, server_default="[]"),
    Column("publisher", Text),
)

providers = Table(
    "providers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("account_id", ForeignKey("accounts.id", ondelete="CASCADE"), nullable=False),
    Column("name", Text, nullable=False),
    Column("kind", ForeignKey("plugins.kind"), nullable=False, index=True),
    Column("settings", JSON, nullable=False),
    Column("sealed_keys", JSON, nullable=False),
    Column("private_origins", JSON, nullable=False),
    # Incremented when the settings change. A call made with an older version cannot set the banner.
    Column("version", Integer, nullable=False),
    Column("banner", Text),
    Column("banner_at", UtcTime),
    Column("created_at", UtcTime, nullable=False),
    # The methods that have failed with the banner and not succeeded since.
    Column("banner_methods", JSON, nullable=False, server_default="[]"),
    UniqueConstraint("account_id", "name"),
)

models = Table(
    "models",
    metadata,
    Column("provider_id", ForeignKey("providers.id", ondelete="CASCADE"), primary_key=True),
    Column("name", Text, primary_key=True),
    Column("type", Text, nullable=False),
    Column("created_at", UtcTime, nullable=False),
)

aliases = Table(
    "aliases",
    metadata,
    Column("account_id", ForeignKey("accounts.id", ondelete="CASCADE"), primary_key=True),
    Column("name", Text, primary_key=True),
    Column("type", Text, nullable=False),
    # By model id, so that a target that is removed and added again resumes its position.
    Column("targets", JSON, nullable=False),
    Column("timeout", Double),
    Column("created_at", UtcTime, nullable=False),
)

# The quota consumption of finished calls. It is separate from `usage`, so that pruning restores no quota.
monthly_usage = Table(
    "monthly_usage",
    metadata,
    Column("account_id", Text, primary_key=True),
    Column("month", Text, primary_key=True),
    Column("characters", BigInteger, nullable=False),
    Column("audio_seconds", Double, nullable=False),
)

# No foreign keys: a record outlives its provider, and a call may end after its account was removed.
usage = Table(
    "usage",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("account_id", Text, nullable=False),
    Column("started_at", UtcTime, nullable=False),
    Column("provider", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("model", Text),
    Column("method", Text, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("characters", Integer, nullable=False),
    Column("audio_seconds", Double, nullable=False),
    Column("billed_seconds", Double, nullable=False),
    Column("receipt", JSON, nullable=False),
    # Makes a repeated write idempotent. Null in the records of format 1.
    Column("call_id", Text),
    Column("token_id", Text),
    Column("request_id", Text),
    Column("alias", Text),
    Column("attempt", Integer, nullable=False, server_default="1"),
    Column("cache_hit", Boolean, nullable=False, server_default=false()),
    # A row is inserted before its call, with the outcome "interrupted". The final write clears the next three.
    Column("lease_expires_at", UtcTime),
    Column("process_id", Text),
    # The quota held by a running call: characters for `speak`, seconds for `transcribe`.
    Column("reserved", Double),
    Index("ix_usage_account_id", "account_id", "id"),
    Index("ix_usage_started_at", "account_id", "started_at"),
    Index("ix_usage_call_id", "call_id", unique=True),
    Index(
        "ix_usage_unfinished",
        "account_id",
        "started_at",
        sqlite_where=text("lease_expires_at IS NOT NULL"),
        postgresql_where=text("lease_expires_at IS NOT NULL"),
    ),
    sqlite_autoincrement=True,
)
