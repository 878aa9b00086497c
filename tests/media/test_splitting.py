import subprocess
import sys
from itertools import accumulate

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from isobooth.audio.splitting import SilenceSplitter
from isobooth.audio.wav import build_wav_header, encode_wav
from isobooth.errors import InvalidRequest
from isobooth.media.recordings import MAX_SPLIT_PART_BYTES, ClipLimits
from tests.audio.samples import build_wav, encode_pcm16, encode_with_ffmpeg
from tests.media.samples import DEFAULT_LIMITS, encode_tone, generate_phrases, read_parts

PHRASES = encode_pcm16(generate_phrases(60, 16000))


@pytest.mark.parametrize("limits", [ClipLimits(32 << 20, 10, None), ClipLimits(320_044, None, None)])
@pytest.mark.parametrize(("container", "codec"), [("wav", "pcm_s16le"), ("flac", "flac"), ("aiff", "pcm_s16be")])
async def test_parts_end_in_pauses_and_hold_every_sample(media, reservation, container, codec, limits):
    _, parts = await read_parts(media, reservation, encode_with_ffmpeg(container, codec, PHRASES, 16000), limits)
    assert b"".join(part.data[44:] for part in parts) == PHRASES
    assert all(part.data == encode_wav(part.data[44:], 16000) and part.seconds <= 10 for part in parts)
    starts = [part.start_seconds for part in parts[1:]]
    assert starts == pytest.approx(list(accumulate(part.seconds for part in parts[:-1])))
    assert all(2.45 < start % 3 < 2.95 for start in starts)


@given(
    max_part_bytes=st.integers(16000, 50000),
    chunk_sizes=st.lists(st.integers(1, 40000), min_size=1, max_size=12),
    amplitude=st.sampled_from([0, 3, 30000]),
)
def test_splitter_respects_its_bounds_for_any_chunks(max_part_bytes, chunk_sizes, amplitude):
    splitter, generator, chunks, parts = SilenceSplitter(8000, max_part_bytes), np.random.default_rng(1), [], []
    for size in chunk_sizes:
        chunks.append(generator.integers(-amplitude, amplitude + 1, size, "<i2").tobytes())
        splitter.append_pcm(chunks[-1])
        while splitter.is_full:
            parts.append(splitter.cut_part(splitter.find_part_length())[44:])
    parts.append(splitter.cut_part(splitter.buffered_bytes)[44:])
    assert b"".join(parts) == b"".join(chunks)
    assert len(parts) <= splitter.count_max_parts(2 * sum(chunk_sizes))
    assert max(map(len, parts)) <= max_part_bytes
    assert len(parts) == 1 or min(map(len, parts)) >= 0.2 * 16000


async def test_oversized_wav_that_fits_after_conversion_is_one_part(media, reservation):
    recording, [part] = await read_parts(media, reservation, build_wav(3, 48000), ClipLimits(96_044, None, None))
    assert (recording.max_part_count, len(part.data)) == (1, 96_044)


async def test_wav_that_outgrows_limit_in_conversion_is_split(media, reservation):
    _, parts = await read_parts(media, reservation, build_wav(3, 8000), ClipLimits(200_000, None, 48000))
    assert len(parts) == 2
    assert sum(part.seconds for part in parts) == pytest.approx(3)


async def test_parts_can_be_read_again_with_lower_limits(media, reservation):
    async with media.open_recording(encode_tone("mp3", "mp3", 10), None, DEFAULT_LIMITS, reservation) as recording:
        assert [part.media_type async for part in recording.iter_parts()] == ["audio/mpeg"]
        recording.restrict_parts(1 << 20, 4)
        seconds = [part.seconds async for part in recording.iter_parts()]
    assert (sum(seconds), max(seconds) <= 4) == (pytest.approx(10), True)
    assert 3 <= len(seconds) <= recording.max_part_count


