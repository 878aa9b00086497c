import struct

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from isobooth.audio.wav import build_wav_header
from isobooth.errors import InvalidRequest
from isobooth.media.recordings import Clip
from tests.audio.samples import (
    SEEDED_SETTINGS,
    build_chunk,
    build_fmt_chunk,
    build_riff,
    build_wav,
    encode_pcm16,
    encode_samples,
    generate_tone,
    measure_pitch,
)
from tests.media.samples import (
    DEFAULT_LIMITS,
    build_amr,
    build_gsm_wav,
    encode_tone,
    encode_vbr_mp3,
    encode_video,
    read_parts,
)

PCM = encode_pcm16(generate_tone(1.5, 16000))
# Each has its media type, its length in seconds and a function that builds it.
UNCONVERTED = {
    "wav": ("audio/wav", 2, lambda: encode_tone("wav", "pcm_s24le")),
    "mp3": ("audio/mpeg", 2, lambda: encode_tone("mp3", "mp3")),
    "bare mp3": ("audio/mpeg", 2, lambda: encode_tone("mp3", "mp3", id3v2_version="0", write_xing="0")),
    "m4a": ("audio/mp4", 2, lambda: encode_tone("ipod", "aac")),
    "m4b": ("audio/mp4", 2, lambda: encode_tone("ipod", "aac", brand="M4B ")),
    "mp4 video": ("audio/mp4", 2, lambda: encode_video("mp4", "aac")),
    "ogg": ("audio/ogg", 2, lambda: encode_tone("ogg", "libopus")),
    "webm": ("audio/webm", 2, lambda: encode_tone("webm", "libopus")),
    "flac": ("audio/flac", 2, lambda: encode_tone("flac", "flac")),
    "tagged flac": ("audio/flac", 2, lambda: b"ID3\4\0\0\0\0\1\0" + bytes(128) + encode_tone("flac", "flac")),
    "fragmented mp4": (
        "audio/mp4",
        20,
        lambda: encode_tone("mp4", "aac", 20, 16000, movflags="frag_keyframe", frag_duration="50000"),
    ),
    "joined mp3": ("audio/mpeg", 26.5, lambda: encode_tone("mp3", "mp3", 1.5) + encode_tone("mp3", "mp3", 25)),
    "joined mp3, two rates": (
        "audio/mpeg",
        8,
        lambda: encode_tone("mp3", "mp3") + encode_tone("mp3", "mp3", 6, 16000),
    ),
    "vbr mp3": ("audio/mpeg", 12, lambda: encode_vbr_mp3(12)),
    "live webm": ("audio/webm", 30, lambda: encode_tone("webm", "libopus", 30, 8000, live="1")),
    "chained ogg": ("audio/ogg", 5, lambda: encode_tone("ogg", "libopus") + encode_tone("ogg", "libopus", 3)),
}
CONVERTED = {
    "adts": lambda: encode_tone("adts", "aac"),
    "adts with id3": lambda: encode_tone("adts", "aac", write_id3v2="1"),
    "aiff": lambda: encode_tone("aiff", "pcm_s16be"),
    "adpcm wav": lambda: encode_tone("wav", "adpcm_ima_wav"),
    "4 kHz wav": lambda: build_wav(2, 4000),
    "mp2": lambda: encode_tone("mp2", "mp2"),
    "mkv": lambda: encode_video("matroska", "aac"),
    "mka with opus": lambda: encode_tone("matroska", "libopus"),
    "quicktime": lambda: encode_video("mov", "aac"),
    "alac": lambda: encode_tone("ipod", "alac"),
    "caf": lambda: encode_tone("caf", "pcm_s16le"),
    "wma": lambda: encode_tone("asf", "wmav2", bit_rate=64000),
    "chained ogg, two codecs": lambda: encode_tone("ogg", "libopus", 1) + encode_tone("ogg", "flac", 1),
    "mpeg-ts": lambda: encode_tone("mpegts", "aac"),
    "mp3 after junk": lambda: bytes(100) + encode_tone("mp3", "mp3", id3v2_version="0", write_xing="0"),
}


