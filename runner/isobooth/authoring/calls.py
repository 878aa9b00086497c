"""Calls one method of a plugin against the mock vendor, and keeps what both sides saw."""

from dataclasses import dataclass, field
from typing import Any

from isobooth import AsyncProvider, Speech, Transcript, TranscriptEvent, VoicePage
from isobooth.audio.wav import SAMPLE_BYTES, SAMPLE_RATE, encode_wav
from isobooth.authoring.findings import CallError, CheckVerdict, Evaluation, evaluate_unexpected_error
from isobooth.authoring.inputs import CheckInputs
from isobooth.authoring.mock_vendor import CheckVendor, MockSession
from isobooth.authoring.replies import Fault, ResponseSelector, generate_default_response, generate_tone, is_websocket
from isobooth.errors import PluginError, ProviderError
from isobooth_bridge.receipt import Receipt

TEXT = "Hello there."
_FRAME_BYTES = SAMPLE_RATE * SAMPLE_BYTES // 10

type CallResult = VoicePage | Speech | Transcript


@dataclass
class CheckedCall:
    """One call's `outcome`, and the vendor's side of it."""

    outcome: CallResult | CallError
    session: MockSession
    has_replies: bool
    events: list[TranscriptEvent] = field(default_factory=list)

    @property
    def receipt(self) -> Receipt:
        return self.outcome.receipt

    @property
    def error(self) -> CallError | None:
        return self.outcome if isinstance(self.outcome, ProviderError | PluginError) else None

    @property
    def content(self) -> object:
        """The part of the result that no fault may change without an error. None if the call failed."""
        match self.outcome:
            case VoicePage(voices=voices):
                return [voice.id for voice in voices]
            case Speech(pcm=content) | Transcript(text=content):
                return content
        return None

    def evaluate_error(self) -> Evaluation | None:
        """Returns the evaluation of an error with no fault injected, or None if the call succeeded."""
        if not self.error:
            return None
        if self.session.unmatched_requests:
            request = self.session.unmatched_requests[0]
            kind = "a WebSocket at " if is_websocket(request) else ""
            return CheckVerdict.FAIL, f"no mock response matches {kind}path {request.path}"
        verdict, detail = evaluate_unexpected_error(self.error, has_replies=self.has_replies)
        if self.session.awaited_text:
            detail += f"; the plugin sent no message that contains {self.session.awaited_text!r}"
        return verdict, detail


class MethodCaller:
    """Calls the methods of `provider`, whose requests go to `vendor`."""

    def __init__(self, provider: AsyncProvider, vendor: CheckVendor, inputs: CheckInputs) -> None:
        self.voice = inputs.voice or "check"
        self._provider = provider
        self._vendor = vendor
        self._inputs = inputs
        self._pcm = generate_tone(1)

    async def call_method(
        self, method: str, fault: Fault | None = None, fault_index: int = 0, **options: Any
    ) -> CheckedCall:
        """Calls `method` with `options`. The requests from `fault_index` on get `fault`."""
        default = generate_default_response(method, first_page="cursor" not in options)
        replies = self._inputs.replies
        find_response = ResponseSelector(replies).select_response if replies else lambda request: default
        # A transcript may be complete before the last message, but speech is not.
        session = self._vendor.session = MockSession(find_response, fault, fault_index, method.startswith("speak"))
        events: list[TranscriptEvent] = []
        try:
            return CheckedCall(await self._get_result(method, options, events), session, bool(replies), events)
        except (ProviderError, PluginError) as error:
            return CheckedCall(error, session, bool(replies), events)

    async def _get_result(self, method: str, options: dict[str, Any], events: list[TranscriptEvent]) -> CallResult:
        provider, model = self._provider, self._inputs.model
        match method:
            case "voices":
                return await provider.voices(model=model, **options)
            case "speak":
                return await provider.speak(TEXT, voice=self.voice, model=model, **options)
            case "speakStream":
                async with provider.speak_stream(list(TEXT), voice=self.voice, model=model, **options) as speech_stream:
                    async for _ in speech_stream:
                        pass
                return speech_stream.speech
            case "transcribe":
                return await provider.transcribe(encode_wav(self._pcm), **options)
            case _:
                frames = [self._pcm[start : start + _FRAME_BYTES] for start in range(0, len(self._pcm), _FRAME_BYTES)]
                async with provider.transcribe_stream(frames, sample_rate=SAMPLE_RATE, **options) as stream:
                    events += [event async for event in stream]
                return stream.transcript
