import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from isobooth.registry import Registry, StorageError, tables
from isobooth.registry.statements import PreparedStatement
from tests.registry.helpers import start_python_process
from tests.support.platform import add_provider, on_both_databases
from tests.support.polling import wait_until

OPEN_ON_SIGNAL = """
import sys, alembic.command
from isobooth.registry import Registry
print(flush=True)
sys.stdin.readline()
with Registry() as registry:
    registry.accounts.add(sys.argv[1])
"""

ADD_PROVIDERS_LOOP = """
import itertools
from isobooth.registry import Registry
providers = Registry().account().providers
for number in itertools.count():
    print(providers.add(f"p{number}", kind="acme", settings={"apiKey": f"key-{number}"}).name, flush=True)
"""


@on_both_databases
def test_migrations_match_table_definitions(registry):
    with registry.database.connect() as connection:
        context = MigrationContext.configure(connection, opts={"compare_type": True})
        assert compare_metadata(context, tables.metadata) == []
        assert context.get_current_revision() == tables.FORMAT_VERSION


@on_both_databases
def test_concurrent_processes_share_one_database_and_master_key(database):
    names = ["a", "b", "c", "d"]
    with ExitStack() as stack:
        processes = [stack.enter_context(start_python_process(OPEN_ON_SIGNAL, name)) for name in names]
        for process in processes:
            process.stdout.readline()
        for process in processes:
            process.stdin.close()
    assert [process.returncode for process in processes] == [0] * 4
    with Registry() as registry:
        assert {account.name for account in registry.accounts.all()} == {*names, "default"}


@on_both_databases
async def test_committed_changes_survive_sigkill(populated_registry, calls):
    with start_python_process(ADD_PROVIDERS_LOOP) as process:
        acknowledged = [process.stdout.readline().strip() for _ in range(30)]
        process.send_signal(signal.SIGKILL)
        acknowledged += process.stdout.read().split()
    with Registry() as reopened:
        assert {provider.name for provider in reopened.account().providers.all()} >= set(acknowledged)
    await calls.voices(acknowledged[-1])


@on_both_databases
def test_failed_prepared_statement_raises_storage_error_and_is_rolled_back(registry):
    with pytest.raises(StorageError, match="missing"), registry.database.begin_write() as connection:
        assert PreparedStatement(text("DELETE FROM accounts")).execute(connection, {}).rowcount == 1
        PreparedStatement(text("SELECT * FROM missing")).execute(connection, {})
    assert len(registry.accounts.all()) == 1


@on_both_databases
def test_failed_transaction_is_rolled_back(registry):
    with pytest.raises(StorageError), registry.database.begin_write() as connection:
        connection.execute(text("DELETE FROM accounts"))
        connection.execute(text("SELECT * FROM missing"))
    assert len(registry.accounts.all()) == 1


@on_both_databases
def test_newer_format_is_rejected(registry):
    with registry.database.begin_write() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '999'"))
    with pytest.raises(StorageError, match="has format 999"):
        Registry()


@pytest.mark.parametrize(
    "url", ["mysql://me:hunter2@db/x", "me:hunter2@db", "sqlite://", "postgresql://me:hunter2@h:x"]
)
def test_unsupported_url_error_omits_password(url):
    with pytest.raises(StorageError, match="must have the form") as exc_info:
        Registry(database_url=url)
    assert "hunter2" not in str(exc_info.value)


def test_connection_error_omits_password(tmp_path):
    with pytest.raises(StorageError, match=r"the database postgresql.* failed") as exc_info:
        Registry(database_url=f"postgres://me:hunter2@/x?host={tmp_path}&password=hunter2")
    assert "hunter2" not in str(exc_info.value)


def test_non_database_file_is_not_modified(home):
    home.mkdir()
    (home / "registry.db").write_text("my notes\n" * 200)
    with pytest.raises(StorageError, match="not a database"):
        Registry()
    assert (home / "registry.db").read_text() == "my notes\n" * 200


def test_backlog_of_one_account_is_throttled_without_delaying_others(populated_registry, monkeypatch):
    delays, is_released = [], threading.Event()

    def record_delay(seconds):
        delays.append(seconds)
        is_released.wait(30)

    monkeypatch.setattr("isobooth.registry.database.sleep", record_delay)
    populated_registry.accounts.add("other")
    providers = populated_registry.account().providers
    with ThreadPoolExecutor(16) as executor:
        with populated_registry.database.begin_write():
            changes = [executor.submit(providers.change, "main", settings={"apiKey": f"key-{n}"}) for n in range(16)]
            wait_until(lambda: all(change.running() for change in changes))
        wait_until(lambda: delays)
        add_provider(populated_registry, account="other")
        assert (len(delays), sum(change.done() for change in changes)) == (1, 0)
        is_released.set()
    assert {change.result().name for change in changes} == {"main"}
    assert min(delays) > 0
