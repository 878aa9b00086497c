"""Validation and SQL matching of names and times."""

import re
from datetime import UTC, datetime

from sqlalchemy import ColumnElement, false

from isobooth.errors import InvalidRequest

_NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
# Vendors' model names hold slashes and colons, as in "Systran/faster-whisper-small".
_MODEL_NAME_PATTERN = re.compile(r"[A-Za-z0-9@][A-Za-z0-9._:/@+-]{0,199}")


def check_name(resource_type: str, name: str) -> None:
    """Raises `InvalidRequest`, mentioning `resource_type`, if `name` is not a valid account, provider or alias name."""
    if not _NAME_PATTERN.fullmatch(name):
        raise InvalidRequest(
            f"{resource_type} name must be 1 to 64 letters, digits, '.', '_' or '-', "
            f"and start with a letter or digit: {name[:80]!r}"
        )


def check_model_name(name: str) -> None:
    """Raises `InvalidRequest` if `name` is not a valid model name."""
    # A browser would remove dot segments from the model's URL.
    if not _MODEL_NAME_PATTERN.fullmatch(name) or {"", ".", ".."} & set(name.split("/")):
        raise InvalidRequest(f"model name must be 1 to 200 letters, digits or any of . _ - : / @ +, not {name[:80]!r}")


def check_time(name: str, time: datetime) -> datetime:
    """Returns `time` in UTC. Raises `InvalidRequest`, mentioning `name`, if it has no zone or is out of range."""
    if time.tzinfo is None or not 1970 <= time.year < 9999:
        raise InvalidRequest(f"{name} must have a zone and a year from 1970, as in 2027-01-04T00:00:00Z, not {time}")
    return time.astimezone(UTC)


def match_name(column: ColumnElement[str], name: str) -> ColumnElement[bool]:
    """Returns the condition `column = name`, or false for an unprintable `name`: drivers reject NUL and surrogates."""
    return column == name if name.isprintable() else false()
