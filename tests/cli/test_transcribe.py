import io
import json
import wave

import pytest

from isobooth.audio.wav import build_wav_header, encode_wav
from isobooth.cli import audio_input
from isobooth.cli.output import ExitCode
from isobooth_bridge.limits import MIB
from tests.cli.processes import capture_terminal, measure_peak_memory, start_command
from tests.support.command import isobooth, write_plugin
from tests.support.scripts import generate_tone

CLIP = encode_wav(bytes(96_000))
FIRST_SECOND = "00:00:00,000 --> 00:00:01,000"


def test_media_type_is_detected_from_content(vendor, connection_options, set_response, tmp_path):
    set_response("transcriptions", text=json.dumps({"text": "Hello"}))
    (tmp_path / "clip.mp3").write_bytes(CLIP)
    result = isobooth("transcribe", "openai-voice", tmp_path / "clip.mp3", "--json", *connection_options)
    assert (result.json["text"], result.json["billed_seconds"], result.json["clip_seconds"]) == ("Hello", 1, 2)
    assert b'filename="audio.wav"' in vendor.requests[0].body


def test_transcribe_reads_stdin_and_escapes_controls_except_newlines(connection_options, set_response):
    set_response("transcriptions", text=json.dumps({"text": "one\ntwo\x1b[2J"}))
    assert isobooth("transcribe", "openai-voice", "-", *connection_options, stdin=CLIP).out == "one\ntwo\\x1b[2J\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["missing.wav"], "missing.wav"), (["."], "Is a directory"), (["/dev/null"], "/dev/null is empty")],
)
def test_invalid_path_is_rejected_before_key_is_read(arguments, message):
    assert message in isobooth("transcribe", "openai-voice", *arguments, stdin=CLIP).get_error_line(ExitCode.BAD_INPUT)


def test_non_audio_file_is_rejected(connection_options):
    result = isobooth("transcribe", "openai-voice", __file__, *connection_options)
    assert "is not audio" in result.get_error_line(ExitCode.BAD_INPUT)


def test_empty_stdin_is_rejected(connection_options):
    assert "stdin is empty" in isobooth("transcribe", "openai-voice", "-", *connection_options).get_error_line(
        ExitCode.BAD_INPUT
    )


@pytest.fixture
def live_plugin(tmp_path):
    """Gives a partial and a final result for each second of audio, and logs its request and the byte count."""
    return write_plugin(
        tmp_path / "live",
        """transcribe(request) {
          console.log(JSON.stringify(request, ["prompt", "keywords", "diarize", "wordTimestamps"]));
          const words = [["Hello", 0, "A"], ["there.", 0.5, "A"], ["Hi.", 1, "B"]].map(
            ([text, start, speaker]) => ({ text, startSeconds: start, endSeconds: start + 0.5, speaker }));
          return { text: "Hello there. Hi.", language: "en", words };
        },
        async transcribeStream(request, tools) {
          let byteCount = 0, second = 0;
          for await (const audio of request.audio) {
            for (byteCount += audio.byteLength; byteCount >= (second + 1) * 2 * request.sampleRate; second++) {
              await tools.emit({ text: "partial\\x1b", isFinal: false });
              const times = { startSeconds: second, endSeconds: second + 1 };
              await tools.emit({ text: `Second ${second}.`, isFinal: true, ...times });
            }
          }
          console.log(`${byteCount} bytes at ${request.sampleRate} Hz`);
        }""",
        'modelProvider: { kindId: "sample", displayName: "Sample",'
        ' features: ["prompt", "keywords", "diarize", "wordTimestamps"] }',
    )


def test_options_reach_plugin_and_json_has_words(live_plugin):
    options = ["--prompt", "A call", "--keyword", "a,b", "--keyword", "c", "--diarize", "--word-timestamps"]
    result = isobooth("transcribe", live_plugin, "-", "--json", *options, stdin=CLIP).json
    expected = {"prompt": "A call", "keywords": ["a,b", "c"], "diarize": True, "wordTimestamps": True}
    assert json.loads(result["receipt"]["logs"][0]).items() >= expected.items()
    assert (result["language"], len(result["words"]), result["words_estimated"]) == ("en", 3, False)
    assert result["segments"][1] == {"text": "Hi.", "start_seconds": 1, "end_seconds": 1.5, "speaker": "B"}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], "Hello there. Hi.\n"),
        (["--diarize"], "A: Hello there.\nB: Hi.\n"),
        (["--format", "srt"], f"1\n{FIRST_SECOND}\nHello there.\n\n2\n00:00:01,000 --> 00:00:01,500\nHi.\n\n"),
        (
            ["--format", "vtt"],
            "WEBVTT\n\n00:00:00.000 --> 00:00:01.000\n<v A>Hello there.\n\n00:00:01.000 --> 00:00:01.500\n<v B>Hi.\n\n",
        ),
        (["--stream"], "Second 0.\nSecond 1.\n"),
        (
            ["--stream", "--format", "srt"],
            f"1\n{FIRST_SECOND}\nSecond 0.\n\n2\n00:00:01,000 --> 00:00:02,000\nSecond 1.\n\n",
        ),
        (
            ["--stream", "--format", "vtt"],
            "WEBVTT\n\n00:00:00.000 --> 00:00:01.000\nSecond 0.\n\n00:00:01.000 --> 00:00:02.000\nSecond 1.\n\n",
        ),
    ],
)
def test_output_formats(live_plugin, options, expected):
    result = isobooth("transcribe", live_plugin, "-", *options, stdin=CLIP)
    assert (result.out, result.err) == (expected, "")


