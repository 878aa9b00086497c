import asyncio
import os
import re
import shlex
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from aiohttp import web

from isobooth.audio.wav import encode_wav
from isobooth.cli.main import COMMANDS
from isobooth.cli.output import ExitCode
from tests.support.command import isobooth

COMMAND = [sys.executable, "-m", "isobooth.cli"]
MANUAL_PATH = Path(__file__).parents[2] / "docs" / "cli.md"
CORE_COMMANDS = ["voices", "speak", "transcribe", "review", "new", "check", "build", "keygen", "sign", "verify"]


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_is_listed_documented_and_has_help(name):
    assert f"  {name} " in isobooth("--help").out
    assert f"`{name}" in MANUAL_PATH.read_text()
    result = isobooth(name, "--help")
    assert (result.status, result.out.split()[:3]) == (0, ["usage:", "isobooth", name])


@pytest.mark.parametrize("name", CORE_COMMANDS)
def test_manual_documents_every_option(name):
    options = set(re.findall(r"^  (?:-\w.*?, )?(--[a-z-]+)", isobooth(name, "--help").out, re.MULTILINE))
    assert [option for option in options - {"--help"} if option not in MANUAL_PATH.read_text()] == []


def test_manual_documents_every_exit_code():
    assert re.findall(r"^\| (\d+) \|", MANUAL_PATH.read_text(), re.MULTILINE) == [str(code.value) for code in ExitCode]


@pytest.mark.parametrize("arguments", [[], *([name] for name in CORE_COMMANDS)], ids=str)
def test_help_imports_no_slow_modules(arguments):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments, "--help"], capture_output=True
    )
    imported = set(re.findall(r"\| +(\w+)$", result.stderr.decode(), re.MULTILINE))
    assert "argparse" in imported
    assert not imported & {"aiohttp", "asyncio", "numpy", "pydantic", "quickjs"}


@pytest.mark.parametrize("arguments", [[], ["speak"]], ids=str)
def test_help_command_matches_help_flag(arguments):
    assert isobooth("help", *arguments) == isobooth(*arguments, "--help")


def test_route_for_unrelated_host_is_accepted(connection_options):
    assert (
        isobooth("voices", "openai-voice", *connection_options, "--route", "api.deepgram.com=http://127.0.0.1").status
        == 0
    )


def test_version_flag_prints_version():
    assert re.fullmatch(r"isobooth \d+\.\d+\.\d+\n", isobooth("--version").out)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sing"], "unknown command 'sing'"),
        (["spek"], "did you mean speak?"),
        (["speak", "openai-voice", "Hi", "--voise", "nova"], "unknown option --voise; did you mean --voice?"),
        (["voices", "openai-voice", "--route", "api.opnai.com=http://127.0.0.1"], "did you mean api.openai.com?"),
        (["voices", "openai-voice", "--route", "openai.com=http://127.0.0.1"], "did you mean api.openai.com?"),
        (["--json", "voices"], "COMMAND must come before"),
        (["speak", "openai-voice"], "required: TEXT"),
        (["speak", "openai-voice", "two", "arguments"], "quote an argument that contains spaces"),
        (["voices", "openai-voice", "--route", "nowhere"], "--route takes HOST=URL"),
        (["voices", "openai-voice", "--route", "api.openai.com=ftp://x"], "https://"),
        (["voices", "openai-voice", "--proxy", "nonsense"], "proxy"),
        (["voices", "openai-voice", "--ca-file", "missing.pem"], "--ca-file missing.pem"),
        (["voices", "openai-voice", "--ca-file", __file__], "test_main.py"),
        (["voices", "openai-voice", "--cpu-seconds", "0"], "--cpu-seconds must be a number above zero"),
        (["voices", "openai-voice", "--deadline-seconds", "nan"], "--deadline-seconds must be"),
        (["voices", "openai-voice", "--memory-bytes", "lots"], "such as 64MiB"),
        (["check", "openai-voice", "--requests", "-1"], "--requests must be"),
    ],
)
def test_usage_error_is_one_line(arguments, message):
    assert message in isobooth(*arguments).get_error_line(ExitCode.BAD_INPUT)


@pytest.mark.parametrize(("command", "extra"), [("serve", "server"), ("speech-server", "speech")])
def test_missing_extra_error_names_extra(command, extra):
    script = "import sys; sys.modules.update(pocketsphinx=None, fastapi=None); import isobooth.cli.__main__"
    result = subprocess.run([sys.executable, "-c", script, command], capture_output=True, text=True, timeout=30)
    assert result.returncode == ExitCode.MISSING_EXTRA
    assert result.stderr.count("\n") == 1
    assert f'".[{extra}]"' in result.stderr


def test_broken_pipe_exits_without_output():
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    result = subprocess.run([*COMMAND, "review", "openai-voice"], stdout=write_fd, stderr=subprocess.PIPE)
    os.close(write_fd)
    assert (result.returncode, result.stderr) == (ExitCode.BROKEN_PIPE, b"")


@pytest.mark.parametrize(("signal_number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_interrupted_speak_leaves_no_file_or_traceback(vendor, connection_options, tmp_path, signal_number, status):
    request_received = threading.Event()

    async def block_request(request):
        request_received.set()
        await asyncio.sleep(60)

    vendor.add_handler("POST", "/v1/audio/speech", block_request)
    output_directory = tmp_path / "out"
    output_directory.mkdir()
    # A test run in the background inherits an ignored SIGINT.
    command = ["env", "--default-signal=INT", *COMMAND, "speak", "openai-voice", "Hi", *connection_options]
    with subprocess.Popen(command, cwd=output_directory, stderr=subprocess.PIPE, start_new_session=True) as process:
        assert request_received.wait(30)
        # A terminal signals the whole group.
        os.killpg(process.pid, signal_number)
        stderr = process.communicate(timeout=10)[1]
    assert process.returncode == status
    assert stderr in (b"", b"isobooth: interrupted\n")
    assert list(output_directory.iterdir()) == []


def test_manual_examples_reach_vendor(vendor, route_options, set_response, key, tmp_path, monkeypatch):
    async def reject_request(request):
        return web.Response(status=401)

    vendor.add_handler("GET", "/v1/realtime", reject_request)
    set_response("transcriptions", status=401)
    monkeypatch.setenv("OPENAI_API_KEY", key)
    monkeypatch.chdir(tmp_path)
    Path("hello.wav").write_bytes(encode_wav(bytes(48_000)))
    statuses = {}
    for line in re.findall(r"^isobooth (.*)", MANUAL_PATH.read_text(), re.MULTILINE):
        arguments = shlex.split(line)
        statuses[arguments[0]] = isobooth(*arguments, *(route_options if "--set" in arguments else [])).status
    assert statuses == {"voices": 0, "speak": 10, "transcribe": 10, "review": 0, "check": 0}
