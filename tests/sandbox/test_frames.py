import json
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from isobooth import PluginError
from isobooth.sandbox import json_parser
from isobooth.sandbox.frames import MAX_MESSAGE_BYTES, MAX_MESSAGE_DEPTH, MAX_MESSAGES, FrameDecoder
from isobooth.sandbox.guest.wire import HEADER

TEXT = st.text(st.sampled_from('[]{}"\\a\0\ud800é'))
VALUES = st.recursive(
    st.none() | st.integers() | TEXT,
    lambda children: st.lists(children, max_size=4) | st.dictionaries(TEXT, children, max_size=4),
    max_leaves=30,
)


def encode_frame(message, attachment=b""):
    return HEADER.pack(len(message), len(attachment)) + message + attachment


def decode_frames(data, chunk_size=1 << 30):
    decoder, frames = FrameDecoder(max_attachment_bytes=100), []
    for start in range(0, len(data), chunk_size):
        decoder.feed(data[start : start + chunk_size])
        while (frame := decoder.decode_frame()) or decoder.is_parsing:
            frames += [frame] if frame else []
    return frames


@given(st.lists(st.tuples(st.dictionaries(TEXT, VALUES), st.binary(max_size=100)), max_size=4), st.integers(1, 50))
def test_frames_round_trip_with_any_chunk_size(frames, chunk_size):
    assert (
        decode_frames(
            b"".join(encode_frame(json.dumps(message).encode(), attachment) for message, attachment in frames),
            chunk_size,
        )
        == frames
    )


@given(st.binary(max_size=40))
def test_message_decodes_to_object_or_raises_plugin_error(message):
    try:
        [decoded] = decode_frames(encode_frame(message))
    except PluginError as error:
        assert error.reason in ("crashed", "limit")
    else:
        assert isinstance(decoded.message, dict)


@pytest.mark.parametrize("header", [HEADER.pack(MAX_MESSAGE_BYTES + 1, 0), HEADER.pack(2, 101)])
def test_oversized_length_is_rejected_from_header(header):
    with pytest.raises(PluginError) as raised:
        decode_frames(header)
    assert raised.value.reason == "limit"


@pytest.mark.parametrize("padding", [0, json_parser.STEP_LENGTH])
def test_depth_limit_ignores_brackets_in_strings(padding):
    def build_nested_frame(depth):
        return encode_frame(b'{"\\"[[[":' + b"[" * (depth - 1) + b"]" * (depth - 1) + b',"b":[]}' + b" " * padding)

    assert len(decode_frames(build_nested_frame(MAX_MESSAGE_DEPTH))) == 1
    with pytest.raises(PluginError, match="nested"):
        decode_frames(build_nested_frame(MAX_MESSAGE_DEPTH + 1))


def parse_with_step_length(text, step_length):
    with patch.object(json_parser, "STEP_LENGTH", step_length):
        try:
            return decode_frames(encode_frame(text.encode()))[0].message
        except PluginError:
            return None


@given(st.dictionaries(TEXT, VALUES), st.sampled_from([None, 1]), st.integers(1, 60))
def test_parsing_in_steps_matches_json(message, indent, step_length):
    assert parse_with_step_length(json.dumps(message, indent=indent), step_length) == message


@given(st.dictionaries(TEXT, VALUES, min_size=1), st.data(), st.integers(1, 60))
def test_parsing_in_steps_rejects_what_json_rejects(message, data, step_length):
    text = json.dumps(message)
    start = data.draw(st.integers(0, len(text)))
    text = text[:start] + data.draw(st.text(',:[]{}" 1', max_size=2)) + text[start + data.draw(st.integers(0, 2)) :]
    assert parse_with_step_length(text, step_length) == parse_with_step_length(text, len(text))


@pytest.mark.parametrize("element", ["0", "[]", '{"a":"b"}', "[[[[[1.5]]]]]", "9" * 4000])
def test_large_message_gives_json_only_short_runs(element, monkeypatch):
    text = '{"a":[' + ",".join([element] * (100_000 // len(element) // 2)) + "]}"
    lengths, decode = [0], json_parser._JSON.decode
    monkeypatch.setattr(json_parser._JSON, "decode", lambda run: lengths.append(len(run)) or decode(run))
    step_count = len(list(json_parser.parse_in_steps(text.encode(), MAX_MESSAGE_DEPTH)))
    assert max(lengths) <= json_parser.STEP_LENGTH + 1
    assert step_count >= len(text) / json_parser.STEP_LENGTH / 2 + 1


def test_renewal_restarts_message_total():
    decoder = FrameDecoder(max_attachment_bytes=0)
    for _ in range(2):
        decoder.renew_limits()
        decoder.feed(encode_frame(b"{}") * MAX_MESSAGES)
        assert len(list(iter(decoder.decode_frame, None))) == MAX_MESSAGES
    decoder.feed(encode_frame(b"{}"))
    with pytest.raises(PluginError, match="more than 100,000 messages"):
        decoder.decode_frame()
