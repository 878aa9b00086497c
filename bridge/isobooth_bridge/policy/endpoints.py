"""Endpoint patterns such as `GET /v1/voices/*`, and the path normalization that precedes a match."""

import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import unquote

_ENDPOINT = re.compile(r"(GET|HEAD|POST|PUT|PATCH|DELETE) ([^/\s]*)(/\S*)", re.ASCII)
_PATTERN_SEGMENT = re.compile(r"[\w.~:@=,+$-]*(?:\*[\w.~:@=,+$-]*)?", re.ASCII)
_ESCAPED_UNRESERVED = re.compile(r"%(?:2[de]|3\d|[46][1-9a-f]|[57][\da]|5f|7e)", re.IGNORECASE)
# A gateway that decodes or rewrites one of these would route a different path than the one that was matched.
_AMBIGUOUS = re.compile(r"[/\\;%?#\x00-\x1f\x7f]|^[.\s]+$")


class Endpoint(NamedTuple):
    """A `method` and a `path` pattern, where `*` matches within one segment and a final `**` any remainder."""

    method: str
    path: str

    def format_for_host(self, host: str) -> str:
        """Returns the form that an operator approves, such as `POST api.openai.com/v1/audio/speech`."""
        return f"{self.method} {host}{self.path}"

    def covers(self, other: Endpoint) -> bool:
        """Returns whether this pattern matches all that `other`, a pattern or a normalized request, matches."""
        if self == other:
            return True
        if self.method != other.method or "*" not in self.path:
            return False
        patterns, segments = self.path.split("/"), other.path.split("/")
        if patterns[-1] == "**":
            remainder = segments[len(patterns) - 1 :]
            if not remainder or any(_AMBIGUOUS.search(unquote(segment)) for segment in remainder):
                return False
            patterns, segments = patterns[:-1], segments[: len(patterns) - 1]
        return len(patterns) == len(segments) and all(map(_match_segment, patterns, segments, strict=True))


DEFAULT_ENDPOINTS = tuple(Endpoint(method, "/**") for method in ("GET", "HEAD", "POST"))


def is_covered(endpoint: Endpoint, patterns: Iterable[Endpoint]) -> bool:
    """Returns whether one of `patterns` covers `endpoint`."""
    return any(pattern.covers(endpoint) for pattern in patterns)


def parse_endpoint(text: str) -> tuple[str, Endpoint]:
    """Returns the host, which may be empty, and the pattern of `METHOD [host]/path`. Raises ValueError."""
    if not (match := _ENDPOINT.fullmatch(text)):
        raise ValueError(f'{text[:100]!r} must be an upper-case method and a path, such as "POST /v1/speech"')
    method, host, path = match.groups()
    segments = path.removesuffix("/**").split("/")
    if "//" in path or any(not _PATTERN_SEGMENT.fullmatch(part) or part in (".", "..") for part in segments):
        raise ValueError(
            f"the path of {text[:100]!r} must have no query, escape or dot segment, "
            "at most one * in each segment, and ** only as its last segment"
        )
    return host, Endpoint(method, path)


def normalize_path(path: str) -> str:
    """Returns `path` with unreserved characters decoded, and empty and dot segments resolved."""
    if "%" not in path and "/." not in path and "//" not in path:
        return path
    segments: list[str] = []
    for segment in _ESCAPED_UNRESERVED.sub(lambda match: unquote(match[0]), path).split("/"):
        if segment == "..":
            del segments[-1:]
        elif segment not in ("", "."):
            segments.append(segment)
    return "/" + "/".join([*segments, ""] if segment in ("", ".", "..") else segments)


def _match_segment(pattern: str, segment: str) -> bool:
    prefix, wildcard, suffix = pattern.partition("*")
    if not wildcard:
        return pattern == segment
    return (
        len(segment) > len(prefix) + len(suffix)
        and segment.startswith(prefix)
        and segment.endswith(suffix)
        and segment != "**"
        and not _AMBIGUOUS.search(unquote(segment))
    )
