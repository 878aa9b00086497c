import numpy as np
import pytest

from isobooth.audio.tempo import TempoChanger
from tests.audio.samples import encode_pcm16, generate_tone, measure_pitch


def change_tempo(pcm, speed, chunk_bytes=4801):
    changer = TempoChanger(speed)
    chunks = [changer.feed(pcm[start : start + chunk_bytes]) for start in range(0, len(pcm), chunk_bytes)]
    return b"".join(chunks), changer.flush()


@pytest.mark.parametrize("speed", [0.25, 0.4, 0.5, 0.9, 1, 1.25, 2, 3, 4])
def test_duration_scales_and_pitch_is_kept(speed):
    streamed, tail = change_tempo(encode_pcm16(generate_tone(3)), speed)
    assert len(streamed + tail) == 2 * round(3 * 24000 / speed)
    assert len(tail) < len(streamed) / 10
    assert measure_pitch(streamed + tail) == pytest.approx(440, abs=3)


@pytest.mark.parametrize("speed", [0.25, 0.8, 1.5, 4])
def test_end_of_audio_is_kept(speed):
    pcm = encode_pcm16(np.concatenate([np.zeros(24000), generate_tone(0.3)]))
    samples = np.frombuffer(b"".join(change_tempo(pcm, speed)), "<i2") / 32768
    assert np.square(samples).sum() / 0.125 / 24000 == pytest.approx(0.3 / speed, rel=0.25)


def test_empty_input_gives_empty_output():
    assert change_tempo(b"", 2) == (b"", b"")


@pytest.mark.parametrize("speed", [0.24, 4.01, float("nan")])
def test_speed_out_of_range_is_rejected(speed):
    with pytest.raises(ValueError, match=f"speed must be from 0.25 to 4; got {speed}"):
        TempoChanger(speed)
