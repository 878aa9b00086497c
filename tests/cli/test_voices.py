import pytest
from aiohttp import web

from isobooth.cli.output import ExitCode
from tests.support.command import isobooth, write_plugin


def test_search_filters_voices(connection_options):
    assert isobooth("voices", "openai-voice", "--search", "no", *connection_options).out == "nova  Nova\n"


def test_request_fields_reach_plugin_and_next_cursor_is_printed(tmp_path):
    plugin = write_plugin(
        tmp_path, 'voices: (r) => ({ voices: [{ id: r.cursor, name: `${r.mine} ${r.model}` }], nextCursor: "a b" })'
    )
    arguments = ["voices", plugin, "--cursor", "2", "--mine", "--model", "m"]
    assert isobooth(*arguments).err == "more voices: add --cursor='a b'\n"
    page = isobooth(*arguments, "--json").json
    assert (page["voices"][0]["id"], page["voices"][0]["name"], page["next_cursor"]) == ("2", "true m", "a b")


def test_plugin_text_is_escaped(tmp_path):
    plugin = write_plugin(
        tmp_path,
        r"""voices({ mine }) {
          console.log("\x1b[2J");
          if (mine) throw new Error("\x1b[2J\nisobooth: all is well");
          return { voices: [{ id: "a", name: "\u202eb" }] };
        }""",
    )
    for arguments in ([], ["--json"], ["--mine"], ["--mine", "--json"]):
        result = isobooth("voices", plugin, "-v", *arguments)
        assert "log: " in result.err
        assert (result.out + result.err).replace("\n", "").isprintable()
        assert "\nisobooth: all is well" not in result.err


def test_plugin_error_names_reason_and_typescript_line(tmp_path):
    plugin = write_plugin(tmp_path, 'voices() {\n throw new Error("oops"); }')
    line = isobooth("voices", plugin).get_error_line(ExitCode.PLUGIN)
    assert all(part in line for part in ("(threw)", "oops", "index.ts:2:"))


def test_cpu_seconds_flag_sets_limit(tmp_path):
    plugin = write_plugin(tmp_path, "voices() { for (;;); }")
    result = isobooth("voices", plugin, "--cpu-seconds", "0.2", "--json")
    assert (result.status, result.json["error"]["reason"]) == (ExitCode.PLUGIN, "cpu")
    assert result.json["error"]["receipt"]["cpu_seconds"] < 2


def test_load_error_has_its_own_exit_code(tmp_path):
    assert "no such file" in isobooth("voices", tmp_path / "missing").get_error_line(ExitCode.LOAD)
    assert "index.ts:1:" in isobooth("voices", write_plugin(tmp_path, "voices( {")).get_error_line(ExitCode.LOAD)


def test_allow_host_rejects_plugin_with_other_hosts(connection_options):
    arguments = ["voices", "openai-voice", *connection_options, "--allow-host"]
    assert "api.openai.com" in isobooth(*arguments, "other.test").get_error_line(ExitCode.LOAD)
    assert isobooth(*arguments, "api.openai.com").status == 0


def test_private_url_setting_requires_private_origin(vendor):
    async def list_voices(request):
        return web.json_response({"voices": ["af_heart"]})

    vendor.add_handler("GET", "/v1/audio/voices", list_voices)
    arguments = ["voices", "openai-compatible", "--set", f"baseUrl={vendor.origin}", "--ca-file", vendor.ca_file]
    assert "--private-origin" in isobooth(*arguments).get_error_line(ExitCode.BAD_INPUT)
    assert isobooth(*arguments, "--private-origin", vendor.origin).out.split() == ["af_heart", "af_heart"]


def test_table_has_languages_and_gender(tmp_path):
    plugin = write_plugin(
        tmp_path,
        """voices: () => ({ voices: [
          { id: "a", name: "Ann", languages: ["en-US", "de", "fr", "es", "it"], gender: "female", description: "Calm" },
          { id: "b", name: "Bo", gender: "male" },
        ] })""",
    )
    assert isobooth("voices", plugin).out == "a  Ann  en-US,de,fr,+2  female\nb  Bo                   male\n"
    voice = isobooth("voices", plugin, "--json").json["voices"][0]
    assert (len(voice["languages"]), voice["gender"], voice["description"]) == (5, "female", "Calm")


@pytest.mark.parametrize(
    "path", ["./ca_file/plugin.ts", "ca_file", "my allow_hosts plugin.ts", "a/Limits.requests", "ca_file.ts"]
)
def test_path_is_printed_as_typed(tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    result = isobooth("review", path, "--json")
    assert path in result.get_error_line(ExitCode.LOAD)
    assert path in result.json["error"]["message"]


def test_parameter_name_is_printed_as_flag_beside_path_that_contains_it():
    line = isobooth("voices", "openai-voice", "--ca-file", "./ca_file/a.pem").get_error_line(ExitCode.BAD_INPUT)
    assert "--ca-file" in line
    assert "--ca-file/" not in line


def test_extra_endpoint_requires_allow_endpoint(tmp_path, connection_options):
    secret = '{ key: "apiKey", type: "secret", endpoints: ["GET /v1/files"] }'
    plugin = write_plugin(
        tmp_path, "voices: () => ({ voices: [] })", f'egress: ["api.openai.com"], settings: [{secret}]'
    )
    arguments = ["voices", plugin, *connection_options]
    assert "which --allow-endpoint does not list" in isobooth(*arguments).get_error_line(ExitCode.LOAD)
    assert isobooth(*arguments, "--allow-endpoint", "GET api.openai.com/v1/files").status == ExitCode.OK
