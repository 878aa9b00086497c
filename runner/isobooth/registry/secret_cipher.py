"""Encrypts providers' keys under the master key, which is never in the database."""

import base64
import hmac
import json
import logging
import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from sqlalchemy import Connection, bindparam, insert, select, update

from isobooth.registry import tables
from isobooth.registry.database import Database
from isobooth.registry.errors import Conflict, StorageError

logger = logging.getLogger("isobooth.registry")

MASTER_KEY_VARIABLE = "ISOBOOTH_MASTER_KEY"
_KEY_BYTES = 32
_NONCE_BYTES = 12
SELECT_FINGERPRINT = select(tables.master_key.c.fingerprint)


class SecretCipher:
    """AES-256-GCM with a key derived from `master_key`. `fingerprint` identifies the master key."""

    def __init__(self, master_key: bytes) -> None:
        self._aes_gcm = AESGCM(hmac.digest(master_key, b"provider keys", "sha256"))
        self.fingerprint = hmac.digest(master_key, b"fingerprint", "sha256").hex()

    def encrypt_secret(self, secret: str, *, account_id: str, provider_id: str, setting: str) -> str:
        """Returns base64 of the nonce and encrypted `secret`, bound to `account_id`, `provider_id` and `setting`."""
        nonce = os.urandom(_NONCE_BYTES)
        associated_data = json.dumps([account_id, provider_id, setting]).encode()
        ciphertext = self._aes_gcm.encrypt(nonce, secret.encode(), associated_data)
        return base64.b64encode(nonce + ciphertext).decode()

    def decrypt_secret(self, ciphertext: str, *, account_id: str, provider_id: str, setting: str) -> str:
        """Returns the secret in `ciphertext`. Raises `StorageError` if it is corrupt or bound to other arguments."""
        associated_data = json.dumps([account_id, provider_id, setting]).encode()
        try:
            data = base64.b64decode(ciphertext)
            return self._aes_gcm.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], associated_data).decode()
        except InvalidTag, ValueError:
            raise StorageError(
                f"stored secret {setting} is corrupt or belongs to another provider: set it again"
            ) from None


