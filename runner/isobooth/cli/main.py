"""Imports and runs only the selected command, and converts errors to one stderr line and an exit code."""

import argparse
import difflib
import gc
import importlib
import io
import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import NoReturn

from isobooth.cli.output import ExitCode, print_error
from isobooth.cli.startup import configure_interpreter, exit_without_teardown

COMMANDS = {
    "voices": ("isobooth.cli.voices", "list a plugin's voices"),
    "speak": ("isobooth.cli.speak", "turn text into a WAV file"),
    "transcribe": ("isobooth.cli.transcribe", "turn a recording into text"),
    "review": ("isobooth.cli.review", "show what a plugin can reach, and where its secrets can go"),
    "audit": ("isobooth.cli.audit", "run misbehaving plugins against this installation's sandbox"),
    "new": ("isobooth.cli.new", "write a new plugin, with a test"),
    "check": ("isobooth.cli.check", "check a plugin against the contract, with no network"),
    "build": ("isobooth.cli.build", "build a plugin into one .js file, reproducibly"),
    "keygen": ("isobooth.cli.keygen", "generate a key pair for signing plugins"),
    "sign": ("isobooth.cli.sign", "sign a built plugin"),
    "verify": ("isobooth.cli.verify", "verify a built plugin's signature"),
    "speech-server": ("isobooth.cli.speech_server", "serve local speech over an OpenAI-compatible API"),
    "serve": ("isobooth.cli.serve", "run the HTTP service and its console"),
    "install": ("isobooth.cli.registry.install", "install a plugin in the registry"),
    "plugin": ("isobooth.cli.registry.plugin", "manage the registry's plugins"),
    "publisher": ("isobooth.cli.registry.publisher", "manage the trusted publishers of signed plugins"),
    "provider": ("isobooth.cli.registry.provider", "manage an account's providers"),
    "model": ("isobooth.cli.registry.model", "manage a provider's models"),
    "alias": ("isobooth.cli.registry.alias", "manage model aliases, with failover"),
    "account": ("isobooth.cli.registry.account", "manage accounts and their quotas"),
    "token": ("isobooth.cli.registry.token", "manage access tokens"),
    "usage": ("isobooth.cli.registry.usage", "report usage"),
    "master-key": ("isobooth.cli.registry.master_key", "rotate the master key"),
}

_CALL_COMMANDS = ("voices", "speak", "transcribe")
_EXTRAS = {
    "server": ("alembic", "fastapi", "prometheus_client", "psycopg", "sqlalchemy", "uvicorn"),
    "speech": ("huggingface_hub", "piper_tts", "pocketsphinx"),
    "testing": ("httpx", "respx"),
    "ray": ("ray",),
}


class CommandParser(argparse.ArgumentParser):
    """An argument parser that reports a usage error on one line."""

    def error(self, message: str) -> NoReturn:
        """Prints `message` and exits with `ExitCode.BAD_INPUT`."""
        print_error(f"{message} (see `{self.prog} --help`)")
        sys.exit(ExitCode.BAD_INPUT)


def run_process() -> NoReturn:
    """The program's entry point."""
    if len(sys.argv) > 1 and sys.argv[1] in _CALL_COMMANDS:
        configure_interpreter()
        exit_without_teardown(main())
    exit_code = main()
    # Otherwise Python's final collection traverses every imported module.
    gc.freeze()
    sys.exit(exit_code)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command in `argv` (default: `sys.argv[1:]`) and returns its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    command_line = list(sys.argv[1:] if argv is None else argv)
    try:
        exit_code = _dispatch_command(command_line)
        sys.stdout.flush()
    except KeyboardInterrupt:
        print_error("interrupted")
        return ExitCode.INTERRUPTED
    except BrokenPipeError:
        # Python flushes stdout once more at exit, and would report that failure.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return ExitCode.BROKEN_PIPE
    except OSError as error:
        print_error(_format_os_error(error))
        return ExitCode.SYSTEM
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        extra = next((extra for extra, packages in _EXTRAS.items() if package in packages), None)
        if extra is None:
            raise
        if "speech-server" in command_line[:2]:
            # It shares a package with the server extra.
            extra = "speech"
        install_hint = f'run `pip install ".[{extra}]"` in the isobooth checkout'
        print_error(f"this needs the {extra} extra, as {package} is not installed: {install_hint}")
        return ExitCode.MISSING_EXTRA
    return exit_code


def _dispatch_command(command_line: list[str]) -> int:
    if command_line[:1] == ["help"]:
        command_line = [*command_line[1:], "--help"]
    name = _parse_command_name(command_line[:1])
    module = importlib.import_module(COMMANDS[name][0])
    parser = CommandParser(
        prog=f"isobooth {name}",
        description=module.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.set_defaults(command=name)
    module.add_arguments(parser)
    arguments, unknown_arguments = parser.parse_known_args(command_line[1:])
    if unknown_arguments:
        # Only option names are echoed: any other unrecognized argument may be a secret.
        options = [match[0] for argument in unknown_arguments if (match := re.match(r"--[a-z-]+|-[a-z]$", argument))]
        if options:
            candidates = re.findall(r"--[a-z-]+", parser.format_help())
            parser.error(f"unknown option {options[0]}{_format_suggestion(options[0], candidates)}")
        parser.error("too many arguments; quote an argument that contains spaces")

    from isobooth.cli.error_report import report_error
    from isobooth.errors import IsoboothError

    try:
        return int(module.run_command(arguments))
    except IsoboothError as error:
        return report_error(error, arguments)
    except BrokenPipeError:
        raise
    except OSError as error:
        return report_error(IsoboothError(_format_os_error(error)), arguments)


def _format_os_error(error: OSError) -> str:
    return f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)


def _parse_command_name(command_line: list[str]) -> str:
    command_list = "\n".join(f"  {name:<15}{summary}" for name, (_, summary) in COMMANDS.items())
    parser = CommandParser(
        prog="isobooth",
        usage="isobooth COMMAND [options]",
        description="Run untrusted TypeScript voice plugins, one confined process per call.\n\n"
        f"commands:\n{command_list}",
        epilog="`isobooth COMMAND --help` describes a command. To start, try `isobooth review openai`.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    parser.add_argument("command", nargs="?", help=argparse.SUPPRESS)
    arguments = parser.parse_known_args(command_line)[0]
    if arguments.version:
        from importlib.metadata import version

        print("isobooth", version("isobooth"))
        parser.exit()
    if not command_line:
        parser.print_help(sys.stderr)
        parser.exit(ExitCode.BAD_INPUT)
    if arguments.command is None:
        parser.error("COMMAND must come before its options")
    if arguments.command not in COMMANDS:
        parser.error(f"unknown command {arguments.command!r}{_format_suggestion(arguments.command, COMMANDS)}")
    return str(arguments.command)


def _format_suggestion(argument: str, candidates: Iterable[str]) -> str:
    close_matches = difflib.get_close_matches(argument, candidates, 1, 0.75)
    return f"; did you mean {close_matches[0]}?" if close_matches else ""
