import asyncio
import io
import json
import re
import struct
import wave

import pytest
from aiohttp import web

from isobooth.audio.wav import encode_wav
from isobooth.cli.output import ExitCode
from isobooth.runtime.resources import Reservation
from isobooth_bridge.errors import OverloadError
from isobooth_bridge.limits import MIB
from tests.cli.processes import capture_terminal, measure_peak_memory, start_command
from tests.support.command import isobooth, write_plugin

PCM = struct.pack("<4h", 0, 9000, 0, -9000) * 3000
SPEAK_ARGUMENTS = ["speak", "openai-voice"]


@pytest.fixture(autouse=True)
def output_directory(tmp_path, monkeypatch):
    (tmp_path / "out").mkdir()
    monkeypatch.chdir(tmp_path / "out")
    return tmp_path / "out"


def read_wav_pcm(data):
    with wave.open(io.BytesIO(data)) as file:
        assert file.getparams()[:3] == (1, 2, 24000)
        return file.readframes(len(data))


def test_speak_writes_wav_and_prints_json(connection_options, set_response, output_directory):
    set_response("speech", body=PCM)
    result = isobooth(
        *SPEAK_ARGUMENTS, "Hello [happy] there", "--voice", "nova", "-o", "a.wav", "--json", *connection_options
    )
    assert read_wav_pcm((output_directory / "a.wav").read_bytes()) == PCM
    assert result.json["duration_seconds"] == 0.5
    assert [word["text"] for word in result.json["words"]] == ["Hello", "there"]
    assert [cue["name"] for cue in result.json["cues"]] == ["happy"]
    assert result.json["receipt"]["requests"][0]["host"] == "api.openai.com"


def test_speak_defaults_to_first_voice_and_new_speech_wav(vendor, connection_options, set_response, output_directory):
    set_response("speech", body=PCM)
    assert "wrote speech.wav: 0.50 s in the voice alloy" in isobooth(*SPEAK_ARGUMENTS, "Hi", *connection_options).err
    assert "speech.wav exists" in isobooth(*SPEAK_ARGUMENTS, "Hi", *connection_options).get_error_line(
        ExitCode.BAD_INPUT
    )
    assert [json.loads(request.body)["voice"] for request in vendor.requests] == ["alloy"]


@pytest.mark.parametrize(("options", "inputs"), [([], ["Café.\nOui."]), (["--stream"], ["Café.", "Oui."])])
def test_speak_reads_stdin_and_writes_stdout(vendor, connection_options, set_response, options, inputs):
    set_response("speech", body=PCM)
    result = isobooth(
        *SPEAK_ARGUMENTS, "-", "-o", "-", *options, *connection_options, stdin="\ufeffCafé.\r\nOui.\r\n".encode()
    )
    assert read_wav_pcm(result.stdout) == PCM * len(inputs)
    assert sorted(json.loads(request.body)["input"] for request in vendor.requests) == inputs


@pytest.mark.parametrize(
    ("arguments", "stdin", "message"),
    [
        (["-"], "Café".encode("cp1252"), "not UTF-8"),
        (["-"], b"\n", "stdin is empty"),
        (["-", "--text-length", "10"], b"x" * 1000, "longer than the limit"),
        (["Hi", "-o", "-", "--json"], b"", "can't share stdout"),
        (["Hi", "--stream", "--json"], b"", "--json and --stream can't share stdout"),
        (["-", "--stream"], "Café".encode("cp1252"), "not UTF-8"),
        (["-", "--stream"], "Hi".encode("utf-16-le"), "NUL character"),
        (["-", "--stream"], b" \r\n", "stdin is empty"),
        (["-", "--stream", "--text-length", "10"], b"x" * 1000, "has 1,000 characters; the limit is 10"),
        (["Hi", "--speed", "5"], b"", "speed must be a number from 0.25 to 4, not 5"),
        (["Hi", "--timeout", "nan"], b"", "timeout must be a number of seconds above 0"),
        (["Hi", "-o", "hello.MP3"], b"", "only WAV; name the file hello.wav"),
        (["Hi", "-o", "clips/"], b"", "not a directory"),
        (["Café".encode("cp1252").decode(errors="surrogateescape")], b"", "TEXT is not UTF-8"),
    ],
)
def test_invalid_input_is_rejected_before_any_request(vendor, connection_options, arguments, stdin, message):
    assert message in isobooth(*SPEAK_ARGUMENTS, *arguments, *connection_options, stdin=stdin).get_error_line(
        ExitCode.BAD_INPUT
    )
    assert not vendor.requests


