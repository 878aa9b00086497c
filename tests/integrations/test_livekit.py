import asyncio
import time

import pytest
from aiohttp import web
from livekit import rtc
from livekit.agents import Agent, AgentSession, APIConnectOptions, APIError, APIStatusError
from livekit.agents.stt import SpeechEventType
from livekit.agents.types import USERDATA_TIMED_TRANSCRIPT
from livekit.agents.voice import io
from livekit.agents.voice.transcription import TranscriptSynchronizer

from isobooth.integrations.livekit import STT, TTS
from isobooth.mock_server import drop_connection
from tests.support.polling import wait_until_async
from tests.support.scripts import KEY, build_plugin, generate_tone

FAST_RETRIES = APIConnectOptions(retry_interval=0.01)
# The defaults may call LiveKit's cloud.
OFFLINE_TURN_HANDLING = {"turn_detection": "vad", "interruption": {"mode": "vad"}}


def create_frame(pcm, sample_rate=24000, channels=1):
    return rtc.AudioFrame(pcm, sample_rate, channels, len(pcm) // (2 * channels))


async def collect_speech(stream):
    async with stream:
        frames = [event.frame async for event in stream]
    words = [word for frame in frames for word in frame.userdata.get(USERDATA_TIMED_TRANSCRIPT, [])]
    return b"".join(frame.data.tobytes() for frame in frames), words


@pytest.fixture(params=["synthesize", "stream"])
def speak_text(request):
    async def speak_text(tts, text, conn_options=FAST_RETRIES):
        if request.param == "synthesize":
            return await collect_speech(tts.synthesize(text, conn_options=conn_options))
        stream = tts.stream(conn_options=conn_options)
        stream.push_text(text)
        # Later than the stream's start, so that the text is incremental.
        asyncio.get_running_loop().call_later(0.01, stream.end_input)
        return await collect_speech(stream)

    return speak_text


class Microphone(io.AudioInput):
    """Delivers `pcm` and then silence, in real time."""

    def __init__(self):
        super().__init__(label="microphone")
        self.pcm = b""

    async def __anext__(self):
        await asyncio.sleep(0.02)
        chunk, self.pcm = self.pcm[:960], self.pcm[960:]
        return create_frame(chunk.ljust(960, b"\0"))


class Speaker(io.AudioOutput):
    """Keeps the audio, and reports its playback in real time."""

    def __init__(self):
        super().__init__(label="speaker", capabilities=io.AudioOutputCapabilities(pause=False))
        self.pcm = b""
        self._start_time = self._timer = None
        self._seconds = 0

    async def capture_frame(self, frame):
        await super().capture_frame(frame)
        if self._start_time is None:
            self._start_time, self._seconds = time.time(), 0
            self.on_playback_started(created_at=self._start_time)
        self.pcm += frame.data.tobytes()
        self._seconds += frame.duration

    def flush(self):
        super().flush()
        if self._start_time and not self._timer:
            delay = self._start_time + self._seconds - time.time()
            self._timer = asyncio.get_running_loop().call_later(delay, self._finish_playback, False)

    def clear_buffer(self):
        if self._start_time:
            self._finish_playback(True)

    def _finish_playback(self, interrupted):
        if self._timer:
            self._timer.cancel()
        position = min(time.time() - self._start_time, self._seconds)
        self._start_time = self._timer = None
        self.on_playback_finished(playback_position=position, interrupted=interrupted)


def get_messages(session):
    return [(item.role, item.text_content) for item in session.history.items if item.type == "message"]


async def test_tts_speaks_with_word_times(any_provider, set_speech, speak_text):
    pcm, words = await speak_text(TTS(any_provider, voice="nova"), "Hello, [happy] dear world!")
    # LiveKit may end a segment with 10 ms of silence.
    assert pcm.removesuffix(bytes(480)) == generate_tone(1)
    assert words == ["Hello,", " dear", " world!"]
    assert 0 <= words[0].start_time < words[1].start_time < words[2].start_time < words[2].end_time <= 1


async def test_stream_speaks_and_times_sentence_before_input_ends(provider, set_speech, get_inputs):
    async with TTS(provider, voice="nova").stream() as stream:
        stream.push_text("Good morning. And")
        words = []
        while not words:
            words = (await anext(stream)).frame.userdata[USERDATA_TIMED_TRANSCRIPT]
        assert (words, get_inputs()) == (["Good", " morning."], ["Good morning."])
        stream.push_text(" welcome.")
        stream.end_input()
        _, words = await collect_speech(stream)
    assert words == [" And", " welcome."]
    assert 1 <= words[0].start_time < words[1].end_time <= 2


async def test_cue_only_text_is_not_an_error(provider, vendor, speak_text):
    assert await speak_text(TTS(provider, voice="nova"), "[happy]") == (bytes(480), [])
    assert not vendor.requests


async def test_closing_stream_closes_vendor_connection(streaming_provider, endless_speech):
    async with TTS(streaming_provider, voice="nova", model="tts-1").stream() as stream:
        stream.push_text("Good morning. And")
        await anext(stream)
        assert not endless_speech
    await wait_until_async(lambda: endless_speech)


@pytest.mark.parametrize(("status", "request_count"), [(401, 1), (402, 1), (400, 1), (429, 4), (503, 4)])
async def test_only_transient_rejections_are_retried(provider, vendor, speak_text, status, request_count):
    vendor.add_response("POST", "/v1/audio/speech", status=status)
    with pytest.raises(APIStatusError) as caught:
        await speak_text(TTS(provider, voice="nova"), "Hello")
    assert (caught.value.status_code, len(vendor.requests)) == (status, request_count)


async def test_retry_replays_whole_text(provider, set_speech, get_inputs, speak_text):
    set_speech(503)
    assert (await speak_text(TTS(provider, voice="nova"), "Hello there"))[1] == ["Hello", " there"]
    assert get_inputs() == ["Hello there"] * 2


async def send_truncated_response(request):
    response = web.StreamResponse()
    await response.prepare(request)
    await response.write(generate_tone(1))
    drop_connection(request, flush=True)
    return response


async def test_broken_stream_is_not_replayed(streaming_provider, vendor, speak_text):
    vendor.add_handler("POST", "/v1/audio/speech", send_truncated_response)
    with pytest.raises(APIError, match="unavailable"):
        await speak_text(TTS(streaming_provider, voice="nova", model="tts-1"), "Hello")
    assert len(vendor.requests) == 1


async def test_accepted_request_is_not_billed_again(any_provider, vendor, speak_text):
    vendor.add_handler("POST", "/v1/audio/speech", send_truncated_response)
    with pytest.raises(APIError, match="unavailable") as caught:
        await speak_text(TTS(any_provider, voice="nova"), "Hello")
    assert (caught.value.retryable, len(vendor.requests)) == (False, 1)


async def test_connection_timeout_is_enforced(provider, vendor, speak_text):
    vendor.add_handler("POST", "/v1/audio/speech", lambda _: asyncio.Event().wait())
    with pytest.raises(APIStatusError, match=r"timeout=0\.3 s"):
        await speak_text(TTS(provider, voice="nova"), "Hello", APIConnectOptions(timeout=0.3, max_retry=0))


async def test_plugin_error_and_invalid_option_are_not_retried(async_runner, provider, speak_text):
    broken = (await async_runner.load(build_plugin("speak() { throw new Error('oops'); }"))).provider({"apiKey": KEY})
    for tts, message in [(TTS(broken, voice="a"), "threw.*oops"), (TTS(provider, voice="a", speed=9), "speed must be")]:
        with pytest.raises(APIError, match=message) as caught:
            await speak_text(tts, "Hello")
        assert not caught.value.retryable


async def test_recognize_transcribes_buffer(any_provider, vendor):
    vendor.add_response("POST", "/v1/audio/transcriptions", '{"text": "Hello there"}')
    stt = STT(any_provider, word_timestamps=True)
    (result,) = (await stt.recognize([create_frame(generate_tone(1))], language="de")).alternatives
    assert (result.text, result.language, result.words) == ("Hello there", "de", ["Hello", "there"])


async def test_recognize_does_not_retry_accepted_audio(provider, vendor):
    vendor.add_handler("POST", "/v1/audio/transcriptions", lambda _: asyncio.Event().wait())
    with pytest.raises(APIStatusError, match=r"timeout=2 s"):
        await STT(provider, timeout=2).recognize(create_frame(generate_tone(1)), conn_options=FAST_RETRIES)
    assert len(vendor.requests) == 1


async def test_stt_stream_gives_partial_and_final_results(live_provider):
    async with STT(live_provider).stream(language="fr") as stream:
        stream.start_time_offset = 100
        stream.push_frame(create_frame(bytes(4 * 48_000), 48_000, channels=2))
        start, partial, final, end, usage = [await anext(stream) for _ in range(5)]
    assert (start.type, end.type) == (SpeechEventType.START_OF_SPEECH, SpeechEventType.END_OF_SPEECH)
    assert (partial.type, partial.alternatives[0].text) == (SpeechEventType.INTERIM_TRANSCRIPT, "Sec")
    (result,) = final.alternatives
    assert (result.text, result.language, result.speaker_id, result.confidence) == ("Second 0", "fr", "A", 0.5)
    assert (result.words[0].start_time, result.end_time) == pytest.approx((100, 101), abs=0.1)
    assert usage.recognition_usage.audio_duration == 1


async def test_stt_stream_reconnects_after_outage(live_provider, vendor):
    vendor.add_response("GET", "/open", status=503)
    stt = STT(live_provider)
    stt.on("error", lambda _: vendor.add_response("GET", "/open"))
    async with stt.stream(conn_options=FAST_RETRIES) as stream:
        stream.push_frame(create_frame(bytes(960)))
        await wait_until_async(lambda: vendor.requests)
        while len(vendor.requests) < 2:
            stream.push_frame(create_frame(bytes(960)))
            await asyncio.sleep(0.02)
        stream.push_frame(create_frame(bytes(48_000)))
        stream.end_input()
        assert "Second 0" in [result.text async for event in stream for result in event.alternatives]


@pytest.mark.parametrize(("status", "ends_input"), [(401, False), (503, True)])
async def test_stt_stream_raises_when_retry_cannot_help(live_provider, vendor, status, ends_input):
    vendor.add_response("GET", "/open", status=status)
    async with STT(live_provider).stream(conn_options=FAST_RETRIES) as stream:
        stream.push_frame(create_frame(bytes(960)))
        if ends_input:
            stream.end_input()
        with pytest.raises(APIStatusError, match=f"HTTP {status}"):
            await anext(stream)


async def test_session_answers_repeated_say_from_cache(provider, vendor, set_speech):
    tts = TTS(provider.with_cache(), voice="nova")
    async with AgentSession(tts=tts, vad=None, turn_handling={"turn_detection": "manual"}) as session:
        session.output.audio = speaker = Speaker()
        await session.start(Agent(instructions=""), record=False)
        await session.say("One moment, please.")
        await session.say("One moment, please.")
    assert (round(len(speaker.pcm) / 48_000), len(vendor.requests)) == (2, 1)


async def test_interrupted_session_keeps_only_heard_words(provider, vendor):
    vendor.add_response("POST", "/v1/audio/speech", generate_tone(20))
    text = "One two three four five six seven eight nine ten eleven twelve."
    tts = TTS(provider, voice="nova")
    turn_handling = {"turn_detection": "manual"}
    async with AgentSession(tts=tts, vad=None, turn_handling=turn_handling, use_tts_aligned_transcript=True) as session:
        speaker = Speaker()
        synchronizer = TranscriptSynchronizer(next_in_chain_audio=speaker, next_in_chain_text=None)
        session.output.audio, session.output.transcription = synchronizer.audio_output, synchronizer.text_output
        await session.start(Agent(instructions=""), record=False)
        speech = session.say(text)
        await wait_until_async(lambda: speaker.pcm)
        await asyncio.sleep(4)
        await speech.interrupt()
        ((_, heard_text),) = get_messages(session)
        await synchronizer.aclose()
    assert text.startswith(heard_text)
    assert 2 <= len(heard_text.split()) <= 6


async def test_session_completes_turn_of_real_speech(local_provider):
    class ScriptedAgent(Agent):
        async def on_user_turn_completed(self, turn_ctx, new_message):
            questions.append(new_message.text_content)
            self.session.say(generate_tokens())

    async def generate_tokens():
        for token in ("Thank you", " very much. ", "Good mor", "ning."):
            await asyncio.sleep(0.02)
            yield token

    questions, microphone, speaker = [], Microphone(), Speaker()
    microphone.pcm = (await local_provider.speak("The weather is very nice today.", voice="nova")).pcm
    stt, tts = STT(local_provider, timeout=60), TTS(local_provider, voice="nova", timeout=60)
    async with AgentSession(stt=stt, tts=tts, turn_handling=OFFLINE_TURN_HANDLING) as session:
        session.input.audio, session.output.audio = microphone, speaker
        await session.start(ScriptedAgent(instructions=""), record=False)
        await wait_until_async(lambda: ("assistant", "Thank you very much. Good morning.") in get_messages(session), 90)
    assert "nice today" in questions[0].lower()
    assert "very much" in (await local_provider.transcribe(create_frame(speaker.pcm).to_wav_bytes())).text.lower()


async def test_unknown_option_is_rejected_by_constructor(provider):
    with pytest.raises(TypeError, match="TTS got an unexpected keyword argument 'sped'"):
        TTS(provider, voice="nova", sped=2)


async def test_vendor_words_arrive_before_their_audio_has_played(async_runner):
    methods = """speak() { throw new Error("not streamed"); },
      async speakStream(request, tools) {
        let startSeconds = 0;
        for await (const { text } of request.text) {
          const words = text.toLowerCase().match(/\\w+/g).map(
            (text, index) => ({ text, startSeconds: startSeconds + index, endSeconds: startSeconds + index + 1 }));
          await tools.emit({ audioBase64: "A".repeat(20 * 64000), words });
          startSeconds += 20;
        }
        return {};
      }"""
    provider = (await async_runner.load(build_plugin(methods))).provider({"apiKey": KEY})
    async with TTS(provider, voice="a").stream() as stream, asyncio.timeout(15):
        stream.push_text("Good morning. And")
        while not (words := (await anext(stream)).frame.userdata[USERDATA_TIMED_TRANSCRIPT]):
            pass
        stream.push_text(" welcome!")
        stream.end_input()
        words += (await collect_speech(stream))[1]
    assert [(word, word.start_time) for word in words] == [
        ("Good", 0),
        (" morning.", 1),
        (" And", 20),
        (" welcome!", 21),
    ]
