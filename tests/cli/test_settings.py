import os
import pty
import subprocess
import sys

import pytest

from isobooth.cli.output import ExitCode
from tests.support.command import isobooth, write_plugin

SPEAK_ARGUMENTS = ["speak", "openai-voice", "Hi", "--voice", "nova", "-o", os.devnull]


@pytest.mark.parametrize("template", ["{}", "{}\n", "\ufeff{}\r\n", "  {}\t\n\n"])
def test_key_file_is_stripped_of_bom_and_whitespace(vendor, route_options, set_response, key, tmp_path, template):
    set_response("speech", body=bytes(4800))
    (tmp_path / "key.txt").write_bytes(template.format(key).encode())
    assert isobooth(*SPEAK_ARGUMENTS, *route_options, "--set", f"apiKey=file:{tmp_path}/key.txt").status == 0
    assert vendor.requests[0].headers["Authorization"] == f"Bearer {key}"


@pytest.mark.parametrize(
    ("content", "message"),
    [("key".encode("utf-16"), "not UTF-8"), ("key".encode("utf-16-le"), "as UTF-16"), (b"\n", "apiKey is empty")],
)
def test_invalid_key_file_error_names_cause(route_options, tmp_path, content, message):
    (tmp_path / "key.txt").write_bytes(content)
    result = isobooth(*SPEAK_ARGUMENTS, *route_options, "--set", f"apiKey=file:{tmp_path}/key.txt")
    assert message in result.get_error_line(ExitCode.BAD_INPUT)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--set apiKey=KEY", "apiKey is a secret"),
        ("--set=apiKey=KEY", "apiKey is a secret"),
        ("--set KEY", "its keys: apiKey"),
        ("--set KEY==", "its keys: apiKey"),
        ("--set apikey=KEY", "its keys: apiKey"),
        ("--set apiKey KEY", "too many arguments"),
        ("--set apiKey=env:KEY", "is not set"),
        ("--set apiKey=file:KEY", "No such file"),
        ("--api-key KEY", "unknown option --api-key"),
        ("--api-key=KEY", "unknown option --api-key"),
        ("-kKEY", "too many arguments"),
    ],
)
def test_secret_in_argv_is_rejected_and_not_echoed(vendor, route_options, key, arguments, message):
    result = isobooth(*SPEAK_ARGUMENTS, *route_options, "--json", *arguments.replace("KEY", key).split())
    assert message in result.get_error_line(ExitCode.BAD_INPUT)
    assert key not in result.out + result.err
    assert not vendor.requests


def test_unset_variable_error_names_variable(route_options):
    assert (
        "variable NO_SUCH_KEY_2 is not set"
        in isobooth(*SPEAK_ARGUMENTS, *route_options, "--set", "apiKey=env:NO_SUCH_KEY_2").err
    )


def test_missing_key_without_tty_lists_sources(route_options):
    assert "--set apiKey=env:NAME" in isobooth(*SPEAK_ARGUMENTS, *route_options).get_error_line(ExitCode.BAD_INPUT)


def test_missing_key_is_prompted_without_echo(vendor, route_options, set_response, key):
    set_response("speech", body=bytes(4800))
    master_fd, slave_fd = pty.openpty()
    command = [sys.executable, "-m", "isobooth.cli", *SPEAK_ARGUMENTS, *route_options]
    with subprocess.Popen(command, stdin=slave_fd, stderr=slave_fd, start_new_session=True) as process:
        terminal_output = b""
        while b"(hidden): " not in terminal_output:
            terminal_output += os.read(master_fd, 1024)
        os.write(master_fd, key.encode() + b"\n")
        assert process.wait(30) == 0
    terminal_output += os.read(master_fd, 1024)
    os.close(master_fd)
    os.close(slave_fd)
    assert key.encode() not in terminal_output
    assert vendor.requests[0].headers["Authorization"] == f"Bearer {key}"


def test_plain_settings_accept_literals_and_secrets_require_reveal(tmp_path, monkeypatch):
    plugin = write_plugin(
        tmp_path / "plugin",
        """async voices() {
          const length = (await host.settings.getSecret("key")).length;
          return { voices: [{ id: await host.settings.get("style"), name: length === 9 ? "real" : "placeholder" }] };
        }""",
        'settings: [{ key: "style", type: "text" }, { key: "key", type: "secret" }]',
    )
    monkeypatch.setenv("TEST_KEY", "123456789")
    arguments = ["voices", plugin, "--set", "style=a=b", "--set", "key=env:TEST_KEY"]
    assert isobooth(*arguments).out == "a=b  placeholder\n"
    assert isobooth(*arguments, "--reveal", "key").out == "a=b  real\n"
