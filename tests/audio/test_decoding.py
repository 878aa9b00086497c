import io
import itertools
import subprocess
import sys

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from isobooth.audio.decoding import SpeechDecoder
from isobooth.audio.formats import CompressedAudioError, InvalidAudioError, NotAudioError, SampleFormat
from isobooth.audio.wav import build_wav_header
from tests.audio.samples import (
    SEEDED_SETTINGS,
    build_chunk,
    build_fmt_chunk,
    build_riff,
    build_wav,
    encode_pcm16,
    encode_samples,
    encode_with_ffmpeg,
    generate_tone,
    measure_pitch,
)

PCM = encode_pcm16(generate_tone(1))


def decode_chunks(data, chunk_sizes=(1 << 30,), rate=24000):
    decoder, file, chunk_sizes = SpeechDecoder(SampleFormat(rate)), io.BytesIO(data), itertools.cycle(chunk_sizes)
    return [*(decoder.feed(buffer) for buffer in iter(lambda: file.read(next(chunk_sizes)), b"")), decoder.finish()]


def decode_stream(data, chunk_sizes=(1 << 30,), rate=24000):
    return b"".join(decode_chunks(data, chunk_sizes, rate))


def test_odd_length_chunks_yield_whole_samples():
    chunks = decode_chunks(PCM, (4063, 1697))
    assert all(len(buffer) % 2 == 0 for buffer in chunks)
    assert b"".join(chunks) == PCM


def test_raw_pcm_is_not_copied():
    decoder = SpeechDecoder()
    assert decoder.feed(PCM) is PCM
    assert decoder.feed(PCM) is PCM
    assert not decoder.must_convert(b"")