@pytest.mark.parametrize(("output", "message"), [("no/a.wav", "no/a.wav: No such file"), (".", "Is a directory")])
def test_unwritable_output_fails_before_any_request(vendor, connection_options, output, message):
    assert message in isobooth(*SPEAK_ARGUMENTS, "Hi", "-o", output, *connection_options).get_error_line(
        ExitCode.SYSTEM
    )
    assert not vendor.requests


@pytest.mark.parametrize(
    ("status", "exit_code", "kind"),
    [
        (401, 10, "keyRejected"),
        (402, 11, "noCredit"),
        (429, 12, "rateLimited"),
        (503, 13, "unavailable"),
        (400, 14, "requestRejected"),
    ],
)
def test_each_failure_kind_has_its_exit_code(connection_options, set_response, status, exit_code, kind):
    set_response("speech", status=status)
    result = isobooth(*SPEAK_ARGUMENTS, "Hi", "--json", *connection_options)
    assert result.get_error_line(exit_code).startswith(f"isobooth: {kind}: ")
    error = result.json["error"]
    assert (error["type"], error["kind"], error["shows_banner"]) == ("ProviderError", kind, status in (401, 402))
    assert error["receipt"]["requests"][0]["status"] == status


def test_truncated_response_preserves_existing_file(vendor, connection_options, output_directory):
    async def send_truncated_response(request):
        response = web.StreamResponse(headers={"Content-Length": str(2 * len(PCM))})
        await response.prepare(request)
        await response.write(PCM)
        request.transport.close()
        return response

    vendor.add_handler("POST", "/v1/audio/speech", send_truncated_response)
    (output_directory / "a.wav").write_bytes(b"old")
    isobooth(*SPEAK_ARGUMENTS, "Hi", "-o", "a.wav", *connection_options).get_error_line(ExitCode.UNAVAILABLE)
    assert {path.name: path.read_bytes() for path in output_directory.iterdir()} == {"a.wav": b"old"}


def test_rejected_stream_writes_nothing(connection_options, set_response):
    set_response("speech", status=401)
    result = isobooth(*SPEAK_ARGUMENTS, "Hi", "-o", "-", "--stream", *connection_options)
    assert (result.status, result.stdout) == (ExitCode.KEY_REJECTED, b"")


def test_replaced_file_keeps_mode_and_symlinks(connection_options, set_response, output_directory):
    set_response("speech", body=PCM)
    (output_directory / "private.wav").touch(0o600)
    (output_directory / "link.wav").symlink_to("private.wav")
    isobooth(*SPEAK_ARGUMENTS, "Hi", "-o", "link.wav", *connection_options)
    assert read_wav_pcm((output_directory / "private.wav").read_bytes()) == PCM
    assert (output_directory / "private.wav").stat().st_mode & 0o777 == 0o600


def test_empty_voice_list_error_includes_plugin_log(tmp_path):
    plugin = write_plugin(tmp_path / "plugin", 'voices() { console.warn("Check baseUrl."); return { voices: [] }; }')
    assert "Check baseUrl.); name one with --voice" in isobooth("speak", plugin, "Hi").get_error_line(
        ExitCode.BAD_INPUT
    )
    assert "Check baseUrl." in isobooth("voices", plugin).err


def test_unwritable_output_is_reported_as_json(connection_options):
    result = isobooth(*SPEAK_ARGUMENTS, "Hi", "-o", "no/a.wav", "--json", *connection_options)
    assert (result.status, result.json["error"]["message"]) == (ExitCode.SYSTEM, "no/a.wav: No such file or directory")


def test_options_reach_plugin(tmp_path):
    plugin = write_plugin(
        tmp_path / "plugin",
        'speak(request) { console.log(JSON.stringify(request)); return { audioBase64: "AAAAAAAA" }; }',
        'modelProvider: { kindId: "sample", displayName: "Sample", features: ["speed", "instructions"] }',
    )
    options = ["--voice", "v", "--speed", "1.5", "--instructions", "Warm", "--language", "en_us"]
    result = isobooth("speak", plugin, "**Hi** [you](https://a.test)", "--text-format", "markdown", "--json", *options)
    request = json.loads(result.json["receipt"]["logs"][0])
    assert request.items() >= {"text": "Hi you", "speed": 1.5, "instructions": "Warm", "language": "en-US"}.items()


