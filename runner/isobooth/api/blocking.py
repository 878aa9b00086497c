"""The blocking API. Each method forwards to its async equivalent, and is safe to call from any thread."""

from collections.abc import Iterable
from typing import Self, Unpack

from isobooth.api.portal import Portal
from isobooth.api.provider import AsyncProvider
from isobooth.api.runner import AsyncPlugin, AsyncRunner, BasePlugin, SettingValues
from isobooth.api.streams import AsyncSpeechStream, AsyncTranscriptStream, BaseStream
from isobooth.audio.words import Word
from isobooth.config import RunnerOptions
from isobooth.models import AudioSource, SpeakOptions, TranscribeOptions
from isobooth.providers import FallbackTarget
from isobooth.results import Speech, Transcript, TranscriptEvent, VoicePage
from isobooth.runtime.loading import PluginSource
from isobooth_bridge.limits import MIB


class _BlockingStream[T]:
    def __init__(self, portal: Portal, stream: BaseStream[T]) -> None:
        self._portal = portal
        self._base_stream = stream
        self.receipt = stream.receipt

    def __enter__(self) -> Self:
        self._portal.run_coroutine(self._base_stream.__aenter__())
        return self

    def __exit__(self, *_: object) -> None:
        self._portal.run_cleanup(self._base_stream.__aexit__())

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        try:
            return self._portal.run_coroutine(self._base_stream.__anext__())
        except StopAsyncIteration:
            raise StopIteration from None


class SpeechStream(_BlockingStream[bytes]):
    """Yields 24 kHz 16-bit mono PCM in whole samples. Leaving the `with` block ends the call.

    Iteration raises the errors of `speak`, and any that the text's iterable raises. `receipt` is filled in as the
    call proceeds.
    """

    def __init__(self, portal: Portal, stream: AsyncSpeechStream) -> None:
        super().__init__(portal, stream)
        self._stream = stream

    @property
    def speech(self) -> Speech:
        """The whole speech. Raises `InvalidRequest` until the stream has been read to its end."""
        return self._stream.speech

    @property
    def words(self) -> list[Word]:
        """The timings known so far: the vendor's as they arrive, and estimates for each part that is complete."""
        return self._stream.words

    def get_spoken_text(self, played_seconds: float) -> str:
        """Returns the text that a listener has heard after `played_seconds` of this audio, even after an interruption.

        Raises `InvalidRequest` unless `played_seconds` is a number, 0 or more.
        """
        return self._stream.get_spoken_text(played_seconds)


class TranscriptStream(_BlockingStream[TranscriptEvent]):
    """Yields a `TranscriptEvent` for each partial or final result. Leaving the `with` block ends the call.

    Iteration raises the errors of `transcribe`, and any that the frames' iterable raises. `receipt` is filled in as
    the call proceeds.
    """

    def __init__(self, portal: Portal, stream: AsyncTranscriptStream) -> None:
        super().__init__(portal, stream)
        self._stream = stream

    @property
    def transcript(self) -> Transcript:
        """The final results so far, even after an error or an interruption."""
        return self._stream.transcript


