"""Text processing for plugin requests. Offsets and lengths are in UTF-16 code units, as in JavaScript."""
