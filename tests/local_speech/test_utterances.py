import numpy as np
import pytest
import soxr

from isobooth import Runner
from isobooth.audio.utterances import UtteranceDetector
from isobooth.audio.wav import encode_wav
from isobooth.local_speech.recognition import RATE, Recogniser
from isobooth.local_speech.synthesis import Synthesiser

SENTENCES = ("The weather is very nice today.", "Thank you very much.", "Please open the window in the morning.")
PAUSE_SECONDS = 3


@pytest.fixture(scope="module")
def clips():
    synthesiser = Synthesiser()
    return [
        np.trim_zeros(np.frombuffer(b"".join(synthesiser.synthesise_sentences(text)), "<i2")).astype(np.float32)
        for text in SENTENCES
    ]


def build_recording(clips, rate, pause_seconds=PAUSE_SECONDS, volume=0.8, noise_level=0):
    pause = np.zeros(int(pause_seconds * 24000), np.float32)
    samples = soxr.resample(np.concatenate([part for clip in clips for part in (pause, clip)]), 24000, rate) * volume
    return (samples + np.random.default_rng(1).normal(0, noise_level, len(samples))).astype("<i2").tobytes()


def detect_utterances(pcm, rate, chunk_bytes=642, max_seconds=30):
    detector = UtteranceDetector(rate, max_seconds)
    chunks = (pcm[start : start + chunk_bytes] for start in range(0, len(pcm), chunk_bytes))
    return [utterance for chunk in chunks for utterance in detector.feed(chunk)] + detector.flush()


def test_recording_with_long_pauses_gives_same_words_as_whole(clips):
    pcm = build_recording(clips, RATE)
    recogniser = Recogniser()
    texts = [recogniser.transcribe(utterance.pcm) for utterance in detect_utterances(pcm, RATE)]
    assert len(texts) == len(SENTENCES)
    assert " ".join(texts) == recogniser.transcribe(pcm)


@pytest.mark.parametrize("rate", [8000, 11025, 16000, 44100, 48000])
@pytest.mark.parametrize(("volume", "noise_level"), [(0.8, 0), (0.02, 0), (0.5, 300)], ids=["clean", "quiet", "noisy"])
def test_each_utterance_is_a_padded_slice_of_the_input(clips, rate, volume, noise_level):
    pcm = build_recording(clips, rate, volume=volume, noise_level=noise_level)
    clip_start = 0
    for clip, utterance in zip(clips, detect_utterances(pcm, rate), strict=True):
        clip_start += PAUSE_SECONDS
        speech_start, speech_end = clip_start + np.flatnonzero(abs(clip) > 300)[[0, -1]] / 24000
        assert speech_start - 0.5 < utterance.start_seconds <= speech_start
        assert speech_end <= utterance.start_seconds + len(utterance.pcm) / 2 / rate < speech_end + 0.7
        assert pcm.startswith(utterance.pcm, 2 * round(utterance.start_seconds * rate))
        clip_start += len(clip) / 24000


def test_chunk_size_does_not_change_utterances(clips):
    pcm = build_recording(clips, 44100)
    assert detect_utterances(pcm, 44100, chunk_bytes=len(pcm)) == detect_utterances(pcm, 44100, chunk_bytes=98)


def test_long_speech_is_cut_at_quiet_points_without_loss(clips):
    pcm = build_recording(clips * 3, RATE, pause_seconds=0.2)
    utterances = detect_utterances(pcm, RATE, max_seconds=5)
    assert len(utterances) >= 3
    assert all(len(utterance.pcm) <= 5 * RATE * 2 for utterance in utterances)
    assert pcm[RATE : -RATE // 2] in b"".join(utterance.pcm for utterance in utterances)
    for utterance in utterances[1:]:
        assert abs(np.frombuffer(utterance.pcm[:640], "<i2")).max() < 100


@pytest.fixture(scope="module")
def provider(origin):
    with Runner(routes={"api.openai.com": origin}) as runner:
        yield runner.load("openai-voice").provider({"apiKey": "any-key-will-do"})


def test_example_plugin_transcribes_live_audio_as_it_does_whole(provider, clips):
    pcm = build_recording(clips, RATE)
    frames = (pcm[start : start + 1001] for start in range(0, len(pcm), 1001))
    with provider.transcribe_stream(frames, sample_rate=RATE, word_timestamps=True) as stream:
        events = list(stream)
    assert stream.transcript.text == provider.transcribe(encode_wav(pcm, RATE)).text
    assert len(events) == len(stream.receipt.requests) == 3
    assert stream.receipt.audio_seconds < stream.transcript.clip_seconds - 6
    assert stream.transcript.words[0].start_seconds == pytest.approx(PAUSE_SECONDS, abs=0.3)


def test_example_plugin_reports_spoken_text_of_real_speech(provider):
    tokens = [word + " " for word in " ".join(SENTENCES).split()]
    first_seconds = provider.speak(SENTENCES[0], voice="nova").duration_seconds
    with provider.speak_stream(tokens, voice="nova") as stream:
        list(stream)
    assert stream.get_spoken_text(first_seconds) == SENTENCES[0]
    assert stream.get_spoken_text(first_seconds / 2) in ("The weather", "The weather is", "The weather is very")
