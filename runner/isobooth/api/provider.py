"""The async provider: turns arguments into a request, and the request's events into a result."""

from collections.abc import Iterable, Mapping
from typing import Any, Unpack

from isobooth.api.collectors import ProgressCallback, SpeechCollector, TranscriptCollector
from isobooth.api.inputs import adapt_input
from isobooth.api.streams import AsyncSpeechStream, AsyncTranscriptStream
from isobooth.errors import InvalidRequest
from isobooth.models import (
    AudioSource,
    Event,
    FrameSource,
    ProviderProtocol,
    SpeakOptions,
    SpeakRequest,
    TextSource,
    TranscribeOptions,
    TranscribeRequest,
    TranscribeStreamRequest,
    VoicesRequest,
)
from isobooth.providers import CachedProvider, SpeechCache
from isobooth.results import Speech, Transcript, VoicePage
from isobooth_bridge.limits import MIB
from isobooth_bridge.receipt import Receipt


class AsyncProvider:
    """A plugin with one account's settings. It holds no process or connection, so it needs no closing.

    Every call raises `InvalidRequest` for an invalid argument, `ProviderError` if the vendor fails, and `PluginError`
    if the plugin does. `timeout` is the most seconds to wait for the first audio or the result.
    """

    def __init__(self, implementation: ProviderProtocol, kind_id: str) -> None:
        self.implementation = implementation
        self.kind_id = kind_id

    def __repr__(self) -> str:
        return f"<provider of {self.kind_id}>"

    def wrap(self, wrapper: ProviderProtocol) -> AsyncProvider:
        """Returns a provider whose calls go to `wrapper`, which is expected to call `self.implementation`."""
        return AsyncProvider(wrapper, self.kind_id)

    def with_cache(self, *, max_bytes: int = 64 * MIB) -> AsyncProvider:
        """Returns a provider that keeps up to `max_bytes` of complete speech in memory, and answers repeats from it."""
        return self.wrap(CachedProvider(self.implementation, SpeechCache(max_bytes), namespace=None))

    async def prewarm(
        self, *, voice: str | None = None, model: str | None = None, **options: Unpack[SpeakOptions]
    ) -> None:
        """Starts the plugin's processes and connects to its vendor, for the next minute. It sends no text or audio.

        With `voice`, it also opens the WebSocket that `speak_stream` would use with these arguments.
        """
        fields, _ = _split_options(options, SpeakOptions)
        request = None if voice is None else SpeakRequest(text="", voice=voice, model=model, is_streamed=True, **fields)
        await self.implementation.prewarm(request)

    async def voices(
        self,
        *,
        search: str | None = None,
        cursor: str | None = None,
        mine: bool = False,
        model: str | None = None,
        timeout: float | None = None,
    ) -> VoicePage:
        """Returns one page of the voices of `model` that match `search`; with `mine`, only the account's own.

        `cursor` is the `next_cursor` of the previous page.
        """
        pages: list[VoicePage] = []

        async def add_event(event: Event) -> None:
            if isinstance(event, VoicePage):
                pages.append(event)

        request = VoicesRequest(search=search, cursor=cursor, mine=bool(mine), model=model, timeout=timeout)
        await self.implementation.run_call(request, Receipt(self.kind_id, "voices"), add_event)
        return pages[-1]

    async def speak(
        self, text: str, *, voice: str, model: str | None = None, **options: Unpack[SpeakOptions]
    ) -> Speech:
        """Returns `text` spoken by `voice`. Cues in the text, such as `[happy]`, reach the plugin separately.

        The options are `language`, `speed`, `instructions`, `text_format`, `timeout` and `on_progress`.
        """
        fields, on_progress = _split_options(options, SpeakOptions)
        receipt, collector = Receipt(self.kind_id, "speak"), SpeechCollector(on_progress)
        request = SpeakRequest(text=text, voice=voice, model=model, **fields)
        await self.implementation.run_call(request, receipt, collector.add_event)
        return collector.build_speech(receipt)

    def speak_stream(
        self,
        text: TextSource,
        *,
        voice: str,
        model: str | None = None,
        keep_audio: bool = True,
        **options: Unpack[SpeakOptions],
    ) -> AsyncSpeechStream:
        """Takes the arguments of `speak`, and returns a stream that yields the audio as it arrives.

        `text` may be an iterable of strings, cut anywhere. With `keep_audio=False`, memory stays flat.
        """
        fields, on_progress = _split_options(options, SpeakOptions)
        request = SpeakRequest(
            text=adapt_input(text), voice=voice, model=model, keep_audio=keep_audio, is_streamed=True, **fields
        )
        collector = SpeechCollector(on_progress, keep_audio=keep_audio, speed=request.speed)
        return AsyncSpeechStream(self.implementation, request, Receipt(self.kind_id, "speak"), collector)

    async def transcribe(
        self,
        audio: AudioSource,
        *,
        media_type: str | None = None,
        model: str | None = None,
        **options: Unpack[TranscribeOptions],
    ) -> Transcript:
        """Returns the transcript of `audio`, a recording's bytes or path. Its content overrides `media_type`.

        The options are `language`, `prompt`, `keywords`, `diarize`, `word_timestamps`, `timeout` and `on_progress`.
        """
        fields, on_progress = _split_options(options, TranscribeOptions)
        receipt, collector = Receipt(self.kind_id, "transcribe"), TranscriptCollector(on_progress)
        source = bytes(audio) if isinstance(audio, bytearray | memoryview) else audio
        request = TranscribeRequest(audio=source, media_type=media_type, model=model, **fields)
        await self.implementation.run_call(request, receipt, collector.add_event)
        return collector.build_transcript(receipt)

    def transcribe_stream(
        self, frames: FrameSource, *, sample_rate: int, model: str | None = None, **options: Unpack[TranscribeOptions]
    ) -> AsyncTranscriptStream:
        """Returns a stream of the results for `frames`: 16-bit mono PCM at `sample_rate`, cut anywhere.

        It takes the options of `transcribe`.
        """
        fields, _ = _split_options(options, TranscribeOptions)
        request = TranscribeStreamRequest(
            frames=adapt_input(frames), sample_rate=sample_rate, model=model, is_streamed=True, **fields
        )
        return AsyncTranscriptStream(self.implementation, request, Receipt(self.kind_id, "transcribe"))


def _split_options(options: Mapping[str, Any], options_type: Any) -> tuple[dict[str, Any], ProgressCallback]:
    """Returns the fields for a request, and the progress callback."""
    if unknown_names := options.keys() - options_type.__optional_keys__:
        raise TypeError(f"got an unexpected keyword argument {min(unknown_names)!r}")
    fields = dict(options)
    if isinstance(keywords := fields.get("keywords"), Iterable):
        fields["keywords"] = (keywords,) if isinstance(keywords, str) else tuple(keywords)
    if (on_progress := fields.pop("on_progress", None)) is not None and not callable(on_progress):
        raise InvalidRequest(f"on_progress must be callable, not {type(on_progress).__name__}")
    return fields, on_progress
