"""The dumps in format_1/ were written by the registry of commit 0c500f1. Never regenerate them."""

import gzip
import json
import os
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from isobooth.registry import Calls, Registry, tables
from tests.registry.helpers import list_usage_fields, speak_text
from tests.support.platform import KEY, PCM, list_sent_keys, on_both_databases

DUMP_DIRECTORY = Path(__file__).with_name("format_1")
MASTER_KEY = "A" * 43 + "="


def restore_dump(home, database, script):
    if database == "postgresql":
        with psycopg.connect(os.environ["ISOBOOTH_DATABASE_URL"]) as connection:
            connection.execute(script)
    else:
        home.mkdir()
        with closing(sqlite3.connect(home / "registry.db")) as connection:
            connection.executescript(script)


@pytest.fixture
def registry(home, database):
    # Moves the usage records into the current month, for the quota.
    script = gzip.decompress((DUMP_DIRECTORY / f"{database}.sql.gz").read_bytes()).decode()
    restore_dump(home, database, script.replace("'2027-01-07 ", f"'{datetime.now(UTC):%Y-%m}-01 "))
    with Registry(master_key=MASTER_KEY) as instance:
        yield instance


@on_both_databases
def test_format_1_opens_whole(registry, database):
    with registry.database.connect() as connection:
        assert (
            compare_metadata(MigrationContext.configure(connection, opts={"compare_type": True}), tables.metadata) == []
        )
    tokens = json.loads((DUMP_DIRECTORY / "tokens.json").read_text())[database]
    operator, member = (registry.tokens.authenticate(tokens[name]) for name in ("operator", "team"))
    assert (operator.operator, member.account, member.operator, member.calls_only) == (True, "team", False, False)

    main = registry.account().providers.get("main")
    assert (main.banner.kind, main.banner.methods, main.secrets_set) == ("noCredit", ["speak"], ["apiKey"])
    assert [model.id for model in main.models] == ["main/tts-1", "main/whisper-1"]
    acme, local = registry.account("team").providers.all()
    assert (acme.settings, local.private_origins, local.problem) == ({"region": "eu"}, ["http://127.0.0.1:8880"], None)
    assert [plugin.kind for plugin in registry.plugins.all()] == ["acme", "openai", "openai-compatible"]
    assert list_usage_fields(registry, "account", "method", "outcome", "characters", "audio_seconds") == [
        ("default", "speak", "ok", 12, pytest.approx(1)),
        ("default", "speak", "noCredit", 0, 0),
        ("team", "voices", "ok", 0, 0),
    ]
    assert registry.account().usage.get_quota().characters == 12


@on_both_databases
async def test_format_1_bundles_run_with_their_keys(registry, calls, vendor):
    vendor.add_response("POST", "/v1/audio/speech", PCM, content_type="audio/pcm")
    assert (await speak_text(calls, model="main/tts-1", voice="alloy")).pcm == PCM
    assert (list_sent_keys(vendor), registry.account().providers.get("main").banner) == ([KEY], None)
    assert (await calls.voices("acme", account="team")).voices[0].name == "sk-team"
    await calls.prewarm("whisper-1")
    assert [record.id for record in registry.account().usage.recent()] == [4, 2, 1]

    pending = registry.plugins.get("acme").pending
    assert "It can now reach more.vendor.test." in pending.widenings
    assert registry.plugins.approve("acme", pending.sha256, keys="keep").sha256 == pending.sha256


@pytest.mark.parametrize("name", ["openai", "openai-compatible"])
def test_shipped_plugin_of_format_1_upgrades_without_approval(registry, name):
    review = registry.plugins.review(name)
    assert (review.widenings, review.warnings) == ([], [])
    assert registry.plugins.install(review.sha256).status == "upgraded"


async def test_minimal_format_1_preserves_key_token_and_banner(home, async_runner):
    restore_dump(home, "sqlite", (DUMP_DIRECTORY / "minimal.sql").read_text())
    with Registry(master_key=MASTER_KEY) as registry:
        assert registry.account().providers.get("main").banner.kind == "noCredit"
        assert registry.tokens.authenticate("ib_format-1").account == "default"
        async with Calls(registry, async_runner) as calls:
            assert (await calls.voices("main")).voices[0].name == "hello"