@pytest.mark.parametrize("name", UNCONVERTED)
async def test_contract_format_is_measured_and_passed_unchanged(media, reservation, name):
    media_type, seconds, build = UNCONVERTED[name]
    data = build()
    recording, parts = await read_parts(media, reservation, data)
    assert recording.seconds == pytest.approx(seconds, abs=0.2)
    assert parts == [Clip(data, media_type, recording.seconds, 0)]
    assert parts[0].data is data
    assert len(await media.decode_clip(parts[0], reservation)) / 48000 == pytest.approx(recording.seconds, abs=0.1)


@pytest.mark.parametrize("name", CONVERTED)
async def test_other_format_is_converted_to_wav(media, reservation, name):
    recording, [part] = await read_parts(
        media, reservation, CONVERTED[name](), DEFAULT_LIMITS._replace(sample_rate=16000)
    )
    assert (part.media_type, part.data[:44]) == ("audio/wav", build_wav_header(len(part.data) - 44, 16000))
    assert (recording.seconds, part.seconds) == pytest.approx((2, 2), abs=0.1)
    assert measure_pitch(part.data[44:], 16000) == pytest.approx(440, abs=1)


@pytest.mark.parametrize("build", [build_amr, build_gsm_wav])
async def test_telephone_codec_is_converted_at_its_own_rate(media, reservation, build):
    recording, [part] = await read_parts(media, reservation, build(4))
    assert (recording.seconds, part.data[:44]) == (4, build_wav_header(64000, 8000))


@pytest.mark.parametrize(("container", "codec"), [("mp3", "mp3"), ("ipod", "aac"), ("ogg", "libopus")])
async def test_encoder_padding_is_not_counted(media, reservation, container, codec):
    recording, _ = await read_parts(media, reservation, encode_tone(container, codec))
    assert recording.seconds == pytest.approx(2, abs=1e-6)


async def test_forged_packet_durations_are_detected_by_decoding(media, reservation):
    data = bytearray(encode_tone("mp4", "aac", 10, use_editlist="0"))
    # The time scale of the media header: each packet now declares a quarter of its duration.
    struct.pack_into(">I", data, data.rindex(b"mdhd") + 16, 4 * 48000)
    recording, _ = await read_parts(media, reservation, data)
    assert recording.seconds == pytest.approx(10, abs=0.1)


@pytest.mark.parametrize("label", ["audio/wav", "video/x-matroska", "text/plain", "audio/*", "audio/webm;codecs=opus"])
async def test_content_overrides_media_type(media, reservation, label):
    _, [part] = await read_parts(media, reservation, encode_tone("ipod", "aac"), media_type=label)
    assert part.media_type == "audio/mp4"


@pytest.mark.parametrize("label", ["audio/wav\r\nX: y", "audio/wav;a=\u2028", "audio/wav;\0"])
async def test_control_character_in_media_type_is_rejected(media, reservation, label):
    with pytest.raises(InvalidRequest, match="line break"):
        await read_parts(media, reservation, build_wav(1), media_type=label)


async def test_clip_under_100_ms_is_empty(media, reservation):
    for data in (b"", build_wav(0), build_wav(0.099), encode_tone("flac", "flac", 0.05)):
        recording, parts = await read_parts(media, reservation, data)
        assert (recording.is_empty, parts) == (True, [])
    assert not (await read_parts(media, reservation, build_wav(0.1)))[0].is_empty


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: b"Dear diary" * 100, "not audio in a supported format"),
        (lambda: "Dear diary".encode("utf-16"), "not audio in a supported format"),
        (lambda: b"\x89PNG\r\n\x1a\n" + bytes(100), "not audio in a supported format"),
        (lambda: b"ffconcat version 1.0\nfile other.wav\n", "container is unknown"),
        (lambda: encode_video("mp4", None), "no audio track"),
        (lambda: encode_tone("ipod", "aac")[:5000], "damaged or truncated"),
        (lambda: build_wav(1)[:30], "no fmt chunk"),
        (lambda: build_riff(build_fmt_chunk(tag=0x1234), build_chunk(b"data", PCM)), "codec is not supported"),
        (lambda: encode_tone("flac", "flac")[:8300] + bytes(range(256)) * 400, "damaged"),
    ],
    ids=["text", "utf-16", "image", "playlist", "no audio", "no index", "no fmt", "unknown codec", "no frames"],
)
async def test_unreadable_file_error_names_file_and_reason(media, reservation, tmp_path, build, reason):
    path = tmp_path / "clip.mp3"
    path.write_bytes(build())
    with pytest.raises(InvalidRequest, match=rf"clip\.mp3' is not audio.*{reason.removeprefix('not audio')}"):
        await read_parts(media, reservation, path)


