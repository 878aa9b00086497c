"""Normalises BCP 47 language tags."""

import re

_MAX_TAG_LENGTH = 64
# The `langtag` production of RFC 5646, without the reserved primary subtags of 4 to 8 letters, such as "english".
_LANGUAGE_TAG = re.compile(
    r"""
    (?P<language> [a-z]{2,3} (?:-[a-z]{3}){0,3} )
    (?P<script> -[a-z]{4} )?
    (?P<region> -[a-z]{2} | -[0-9]{3} )?
    (?P<suffix>
        (?: -[a-z0-9]{5,8} | -[0-9][a-z0-9]{3} )*
        (?: -[a-wyz0-9] (?:-[a-z0-9]{2,8})+ )*
        (?: -x (?:-[a-z0-9]{1,8})+ )?
    )
    """,
    re.VERBOSE,
)


def normalize_language(value: str) -> str | None:
    """Returns `value` with BCP 47 separators and casing, or None for `auto` and `""`. Raises ValueError otherwise."""
    tag = value.strip().replace("_", "-").lower()
    if tag in ("", "auto"):
        return None
    match = _LANGUAGE_TAG.fullmatch(tag) if len(tag) <= _MAX_TAG_LENGTH and value.isascii() else None
    if not match:
        raise ValueError(
            f"language must be a BCP 47 tag such as 'en', 'pt-BR' or 'zh-Hans', or 'auto'; "
            f"got {value[:_MAX_TAG_LENGTH]!r}"
        )
    language, script, region, suffix = match.groups("")
    return language + script.title() + region.upper() + suffix
