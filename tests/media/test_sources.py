import asyncio
import os

import pytest

from isobooth.errors import InvalidRequest
from isobooth.media import sources
from tests.audio.samples import build_wav
from tests.media.samples import DEFAULT_LIMITS, encode_tone, read_parts


async def test_paths_and_buffers_give_same_part(media, reservation, tmp_path):
    data, path = encode_tone("ipod", "aac"), tmp_path / "réunion 1.dat"
    path.write_bytes(data)
    for source in (path, str(path), bytearray(data), memoryview(data), memoryview(b"x" + data)[1:]):
        assert (await read_parts(media, reservation, source))[1][0].data == data


@pytest.mark.parametrize(
    ("source", "reason"),
    [("missing.wav", "No such file"), (".", "directory"), ("/dev/zero", "device"), ("a\0b", "null"), (3, "not int")],
)
async def test_unreadable_source_error_names_reason(media, reservation, source, reason):
    with pytest.raises(InvalidRequest, match=reason):
        await read_parts(media, reservation, source)


async def test_pipe_is_read_up_to_its_limit(media, reservation, monkeypatch):
    data = build_wav(0.2)

    async def read_pipe(max_bytes):
        monkeypatch.setattr(sources, "MAX_PIPE_BYTES", max_bytes)
        reader, writer = os.pipe()
        with open(reader, "rb"), open(writer, "wb") as pipe:
            pipe.write(data)
            pipe.flush()
            asyncio.get_running_loop().call_later(0.05, pipe.close)
            return await read_parts(media, reservation, f"/dev/fd/{reader}")

    assert (await read_pipe(len(data)))[0].seconds == 0.2
    with pytest.raises(InvalidRequest, match=r"exceeds the limit of .* save it to a file"):
        await read_pipe(len(data) - 1)


async def test_fifo_without_writer_times_out(media, reservation, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "PIPE_TIMEOUT_SECONDS", 0.05)
    os.mkfifo(tmp_path / "fifo")
    with pytest.raises(InvalidRequest, match=r"delivered nothing for 0\.05 s"):
        await read_parts(media, reservation, tmp_path / "fifo")


async def test_oversized_file_is_rejected_without_worker(media, reservation, tmp_path, process_groups):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(sources.MAX_FILE_BYTES + 1)
    with pytest.raises(InvalidRequest, match="exceeds the limit of 17,179,869,184"):
        await read_parts(media, reservation, tmp_path / "huge")
    assert not process_groups


async def test_gigabytes_of_junk_are_rejected_after_bounded_reads(media, reservation, tmp_path, monkeypatch):
    offsets, read_blocking = [], sources.Source.read_blocking

    def record_read(source, offset, length):
        offsets.append(offset)
        return read_blocking(source, offset, length)

    monkeypatch.setattr(sources.Source, "read_blocking", record_read)
    with (tmp_path / "junk.ogg").open("wb") as file:
        file.write(encode_tone("ogg", "libopus"))
        file.truncate(4 << 30)
    with pytest.raises(InvalidRequest, match="audio data is damaged"):
        await read_parts(media, reservation, tmp_path / "junk.ogg")
    assert len(offsets) < 600


async def test_file_truncated_after_measuring_is_reported(media, reservation, tmp_path):
    path = tmp_path / "clip.wav"
    path.write_bytes(build_wav(1))
    async with media.open_recording(path, None, DEFAULT_LIMITS, reservation) as recording:
        os.truncate(path, 100)
        with pytest.raises(InvalidRequest, match="became shorter"):
            await anext(recording.iter_parts())
