"""The media worker's entry point. It serves one job, and gets its input only by asking the host.

The host answers each message with one frame, so neither side buffers more than that. See worker.py for the schemas.
"""

import gc
import io
import json
import os
from functools import lru_cache
from typing import Any

import av

from isobooth.audio.media_types import ADTS_SYNC, ID3_HEADER_BYTES, get_id3_tag_length
from isobooth.media.guest.container import AudioTrack, MediaError
from isobooth.sandbox.guest import main as sandbox_main
from isobooth.sandbox.guest.wire import Wire

_BLOCK_BYTES = 256 * 1024
_CACHED_BLOCK_COUNT = 8
_PCM_CHUNK_BYTES = 256 * 1024
# A demuxer searches through junk to the end of the file, which may be gigabytes away.
_MAX_BLOCKS_WITHOUT_AUDIO = 256
_MAX_TRAILER_BYTES = 4096
_STREAM_DEMUXERS = {
    "audio/mpeg": "mp3",
    "audio/aac": "aac",
    "audio/ogg": "ogg",
    "audio/flac": "flac",
    "audio/webm": "matroska",
}


class MediaEngine:
    """Replaces the JavaScript engine in the sandbox's guest."""

    def __init__(self, wire: Wire, prelude: str, memory_bytes: int) -> None:
        self._wire = wire
        self._pcm = bytearray()
        self._blocks_without_audio = 0

    def load_plugin(self) -> None:
        self._wire.read_frame()
        self._wire.write_frame(b'{"op": "loaded"}')

    def serve_call(self) -> None:
        # Frozen objects are never scanned, so the pages shared with the fork server stay shared.
        gc.freeze()
        gc.enable()
        job = json.loads(self._wire.read_frame()[0])
        try:
            self._run_job(job)
        except MemoryError:
            raise
        except MediaError as error:
            self._finish_job({"op": "failed", "code": error.args[0]})
        except av.FFmpegError, ValueError:
            self._finish_job({"op": "failed", "code": "damaged"})

    def _run_job(self, job: dict[str, Any]) -> None:
        if job["op"] == "measure":
            self._finish_job(self._measure_file(job["size"], job["maxSeconds"]))
        elif job["op"] == "decode":
            self._decode_track(self._open_file(job["size"]), job["sampleRate"])
        else:
            self._decode_stream(job["mediaType"], job["sampleRate"])
        self._finish_job({"op": "decoded"})

    def _measure_file(self, size: int, max_seconds: float) -> dict[str, Any]:
        with self._open_file(size) as track:
            if (seconds := track.sum_packet_seconds(max_seconds)) is not None:
                return _describe_track(track, seconds)
        track = self._open_file(size)
        return _describe_track(track, track.sum_frame_seconds(max_seconds))

    def _open_file(self, size: int) -> AudioTrack:
        self._reset_junk_count()
        return AudioTrack(_RemoteFile(self, size), on_packet=self._reset_junk_count)

    def _decode_stream(self, media_type: str, sample_rate: int) -> None:
        stream = _RemoteStream(self)
        if media_type == "audio/mp4":
            # The index may follow the samples.
            self._decode_track(AudioTrack(io.BytesIO(stream.readall())), sample_rate)
        else:
            self._decode_track(AudioTrack(stream, _skip_id3_tag(stream) or _STREAM_DEMUXERS[media_type]), sample_rate)
        if len(stream.readall()) > _MAX_TRAILER_BYTES:
            raise MediaError("damaged")

    def _decode_track(self, track: AudioTrack, sample_rate: int) -> None:
        for pcm in track.iter_pcm(sample_rate):
            self._pcm += pcm
            self._send_pcm(min_bytes=_PCM_CHUNK_BYTES)
        self._send_pcm()

    def read_block(self, index: int) -> bytes:
        self._blocks_without_audio += 1
        if self._blocks_without_audio > _MAX_BLOCKS_WITHOUT_AUDIO:
            self._finish_job({"op": "failed", "code": "damaged"})
        return self._send_request({"op": "read", "offset": index * _BLOCK_BYTES, "length": _BLOCK_BYTES})

    def read_stream_chunk(self) -> bytes:
        """Returns the next chunk, or b"" at the end. The wait may be long, so decoded audio is sent first."""
        self._send_pcm()
        return self._send_request({"op": "next"})

    def _reset_junk_count(self) -> None:
        self._blocks_without_audio = 0

    def _send_pcm(self, min_bytes: int = 1) -> None:
        while len(self._pcm) >= min_bytes:
            self._send_request({"op": "audio"}, bytes(self._pcm[:_PCM_CHUNK_BYTES]))
            del self._pcm[:_PCM_CHUNK_BYTES]

    def _send_request(self, message: dict[str, Any], attachment: bytes = b"") -> bytes:
        self._wire.write_frame(json.dumps(message).encode(), attachment)
        return self._wire.read_frame()[1]

    def _finish_job(self, message: dict[str, Any]) -> None:
        """Sends the final `message`, and never returns."""
        self._send_request(message)
        os._exit(0)


