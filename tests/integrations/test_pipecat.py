import asyncio
import json
import warnings

import pytest
from aiohttp import web
from pipecat.frames.frames import (
    ErrorFrame,
    InputAudioRawFrame,
    InterimTranscriptionFrame,
    InterruptionFrame,
    LLMFullResponseEndFrame,
    LLMFullResponseStartFrame,
    LLMTextFrame,
    STTMuteFrame,
    STTUpdateSettingsFrame,
    TranscriptionFrame,
    TTSAudioRawFrame,
    TTSSpeakFrame,
    TTSStoppedFrame,
    TTSTextFrame,
    TTSUpdateSettingsFrame,
    VADUserStartedSpeakingFrame,
    VADUserStoppedSpeakingFrame,
)
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.service_switcher import ServiceSwitcher, ServiceSwitcherStrategyFailover
from pipecat.pipeline.worker import PipelineParams
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.services.settings import STTSettings, TTSSettings
from pipecat.tests.utils import SleepFrame, run_test
from pipecat.transcriptions.language import Language
from pipecat.utils.errors import ErrorCategory

from isobooth.audio.wav import encode_wav
from tests.support.polling import wait_until_async
from tests.support.scripts import generate_tone

with warnings.catch_warnings():
    # Pipecat's module subclasses one of its own deprecated classes.
    warnings.filterwarnings("ignore", "`AudioContextTTSService` is deprecated")
    from isobooth.integrations.pipecat import IsoboothSTTService, IsoboothTTSService

SECOND = 1_000_000_000


class Recorder(FrameProcessor):
    """Keeps the frames that pass through it, in either direction."""

    def __init__(self):
        super().__init__()
        self.frames = []

    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        self.frames.append(frame)
        await self.push_frame(frame, direction)

    def get_frames(self, frame_type):
        return [frame for frame in self.frames if isinstance(frame, frame_type)]

    def get_texts(self, frame_type):
        return [frame.text for frame in self.get_frames(frame_type)]

    def get_pcm(self):
        return b"".join(frame.audio for frame in self.get_frames(TTSAudioRawFrame))


async def run_pipeline(processor, steps, **params):
    """Sends each frame of `steps`. A function among them is polled with the output until it returns true.

    Returns the output's recorder, and the errors.
    """
    source, sink = Recorder(), Recorder()

    def generate_frames():
        for step in steps:
            if not callable(step):
                yield step
                continue
            for _ in range(6000):
                if step(sink):
                    break
                yield SleepFrame(0.01)
            else:
                raise AssertionError("the condition was still false after 60 s")

    pipeline = Pipeline([source, processor, sink])
    await run_test(
        pipeline, frames_to_send=generate_frames(), pipeline_params=PipelineParams(**params), start_timeout=60
    )
    return sink, source.get_frames(ErrorFrame)


def create_turn(*tokens):
    return [LLMFullResponseStartFrame(), *map(LLMTextFrame, tokens), LLMFullResponseEndFrame()]


def create_audio(pcm, sample_rate=16_000):
    return [InputAudioRawFrame(pcm[start : start + 3200], sample_rate, 1) for start in range(0, len(pcm), 3200)]


async def test_tts_speaks_turn_with_word_times(any_provider, set_speech, get_inputs):
    service = IsoboothTTSService(any_provider, voice="nova")
    turn = create_turn("Good mor", "ning. [happy] And", " welcome!")
    output, errors = await run_pipeline(service, turn, audio_out_sample_rate=16_000)
    assert (output.get_pcm(), errors, get_inputs()) == (generate_tone(1) * 2, [], ["Good morning.", "And welcome!"])
    assert {frame.sample_rate for frame in output.get_frames(TTSAudioRawFrame)} == {24_000}
    words = output.get_frames(TTSTextFrame)
    assert [word.text for word in words] == ["Good", "morning.", "[happy] And", "welcome!"]
    offsets = [(word.pts - words[0].pts) / SECOND for word in words]
    assert 0 < offsets[1] < 0.9 < offsets[2] < offsets[3] < 2


async def test_tts_passes_options_and_updated_settings(provider, vendor, set_speech):
    service = IsoboothTTSService(provider, voice="nova", model="tts-1", speed=2, text_format="markdown", name="voice")
    steps = [TTSSpeakFrame("**Hi**"), TTSUpdateSettingsFrame(delta=TTSSettings(voice="echo")), TTSSpeakFrame("Bye")]
    output, _ = await run_pipeline(service, steps)
    bodies = [json.loads(request.body) for request in vendor.requests]
    assert [(body["input"], body["voice"], body["model"]) for body in bodies] == [
        ("Hi", "nova", "tts-1"),
        ("Bye", "echo", "tts-1"),
    ]
    assert (service.name, len(output.get_pcm())) == ("voice", pytest.approx(48_000, rel=0.1))


