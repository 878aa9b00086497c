"""The first format."""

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
    LargeBinary,
    Text,
    UniqueConstraint,
)

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table("master_key", Column("fingerprint", Text, primary_key=True))
    op.create_table(
        "accounts",
        Column("id", Text, primary_key=True),
        Column("name", Text, nullable=False, unique=True),
        Column("revision", BigInteger, nullable=False),
        Column("created_at", DateTime, nullable=False),
    )
    op.create_table(
        "tokens",
        Column("id", Text, primary_key=True),
        Column("sha256", Text, nullable=False, unique=True),
        Column("account_id", Text, ForeignKey("accounts.id", ondelete="CASCADE"), nullable=False, index=True),
        Column("operator", Boolean, nullable=False),
        Column("label", Text, nullable=False),
        Column("created_at", DateTime, nullable=False),
    )
    op.create_table(
        "bundles",
        Column("sha256", Text, primary_key=True),
        Column("content", LargeBinary, nullable=False),
        Column("size", Integer, nullable=False),
        Column("manifest", JSON, nullable=False),
        Column("permissions", JSON, nullable=False),
        Column("methods", JSON, nullable=False),
        Column("source", Text, nullable=False),
        Column("reviewed_at", DateTime, nullable=False),
    )
    op.create_table(
        "plugins",
        Column("kind", Text, primary_key=True),
        Column("sha256", Text, ForeignKey("bundles.sha256"), nullable=False),
        Column("source", Text, nullable=False),
        Column("reveal", JSON, nullable=False),
        Column("installed_at", DateTime, nullable=False),
        Column("pending_sha256", Text, ForeignKey("bundles.sha256")),
    )
    op.create_table(
        "providers",
        Column("id", Text, primary_key=True),
        Column("account_id", Text, ForeignKey("accounts.id", ondelete="CASCADE"), nullable=False),
        Column("name", Text, nullable=False),
        Column("kind", Text, ForeignKey("plugins.kind"), nullable=False, index=True),
        Column("settings", JSON, nullable=False),
        Column("sealed_keys", JSON, nullable=False),
        Column("private_origins", JSON, nullable=False),
        Column("version", Integer, nullable=False),
        Column("banner", Text),
        Column("banner_at", DateTime),
        Column("created_at", DateTime, nullable=False),
        UniqueConstraint("account_id", "name"),
    )
    op.create_table(
        "models",
        Column("provider_id", Text, ForeignKey("providers.id", ondelete="CASCADE"), primary_key=True),
        Column("name", Text, primary_key=True),
        Column("type", Text, nullable=False),
        Column("created_at", DateTime, nullable=False),
    )
    op.create_table(
        "usage",
        Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("account_id", Text, nullable=False),
        Column("started_at", DateTime, nullable=False),
        Column("provider", Text, nullable=False),
        Column("kind", Text, nullable=False),
        Column("model", Text),
        Column("method", Text, nullable=False),
        Column("outcome", Text, nullable=False),
        Column("characters", Integer, nullable=False),
        Column("audio_seconds", Double, nullable=False),
        Column("billed_seconds", Double, nullable=False),
        Column("receipt", JSON, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_usage_account_id", "usage", ["account_id", "id"])
