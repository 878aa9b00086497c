"""Turn a recording or live audio into text or subtitles. The audio's type is taken from its content.

examples:
  isobooth transcribe deepgram meeting.m4a --format srt --set apiKey=env:DEEPGRAM_API_KEY > meeting.srt
  arecord -q -f S16_LE -r 16000 | isobooth transcribe deepgram - --stream --set apiKey=env:DEEPGRAM_API_KEY
"""

import argparse
import sys
from dataclasses import asdict
from itertools import groupby
from typing import TYPE_CHECKING, Any

from isobooth.cli.call_setup import add_call_options, open_provider, report_receipt
from isobooth.cli.output import ExitCode, StatusLine, print_json
from isobooth.errors import InvalidRequest
from isobooth.text.escaping import escape_controls

if TYPE_CHECKING:
    from isobooth import Transcript
    from isobooth.audio.subtitles import TranscriptSegment


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments to `parser`."""
    parser.usage = "%(prog)s PLUGIN FILE [options]"
    parser.add_argument("--format", choices=["text", "srt", "vtt"], default="text", help="default: %(default)s")
    parser.add_argument("--stream", action="store_true", help="read WAV or raw PCM as it arrives; print each result")
    parser.add_argument("--sample-rate", type=int, metavar="HZ", help="read audio with no header as 16-bit mono PCM")
    parser.add_argument("--language", help="the language spoken, such as en")
    parser.add_argument("--prompt", metavar="TEXT", help="a hint: the context or the preceding text")
    parser.add_argument("--keyword", action="append", metavar="WORD", help="a hint: a term to expect (repeatable)")
    parser.add_argument("--diarize", action="store_true", help="label the speakers")
    parser.add_argument("--word-timestamps", action="store_true", help="time each word, for --json")
    parser.add_argument("--media-type", metavar="TYPE", help="the recording's type, such as audio/webm")
    add_call_options(parser)
    parser.add_argument("audio", metavar="FILE", help="the recording, or - to read it from stdin")


def run_command(arguments: argparse.Namespace) -> int:
    """Runs the command with the parsed `arguments` and returns its exit code."""
    if arguments.json and arguments.format != "text":
        raise InvalidRequest(f"--json and --format {arguments.format} can't share stdout; choose one")
    options = {
        "model": arguments.model,
        "language": arguments.language,
        "prompt": arguments.prompt,
        "keywords": arguments.keyword,
        "diarize": arguments.diarize,
        "word_timestamps": arguments.word_timestamps or arguments.format != "text",
        "timeout": arguments.timeout,
    }
    transcript = (_transcribe_stream if arguments.stream else _transcribe_recording)(arguments, options)
    report_receipt(arguments, transcript.receipt)
    return ExitCode.OK


def _transcribe_recording(arguments: argparse.Namespace, options: dict[str, Any]) -> Transcript:
    from isobooth.cli.audio_input import open_recording

    # The input is opened first, so that an invalid path is reported before the prompt for a key.
    with (
        open_recording(arguments.audio, arguments.sample_rate) as path,
        open_provider(arguments) as provider,
        StatusLine() as status_line,
    ):
        on_progress = status_line.start_progress("transcribing")
        transcript = provider.transcribe(path, media_type=arguments.media_type, on_progress=on_progress, **options)
    if arguments.json:
        print_json(_serialize_transcript(transcript))
    else:
        printer = _ResultPrinter(arguments)
        printer.print_result(transcript.text, transcript.segments if printer.needs_segments else [])
    return transcript


def _transcribe_stream(arguments: argparse.Namespace, options: dict[str, Any]) -> Transcript:
    from isobooth.cli.audio_input import open_pcm_stream

    printer, segment_count = _ResultPrinter(arguments), 0
    with (
        open_pcm_stream(arguments.audio, arguments.sample_rate) as (frames, sample_rate),
        open_provider(arguments) as provider,
        provider.transcribe_stream(frames, sample_rate=sample_rate, **options) as stream,
        StatusLine() as status_line,
    ):
        for event in stream:
            if arguments.json:
                print_json(asdict(event), is_single_line=True)
            elif not event.is_final:
                status_line.show_text(event.text)
            else:
                status_line.show_text("")
                segments = stream.transcript.segments[segment_count:] if printer.needs_segments else []
                segment_count += len(segments)
                if event.text.strip() or segments:
                    printer.print_result(event.text.strip(), segments)
            sys.stdout.flush()
    if arguments.json:
        print_json({"transcript": _serialize_transcript(stream.transcript)}, is_single_line=True)
    elif arguments.format == "vtt":
        # A file with no cues still needs its header.
        printer.print_result("", [])
    return stream.transcript


class _ResultPrinter:
    """Prints consecutive results as one escaped document, in the format that `arguments` select."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self._format = arguments.format
        self.needs_segments = arguments.diarize or arguments.format != "text"
        self._cue_count = 0
        self._has_header = False

    def print_result(self, text: str, segments: list[TranscriptSegment]) -> None:
        for line in self._format_result(text, segments).splitlines():
            print(escape_controls(line))

    def _format_result(self, text: str, segments: list[TranscriptSegment]) -> str:
        from isobooth.audio.subtitles import format_srt, format_vtt

        if self._format == "vtt":
            document = format_vtt(segments)
            had_header, self._has_header = self._has_header, True
            return document.removeprefix(format_vtt([])) if had_header else document
        if self._format == "srt":
            cues = [cue.partition("\n")[2] for cue in format_srt(segments).split("\n\n")[:-1]]
            first_number, self._cue_count = self._cue_count + 1, self._cue_count + len(cues)
            return "".join(f"{number}\n{cue}\n\n" for number, cue in enumerate(cues, first_number))
        if not any(segment.speaker for segment in segments):
            return text + "\n"
        return "".join(
            f"{speaker or '?'}: {' '.join(segment.text for segment in turn)}\n"
            for speaker, turn in groupby(segments, lambda segment: segment.speaker)
        )


def _serialize_transcript(transcript: Transcript) -> dict[str, Any]:
    return {
        "text": transcript.text,
        "language": transcript.language,
        "words": [asdict(word) for word in transcript.words],
        "words_estimated": transcript.words_estimated,
        "segments": [asdict(segment) for segment in transcript.segments],
        "billed_seconds": transcript.billed_seconds,
        "clip_seconds": transcript.clip_seconds,
        "receipt": transcript.receipt.to_dict(),
    }