def test_vtt_stream_with_no_results_has_header(live_plugin):
    result = isobooth("transcribe", live_plugin, "-", "--stream", "--format", "vtt", stdin=encode_wav(bytes(2000)))
    assert result.out == "WEBVTT\n\n"


@pytest.mark.parametrize(
    ("options", "header"), [(["--sample-rate", "8000"], b""), ([], build_wav_header(None, 8000))], ids=["raw", "wav"]
)
def test_stream_prints_each_result_before_stdin_ends(live_plugin, options, header):
    with start_command("transcribe", live_plugin, "-", "--stream", *options) as process:
        process.stdin.write(header + bytes(17_001))
        process.stdin.flush()
        assert process.stdout.readline() == b"Second 0.\n"
        assert process.communicate(bytes(14_999)) == (b"Second 1.\n", b"")


def test_stream_converts_wav_and_prints_json_lines(live_plugin):
    with wave.open(buffer := io.BytesIO(), "wb") as file:
        file.setparams((2, 3, 96_000, 0, "NONE", ""))
        file.writeframes(bytes(6 * 96_000))
    result = isobooth("transcribe", live_plugin, "-", "--stream", "--json", stdin=buffer.getvalue())
    *events, last_line = map(json.loads, result.out.splitlines())
    assert [(event["text"], event["is_final"]) for event in events] == [("partial\x1b", False), ("Second 0.", True)]
    assert last_line["transcript"]["receipt"]["logs"] == ["96000 bytes at 48000 Hz"]


def test_stream_error_is_one_json_line(live_plugin):
    (line,) = isobooth("transcribe", live_plugin, "-", "--stream", "--json").out.splitlines()
    assert json.loads(line)["error"]["message"] == "the recording on stdin is empty"


def test_terminal_shows_progress_and_escaped_partial_results(live_plugin, tmp_path):
    (tmp_path / "clip.wav").write_bytes(CLIP)
    arguments = ["transcribe", live_plugin, tmp_path / "clip.wav"]
    assert "transcribing: 100%" in capture_terminal(*arguments)
    assert capture_terminal(*arguments, "--stream").split() == ["partial\\x1b"] * 2


def test_raw_pcm_is_transcribed_without_stream(live_plugin):
    result = isobooth("transcribe", live_plugin, "-", "--sample-rate", "8000", "--json", "-v", stdin=bytes(32_000))
    assert result.json["clip_seconds"] == 2
    assert "usage: 2.00 s of audio sent, 1.00 s billed" in result.err


@pytest.mark.parametrize(
    ("options", "stdin", "message"),
    [
        ([], b"plain text", "the recording on stdin is not audio"),
        (["--stream"], bytes(100), "add --sample-rate"),
        (["--stream", "--sample-rate", "16"], bytes(100), "--sample-rate must be from 8000 to 48000, not 16"),
        (["--sample-rate", "-1"], bytes(100), "--sample-rate must be from 8000 to 48000, not -1"),
        (["--stream", "--sample-rate", "16000"], b"fLaC\0\0\0\x22" + bytes(100), "is audio/flac"),
        (["--stream"], CLIP[:12], "no fmt chunk"),
        (["--stream"], CLIP[:12] + b"data" + bytes(17 << 20), "no fmt chunk in its first"),
        (["--stream"], CLIP + encode_wav(bytes(100), 8000), "changes format"),
        (["--json", "--format", "srt"], CLIP, "can't share stdout"),
    ],
    ids=range(9),
)
def test_invalid_input_names_cause(live_plugin, options, stdin, message):
    assert message in isobooth("transcribe", live_plugin, "-", *options, stdin=stdin).get_error_line(ExitCode.BAD_INPUT)


def test_endless_pipe_is_rejected_at_spool_limit(live_plugin, monkeypatch):
    monkeypatch.setattr(audio_input, "MAX_SPOOL_BYTES", 100_000)
    assert "add --stream" in isobooth("transcribe", live_plugin, "/dev/zero").get_error_line(ExitCode.BAD_INPUT)


def test_long_recording_on_stdin_is_transcribed_with_flat_memory(tmp_path):
    plugin = write_plugin(
        tmp_path / "plugin",
        'transcribe: () => ({ text: "part" })',
        'modelProvider: { kindId: "sample", displayName: "Sample", maxClipBytes: 25e6 }',
    )
    minute_pcm = generate_tone(59) + bytes(48_000)

    def measure_minutes(minute_count):
        with (tmp_path / "clip.wav").open("w+b") as stdin, (tmp_path / "out.json").open("wb") as stdout:
            stdin.writelines([build_wav_header(None), *[minute_pcm] * minute_count])
            stdin.seek(0)
            return measure_peak_memory(["transcribe", plugin, "-", "--json"], stdin=stdin, stdout=stdout)

    baseline_bytes = measure_minutes(1)
    assert measure_minutes(60) - baseline_bytes < 100 * MIB
    assert json.loads((tmp_path / "out.json").read_text())["clip_seconds"] == 3600