async def test_cue_only_turns_do_not_disable_service(provider, set_speech, get_inputs):
    service = IsoboothTTSService(provider, voice="nova", stop_frame_timeout_s=0.1)
    steps = [frame for _ in range(4) for frame in create_turn("[happy]")]
    steps += [lambda output: len(output.get_frames(TTSStoppedFrame)) == 4, *create_turn("Hello")]
    _, errors = await run_pipeline(service, steps)
    assert (errors, get_inputs()) == ([], ["Hello"])


async def test_rejected_requests_do_not_disable_service(provider, set_speech):
    set_speech(400, 400, 400, 400)
    service = IsoboothTTSService(provider, voice="nova", stop_frame_timeout_s=0.1)
    steps = [TTSSpeakFrame("Hello") for _ in range(4)]
    steps += [lambda output: len(output.get_frames(TTSStoppedFrame)) == 4, TTSSpeakFrame("Hello")]
    output, errors = await run_pipeline(service, steps)
    assert [error.exception.kind for error in errors] == ["requestRejected"] * 4
    assert output.get_pcm().endswith(generate_tone(1))


@pytest.mark.parametrize(
    ("status", "category", "is_usable"),
    [
        (401, ErrorCategory.AUTHENTICATION, False),
        (402, ErrorCategory.QUOTA, False),
        (429, ErrorCategory.RATE_LIMIT, True),
        (503, ErrorCategory.SERVER, True),
        (400, ErrorCategory.UNKNOWN, True),
    ],
)
async def test_error_categories(provider, set_speech, status, category, is_usable):
    set_speech(status)
    service = IsoboothTTSService(provider, voice="nova", stop_frame_timeout_s=0.1)
    _, errors = await run_pipeline(service, [TTSSpeakFrame("Hello")])
    assert (errors[0].category, service.is_usable) == (category, is_usable)


async def test_no_credit_triggers_failover(provider, vendor, set_speech):
    set_speech(402)
    services = [IsoboothTTSService(provider, voice=voice, stop_frame_timeout_s=0.1) for voice in ("nova", "echo")]
    switcher = ServiceSwitcher(services, ServiceSwitcherStrategyFailover)
    steps = [TTSSpeakFrame("Hi"), lambda _: switcher.strategy.active_service is services[1], TTSSpeakFrame("Hi")]
    await run_pipeline(switcher, steps)
    assert [json.loads(request.body)["voice"] for request in vendor.requests] == ["nova", "echo"]


async def test_slow_vendor_does_not_end_context(provider, vendor):
    async def send_late_response(request):
        await asyncio.sleep(2)
        return web.Response(body=generate_tone(1))

    vendor.add_handler("POST", "/v1/audio/speech", send_late_response)
    service = IsoboothTTSService(provider, voice="nova", stop_frame_timeout_s=1)
    output, errors = await run_pipeline(service, create_turn("Hello"))
    assert (errors, len(output.get_frames(TTSStoppedFrame))) == ([], 1)


async def test_interruption_closes_vendor_connection(streaming_provider, set_speech, endless_speech, get_inputs):
    def restore_vendor(_):
        set_speech()
        return endless_speech

    steps = [*create_turn("Good morning. ", "Never sent. ", "Nor this."), Recorder.get_pcm, InterruptionFrame()]
    steps += [restore_vendor, *create_turn("Yes?")]
    output, errors = await run_pipeline(IsoboothTTSService(streaming_provider, voice="nova", model="tts-1"), steps)
    assert (errors, get_inputs(), output.get_texts(TTSTextFrame)) == ([], ["Good morning.", "Yes?"], ["Yes?"])


async def test_stt_gives_partial_and_final_results(live_provider):
    def create_condition(count):
        return lambda output: len(output.get_frames(TranscriptionFrame)) == count

    steps = [VADUserStartedSpeakingFrame(), *create_audio(bytes(32_000)), create_condition(1)]
    steps += [*create_audio(bytes(28_800)), VADUserStoppedSpeakingFrame(stop_secs=0.2), *create_audio(bytes(3200))]
    output, errors = await run_pipeline(IsoboothSTTService(live_provider, language="fr"), [*steps, create_condition(2)])
    assert (errors, output.get_texts(InterimTranscriptionFrame)) == ([], ["Sec", "Sec"])
    results = output.get_frames(TranscriptionFrame)
    assert [(frame.text, frame.finalized) for frame in results] == [("Second 0", False), ("Second 1", True)]
    assert (results[1].language, results[1].result.words[0].start_seconds) == (Language.FR, 1)