def _describe_track(track: AudioTrack, seconds: float) -> dict[str, Any]:
    return {"op": "measured", "seconds": seconds, "mediaType": track.media_type, "sampleRate": track.sample_rate}


class _RemoteFile(io.RawIOBase):
    """The host's file of `size` bytes."""

    def __init__(self, engine: MediaEngine, size: int) -> None:
        self._read_block = lru_cache(_CACHED_BLOCK_COUNT)(engine.read_block)
        self._start = 0
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def read(self, size: int = -1, /) -> bytes:
        if self._position >= self._size:
            return b""
        index, start = divmod(self._start + self._position, _BLOCK_BYTES)
        data = self._read_block(index)[start : start + size]
        self._position += len(data)
        return data

    def trim_to_marker(self, marker: bytes, position: int) -> bool:
        """Makes the file start at the first `marker` after `position`. Returns False if there is none."""
        self._position, window = position + 1, b""
        while chunk := self.read(_BLOCK_BYTES):
            window = window[-len(marker) :] + chunk
            if (index := window.find(marker)) >= 0:
                offset = self._position - len(window) + index
                self._start, self._size, self._position = self._start + offset, self._size - offset, 0
                return True
        return False


class _RemoteStream(io.RawIOBase):
    """The chunks that the host has received so far. A read returns as soon as it has any bytes."""

    def __init__(self, engine: MediaEngine) -> None:
        self._engine = engine
        self._chunk = io.BytesIO()
        self._has_ended = False

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1, /) -> bytes:
        if not (data := self._chunk.read(size)) and not self._has_ended:
            self._chunk = io.BytesIO(self._engine.read_stream_chunk())
            data = self._chunk.read(size)
            self._has_ended = not data
        return data

    def peek_bytes(self, size: int) -> bytes:
        """Returns the next `size` bytes, or fewer at the end, without consuming them."""
        data = b""
        while len(data) < size and (chunk := self.read(size - len(data))):
            data += chunk
        self._chunk = io.BytesIO(data + self._chunk.read())
        return data


def _skip_id3_tag(stream: _RemoteStream) -> str | None:
    """Returns the demuxer for the data after the tag if that is not MP3. The host can't see past a long tag."""
    if not (remaining_bytes := get_id3_tag_length(stream.peek_bytes(ID3_HEADER_BYTES))):
        return None
    while remaining_bytes and (chunk := stream.read(remaining_bytes)):
        remaining_bytes -= len(chunk)
    signature = stream.peek_bytes(4)
    return "flac" if signature == b"fLaC" else "aac" if ADTS_SYNC.match(signature) else None


def main() -> None:
    """Runs the media engine under the sandbox's confinement."""
    sandbox_main.main(MediaEngine)
