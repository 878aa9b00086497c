"""No paid call goes unrecorded, whatever happens to the disk, the database or the process."""

import asyncio
import json
import resource
import sqlite3
import threading
from contextlib import closing, contextmanager

import pytest
from sqlalchemy import delete, select, update

from isobooth.registry import Calls, StorageError, metering, tables, usage_writer
from isobooth.registry.usage_changes import UsageChange, apply_change
from tests.registry.helpers import BlockedCall, list_usage_fields, speak_text, start_python_process
from tests.support.platform import on_both_databases
from tests.support.polling import wait_until, wait_until_async

SPEAK_STANDARD_INPUT = """
import asyncio, json, sys
from isobooth import AsyncRunner
from isobooth.registry import Calls, Registry
async def read_lines():
    while line := await asyncio.to_thread(sys.stdin.readline):
        yield line
async def main():
    async with AsyncRunner(**json.loads(sys.argv[1])) as runner, Calls(Registry(), runner) as calls:
        async with calls.speak_stream("main/tts", read_lines(), voice="ann") as stream:
            async for _ in stream:
                pass
asyncio.run(main())
"""


@pytest.fixture
def short_timeouts(monkeypatch):
    """Scales down the timeouts that a 17 s lock exceeds. It must precede `registry`."""
    monkeypatch.setattr("isobooth.registry.database._TIMEOUT_SECONDS", 2)
    monkeypatch.setattr(metering, "_WRITE_TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(metering, "_HEALTH_TIMEOUT_SECONDS", 0.3)
    monkeypatch.setattr(usage_writer, "_CLOSE_TIMEOUT_SECONDS", 0.3)


@contextmanager
def lock_database(home):
    with closing(sqlite3.connect(home / "registry.db", timeout=30)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


@contextmanager
def fill_disk(home):
    """Every write to a file in this process fails. Python ignores SIGXFSZ."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def read_usage_rows(registry):
    """Returns the stored rows, including those of running calls."""
    with registry.database.connect() as connection:
        return connection.execute(select(tables.usage)).all()


def list_spool_files(home):
    return list(home.glob("usage-spool/*/*"))


async def assert_calls_are_rejected(calls, vendor):
    request_count = len(vendor.requests)
    with pytest.raises(StorageError):
        await speak_text(calls)
    with pytest.raises(StorageError, match="usage can't be recorded"):
        await calls.check_health()
    assert len(vendor.requests) == request_count


async def assert_recovery_loses_no_record(registry, calls, home):
    await wait_until_async(lambda: list_usage_fields(registry, "outcome", "billed_seconds") == [("ok", 1)])
    await calls.check_health()
    await speak_text(calls)
    assert [row.outcome for row in read_usage_rows(registry)] == ["ok", "ok"]
    assert (list_spool_files(home), registry.account().usage.get_quota().audio_seconds) == ([], 1)


@pytest.mark.parametrize("break_storage", [lock_database, fill_disk])
async def test_sqlite_failure_blocks_new_calls_and_loses_no_record(
    short_timeouts, populated_registry, calls, working_vendor, home, break_storage, caplog
):
    blocked_call = await BlockedCall(calls, working_vendor).wait_for_request()
    with break_storage(home):
        assert (await blocked_call.release_response()).text == "heard"
        await assert_calls_are_rejected(calls, working_vendor)
        await wait_until_async(lambda: "new calls are rejected" in caplog.text)
    await assert_recovery_loses_no_record(populated_registry, calls, home)


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
async def test_postgresql_outage_blocks_new_calls_and_loses_no_record(
    populated_registry, calls, working_vendor, home, postgresql
):
    blocked_call = await BlockedCall(calls, working_vendor).wait_for_request()
    postgresql.stop()
    try:
        assert (await blocked_call.release_response()).text == "heard"
        await assert_calls_are_rejected(calls, working_vendor)
    finally:
        postgresql.start()
    await assert_recovery_loses_no_record(populated_registry, calls, home)


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
async def test_first_calls_after_postgresql_restart_succeed(populated_registry, calls, working_vendor, postgresql):
    await asyncio.gather(*(speak_text(calls) for _ in range(4)))
    postgresql.stop()
    postgresql.start()
    await asyncio.gather(*(speak_text(calls) for _ in range(4)))
    assert list_usage_fields(populated_registry, "outcome") == [("ok",)] * 8


async def test_record_survives_shutdown_during_outage(
    short_timeouts, populated_registry, async_runner, vendor, home, caplog
):
    calls = Calls(populated_registry, async_runner)
    blocked_call = await BlockedCall(calls, vendor).wait_for_request()
    with lock_database(home):
        await blocked_call.release_response()
        await calls.aclose()
        await wait_until_async(
            lambda: not any(thread.name == "isobooth-usage-writer" for thread in threading.enumerate())
        )
    assert (len(list_spool_files(home)), read_usage_rows(populated_registry)[0].outcome) == (1, "interrupted")
    async with Calls(populated_registry, async_runner) as restarted:
        await restarted.check_health()
    assert (list_usage_fields(populated_registry, "outcome", "billed_seconds"), list_spool_files(home)) == (
        [("ok", 1)],
        [],
    )


@on_both_databases
def test_killed_call_is_interrupted_with_the_usage_so_far(populated_registry, working_vendor, vendor_options):
    with start_python_process(SPEAK_STANDARD_INPUT, json.dumps(vendor_options)) as process:
        try:
            for count in (2, 4):
                print("This is one sentence. And another.", file=process.stdin, flush=True)
                wait_until(
                    lambda count=count: (
                        sum(row.audio_seconds for row in read_usage_rows(populated_registry)) > count - 0.1
                    )
                )
            assert populated_registry.usage.recent() == []
        finally:
            process.kill()
    sent_length = sum(len(json.loads(request.body)["text"]) for request in working_vendor.requests)
    assert list_usage_fields(populated_registry, "outcome", "characters") == [("interrupted", sent_length)]
    assert populated_registry.prune_usage(tables.get_current_time()) == 0
    assert populated_registry.account().usage.get_quota().characters == sent_length


async def test_call_on_another_machine_is_interrupted_when_its_lease_expires(populated_registry, calls):
    await calls.voices("main")
    now, listed_counts = tables.get_current_time(), []
    for lease in (now.replace(year=now.year + 4), now):
        with populated_registry.database.begin_write() as connection:
            connection.execute(update(tables.usage).values(lease_expires_at=lease, process_id="other/1/999999999"))
        listed_counts.append(len(populated_registry.usage.recent()))
    assert listed_counts == [0, 1]


@on_both_databases
async def test_final_write_is_idempotent_and_replaces_a_lost_insert(populated_registry, async_runner, vendor):
    entries = []
    async with Calls(populated_registry, async_runner, observe=entries.append) as calls:
        blocked_call = await BlockedCall(calls, vendor).wait_for_request()
        with populated_registry.database.begin_write() as connection:
            assert connection.execute(delete(tables.usage)).rowcount == 1
        await blocked_call.release_response()
    with populated_registry.database.begin_write() as connection:
        apply_change(connection, UsageChange("finish", entries[0].build_row()))
    assert (len(populated_registry.usage.recent()), populated_registry.account().usage.get_quota().audio_seconds) == (
        1,
        1,
    )
