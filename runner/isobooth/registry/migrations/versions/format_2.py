"""Write-ahead usage records, limits, token scope and expiry, aliases, approved endpoints and publishers."""

from datetime import UTC, datetime

from alembic import op
from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Double,
    ForeignKey,
    Integer,
    Text,
    bindparam,
    false,
    text,
)

revision = "2"
down_revision = "1"


def upgrade() -> None:
    _create_tables()
    _add_columns()
    op.create_index("ix_usage_started_at", "usage", ["account_id", "started_at"])
    op.create_index("ix_usage_call_id", "usage", ["call_id"], unique=True)
    is_unfinished = text("lease_expires_at IS NOT NULL")
    op.create_index(
        "ix_usage_unfinished",
        "usage",
        ["account_id", "started_at"],
        sqlite_where=is_unfinished,
        postgresql_where=is_unfinished,
    )
    _fill_banner_methods()
    _fill_monthly_usage()


def _create_tables() -> None:
    op.create_table("properties", Column("name", Text, primary_key=True), Column("value", Text, nullable=False))
    op.create_table(
        "publishers",
        Column("public_key", Text, primary_key=True),
        Column("name", Text, nullable=False, unique=True),
        Column("created_at", DateTime, nullable=False),
    )
    op.create_table(
        "aliases",
        Column("account_id", Text, ForeignKey("accounts.id", ondelete="CASCADE"), primary_key=True),
        Column("name", Text, primary_key=True),
        Column("type", Text, nullable=False),
        Column("targets", JSON, nullable=False),
        Column("timeout", Double),
        Column("created_at", DateTime, nullable=False),
    )
    op.create_table(
        "monthly_usage",
        Column("account_id", Text, primary_key=True),
        Column("month", Text, primary_key=True),
        Column("characters", BigInteger, nullable=False),
        Column("audio_seconds", Double, nullable=False),
    )


def _add_columns() -> None:
    """Never in batch mode: it would drop and recreate a SQLite table, and the drop cascades to the dependent rows."""
    op.add_column("accounts", Column("monthly_characters", BigInteger))
    op.add_column("accounts", Column("monthly_audio_seconds", Double))
    op.add_column("accounts", Column("requests_per_minute", Integer))
    op.add_column("tokens", Column("calls_only", Boolean, nullable=False, server_default=false()))
    op.add_column("tokens", Column("expires_at", DateTime))
    for name in ("reviewed_against", "signature", "publisher"):
        op.add_column("bundles", Column(name, Text))
    op.add_column("plugins", Column("approved_endpoints", JSON, nullable=False, server_default="[]"))
    op.add_column("plugins", Column("publisher", Text))
    op.add_column("providers", Column("banner_methods", JSON, nullable=False, server_default="[]"))
    for name in ("call_id", "token_id", "request_id", "alias", "process_id"):
        op.add_column("usage", Column(name, Text))
    op.add_column("usage", Column("attempt", Integer, nullable=False, server_default="1"))
    op.add_column("usage", Column("cache_hit", Boolean, nullable=False, server_default=false()))
    op.add_column("usage", Column("lease_expires_at", DateTime))
    op.add_column("usage", Column("reserved", Double))


def _fill_banner_methods() -> None:
    """The method is that of the latest record with the banner's outcome, or else that of the provider's models."""
    connection = op.get_bind()
    query = text(
        "SELECT id, (SELECT method FROM usage WHERE usage.account_id = providers.account_id"
        " AND usage.provider = providers.name AND usage.outcome = providers.banner ORDER BY usage.id DESC LIMIT 1),"
        " (SELECT MAX(type) FROM models WHERE models.provider_id = providers.id)"
        " FROM providers WHERE banner IS NOT NULL"
    )
    statement = text("UPDATE providers SET banner_methods = :methods WHERE id = :id")
    for provider_id, method, model_type in connection.execute(query).all():
        methods = [method or ("transcribe" if model_type == "stt" else "speak")]
        connection.execute(statement.bindparams(bindparam("methods", methods, JSON), id=provider_id))


def _fill_monthly_usage() -> None:
    month_start = datetime.now(UTC).replace(day=1, hour=0, minute=0, second=0, microsecond=0, tzinfo=None)
    statement = text(
        "INSERT INTO monthly_usage (account_id, month, characters, audio_seconds)"
        " SELECT account_id, :month, SUM(characters),"
        " SUM(CASE WHEN method = 'transcribe' THEN audio_seconds ELSE 0 END)"
        " FROM usage WHERE started_at >= :start GROUP BY account_id"
    )
    op.get_bind().execute(statement.bindparams(bindparam("start", month_start, DateTime), month=f"{month_start:%Y-%m}"))
