"""Fuzzes the decoder of frames from fork servers and workers. pytest does not collect it.

pip install atheris
python -m tests.fuzz.frame_decoder -max_total_time=90
"""

import json
import sys
import warnings
from unittest.mock import patch

import atheris

with atheris.instrument_imports(include=["isobooth"]):
    from isobooth.errors import PluginError, Reason
    from isobooth.sandbox import json_parser
    from isobooth.sandbox.frames import MAX_MESSAGE_DEPTH, FrameDecoder
    from isobooth.sandbox.guest.wire import HEADER, OUT_OF_MEMORY_HEADER

MAX_ATTACHMENT_BYTES = 64
# The JSON parser is in C and gives no coverage feedback, so some inputs are built from JSON tokens.
JSON_TOKENS = [b"[", b"]", b"{", b"}", b'"', b"\\", b",", b":", b'"a":', b"1", b"NaN", b'"\\\\"', b'"\\"["', b"\\ud800"]


def decode_frames(stream, chunk_size):
    """Returns the frames of `stream`, fed in chunks of `chunk_size`, and the error reason or None."""
    decoder, frames = FrameDecoder(MAX_ATTACHMENT_BYTES), []
    try:
        for start in range(0, len(stream), chunk_size):
            decoder.feed(stream[start : start + chunk_size])
            while (frame := decoder.decode_frame()) or decoder.is_parsing:
                frames += [frame] if frame else []
    except PluginError as error:
        assert error.reason in (Reason.LIMIT, Reason.CRASHED) or OUT_OF_MEMORY_HEADER in stream
        return frames, error.reason
    return frames, None


def get_depth(value):
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(get_depth, value.values() if isinstance(value, dict) else value), default=0)


def pack_frame(message, attachment=b""):
    return HEADER.pack(len(message), len(attachment)) + message + attachment


def check_input(case):
    if len(case) < 3:
        return
    input_mode, chunk_size, levels, payload = case[0] % 4, case[1] + 1, case[2] % 40, case[3:]
    if input_mode == 0:
        stream = payload
    elif input_mode == 1:
        stream = b"".join(pack_frame(*part.split(b"\xfe")[:2]) for part in payload.split(b"\xff"))
    elif input_mode == 2:
        tokens = b"".join(JSON_TOKENS[byte % len(JSON_TOKENS)] for byte in payload)
        stream = pack_frame(b'{"a":' + b"[" * levels + tokens + b"]" * levels + b"}")
    else:
        value = payload.decode("latin-1")
        for _ in range(levels):
            value = [value]
        message = {"a": value}
        stream = pack_frame(json.dumps(message).encode(), b"attachment")
        expected = ([(message, b"attachment")], None) if levels < MAX_MESSAGE_DEPTH else ([], Reason.LIMIT)
        assert decode_frames(stream, chunk_size) == expected
    frames, reason = decode_frames(stream, chunk_size)
    assert (frames, reason) == decode_frames(stream, len(stream) + 1)
    # The parser for large messages must accept the same frames. Which of two errors it finds first may differ.
    with patch.object(json_parser, "STEP_LENGTH", chunk_size):
        stepped_frames, stepped_reason = decode_frames(stream, chunk_size)
    assert (stepped_frames, bool(stepped_reason)) == (frames, bool(reason))
    for message, attachment in frames:
        assert isinstance(message, dict)
        assert get_depth(message) <= MAX_MESSAGE_DEPTH
        assert len(attachment) <= MAX_ATTACHMENT_BYTES


if __name__ == "__main__":
    warnings.simplefilter("error")
    atheris.Setup(sys.argv, check_input)
    atheris.Fuzz()