def test_passthrough_does_not_import_slow_modules():
    program = """
import sys
from isobooth.audio import decoding, wav, wav_reader, words
from isobooth.text import cues, splitting
for data in (bytes(4800), wav.encode_wav(bytes(4800))):
    decoder = decoding.SpeechDecoder()
    assert decoder.feed(data) + decoder.finish() == bytes(4800)
wav_reader.index_wav(lambda offset, length: data[offset : offset + length], len(data))
splitting.split_text(*cues.extract_cues("Hi [happy]"), splitting.TextLimit(10))
print(sorted({"numpy", "soxr", "regex", "av"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_resampled_wav_with_list_chunk_keeps_duration_and_pitch():
    pcm = decode_stream(
        build_riff(
            build_fmt_chunk(22050),
            build_chunk(b"LIST", b"INFO" * 8),
            build_chunk(b"data", encode_pcm16(generate_tone(1, 22050))),
        ),
        (4063, 1697),
    )
    assert (len(pcm), measure_pitch(pcm)) == (48000, 440)
    difference = np.frombuffer(pcm, "<i2") - np.frombuffer(PCM, "<i2")
    assert np.abs(difference[200:-200]).max() < 8, "header bytes in the output, or a chunk discontinuity"


@pytest.mark.parametrize("rate", [8000, 11025, 16000, 44100, 48000, 192000])
def test_raw_pcm_is_resampled_from_declared_rate(rate):
    pcm = decode_stream(encode_pcm16(generate_tone(1, rate)), (1001,), rate)
    assert (len(pcm), measure_pitch(pcm)) == (48000, 440)
    assert SpeechDecoder(SampleFormat(rate)).must_convert(b"")


def test_wav_header_overrides_declared_rate():
    assert decode_stream(build_wav(1), rate=16000) == PCM


@pytest.mark.parametrize("rate", [0, 1, 7999, 192001])
def test_decoder_rejects_out_of_range_rate(rate):
    with pytest.raises(InvalidAudioError, match=f"{rate} Hz"):
        SpeechDecoder(SampleFormat(rate))


@pytest.mark.parametrize("extensible", [False, True])
@pytest.mark.parametrize("channels", [1, 2, 6])
@pytest.mark.parametrize(("bits", "tag"), [(8, 1), (16, 1), (24, 1), (32, 1), (32, 3), (64, 3)])
def test_all_sample_formats_decode_to_same_pcm(bits, tag, channels, extensible):
    samples = encode_samples(generate_tone(1).repeat(channels), bits, tag)
    pcm = decode_stream(
        build_riff(build_fmt_chunk(24000, channels, bits, tag, extensible=extensible), build_chunk(b"data", samples)),
        (4063,),
    )
    assert np.abs(np.frombuffer(pcm, "<i2") - np.frombuffer(PCM, "<i2")).max() <= (256 if bits == 8 else 2)


def test_channels_are_averaged():
    frames = np.array([[1000, 0], [32767, 32767]], "<i2").tobytes()
    assert np.frombuffer(
        decode_stream(build_riff(build_fmt_chunk(channels=2), build_chunk(b"data", frames))), "<i2"
    ).tolist() == [500, 32767]


@pytest.mark.parametrize("tag", [6, 7], ids=["A-law", "mu-law"])
def test_g711_output_matches_ffmpeg(tag):
    data = build_riff(build_fmt_chunk(bits=8, tag=tag), build_chunk(b"data", bytes(range(256))))
    with av.open(io.BytesIO(data)) as container:
        assert decode_stream(data) == b"".join(frame.to_ndarray().tobytes() for frame in container.decode(audio=0))


def test_out_of_range_floats_are_clipped():
    floats = np.array([np.nan, np.inf, -np.inf, 2, -1e30], "<f4").tobytes()
    pcm = decode_stream(build_riff(build_fmt_chunk(bits=32, tag=3), build_chunk(b"data", floats)))
    assert np.frombuffer(pcm, "<i2").tolist() == [0, 32767, -32768, 32767, -32768]


@pytest.mark.parametrize("chunk_sizes", [(1,), (1 << 30,)])
@pytest.mark.parametrize(
    "body",
    [
        b"<!DOCTYPE html><title>Bad gateway</title>" + b"<p>Sorry.</p>" * 500,
        b"\r\n\r\n  <HTML lang=en>",
        b"\xef\xbb\xbf<?xml version='1.0'?><Error/>",
        b"<h1>502</h1>",
        b'{"error": {"message": "quota"}}',
        '{\n  "detail" : "残高不足"}'.encode(),
        b'[{"error": 1}]',
        b"{}",
    ],
    ids=lambda body: body[:12],
)
def test_decoder_rejects_document_without_output(body, chunk_sizes):
    decoder = SpeechDecoder()
    with pytest.raises(NotAudioError):
        for start in range(0, len(body), chunk_sizes[0]):
            assert decoder.feed(body[start : start + chunk_sizes[0]]) == b""
        decoder.finish()


@pytest.mark.parametrize("chunk_sizes", [(1,), (1 << 30,)])
@pytest.mark.parametrize(
    "start",
    [b"<\0", b"{\0", b'{"', b"<a", b"<p>\0", b"{}", b"<" * 600, b"\xff" * 600, b"\xff\xfb\x90\0", b"ID3\0", b"RIFF"],
    ids=lambda start: start[:4],
)
def test_pcm_with_partial_signature_is_passed_through(start, chunk_sizes):
    assert decode_stream(start + PCM[:4000], chunk_sizes) == start + PCM[:4000]


@pytest.mark.parametrize("buffer", [bytes(4), b"\xff\xff", b"<\0", b"{\x01", b"\x12\x34"])
def test_unambiguous_first_sample_is_not_buffered(buffer):
    assert SpeechDecoder().feed(buffer) == buffer


@pytest.mark.parametrize("chunk_sizes", [(1,), (1 << 30,)])
@pytest.mark.parametrize(
    ("container", "codec", "options", "name"),
    [
        ("mp3", "mp3", {}, "audio/mpeg"),
        ("mp3", "mp3", {"id3v2_version": "0", "write_xing": "0"}, "audio/mpeg"),
        ("adts", "aac", {}, "audio/aac"),
        ("ogg", "libopus", {}, "audio/ogg"),
        ("flac", "flac", {}, "audio/flac"),
        ("webm", "libopus", {}, "audio/webm"),
        ("ipod", "aac", {}, "audio/mp4"),
    ],
)
def test_decoder_reports_compressed_audio_with_its_prefix(container, codec, options, name, chunk_sizes):
    data = encode_with_ffmpeg(container, codec, rate=24000, **options)
    with pytest.raises(CompressedAudioError) as raised:
        decode_stream(data, chunk_sizes)
    assert (raised.value.media_type, data.startswith(raised.value.prefix)) == (name, True)


@pytest.mark.parametrize(
    ("data", "reason"),
    [(PCM + b"\1", "middle of a sample"), (build_wav(1)[:-100], "ends before"), (build_wav(1)[:30], "no fmt chunk")],
    ids=["half a sample", "half the data", "half a header"],
)
def test_decoder_rejects_truncated_stream(data, reason):
    with pytest.raises(InvalidAudioError, match=reason):
        decode_stream(data)


@pytest.mark.parametrize("data", [b"", build_wav(0), build_wav(0, 22050)])
def test_empty_input_yields_empty_output(data):
    assert decode_stream(data) == b""


@SEEDED_SETTINGS
@given(st.lists(st.integers(1, 3000), min_size=1, max_size=5), st.sampled_from([8000, 22050, 24000, 48000]))
def test_output_is_independent_of_chunk_sizes(chunk_sizes, rate):
    assert decode_stream(build_wav(0.1, rate), chunk_sizes) == decode_stream(build_wav(0.1, rate))


@pytest.mark.parametrize(("rate", "expected"), [(24000, False), (22050, True)])
def test_must_convert_uses_wav_header_format(rate, expected):
    assert SpeechDecoder().must_convert(build_wav_header(None, rate) + bytes(100)) == expected
