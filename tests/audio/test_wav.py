import io
import wave

import pytest
from hypothesis import given
from hypothesis import strategies as st

from isobooth.audio.formats import InvalidAudioError, SampleFormat
from isobooth.audio.wav import build_wav_header, encode_wav
from isobooth.audio.wav_reader import WavReader
from tests.audio.samples import SEEDED_SETTINGS, build_chunk, build_fmt_chunk, build_riff

PCM = bytes(range(200))
DATA_CHUNK = build_chunk(b"data", PCM)
LAYOUTS = {
    "plain": build_riff(build_fmt_chunk(), DATA_CHUNK),
    "LIST before data": build_riff(build_fmt_chunk(), build_chunk(b"LIST", b"INFOdata\x04\0\0\0"), DATA_CHUNK),
    "JUNK before fmt": build_riff(build_chunk(b"JUNK", bytes(28)), build_fmt_chunk(), DATA_CHUNK),
    "data before fmt": build_riff(DATA_CHUNK, build_fmt_chunk()),
    "odd chunk, padded": build_riff(build_fmt_chunk(), build_chunk(b"note", b"abc"), DATA_CHUNK),
    "odd chunk, not padded": build_riff(build_fmt_chunk(), build_chunk(b"note", b"abc", pad=False), DATA_CHUNK),
    "empty chunk": build_riff(build_fmt_chunk(), build_chunk(b"fact", b""), DATA_CHUNK),
    "chunks after data": build_riff(
        build_fmt_chunk(), DATA_CHUNK, build_chunk(b"LIST", b"INFO" * 9), build_chunk(b"id3 ", b"ID3")
    ),
    "padding after data": build_riff(build_fmt_chunk(), DATA_CHUNK) + bytes(40_000),
    "extensible": build_riff(build_fmt_chunk(extensible=True), DATA_CHUNK),
    "sizes of 0": build_riff(build_fmt_chunk(), build_chunk(b"data", PCM, size=0), size=0),
    "sizes of 0xFFFFFFFF": build_riff(build_fmt_chunk(), build_chunk(b"data", PCM, size=0xFFFFFFFF), size=0xFFFFFFFF),
    "size of 0x7FFFF000": build_riff(build_fmt_chunk(), build_chunk(b"data", PCM, size=0x7FFFF000)),
    "RF64": b"RF64"
    + build_riff(build_chunk(b"ds64", bytes(28)), build_fmt_chunk(), build_chunk(b"data", PCM, size=0xFFFFFFFF))[4:],
    "concatenated WAVs": build_riff(build_fmt_chunk(), build_chunk(b"data", PCM[:50]))
    + build_riff(build_fmt_chunk(), build_chunk(b"data", PCM[50:])),
}


def read_wav(data, chunk_size=1 << 30):
    reader = WavReader()
    chunks = [
        buffer for start in range(0, len(data), chunk_size) for buffer in reader.feed(data[start : start + chunk_size])
    ]
    return reader.finish(), b"".join(chunks)


def test_wave_module_reads_to_wav_output():
    with wave.open(io.BytesIO(encode_wav(PCM))) as file:
        assert (file.getframerate(), file.getnchannels(), file.getsampwidth()) == (24000, 1, 2)
        assert file.readframes(1000) == PCM


def test_unknown_length_header_includes_all_following_bytes():
    assert read_wav(build_wav_header(None, 16000) + PCM) == (SampleFormat(16000), PCM)


@pytest.mark.parametrize("chunk_size", [1, 7, 1 << 30])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_reader_returns_only_sample_bytes(layout, chunk_size):
    assert read_wav(LAYOUTS[layout], chunk_size) == (SampleFormat(24000), PCM)


def test_reader_skips_pad_byte_after_odd_data_chunk():
    assert (
        read_wav(build_riff(build_fmt_chunk(bits=8), build_chunk(b"data", b"abc"), build_chunk(b"LIST", b"INFO")))[1]
        == b"abc"
    )


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"RIFF\0\0\0\0AVI ", "WAV header"),
        (build_riff(), "no fmt chunk"),
        (build_riff(DATA_CHUNK), "no fmt chunk"),
        (build_riff(build_fmt_chunk()), "no data chunk"),
        (build_riff(build_fmt_chunk(rate=1), DATA_CHUNK), "1 Hz"),
        (build_riff(build_fmt_chunk(rate=7999), DATA_CHUNK), "7999 Hz"),
        (build_riff(build_fmt_chunk(rate=192001), DATA_CHUNK), "192001 Hz"),
        (build_riff(build_fmt_chunk(channels=0), DATA_CHUNK), "0 channels"),
        (build_riff(build_fmt_chunk(channels=65), DATA_CHUNK), "65 channels"),
        (build_riff(build_fmt_chunk(bits=0), DATA_CHUNK), "0-bit"),
        (build_riff(build_fmt_chunk(bits=16, tag=3), DATA_CHUNK), "16-bit float"),
        (build_riff(build_fmt_chunk(tag=0x11), DATA_CHUNK), "format 0x0011"),
        (build_riff(build_chunk(b"fmt ", b"", size=0xFFFFFFF0), DATA_CHUNK), "fmt chunk size is"),
        (build_riff(build_chunk(b"fmt ", bytes(14)), DATA_CHUNK), "fmt chunk size is"),
        (build_riff(build_chunk(b"JUNK", b"") * 5000, build_fmt_chunk(), DATA_CHUNK), "more than 4096 chunks"),
        (build_riff(build_fmt_chunk(), DATA_CHUNK) + build_riff(build_fmt_chunk(16000), DATA_CHUNK), "changes format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_reader_rejects_malformed_wav_with_reason(data, reason):
    with pytest.raises(InvalidAudioError, match=reason):
        read_wav(data)


@SEEDED_SETTINGS
@given(
    st.sampled_from([data for data in LAYOUTS.values() if len(data) < 1000]),
    st.dictionaries(st.integers(0, 70), st.integers(0, 255), max_size=4),
    st.integers(1, 50),
)
def test_corrupt_wav_result_is_independent_of_chunk_size(data, mutations, chunk_size):
    def read_or_get_error(chunk_size):
        try:
            return read_wav(bytes(mutations.get(index, byte) for index, byte in enumerate(data)), chunk_size)
        except InvalidAudioError as error:
            return str(error)

    assert read_or_get_error(chunk_size) == read_or_get_error(1 << 30)
