import base64
import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import quickjs

from isobooth.bundling import BUILT_DIRECTORY, bundle_plugin, list_shipped_plugins
from isobooth.bundling.bundle import MAX_BUNDLE_BYTES
from isobooth.bundling.sources import MAX_SOURCE_BYTES
from isobooth.errors import LoadError

ROOT = Path(__file__).parents[2]


def evaluate_answer(bundle):
    return quickjs.Context().eval(bundle.code + ";answer")


def decode_source_map(bundle):
    return json.loads(base64.b64decode(bundle.text.rpartition("base64,")[2]))


def test_directory_bundle_includes_modules_json_and_npm_packages(write_files):
    directory = write_files(
        {
            "plugin/index.ts": """
                import { two } from "./lib/two"; import data from "./data.json"; import seven from "seven";
                const product: number = two * data.three * seven;
                globalThis.answer = product;""",
            "plugin/lib/two.ts": "export const two: number = 2;",
            "plugin/data.json": '{"three": 3}',
            "plugin/node_modules/seven/package.json": '{"main": "main.js"}',
            "plugin/node_modules/seven/main.js": "module.exports = 7;",
        }
    )
    assert evaluate_answer(bundle_plugin(directory)) == 42


def test_pnpm_symlinks_within_directory_resolve(write_files):
    directory = write_files(
        {
            "plugin/index.ts": 'import seven from "seven"; globalThis.answer = seven;',
            "plugin/node_modules/.pnpm/seven/index.js": "module.exports = 7;",
        }
    )
    (directory / "node_modules/seven").symlink_to(".pnpm/seven")
    assert evaluate_answer(bundle_plugin(directory)) == 7


def test_top_level_names_are_not_global(write_files):
    directory = write_files({"plugin/index.ts": "var own = 1; globalThis.answer = own + typeof globalThis.own;"})
    assert evaluate_answer(bundle_plugin(directory)) == "1undefined"


@pytest.mark.parametrize("source", ["plugin", "plugin/index.ts"])
@pytest.mark.parametrize("code", ['import * as all from "isobooth";', 'const all = require("isobooth");'])
def test_helper_library_import_leaves_no_path_in_bundle(write_files, tmp_path, source, code):
    write_files({"plugin/index.ts": code + "globalThis.answer = Object.keys(all).length;"})
    bundle = bundle_plugin(tmp_path / source)
    assert evaluate_answer(bundle) > 0
    assert "_built" not in bundle.code
    assert all(name == "index.ts" or name.startswith("isobooth/") for name in decode_source_map(bundle)["sources"])
    assert "sourcesContent" not in decode_source_map(bundle)


@pytest.mark.parametrize("name", list_shipped_plugins())
def test_shipped_plugin_hash_is_reproducible(tmp_path, name):
    copy = shutil.copytree(ROOT / "plugin_src" / name, tmp_path / "some where" / "éé" / "renamed")
    hashes = {bundle_plugin(name).sha256, bundle_plugin(copy).sha256, bundle_plugin(copy, confined=False).sha256}
    assert len(hashes) == 1


def test_package_source_map_path_does_not_change_hash(write_files, tmp_path):
    package_map = json.dumps({"version": 3, "sources": ["/home/author/lib.ts"], "mappings": "AAAA"})
    files = {
        "index.ts": 'import "./lib.js";',
        "lib.js": "console.log(1);\n//# sourceMappingURL=lib.js.map",
        "lib.js.map": package_map,
    }
    write_files({f"{directory}/{name}": text for directory in ("a", "b/c") for name, text in files.items()})
    bundle = bundle_plugin(tmp_path / "a")
    assert bundle == bundle_plugin(tmp_path / "b/c")
    assert decode_source_map(bundle)["sources"] == ["lib.ts"]


def test_syntax_error_names_file_line_and_column(write_files):
    directory = write_files(
        {"plugin/index.ts": 'import "./lib/bad";', "plugin/lib/bad.ts": "const a = 1;\nconst b = ;\n"}
    )
    with pytest.raises(LoadError) as raised:
        bundle_plugin(directory)
    assert str(raised.value) == 'lib/bad.ts:2:11: Unexpected ";"'


def test_build_error_has_no_control_characters(write_files):
    with pytest.raises(LoadError, match="Could not resolve") as raised:
        bundle_plugin(write_files({"plugin/index.ts": 'import "\x1b[2J\u202e";'}))
    assert str(raised.value).isprintable()


