"""Wrappers over the provider protocol. They know nothing of the sandbox."""

from isobooth.providers.cache import CachedProvider, SpeechCache
from isobooth.providers.fallback import FallbackProvider, FallbackTarget

__all__ = ["CachedProvider", "FallbackProvider", "FallbackTarget", "SpeechCache"]
