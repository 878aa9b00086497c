"""String lengths in UTF-16 code units, as in JavaScript."""


def get_utf16_length(text: str) -> int:
    """Returns the number of UTF-16 code units in `text`. A lone surrogate counts as one."""
    return len(text) if text.isascii() else len(text.encode("utf-16-le", "surrogatepass")) // 2
