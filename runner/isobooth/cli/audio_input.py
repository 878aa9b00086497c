"""Reads the audio for `transcribe` from a file or a pipe, without holding it in memory."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from isobooth.audio.decoding import SampleStream
from isobooth.audio.formats import InvalidAudioError, SampleFormat
from isobooth.audio.media_types import needs_more_bytes, sniff_media_type
from isobooth.audio.wav import build_wav_header
from isobooth.audio.wav_reader import WavReader
from isobooth.calls.validation import MAX_STREAM_RATE, MIN_STREAM_RATE
from isobooth.cli.files import read_chunks
from isobooth.errors import InvalidRequest

# Over six hours of 48 kHz stereo WAV. It keeps an endless pipe from filling the disk.
MAX_SPOOL_BYTES = 4 << 30
_MAX_HEADER_BYTES = 16 << 20


class PcmStream(NamedTuple):
    """16-bit mono PCM at `sample_rate`."""

    frames: Iterator[bytes]
    sample_rate: int


@contextmanager
def open_recording(argument: str, raw_sample_rate: int | None) -> Iterator[str]:
    """Yields a path for the recording that `argument` names. A pipe or raw PCM is first copied to a temporary file."""
    with _open_chunks(argument) as (name, media_type, chunks):
        raw_sample_rate = None if media_type else raw_sample_rate
        if argument != "-" and Path(argument).is_file() and raw_sample_rate is None:
            yield argument
            return
        # The file has no name, so it can't outlive the process.
        with tempfile.TemporaryFile() as spool_file:
            if raw_sample_rate is not None:
                header_bytes = spool_file.write(build_wav_header(None, _validate_sample_rate(raw_sample_rate)))
            for chunk in chunks:
                if spool_file.tell() + len(chunk) > MAX_SPOOL_BYTES:
                    raise InvalidRequest(
                        f"{name} is larger than {MAX_SPOOL_BYTES:,} bytes; add --stream for live audio"
                    )
                spool_file.write(chunk)
            if raw_sample_rate is not None:
                data_bytes = spool_file.tell() - header_bytes
                spool_file.seek(0)
                spool_file.write(build_wav_header(data_bytes, raw_sample_rate))
            spool_file.seek(0)
            spool_path = f"/dev/fd/{spool_file.fileno()}"
            try:
                yield spool_path
            except InvalidRequest as error:
                raise InvalidRequest(str(error).replace(repr(spool_path), name)) from None


@contextmanager
def open_pcm_stream(argument: str, raw_sample_rate: int | None) -> Iterator[PcmStream]:
    """Yields the samples of the WAV stream or raw PCM that `argument` names, as they arrive."""
    with _open_chunks(argument) as (name, media_type, chunks):
        if media_type == "audio/wav":
            yield _open_wav_stream(chunks, name)
        elif media_type:
            raise InvalidRequest(f"{name} is {media_type}, and --stream takes WAV or raw PCM; omit --stream")
        elif raw_sample_rate is None:
            raise InvalidRequest(f"{name} has no WAV header; for raw 16-bit mono PCM, add --sample-rate")
        else:
            yield PcmStream(chunks, _validate_sample_rate(raw_sample_rate))


@contextmanager
def _open_chunks(argument: str) -> Iterator[tuple[str, str | None, Iterator[bytes]]]:
    """Yields the input's name for messages, the media type that its first bytes show, and all of its bytes."""
    name = "the recording on stdin" if argument == "-" else argument
    with ExitStack() as stack:
        try:
            file = sys.stdin.buffer if argument == "-" else stack.enter_context(open(argument, "rb", buffering=0))
        except OSError as error:
            raise InvalidRequest(f"can't read {name}: {error.strerror}") from None
        if file.isatty():
            raise InvalidRequest(f"{name} is a terminal; pipe audio to the command, or name a file")
        chunks, prefix = read_chunks(file), b""
        for chunk in chunks:
            if not needs_more_bytes(prefix := prefix + chunk):
                break
        # Empty input usually means that the previous command in the pipeline failed.
        if not prefix:
            raise InvalidRequest(f"{name} is empty")
        yield name, sniff_media_type(prefix), chain([prefix], chunks)


def _validate_sample_rate(sample_rate: int) -> int:
    if not MIN_STREAM_RATE <= sample_rate <= MAX_STREAM_RATE:
        raise InvalidRequest(f"--sample-rate must be from {MIN_STREAM_RATE} to {MAX_STREAM_RATE}, not {sample_rate}")
    return sample_rate


def _open_wav_stream(chunks: Iterator[bytes], name: str) -> PcmStream:
    reader = WavReader()

    def read_samples() -> Iterator[tuple[SampleFormat, bytes]]:
        header_bytes = 0
        try:
            for chunk in chunks:
                samples = b"".join(reader.feed(chunk))
                if reader.format:
                    yield reader.format, samples
                elif (header_bytes := header_bytes + len(chunk)) > _MAX_HEADER_BYTES:
                    raise InvalidAudioError(f"the WAV has no fmt chunk in its first {_MAX_HEADER_BYTES:,} bytes")
            yield reader.finish(), b""
        except InvalidAudioError as error:
            raise InvalidRequest(f"can't stream {name}: {error}") from None

    blocks = read_samples()
    sample_format, _ = first_block = next(blocks)
    sample_rate = min(max(sample_format.rate, MIN_STREAM_RATE), MAX_STREAM_RATE)

    def convert_samples() -> Iterator[bytes]:
        converter = SampleStream(sample_format, sample_rate)
        for _, samples in chain([first_block], blocks):
            yield converter.feed(samples)
        yield converter.flush()

    return PcmStream(convert_samples(), sample_rate)
