"""Helpers shared by the plugin tests."""

import numpy as np
import pytest

from isobooth import ProviderError
from tests.media.samples import encode_tone

# FFmpeg's names for the container and the codec.
CONTAINERS = {
    "audio/webm": ("webm", "libopus"),
    "audio/ogg": ("ogg", "libopus"),
    "audio/mp4": ("ipod", "aac"),
    "audio/mpeg": ("mp3", "mp3"),
    "audio/flac": ("flac", "flac"),
}


def build_clip(media_type, extra=0):
    return encode_tone(*CONTAINERS[media_type]) + bytes(extra)


def capture_failure(call, *arguments, **options):
    with pytest.raises(ProviderError) as caught:
        call(*arguments, **options)
    return caught.value


def list_all_voices(provider, **options):
    page = provider.voices(**options)
    voices = list(page.voices)
    while page.next_cursor:
        page = provider.voices(cursor=page.next_cursor, **options)
        voices += page.voices
    return voices


def synthesize_utterances(count, rate=16000, pause_seconds=1.5):
    """Returns `count` vowel sequences of 1.2 s, which a voice activity detector takes for speech, between pauses."""
    times = np.arange(int(rate * 1.2)) / rate
    pitch = 130 + 25 * np.sin(2 * np.pi * 1.1 * times)
    phase = 2 * np.pi * np.cumsum(pitch) / rate
    formants = [500 + 200 * np.sin(2 * np.pi * 3 * times), 1500 + 500 * np.sin(2 * np.pi * 2.3 * times), 2600]
    samples = sum(
        np.sin(harmonic * phase) / harmonic**0.5 / (1 + ((harmonic * pitch - formant) / 90) ** 2)
        for harmonic in range(1, 26)
        for formant in formants
    )
    samples *= 0.6 + 0.4 * np.sin(2 * np.pi * 4 * times)
    utterance = (samples / np.abs(samples).max() * 12000).astype("<i2").tobytes()
    return bytes(2 * int(rate * pause_seconds)).join([utterance] * count)


def split_frames(pcm, size=1281):
    return [pcm[start : start + size] for start in range(0, len(pcm), size)]


def transcribe_live(provider, frames, sample_rate=16000, **options):
    """Returns the events and the transcript of `transcribe_stream`."""
    with provider.transcribe_stream(frames, sample_rate=sample_rate, **options) as stream:
        events = list(stream)
    return events, stream.transcript


def speak_live(provider, tokens, **options):
    """Returns the `Speech` of `speak_stream`."""
    with provider.speak_stream(iter(tokens), **options) as stream:
        list(stream)
    return stream.speech


def for_plugin(name):
    return pytest.mark.parametrize("name", [name])


def assert_requests_equal(mock_server):
    sdk_request, plugin_request = mock_server.requests
    assert plugin_request == sdk_request


def get_unknown_fields(value):
    """Returns the fields in `value` that the SDK's models do not declare."""
    if isinstance(value, list):
        return [field for item in value for field in get_unknown_fields(item)]
    if not hasattr(value, "model_extra"):
        return []
    return [*(value.model_extra or ()), *get_unknown_fields(list(vars(value).values()))]