class Keyring:
    """The master keys in `master_key`, or else in the file `key_path`, separated by commas or white space. The database
    holds the fingerprint of the active one. A method raises `StorageError` for a missing, malformed or different key.
    """

    def __init__(self, master_key: str | None, key_path: Path) -> None:
        self._master_key = master_key
        self._key_path = key_path
        self._source_name = str(key_path) if master_key is None else MASTER_KEY_VARIABLE
        self._ciphers: dict[str, SecretCipher] = {}

    def initialize(self, connection: Connection) -> None:
        """Checks the active key. A database that has never had one adopts the first, which is generated if needed."""
        if not connection.scalar(SELECT_FINGERPRINT):
            if self._master_key is None and not self._key_path.exists():
                self._write_key_file([os.urandom(_KEY_BYTES)], overwrite=False)
            fingerprint = SecretCipher(self._read_keys()[0]).fingerprint
            connection.execute(insert(tables.master_key).values(fingerprint=fingerprint))
        self.get_active_cipher(connection)

    def get_active_cipher(self, connection: Connection) -> SecretCipher:
        """Returns the cipher of the stored secrets. It stays valid until the end of a write transaction."""
        return self.get_cipher(connection.execute(SELECT_FINGERPRINT).scalar_one())

    def get_cipher(self, fingerprint: str) -> SecretCipher:
        """Returns the cipher with `fingerprint`. It reads the keys again if another process has rotated them."""
        if fingerprint not in self._ciphers:
            self._ciphers |= {cipher.fingerprint: cipher for cipher in map(SecretCipher, self._read_keys())}
        if fingerprint not in self._ciphers:
            raise StorageError(f"the master key in {self._source_name} does not match this database's key fingerprint")
        return self._ciphers[fingerprint]

    def rotate(self, database: Database) -> int:
        """Re-encrypts every secret under the first key in one transaction, and returns their count. If that key is
        already active, a key file gets a new one. At every step, the listed keys include the active one.
        """
        with database.begin_write() as connection:
            old_cipher, keys = self.get_active_cipher(connection), self._read_keys()
            if SecretCipher(keys[0]).fingerprint == old_cipher.fingerprint:
                if self._master_key is not None:
                    raise Conflict(
                        f"the first key in {MASTER_KEY_VARIABLE} is already active: "
                        "to rotate, set it to NEW_KEY,OLD_KEY here and on every replica"
                    )
                keys = [os.urandom(_KEY_BYTES), *keys]
                self._write_key_file(keys)
            secret_count = _reencrypt_secrets(connection, old_cipher, SecretCipher(keys[0]))
        if self._master_key is None:
            with database.begin_write() as connection:
                fingerprint = connection.scalar(SELECT_FINGERPRINT)
                if active_keys := [key for key in self._read_keys() if SecretCipher(key).fingerprint == fingerprint]:
                    self._write_key_file(active_keys[:1])
        return secret_count

    def _read_keys(self) -> list[bytes]:
        try:
            text = self._master_key
            if text is None:
                text = self._key_path.read_text(encoding="utf-8-sig", errors="replace")
        except FileNotFoundError:
            raise StorageError(
                f"this database's keys are encrypted, but {self._key_path} is missing "
                f"and {MASTER_KEY_VARIABLE} is not set"
            ) from None
        except OSError as error:
            raise StorageError(f"can't read the master key: {error}") from None
        return [_decode_master_key(key, self._source_name) for key in re.split(r"[,\s]+", text.strip())]

    def _write_key_file(self, keys: list[bytes], *, overwrite: bool = True) -> None:
        """Writes atomically with mode 0600, and syncs to disk before the database depends on it."""
        path = self._key_path.resolve()
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f"{path.name}.", delete_on_close=False) as file:
                file.write(b"".join(base64.b64encode(key) + b"\n" for key in keys))
                file.flush()
                os.fsync(file.fileno())
                if overwrite:
                    # The service must still be able to read it after a rotation by root.
                    os.fchown(file.fileno(), path.stat().st_uid, -1)
                    os.replace(file.name, path)
                else:
                    with suppress(FileExistsError):
                        os.link(file.name, path)
            directory_fd = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(directory_fd)
            finally:
                os.close(directory_fd)
        except OSError as error:
            raise StorageError(f"can't write the master key to {path}: {error.strerror}") from None


def _decode_master_key(text: str, key_source: str) -> bytes:
    with suppress(ValueError):
        key = base64.b64decode(text.translate(str.maketrans("-_", "+/")), validate=True)
        if len(key) == _KEY_BYTES:
            return key
    raise StorageError(f"the master key in {key_source} must be 32 bytes in base64, as from `openssl rand -base64 32`")


def _reencrypt_secrets(connection: Connection, old_cipher: SecretCipher, new_cipher: SecretCipher) -> int:
    providers, changes, secret_count = tables.providers, [], 0
    for row in connection.execute(
        select(providers.c.id, providers.c.account_id, providers.c.name, providers.c.sealed_keys)
    ).all():
        sealed_keys = dict(row.sealed_keys)
        for setting, ciphertext in row.sealed_keys.items():
            binding = {"account_id": row.account_id, "provider_id": row.id, "setting": setting}
            try:
                secret = old_cipher.decrypt_secret(ciphertext, **binding)
            except StorageError as error:
                # No key decrypts it, so it must not block the rotation.
                logger.warning("provider %s: %s", row.name, error)
                continue
            sealed_keys[setting] = new_cipher.encrypt_secret(secret, **binding)
            secret_count += 1
        changes.append({"provider_id": row.id, "sealed_keys": sealed_keys})
    if changes:
        connection.execute(update(providers).filter_by(id=bindparam("provider_id")), changes)
    connection.execute(update(tables.master_key).values(fingerprint=new_cipher.fingerprint))
    return secret_count
