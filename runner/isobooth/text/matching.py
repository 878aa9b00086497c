"""Locates a vendor's words in the text that it was sent."""

import unicodedata
from collections.abc import Sequence

import regex

from isobooth.text.phonetics import UNSPACED_LETTER, blank_stage_directions

_TOKEN = regex.compile(rf"{UNSPACED_LETTER}\p{{M}}*|[[\p{{L}}\p{{N}}\p{{M}}]--{UNSPACED_LETTER}]+", regex.V1)
# Attached punctuation that does not open the next word, then French-style punctuation after a space.
_TRAILING_PUNCTUATION = regex.compile(r"(?:[[\p{P}\p{Sc}“]--[\p{Ps}‘«]]|[ \u00a0\u202f][!?;:»%]+(?!\w))*", regex.V1)
_NUMBER_CONTINUATION = regex.compile(r"(?:[.,:/-]\d+)*")
_MAX_SKIPPED_TOKENS = 24
_MAX_UNCONFIRMED_SKIP = 2


def find_prefix_end(text: str, words: Sequence[str]) -> int:
    """Returns the index in `text` after the last of `words` and its punctuation. The time is linear."""
    tokens = list(_TOKEN.finditer(blank_stage_directions(text)))
    token_keys = [_normalize_token(token[0]) for token in tokens]
    word_keys = [key for word in words if (key := _normalize_token("".join(_TOKEN.findall(word))))]
    index = unmatched_count = 0
    for word_index, key in enumerate(word_keys):
        next_key = word_keys[word_index + 1] if word_index + 1 < len(word_keys) else None
        end = _match_key(token_keys, index, key) or _find_later_match(token_keys, index, key, next_key, unmatched_count)
        index, unmatched_count = (end, 0) if end else (index, unmatched_count + 1)
    # Unmatched words at the end are the spoken form of the next token, or of several if none is a number.
    for _ in range(min(unmatched_count, len(tokens) - index)):
        index += 1
        if not token_keys[index - 1].isalpha():
            break
    if not index:
        return 0
    end = tokens[index - 1].end()
    if unmatched_count and (number := _NUMBER_CONTINUATION.match(text, end)):
        end = number.end()
    punctuation = _TRAILING_PUNCTUATION.match(text, end)
    return punctuation.end() if punctuation else end


def _normalize_token(token: str) -> str:
    return unicodedata.normalize("NFKC", token).casefold()


def _match_key(token_keys: Sequence[str], index: int, key: str) -> int | None:
    """Returns the end index of the consecutive tokens from `index` that spell `key`, or None."""
    offset = 0
    while offset < len(key) and index < len(token_keys) and key.startswith(token_keys[index], offset):
        offset += len(token_keys[index])
        index += 1
    return index if offset == len(key) else None


def _find_later_match(
    token_keys: Sequence[str], index: int, key: str, next_key: str | None, unmatched_count: int
) -> int | None:
    """Returns the end index of a match for `key` after `index`, if there is evidence that tokens were skipped."""
    has_skipped_number = has_skipped_word = False
    for start in range(index + 1, min(index + 1 + _MAX_SKIPPED_TOKENS, len(token_keys))):
        is_word = token_keys[start - 1].isalpha()
        has_skipped_word |= is_word
        has_skipped_number |= not is_word
        if not (end := _match_key(token_keys, start, key)):
            continue
        is_confirmed = next_key is not None and _match_key(token_keys, end, next_key) is not None
        follows_number = unmatched_count > 0 and not has_skipped_word
        # A word of a spelled-out number, such as "and", may also occur in the text after that number.
        is_near = not has_skipped_number and start - index <= _MAX_UNCONFIRMED_SKIP + unmatched_count
        if is_confirmed or follows_number or is_near:
            return end
    return None