def test_verbose_prints_usage_and_ignored_options(connection_options, set_response):
    set_response("speech", body=PCM)
    result = isobooth(*SPEAK_ARGUMENTS, "Hello", "--instructions", "Warm", "-v", *connection_options)
    assert "usage: 5 characters sent, 0.50 s of audio received" in result.err
    assert "ignored options: instructions" in result.err
    assert "warning: ignored --instructions" in result.err


def test_timeout_ends_call_as_unavailable(vendor, connection_options):
    vendor.add_handler("POST", "/v1/audio/speech", lambda _: asyncio.Event().wait())
    result = isobooth(*SPEAK_ARGUMENTS, "Hi", "--voice", "nova", "--timeout", "0.2", *connection_options)
    assert "timeout=0.2 s" in result.get_error_line(ExitCode.UNAVAILABLE)


def test_overload_is_distinguished_from_vendor_rate_limit(connection_options, set_response, monkeypatch):
    set_response("speech", status=429)
    arguments = [*SPEAK_ARGUMENTS, "Hi", "--voice", "nova", "--json", "-v", *connection_options]
    assert isobooth(*arguments).json["error"]["overloaded"] is False

    def reject_reservation(*_):
        raise OverloadError("no memory is left (Limits.total_memory_bytes)")

    monkeypatch.setattr(Reservation, "reserve", reject_reservation)
    result = isobooth(*arguments)
    assert (result.status, result.json["error"]["overloaded"]) == (ExitCode.RATE_LIMITED, True)
    assert "speak: overloaded in" in result.err
    assert "this host is overloaded: no memory is left (--total-memory-bytes)" in result.err


@pytest.mark.parametrize("output", ["a.wav", "-"])
def test_long_speech_is_written_with_flat_memory(connection_options, set_response, output, output_directory):
    set_response("speech", body=PCM * 170)
    text = "This sentence is one of many. " * 3200
    with (output_directory / "stdout.wav").open("wb") as stdout:
        peak_bytes = measure_peak_memory([*SPEAK_ARGUMENTS, text, "-o", output, *connection_options], stdout=stdout)
    baseline_bytes = measure_peak_memory([*SPEAK_ARGUMENTS, "Hi", "-o", "/dev/null", *connection_options])
    path = output_directory / ("stdout.wav" if output == "-" else output)
    with wave.open(str(path)) as file:
        assert file.getnframes() * 2 == path.stat().st_size - 44 > 90 * MIB
    assert peak_bytes - baseline_bytes < 50 * MIB


def test_stream_speaks_each_sentence_before_stdin_ends(vendor, connection_options, set_response):
    set_response("speech", body=PCM)
    with start_command(*SPEAK_ARGUMENTS, "-", "--stream", *connection_options) as process:
        first_chunk, second_chunk = "Good morning. Café".encode()[:-1], "é time.".encode()[1:]
        process.stdin.write(first_chunk)
        process.stdin.flush()
        assert process.stdout.read(44 + len(PCM))[44:] == PCM
        assert process.communicate(second_chunk) == (PCM, b"")
    assert [json.loads(request.body)["input"] for request in vendor.requests] == ["Good morning.", "Café time."]


def test_failed_stream_exits_while_stdin_is_open(connection_options, set_response):
    set_response("speech", status=401)
    with start_command(*SPEAK_ARGUMENTS, "-", "--stream", *connection_options) as process:
        process.stdin.write(b"Good morning. And then")
        process.stdin.flush()
        assert process.wait(30) == ExitCode.KEY_REJECTED
        assert len(process.stderr.readlines()) == 1


def test_stream_to_file_has_length(connection_options, set_response, output_directory):
    set_response("speech", body=PCM)
    result = isobooth(*SPEAK_ARGUMENTS, "-", "--stream", "-o", "a.wav", "--json", *connection_options, stdin=b"Hi")
    assert (result.json["text"], (output_directory / "a.wav").read_bytes()) == ("Hi", encode_wav(PCM))


def test_progress_is_shown_only_at_terminal(connection_options, set_response):
    set_response("speech", body=PCM)
    arguments = [*SPEAK_ARGUMENTS, "This sentence is one of many. " * 200, "-o", "a.wav", *connection_options]
    output = capture_terminal(*arguments)
    assert re.findall(r"speaking: (\d+)%", output) == ["0", "50", "100"]
    assert re.search(r"100%\r +\rwrote a.wav", output)
    assert isobooth(*arguments).get_error_line(ExitCode.OK).startswith("wrote a.wav")