async def test_mute_and_new_settings_each_start_new_call(live_provider):
    def pause_until(count):
        return [lambda output: len(output.get_frames(TranscriptionFrame)) == count]

    steps = [*create_audio(bytes(32_000)), *pause_until(1), STTMuteFrame(True), STTMuteFrame(False)]
    steps += [*create_audio(bytes(32_000)), *pause_until(2), STTUpdateSettingsFrame(delta=STTSettings(language="de"))]
    service = IsoboothSTTService(live_provider)
    steps += [lambda _: service.settings.language, *create_audio(bytes(32_000))]
    output, _ = await run_pipeline(service, steps)
    results = [(frame.text, frame.language) for frame in output.get_frames(TranscriptionFrame)]
    assert results == [("Second 0", None), ("Second 0", None), ("Second 0", Language.DE)]


async def test_stt_reconnects_with_bounded_backlog(live_provider, vendor):
    statuses = [503]

    async def open_session(request):
        await wait_until_async(lambda: has_sent_audio)
        return web.Response(status=statuses.pop() if statuses else 200)

    def record_progress(output):
        has_sent_audio.extend(output.get_frames(InputAudioRawFrame)[599:])
        return len(vendor.requests) == 2

    has_sent_audio = []
    vendor.add_handler("GET", "/open", open_session)
    service = IsoboothSTTService(live_provider, timeout=60)
    output, errors = await run_pipeline(service, [*create_audio(bytes(60 * 32_000)), record_progress])
    assert [error.category for error in errors] == [ErrorCategory.SERVER]
    assert len(output.get_frames(TranscriptionFrame)) in (9, 10)


@pytest.mark.parametrize(
    ("options", "category"), [({}, ErrorCategory.AUTHENTICATION), ({"diarize": True}, ErrorCategory.INVALID_REQUEST)]
)
async def test_permanent_failure_disables_stt(live_provider, vendor, options, category):
    vendor.add_response("GET", "/open", status=401)
    service = IsoboothSTTService(live_provider, **options)
    _, errors = await run_pipeline(service, [*create_audio(bytes(64_000)), lambda _: not service.is_usable])
    assert [error.category for error in errors] == [category]


async def test_stt_takes_any_provider(any_provider, local_provider, vendor):
    vendor.add_response("POST", "/v1/audio/transcriptions", '{"text": "Hello"}')
    pcm = (await local_provider.speak("Thank you very much.", voice="nova")).pcm
    output, errors = await run_pipeline(
        IsoboothSTTService(any_provider), create_audio(pcm, 24_000), audio_in_sample_rate=24_000
    )
    assert (errors, output.get_texts(TranscriptionFrame)) == ([], ["Hello"])


async def test_pipeline_completes_turn_of_real_speech(local_provider):
    class ScriptedResponder(Recorder):
        async def process_frame(self, frame, direction):
            await super().process_frame(frame, direction)
            if isinstance(frame, TranscriptionFrame):
                for response_frame in create_turn("Thank you", " very much. ", "Good mor", "ning."):
                    await self.push_frame(response_frame)

    pcm = (await local_provider.speak("The weather is very nice today.", voice="nova")).pcm
    stt, tts = (
        IsoboothSTTService(local_provider, timeout=60),
        IsoboothTTSService(local_provider, voice="nova", timeout=60),
    )
    steps = [VADUserStartedSpeakingFrame(), *create_audio(pcm, 24_000), VADUserStoppedSpeakingFrame(stop_secs=0.2)]
    steps += [*create_audio(bytes(96_000), 24_000), lambda output: output.get_frames(TTSStoppedFrame)]
    output, errors = await run_pipeline(Pipeline([stt, ScriptedResponder(), tts]), steps, audio_in_sample_rate=24_000)
    (question,) = output.get_frames(TranscriptionFrame)
    assert (errors, question.finalized) == ([], True)
    assert "nice today" in question.text.lower()
    assert " ".join(output.get_texts(TTSTextFrame)) == "Thank you very much. Good morning."
    assert "very much" in (await local_provider.transcribe(encode_wav(output.get_pcm()))).text.lower()