@pytest.mark.parametrize("name", ["mp3", "ogg", "webm", "flac"])
async def test_truncated_recording_has_length_of_its_remaining_packets(media, reservation, name):
    data = encode_tone(name, {"ogg": "libopus", "webm": "libopus"}.get(name, name), 10)
    recording, _ = await read_parts(media, reservation, data[: len(data) // 2])
    assert recording.seconds == pytest.approx(4.6, abs=0.7)


@pytest.mark.parametrize("size", [0, 0xFFFFFFFF, 1_000_000])
async def test_wav_length_ignores_placeholder_size(media, reservation, size):
    data = build_riff(build_fmt_chunk(16000), build_chunk(b"data", PCM, size=size), size=size)
    assert (await read_parts(media, reservation, data))[1] == [Clip(data, "audio/wav", 1.5, 0)]


@pytest.mark.parametrize(
    "data",
    [
        build_wav_header(64, 16000) + PCM,
        build_wav_header(64, 16000) + PCM[:64] + build_wav_header(47936, 16000) + PCM[64:],
    ],
    ids=["stale size", "concatenated"],
)
async def test_wav_whose_header_omits_samples_is_rewritten(media, reservation, data):
    _, parts = await read_parts(media, reservation, data)
    assert parts == [Clip(build_wav_header(len(PCM), 16000) + PCM, "audio/wav", 1.5, 0)]


@pytest.mark.parametrize("trailer", [build_chunk(b"LIST", b"x" * 9001), b"ID3\3\0" + b"\xff" * 9000, bytes(2048)])
async def test_wav_trailer_is_not_counted_as_samples(media, reservation, trailer):
    assert (await read_parts(media, reservation, build_wav(1) + trailer))[0].seconds == 1


async def test_pcm_wav_needs_no_worker(media, reservation, process_groups):
    samples = encode_samples(generate_tone(1, 44100).repeat(2), 24)
    data = build_riff(build_fmt_chunk(44100, 2, 24, extensible=True), build_chunk(b"data", samples))
    _, [part] = await read_parts(media, reservation, data, DEFAULT_LIMITS._replace(sample_rate=16000))
    assert (part.data[:44], len(part.data), part.seconds) == (build_wav_header(32000, 16000), 32044, 1)
    assert (measure_pitch(part.data[44:], 16000), process_groups) == (440, [])


@pytest.mark.parametrize("sample_rate", [None, 16000])
async def test_short_wav_in_memory_is_returned_without_suspending_or_copying(media, reservation, sample_rate):
    data = build_wav(1, 16000)
    with pytest.raises(StopIteration) as result:
        read_parts(media, reservation, data, DEFAULT_LIMITS._replace(sample_rate=sample_rate)).send(None)
    assert result.value.value[1][0].data is data


@settings(SEEDED_SETTINGS, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(
    name=st.sampled_from(["wav", "mp3", "m4a", "ogg", "webm", "flac"]),
    mutations=st.dictionaries(st.integers(-900, 900), st.integers(0, 255), min_size=1),
)
async def test_corrupt_clip_is_measured_or_rejected(media, reservation, name, mutations):
    data = bytearray(UNCONVERTED[name][2]())
    for index, byte in mutations.items():
        data[index] = byte
    try:
        recording, _ = await read_parts(media, reservation, data)
    except InvalidRequest as error:
        assert "media worker" not in str(error)
    else:
        assert 0 <= recording.seconds < 300
