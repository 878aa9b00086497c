import asyncio
import base64
import signal
import stat

import pytest
from sqlalchemy import select, update

from isobooth.registry import Calls, Conflict, Registry, StorageError, tables
from tests.registry.helpers import speak_text, start_python_process
from tests.support.platform import KEY, NEW_KEY, add_provider, install_plugin, list_sent_keys, on_both_databases

MASTER_KEY = base64.b64encode(b"\xfb\xff" * 16).decode()
OTHER_MASTER_KEY = base64.b64encode(b"o" * 32).decode()


def test_home_is_readable_only_by_owner(populated_registry, home):
    assert stat.S_IMODE(home.stat().st_mode) == 0o700
    for name in ("master.key", "registry.db", "registry.db-wal"):
        assert stat.S_IMODE((home / name).stat().st_mode) == 0o600


@on_both_databases
def test_missing_master_key_fails_and_is_not_regenerated(registry, home):
    (home / "master.key").unlink()
    with pytest.raises(StorageError, match=r"master\.key is missing and ISOBOOTH_MASTER_KEY is not set"):
        Registry()
    assert not (home / "master.key").exists()


@on_both_databases
def test_environment_master_key_creates_no_file_and_must_match(database, home, monkeypatch):
    monkeypatch.setenv("ISOBOOTH_MASTER_KEY", MASTER_KEY)
    Registry().close()
    assert not (home / "master.key").exists()
    monkeypatch.setenv("ISOBOOTH_MASTER_KEY", OTHER_MASTER_KEY)
    with pytest.raises(StorageError, match="ISOBOOTH_MASTER_KEY does not match"):
        Registry()


@pytest.mark.parametrize("text", [f"\ufeff{MASTER_KEY}\r\n", MASTER_KEY.replace("+", "-").replace("/", "_")])
def test_master_key_accepts_bom_crlf_and_urlsafe_base64(home, text):
    Registry(master_key=MASTER_KEY).close()
    (home / "master.key").write_text(text)
    Registry().close()


@pytest.mark.parametrize("text", ["", "a passphrase", MASTER_KEY[:-8], "é"])
def test_malformed_master_key_is_rejected(monkeypatch, text):
    monkeypatch.setenv("ISOBOOTH_MASTER_KEY", text)
    with pytest.raises(StorageError, match="32 bytes in base64"):
        Registry()


async def test_ciphertext_copied_to_other_provider_does_not_decrypt(populated_registry, calls):
    add_provider(populated_registry, "second", key=NEW_KEY)
    with populated_registry.database.begin_write() as connection:
        ciphertexts = connection.scalar(select(tables.providers.c.sealed_keys).filter_by(name="main"))
        connection.execute(update(tables.providers).filter_by(name="second").values(sealed_keys=ciphertexts))
    await calls.voices("main")
    with pytest.raises(StorageError, match="belongs to another provider"):
        await calls.voices("second")


def test_forget_keys_preserves_other_data(populated_registry, home):
    (home / "master.key").unlink()
    Registry(forget_keys=True).close()
    with Registry() as recovered:
        provider = recovered.account().providers.get("main")
    assert (provider.secrets_set, len(provider.models)) == ([], 2)


# Kills itself at call number argv[3] of the method argv[2] of the class argv[1].
ROTATE_UNTIL_KILLED = """
import itertools, os, signal, sys
from isobooth.registry import Registry, secret_cipher
owner, counter = getattr(secret_cipher, sys.argv[1]), itertools.count(1)
method = getattr(owner, sys.argv[2])
def call_or_kill(*arguments, **options):
    if next(counter) == int(sys.argv[3]):
        os.kill(os.getpid(), signal.SIGKILL)
    return method(*arguments, **options)
registry = Registry()
setattr(owner, sys.argv[2], call_or_kill)
registry.rotate_master_key()
"""


async def assert_keys_decrypt(async_runner, vendor):
    with Registry() as reopened:
        async with Calls(reopened, async_runner) as calls:
            for name in ("main", "second"):
                await speak_text(calls, model=f"{name}/tts")
    assert list_sent_keys(vendor)[-2:] == [KEY, NEW_KEY]


@on_both_databases
async def test_key_file_rotation_needs_no_restart(populated_registry, calls, working_vendor, async_runner, home):
    old_key = (home / "master.key").read_text()
    with Registry() as operator:
        rotation = asyncio.create_task(asyncio.to_thread(operator.rotate_master_key))
        while not rotation.done():
            populated_registry.account().providers.change("main", settings={"apiKey": KEY})
            await speak_text(calls)
        assert await rotation == 1
    add_provider(populated_registry, "second", key=NEW_KEY)
    await speak_text(calls, model="second/tts")
    await assert_keys_decrypt(async_runner, working_vendor)
    assert old_key not in (home / "master.key").read_text()
    assert stat.S_IMODE((home / "master.key").stat().st_mode) == 0o600
    with pytest.raises(StorageError, match="does not match"):
        Registry(master_key=old_key)


@on_both_databases
@pytest.mark.parametrize("step", ["SecretCipher encrypt_secret 2", "Keyring _write_key_file 2"])
async def test_rotation_killed_midway_loses_no_key(populated_registry, working_vendor, async_runner, home, step):
    add_provider(populated_registry, "second", key=NEW_KEY)
    with start_python_process(ROTATE_UNTIL_KILLED, *step.split()) as process:
        assert process.wait() == -signal.SIGKILL
    await assert_keys_decrypt(async_runner, working_vendor)
    assert populated_registry.rotate_master_key() == 2
    assert len((home / "master.key").read_text().split()) == 1
    await assert_keys_decrypt(async_runner, working_vendor)


async def test_environment_key_rotation_takes_both_keys(source, async_runner, working_vendor, monkeypatch):
    with (
        Registry(master_key=MASTER_KEY) as outdated,
        Registry(master_key=f"{OTHER_MASTER_KEY},{MASTER_KEY}") as replica,
    ):
        install_plugin(outdated, source)
        add_provider(outdated)
        with pytest.raises(Conflict, match="NEW_KEY,OLD_KEY"):
            outdated.rotate_master_key()
        add_provider(replica, "second", key=NEW_KEY)
        assert replica.rotate_master_key() == 2
        async with Calls(outdated, async_runner) as calls:
            with pytest.raises(StorageError, match="does not match"):
                await calls.check_health()
        with pytest.raises(StorageError, match="does not match"):
            add_provider(outdated, "third")
    monkeypatch.setenv("ISOBOOTH_MASTER_KEY", OTHER_MASTER_KEY)
    await assert_keys_decrypt(async_runner, working_vendor)
