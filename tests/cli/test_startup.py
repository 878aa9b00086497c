"""The program's entry point, which in-process tests of `main` bypass."""

import json
import os
import socket
import subprocess
import sys

from isobooth.audio.wav import encode_wav
from isobooth.cli.output import ExitCode

PCM = bytes(range(256)) * 100
SPEAK_ARGUMENTS = ["speak", "openai-voice", "Hi", "--voice", "nova"]
# The handler writes to buffered stdout, after the command's own output.
REPORTING_SCRIPT = """
import atexit, gc, json, sys
atexit.register(lambda: print(json.dumps({"is_gc_enabled": gc.isenabled(), "modules": list(sys.modules)})))
import isobooth.cli.__main__
"""


def run_program(*arguments, script="import isobooth.cli.__main__", **options):
    environment = os.environ | {"PYTHONUNBUFFERED": ""}
    return subprocess.run([sys.executable, "-c", script, *arguments], env=environment, capture_output=True, **options)


def read_exit_report(*arguments):
    result = run_program(*arguments, script=REPORTING_SCRIPT)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


def test_speak_writes_whole_wav_to_stdout(connection_options, set_response):
    set_response("speech", body=PCM)
    result = run_program(*SPEAK_ARGUMENTS, "-o", "-", *connection_options)
    assert (result.returncode, result.stderr, result.stdout) == (0, b"", encode_wav(PCM))


def test_transcribe_prints_transcript(connection_options, set_response):
    set_response("transcriptions", text='{"text": "Hello"}', content_type="application/json")
    result = run_program("transcribe", "openai-voice", "-", *connection_options, input=encode_wav(PCM))
    assert (result.returncode, result.stderr, result.stdout) == (0, b"", b"Hello\n")


def test_connection_failure_keeps_json_and_exit_code(tmp_path, monkeypatch, key):
    monkeypatch.setenv("TEST_KEY", key)
    # A bound socket that does not listen refuses connections.
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        route = f"api.openai.com=https://127.0.0.1:{closed_socket.getsockname()[1]}"
        result = run_program(*SPEAK_ARGUMENTS, "--json", "--route", route, "--set=apiKey=env:TEST_KEY", cwd=tmp_path)
    assert (result.returncode, result.stderr.count(b"\n")) == (ExitCode.UNAVAILABLE, 1)
    assert json.loads(result.stdout)["error"]["kind"] == "unavailable"


def test_call_resumes_gc_and_runs_exit_handlers(connection_options):
    assert read_exit_report("voices", "openai-voice", *connection_options)["is_gc_enabled"]


def test_voices_without_request_does_not_import_aiohttp(connection_options):
    modules = read_exit_report("voices", "openai-voice", *connection_options)["modules"]
    assert "pydantic" in modules
    assert "aiohttp" not in modules


def test_speak_imports_no_unused_library_module(connection_options, set_response, tmp_path):
    set_response("speech", body=PCM)
    modules = read_exit_report(*SPEAK_ARGUMENTS, "-o", tmp_path / "a.wav", *connection_options)["modules"]
    assert "aiohttp.client" in modules
    assert {"av", "cryptography", "numpy"}.isdisjoint(modules)
    if sys.version_info >= (3, 15, 1):
        assert {"aiohttp.multipart", "importlib.metadata", "urllib.request"}.isdisjoint(modules)


def test_call_reaps_its_processes_before_exit(connection_options):
    script = "import atexit, psutil; atexit.register(lambda: print(psutil.Process().children())); "
    result = run_program("voices", "openai-voice", *connection_options, script=script + "import isobooth.cli.__main__")
    assert (result.returncode, result.stdout.splitlines()[-1]) == (0, b"[]")


def test_background_filter_failure_is_reported_once(connection_options):
    script = "import sys; sys.modules.update(pyseccomp=None); import isobooth.cli.__main__"
    result = run_program("voices", "openai-voice", *connection_options, script=script)
    assert (result.returncode, result.stdout, result.stderr.count(b"\n")) == (ExitCode.LOAD, b"", 1)
    assert b"libseccomp 2.5 or later is needed" in result.stderr