@pytest.mark.parametrize("limits", [ClipLimits(32_043, None, None), ClipLimits(1 << 20, 0.9, None)])
async def test_limits_too_small_for_any_part_are_rejected_on_opening(media, reservation, limits):
    with pytest.raises(InvalidRequest, match="parts at 16000 Hz would be shorter than 1 s"):
        async with media.open_recording(build_wav(3), None, limits, reservation):
            pass


@pytest.mark.parametrize("build", [build_wav, lambda seconds: encode_tone("flac", "flac", seconds, 16000)])
async def test_recording_over_max_length_is_rejected_on_opening(media, reservation, monkeypatch, build):
    for module in ("service", "tracks"):
        monkeypatch.setattr(f"isobooth.media.{module}.MAX_RECORDING_SECONDS", 5)
    assert (await read_parts(media, reservation, build(5)))[0].seconds == 5
    with pytest.raises(InvalidRequest, match="longer than the limit of 5 s"):
        await read_parts(media, reservation, build(20))


async def test_abandoned_iterator_releases_its_worker(media, reservation, budget):
    limits = ClipLimits(1 << 20, 2, None)
    async with media.open_recording(encode_tone("mp3", "mp3", 25), None, limits, reservation) as recording:
        parts = recording.iter_parts()
        await anext(parts)
        assert budget.get_usage("processes") == 1
    assert budget.get_usage("processes") == 0


async def test_wav_whose_size_field_overflowed_has_full_length(media, reservation, tmp_path):
    path, data_bytes = tmp_path / "long.wav", (1 << 32) + 96000
    with path.open("wb") as file:
        file.write(build_wav_header(96000, 48000))
        file.truncate(44 + data_bytes)
    async with media.open_recording(path, None, DEFAULT_LIMITS, reservation) as recording:
        assert recording.seconds == data_bytes / 96000


# A process of its own, so that the peak memory and the imported modules are those of this work alone.
MEASURE_LONG_RECORDING = """
import asyncio, collections, sys, numpy, soxr
from isobooth.media.recordings import ClipLimits
from isobooth.media.service import MediaService
from isobooth.runtime.executor import FairExecutor
from isobooth.runtime.resources import Reservation, ResourceBudget

def read_status_bytes(name):
    return 1024 * int(open("/proc/self/status").read().partition(name + ":")[2].split()[0])

async def main():
    media = MediaService(FairExecutor().run_job, lambda group: None)
    reservation = Reservation(ResourceBudget(1 << 30), "account", "plugin")
    in_flight, seconds, max_size, rest_bytes = collections.deque(maxlen=4), 0, 0, read_status_bytes("VmRSS")
    async with media.open_recording(sys.argv[1], None, ClipLimits(25 << 20, None, None), reservation) as recording:
        async for part in recording.iter_parts():
            in_flight.append(part)
            seconds, max_size = seconds + part.seconds, max(max_size, len(part.data))
    await media.aclose()
    print(round(seconds), max_size, read_status_bytes("VmHWM") - rest_bytes, int("av" in sys.modules))

asyncio.run(main())
"""


@pytest.mark.parametrize("file_type", ["wav", "au"])
def test_three_hour_file_is_split_with_flat_memory_and_no_ffmpeg_in_host(tmp_path, file_type):
    path = tmp_path / "meeting"
    # Sun audio: 24 bytes of header, unknown length, 16-bit PCM, 16 kHz, mono.
    au_header = b".snd" + b"".join(value.to_bytes(4) for value in (24, 0xFFFFFFFF, 3, 16000, 1))
    with path.open("wb") as file:
        header_bytes = file.write(build_wav_header(10800 * 32000, 16000) if file_type == "wav" else au_header)
        file.truncate(header_bytes + 10800 * 32000)
    output = subprocess.check_output([sys.executable, "-c", MEASURE_LONG_RECORDING, path])
    seconds, max_part_bytes, peak_bytes, has_imported_av = map(int, output.split())
    assert (seconds, has_imported_av) == (10800, False)
    assert max_part_bytes <= MAX_SPLIT_PART_BYTES + 44
    assert peak_bytes < 65e6
