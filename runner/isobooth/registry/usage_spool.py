"""Files that hold final usage records while the database rejects them, in case the process ends first."""

import hashlib
import json
import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from sqlalchemy import URL

logger = logging.getLogger("isobooth.registry")


class UsageSpool:
    """The records in `home` that belong to the database at `url`, one file for each."""

    def __init__(self, home: Path, url: URL) -> None:
        self._directory = home / "usage-spool" / hashlib.sha256(str(url).encode()).hexdigest()[:16]

    def save_row(self, row: dict[str, Any]) -> None:
        """Writes `row` to its file, or to the log if the file can't be written."""
        text = json.dumps(row, default=datetime.isoformat)
        temporary_path = self._directory / f"{row['call_id']}.tmp"
        try:
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            with temporary_path.open("w") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(temporary_path.with_suffix(".json"))
        except OSError as error:
            logger.error("usage record is held only in memory (%s): %s", error, text)
            with suppress(OSError):
                temporary_path.unlink()

    def load_rows(self) -> Iterator[dict[str, Any]]:
        """Yields the rows that this or another process saved."""
        for path in self._directory.glob("*.json"):
            try:
                row = json.loads(path.read_bytes())
                yield row | {"started_at": datetime.fromisoformat(row["started_at"])}
            except FileNotFoundError:
                # Another process committed it.
                continue
            except (OSError, ValueError, KeyError, TypeError) as error:
                logger.error("skipped the unreadable usage record %s: %r", path, error)

    def delete_row(self, row: dict[str, Any]) -> None:
        """Deletes the file of `row`. One that remains is harmless, since final writes are idempotent."""
        with suppress(OSError):
            (self._directory / f"{row['call_id']}.json").unlink()
