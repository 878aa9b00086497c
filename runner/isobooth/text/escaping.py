"""Escapes control characters in untrusted text for terminals and logs."""

import unicodedata

# Persian, Indic scripts and emoji are spelt with these.
_JOINERS = "\u200c\u200d"
_UNSAFE_CATEGORIES = ("Cc", "Cf", "Cs", "Zl", "Zp")


def escape_controls(text: str) -> str:
    """Returns `text` as one line, with control characters, line breaks and bidirectional overrides escaped."""
    return text if text.isprintable() else "".join(map(_escape_character, text))


def _escape_character(character: str) -> str:
    if unicodedata.category(character) in _UNSAFE_CATEGORIES and character not in _JOINERS:
        return character.encode("unicode_escape").decode()
    return character