class Provider:
    """A plugin with one account's settings. It holds no process or connection, so it needs no closing.

    Every call raises `InvalidRequest` for an invalid argument, `ProviderError` if the vendor fails, and `PluginError`
    if the plugin does. `timeout` is the most seconds to wait for the first audio or the result.
    """

    def __init__(self, portal: Portal, provider: AsyncProvider) -> None:
        self._portal = portal
        self._provider = provider
        self.implementation = provider.implementation
        self.kind_id = provider.kind_id

    def __repr__(self) -> str:
        return repr(self._provider)

    def with_cache(self, *, max_bytes: int = 64 * MIB) -> Provider:
        """Returns a provider that keeps up to `max_bytes` of complete speech in memory, and answers repeats from it."""
        return Provider(self._portal, self._provider.with_cache(max_bytes=max_bytes))

    def prewarm(self, *, voice: str | None = None, model: str | None = None, **options: Unpack[SpeakOptions]) -> None:
        """Starts the plugin's processes and connects to its vendor, for the next minute. It sends no text or audio.

        With `voice`, it also opens the WebSocket that `speak_stream` would use with these arguments.
        """
        self._portal.run_coroutine(self._provider.prewarm(voice=voice, model=model, **options))

    def voices(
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
        call = self._provider.voices(search=search, cursor=cursor, mine=mine, model=model, timeout=timeout)
        return self._portal.run_coroutine(call)

    def speak(self, text: str, *, voice: str, model: str | None = None, **options: Unpack[SpeakOptions]) -> Speech:
        """Returns `text` spoken by `voice`. Cues in the text, such as `[happy]`, reach the plugin separately.

        The options are `language`, `speed`, `instructions`, `text_format`, `timeout` and `on_progress`.
        """
        return self._portal.run_coroutine(self._provider.speak(text, voice=voice, model=model, **options))

    def speak_stream(
        self,
        text: str | Iterable[str],
        *,
        voice: str,
        model: str | None = None,
        keep_audio: bool = True,
        **options: Unpack[SpeakOptions],
    ) -> SpeechStream:
        """Takes the arguments of `speak`, and returns a stream that yields the audio as it arrives.

        `text` may be an iterable of strings, cut anywhere. With `keep_audio=False`, memory stays flat.
        """
        stream = self._provider.speak_stream(text, voice=voice, model=model, keep_audio=keep_audio, **options)
        return SpeechStream(self._portal, stream)

    def transcribe(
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
        return self._portal.run_coroutine(
            self._provider.transcribe(audio, media_type=media_type, model=model, **options)
        )

    def transcribe_stream(
        self,
        frames: Iterable[bytes],
        *,
        sample_rate: int,
        model: str | None = None,
        **options: Unpack[TranscribeOptions],
    ) -> TranscriptStream:
        """Returns a stream of the results for `frames`: 16-bit mono PCM at `sample_rate`, cut anywhere.

        It takes the options of `transcribe`.
        """
        stream = self._provider.transcribe_stream(frames, sample_rate=sample_rate, model=model, **options)
        return TranscriptStream(self._portal, stream)


class Plugin(BasePlugin):
    """A loaded plugin, with its `manifest`, `permissions`, `methods` and `bundle`. `Runner.load` returns it."""

    def __init__(self, portal: Portal, plugin: AsyncPlugin) -> None:
        super().__init__(plugin._loaded)
        self._portal = portal
        self._plugin = plugin

    def provider(
        self, settings: SettingValues | None = None, *, private_origins: Iterable[str] = (), account: str | None = None
    ) -> Provider:
        """Returns a provider with one account's `settings`.

        `private_origins` lists the origins that a `url` setting may use with a private address or plain HTTP.
        Providers with the same `account` have one share of the runner's resources; by default each has its own.
        Raises `InvalidRequest` if a setting does not match the manifest or `allow_hosts`.
        """
        try:
            return Provider(
                self._portal, self._plugin.provider(settings, private_origins=private_origins, account=account)
            )
        finally:
            del settings

    def close(self) -> None:
        """Frees the plugin's processes. Active calls finish; new ones raise `InvalidRequest`."""
        self._portal.run_cleanup(self._plugin.aclose())


class Runner:
    """Loads plugins, and owns their processes and connections.

    The options are `limits`, `routes`, `ca_file`, `proxy`, `confinement`, `cues`, `transport` and `trace`. An invalid
    value raises `InvalidRequest`.
    """

    def __init__(self, **options: Unpack[RunnerOptions]) -> None:
        self._runner = AsyncRunner(**options)
        self._portal = Portal()

    def load(
        self,
        source: PluginSource,
        *,
        allow_hosts: Iterable[str] | None = None,
        reveal: Iterable[str] = (),
        allow_endpoints: Iterable[str] = (),
        trusted_publishers: Iterable[str] | None = None,
    ) -> Plugin:
        """Returns the plugin at `source`: a directory, a `.ts` file, a built `.js` file or a shipped plugin's name.

        `allow_hosts` rejects a manifest that lists any other host. `reveal` names the secrets whose real values the
        plugin receives. `allow_endpoints` approves a manifest's `permissions.extra_endpoints`. `trusted_publishers`
        rejects a plugin that is not signed with one of these public keys, before any of its code runs. Raises
        `LoadError` if the plugin does not build, verify or load, and `InvalidRequest` for an invalid argument.
        """
        loading = self._runner.load(
            source,
            allow_hosts=allow_hosts,
            reveal=reveal,
            allow_endpoints=allow_endpoints,
            trusted_publishers=trusted_publishers,
        )
        return Plugin(self._portal, self._portal.run_coroutine(loading))

    def create_fallback_provider(self, targets: Iterable[FallbackTarget]) -> Provider:
        """Returns a provider that tries `targets` in order. Raises `InvalidRequest` if there are none."""
        return Provider(self._portal, self._runner.create_fallback_provider(targets))

    def close(self) -> None:
        """Ends every active call with `InvalidRequest`, and waits until every process has exited."""
        try:
            self._portal.run_cleanup(self._runner.aclose())
        finally:
            self._portal.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