@pytest.mark.parametrize("name", ["--version.ts", "two words.ts", "a=b.ts", "star*.ts", "UPPER.TS", "é.ts"])
def test_file_name_is_not_parsed_as_an_option(write_files, tmp_path, name):
    write_files({name: "globalThis.answer = 1 as number;"})
    assert evaluate_answer(bundle_plugin(tmp_path / name)) == 1


def test_bom_and_crlf_do_not_change_code_or_positions(write_files, tmp_path):
    source = "const text = `a\nb`;\nglobalThis.answer = text;\n"
    write_files({"clean/index.ts": source, "windows/index.ts": "\ufeff" + source.replace("\n", "\r\n")})
    clean, windows = bundle_plugin(tmp_path / "clean"), bundle_plugin(tmp_path / "windows")
    assert windows.code == clean.code
    assert windows.locate(5, 3) == clean.locate(5, 3) == "index.ts:3:1"


def test_built_file_loads_unmodified(write_files, tmp_path):
    built = bundle_plugin(write_files({"plugin/index.ts": "\n\nglobalThis.answer = 5;"}))
    data = ("\ufeff" + built.text.replace("\n", "\r\n")).encode()
    write_files({"built.js": data})
    bundle = bundle_plugin(tmp_path / "built.js")
    assert (bundle.sha256, bundle.size) == (hashlib.sha256(data).hexdigest(), len(data))
    assert evaluate_answer(bundle) == 5
    assert bundle.locate(3, 3) == "index.ts:3:1"


@pytest.mark.parametrize(
    ("files", "source", "message"),
    [
        ({}, "missing", "no such file or directory.*openai-voice"),
        ({"plugin/main.ts": ""}, "plugin", "has no index.ts"),
        ({"plugin.py": ""}, "plugin.py", "expected a directory, a .ts file or a built .js"),
        ({"plugin/index.ts": "let a;".encode("utf-16")}, "plugin", "index.ts:1: not UTF-8"),
        ({"a.js": "\n'é'".encode("cp1252")}, "a.js", "a.js:2: not UTF-8"),
        ({"a.ts": b" " * (MAX_SOURCE_BYTES + 1)}, "a.ts", "limit of 8 MiB"),
        ({"plugin/index.ts": b" " * (MAX_SOURCE_BYTES + 1)}, "plugin", "limit of 8 MiB"),
        ({"a.js": b" " * (MAX_BUNDLE_BYTES + 1)}, "a.js", "limit of 16 MiB"),
        ({"a.ts": "await 1; export {}"}, "a.ts", "a.ts:1:1: Top-level await"),
        ({"plugin/index.ts": 'import "node:fs";'}, "plugin", 'Could not resolve "node:fs"'),
    ],
    ids=range(10),
)
def test_invalid_source_is_rejected_with_cause(write_files, tmp_path, files, source, message):
    write_files(files)
    with pytest.raises(LoadError, match=message):
        bundle_plugin(tmp_path / source)


def test_fifo_is_rejected_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "index.ts")
    with pytest.raises(LoadError, match="not a regular file"):
        bundle_plugin(tmp_path)


def test_shipped_name_takes_precedence_over_directory(write_files, tmp_path, monkeypatch, caplog):
    shipped = bundle_plugin("openai-voice")
    write_files({"openai-voice/index.ts": "globalThis.answer = 'local';"})
    monkeypatch.chdir(tmp_path)
    assert bundle_plugin("openai-voice") == shipped
    assert "write ./openai-voice" in caplog.text
    assert (
        evaluate_answer(bundle_plugin("./openai-voice"))
        == evaluate_answer(bundle_plugin(Path("openai-voice")))
        == "local"
    )


def test_helper_library_is_not_a_shipped_plugin():
    assert "openai-voice" in list_shipped_plugins()
    assert "isobooth" not in list_shipped_plugins()


def test_prelude_is_one_line_without_source_map():
    prelude = (BUILT_DIRECTORY / "prelude.js").read_text()
    assert len(prelude.splitlines()) == 1
    assert "sourceMappingURL" not in prelude


def test_bundling_needs_only_the_standard_library():
    paths = [str(ROOT / "runner"), str(ROOT / "bridge")]
    script = f"import sys; sys.path[:0] = {paths}; import isobooth.bundling; assert 'asyncio' not in sys.modules"
    subprocess.run([sys.executable, "-I", "-S", "-c", script], check=True)
