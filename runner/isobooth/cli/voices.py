"""List a plugin's voices, one page at a time.

example:
  isobooth voices elevenlabs --set apiKey=env:ELEVENLABS_API_KEY --search anna
"""

import argparse
import shlex
import sys
from dataclasses import asdict

from isobooth.cli.call_setup import add_call_options, format_no_voices_message, open_provider, report_receipt
from isobooth.cli.output import ExitCode, format_table, print_json
from isobooth.text.escaping import escape_controls

_MAX_LISTED_LANGUAGES = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments to `parser`."""
    parser.usage = "%(prog)s PLUGIN [options]"
    parser.add_argument("--search", metavar="TEXT", help="only voices that match")
    parser.add_argument("--mine", action="store_true", help="only the account's own voices")
    parser.add_argument("--cursor", help="the cursor that the previous page returned")
    add_call_options(parser)


def run_command(arguments: argparse.Namespace) -> int:
    """Runs the command with the parsed `arguments` and returns its exit code."""
    with open_provider(arguments) as provider:
        page = provider.voices(
            search=arguments.search,
            cursor=arguments.cursor,
            mine=arguments.mine,
            model=arguments.model,
            timeout=arguments.timeout,
        )
    report_receipt(arguments, page.receipt)
    if arguments.json:
        voices = [asdict(voice) for voice in page.voices]
        print_json({"voices": voices, "next_cursor": page.next_cursor, "receipt": page.receipt.to_dict()})
        return ExitCode.OK
    rows = [
        (voice.id, voice.name, _format_languages(voice.languages), voice.gender or "", voice.sample_url or "")
        for voice in page.voices
    ]
    columns = filter(any, zip(*rows, strict=True))
    for line in format_table(zip(*columns, strict=True)):
        print(line)
    if page.next_cursor:
        print(f"more voices: add --cursor={shlex.quote(escape_controls(page.next_cursor))}", file=sys.stderr)
    elif not page.voices:
        print(format_no_voices_message(page.receipt), file=sys.stderr)
    return ExitCode.OK


def _format_languages(languages: tuple[str, ...]) -> str:
    omitted_count = len(languages) - _MAX_LISTED_LANGUAGES
    return ",".join(languages[:_MAX_LISTED_LANGUAGES]) + (f",+{omitted_count}" if omitted_count > 0 else "")
