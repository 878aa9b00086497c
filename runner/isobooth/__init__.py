"""Run untrusted TypeScript voice plugins from Python."""

# Names are imported on first use, and `typing` not at all: every fork server imports this package too.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from isobooth.api.blocking import Plugin, Provider, Runner, SpeechStream, TranscriptStream
    from isobooth.api.provider import AsyncProvider
    from isobooth.api.runner import AsyncPlugin, AsyncRunner
    from isobooth.api.streams import AsyncSpeechStream, AsyncTranscriptStream
    from isobooth.audio.subtitles import TranscriptSegment
    from isobooth.audio.words import Word
    from isobooth.errors import (
        FailureKind,
        InvalidRequest,
        IsoboothError,
        LoadError,
        PluginError,
        ProviderError,
        Reason,
    )
    from isobooth.providers import FallbackTarget
    from isobooth.results import Speech, Transcript, TranscriptEvent, Voice, VoicePage
    from isobooth.text.cues import DEFAULT_CUES, Cue
    from isobooth_bridge.limits import Limits
    from isobooth_bridge.receipt import Receipt, RequestRecord

_EXPORTS_BY_MODULE = {
    "isobooth.audio.words": ("Word",),
    "isobooth.errors": (
        "FailureKind",
        "InvalidRequest",
        "IsoboothError",
        "LoadError",
        "PluginError",
        "ProviderError",
        "Reason",
    ),
    "isobooth.api.provider": ("AsyncProvider",),
    "isobooth.audio.subtitles": ("TranscriptSegment",),
    "isobooth.providers": ("FallbackTarget",),
    "isobooth.results": ("Speech", "Transcript", "TranscriptEvent", "Voice", "VoicePage"),
    "isobooth.api.runner": ("AsyncPlugin", "AsyncRunner"),
    "isobooth.api.streams": ("AsyncSpeechStream", "AsyncTranscriptStream"),
    "isobooth.api.blocking": ("Plugin", "Provider", "Runner", "SpeechStream", "TranscriptStream"),
    "isobooth.text.cues": ("DEFAULT_CUES", "Cue"),
    "isobooth_bridge.limits": ("Limits",),
    "isobooth_bridge.receipt": ("Receipt", "RequestRecord"),
}

__all__ = [
    "DEFAULT_CUES",
    "AsyncPlugin",
    "AsyncProvider",
    "AsyncRunner",
    "AsyncSpeechStream",
    "AsyncTranscriptStream",
    "Cue",
    "FailureKind",
    "FallbackTarget",
    "InvalidRequest",
    "IsoboothError",
    "Limits",
    "LoadError",
    "Plugin",
    "PluginError",
    "Provider",
    "ProviderError",
    "Reason",
    "Receipt",
    "RequestRecord",
    "Runner",
    "Speech",
    "SpeechStream",
    "Transcript",
    "TranscriptEvent",
    "TranscriptSegment",
    "TranscriptStream",
    "Voice",
    "VoicePage",
    "Word",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _EXPORTS_BY_MODULE.items():
            if name in names:
                globals()[name] = value = getattr(__import__(module, fromlist=[name]), name)
                return value
        raise AttributeError(f"module 'isobooth' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
