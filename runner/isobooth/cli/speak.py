"""Turn text into a WAV file: 24 kHz, 16-bit, mono. The file is written only if the call succeeds.

examples:
  isobooth speak openai "Hello! [happy]" --voice marin -o hello.wav --set apiKey=env:OPENAI_API_KEY
  tail -f replies.txt | isobooth speak openai - --stream --set apiKey=file:key.txt | aplay
"""

import argparse
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from isobooth.audio.wav import build_wav_header
from isobooth.cli.call_setup import add_call_options, format_no_voices_message, open_provider, report_receipt
from isobooth.cli.files import decode_text, open_atomic_writer, read_chunks, read_text
from isobooth.cli.options import build_runner_options
from isobooth.cli.output import ExitCode, StatusLine, print_json
from isobooth.errors import InvalidRequest
from isobooth.text.escaping import escape_controls

if TYPE_CHECKING:
    from isobooth import Provider

_DEFAULT_OUTPUT = "speech.wav"
_UNSUPPORTED_EXTENSIONS = (".aac", ".aiff", ".flac", ".m4a", ".mp3", ".mp4", ".ogg", ".opus", ".pcm", ".raw", ".webm")
_MAX_KEPT_TEXT_LENGTH = 1000
_MAX_BYTES_PER_CHARACTER = 4
_MAX_WAV_DATA_BYTES = 0xFFFFFFFF


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments to `parser`."""
    parser.usage = "%(prog)s PLUGIN TEXT [options]"
    parser.add_argument("--voice", help="an id from `isobooth voices` (default: the first one listed)")
    parser.add_argument("--language", help="the text's language, such as en")
    parser.add_argument(
        "-o", "--output", metavar="FILE", help=f"where to write, or - for stdout (default: {_DEFAULT_OUTPUT}, if new)"
    )
    parser.add_argument("--speed", type=float, metavar="N", help="the tempo, from 0.25 to 4 (default: 1)")
    parser.add_argument("--instructions", metavar="TEXT", help='a hint for the delivery, such as "Warm and slow"')
    parser.add_argument(
        "--text-format", choices=["plain", "markdown"], default="plain", help="markdown drops marks and link targets"
    )
    parser.add_argument(
        "--stream", action="store_true", help="speak stdin and write the audio as each arrives; -o defaults to stdout"
    )
    add_call_options(parser)
    parser.add_argument("text", metavar="TEXT", help="what to say, or - to read it from stdin")


def run_command(arguments: argparse.Namespace) -> int:
    """Runs the command with the parsed `arguments` and returns its exit code."""
    output_path = _resolve_output_path(arguments)
    text = arguments.text
    if text == "-" and arguments.stream:
        text = decode_text(read_chunks(sys.stdin.buffer), "the text on stdin")
    elif text == "-":
        max_bytes = build_runner_options(arguments)["limits"].text_length * _MAX_BYTES_PER_CHARACTER
        text = read_text(sys.stdin.buffer, "the text on stdin", max_bytes)
    elif re.search("[\udc80-\udcff]", text):
        # Python keeps an argument's undecodable bytes as these code points.
        raise InvalidRequest("TEXT is not UTF-8; if it comes from a file, save that as UTF-8")

    # The file is opened first, so that an unwritable path fails before a billed request.
    with (
        open_atomic_writer(output_path) if output_path else nullcontext(sys.stdout.buffer) as file,
        open_provider(arguments) as provider,
        StatusLine(is_enabled=isinstance(text, str)) as status_line,
    ):
        voice = arguments.voice or _get_first_voice_id(provider, arguments)
        with provider.speak_stream(
            text,
            voice=voice,
            model=arguments.model,
            language=arguments.language,
            speed=arguments.speed,
            instructions=arguments.instructions,
            text_format=arguments.text_format,
            timeout=arguments.timeout,
            # Audio that is not kept is measured as it passes, which imports numpy.
            keep_audio=isinstance(text, str) and len(text) <= _MAX_KEPT_TEXT_LENGTH,
            on_progress=status_line.start_progress("speaking"),
        ) as stream:
            if output_path and file.seekable():
                _write_wav(stream, file)
            elif arguments.stream:
                _write_wav_stream(stream, file)
            else:
                with tempfile.TemporaryFile() as spool_file:
                    _write_wav(stream, spool_file)
                    spool_file.seek(0)
                    shutil.copyfileobj(spool_file, file)
            speech = stream.speech

    report_receipt(arguments, speech.receipt)
    if arguments.json:
        print_json(
            {
                "output": str(output_path),
                "voice": voice,
                "text": speech.text,
                "duration_seconds": speech.duration_seconds,
                "words": [asdict(word) for word in speech.words],
                "words_estimated": speech.words_estimated,
                "cues": [asdict(cue) for cue in speech.cues],
                "receipt": speech.receipt.to_dict(),
            }
        )
    elif output_path:
        print(
            escape_controls(f"wrote {output_path}: {speech.duration_seconds:.2f} s in the voice {voice}"),
            file=sys.stderr,
        )
    return ExitCode.OK


def _resolve_output_path(arguments: argparse.Namespace) -> Path | None:
    """Returns the path to write, or None for stdout. Raises `InvalidRequest` for invalid output options."""
    if arguments.output == "-" or (arguments.stream and arguments.output is None):
        option = "-o -" if arguments.output else "--stream"
        if arguments.json:
            raise InvalidRequest(f"--json and {option} can't share stdout; name a file for the audio with -o")
        if sys.stdout.isatty():
            raise InvalidRequest(f"{option} would write audio to the terminal; pipe it, or name a file with -o")
        return None
    if arguments.output is None and Path(_DEFAULT_OUTPUT).exists():
        raise InvalidRequest(f"{_DEFAULT_OUTPUT} exists; name it with -o to replace it, or name another file")
    name = arguments.output or _DEFAULT_OUTPUT
    if name.endswith("/"):
        raise InvalidRequest(f"-o must be a file, such as {name}{_DEFAULT_OUTPUT}, not a directory")
    if name.lower().endswith(_UNSUPPORTED_EXTENSIONS):
        raise InvalidRequest(f"speak writes only WAV; name the file {Path(name).with_suffix('.wav')}")
    return Path(name)


def _get_first_voice_id(provider: Provider, arguments: argparse.Namespace) -> str:
    try:
        page = provider.voices(model=arguments.model, timeout=arguments.timeout)
    except InvalidRequest as error:
        raise InvalidRequest(f"{error}; name a voice with --voice") from None
    if not page.voices:
        raise InvalidRequest(f"{format_no_voices_message(page.receipt)}; name one with --voice")
    return page.voices[0].id


def _write_wav(chunks: Iterable[bytes], file: BinaryIO) -> None:
    """Writes a WAV file with its length to the empty, seekable `file`."""
    header_bytes = file.write(build_wav_header(None))
    file.writelines(chunks)
    if 0 <= (data_bytes := file.tell() - header_bytes) <= _MAX_WAV_DATA_BYTES:
        file.seek(0)
        file.write(build_wav_header(data_bytes))


def _write_wav_stream(chunks: Iterable[bytes], file: BinaryIO) -> None:
    # The header is written with the first chunk, so that a rejected call writes nothing.
    header = build_wav_header(None)
    for pcm in chunks:
        file.write(header + pcm)
        file.flush()
        header = b""
    file.write(header)
