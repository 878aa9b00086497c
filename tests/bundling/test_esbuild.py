import pytest

from isobooth.bundling import bundle_plugin
from isobooth.errors import LoadError

SECRET = "outside-secret-4417"
OUTSIDE = {
    "credentials.json": f'{{"key": "{SECRET}"}}',
    "config.ts": f'export default "{SECRET}";',
    ".env": f"KEY={SECRET} is not JavaScript",
    "node_modules/hoisted/index.js": f'module.exports = "{SECRET}";',
    "node_modules/hoisted/package.json": "{}",
}
ESCAPES = {
    "parent": 'import value from "../credentials.json";',
    "absolute": 'import value from "ROOT/credentials.json";',
    "as text": 'import value from "../.env" with { type: "text" };',
    "quoted in a syntax error": 'import value from "../.env";',
    "linked file": 'import value from "./link.json";',
    "linked directory": 'import value from "./up/credentials.json";',
    "parent's package": 'import value from "hoisted";',
    "package's main": 'import value from "pointer";',
    "glob": 'const value = require("../cred" + globalThis.rest + ".json");',
    "optional require": 'let value; try { value = require("../credentials.json") } catch {}',
}


def get_code_or_error(source, **options):
    try:
        return bundle_plugin(source, **options).code
    except LoadError as error:
        return str(error)


@pytest.fixture
def write_escaping_plugin(write_files, tmp_path):
    def write_escaping_plugin(escape_name):
        directory = write_files(
            {
                **OUTSIDE,
                "plugin/index.ts": ESCAPES[escape_name].replace("ROOT", str(tmp_path)) + "console.log(value);",
                "plugin/node_modules/pointer/package.json": '{"main": "../../../config.ts"}',
            }
        )
        (directory / "link.json").symlink_to(tmp_path / "credentials.json")
        (directory / "up").symlink_to(tmp_path)
        return directory

    return write_escaping_plugin


@pytest.mark.parametrize("escape_name", ESCAPES)
def test_build_neither_bundles_nor_quotes_outside_file(write_escaping_plugin, escape_name):
    assert SECRET not in get_code_or_error(write_escaping_plugin(escape_name))


@pytest.mark.parametrize(
    "escape_name", [escape_name for escape_name in ESCAPES if escape_name != "quoted in a syntax error"]
)
def test_outside_imports_succeed_without_confinement(write_escaping_plugin, escape_name):
    assert SECRET in bundle_plugin(write_escaping_plugin(escape_name), confined=False).code


@pytest.mark.parametrize("escape_name", ["parent", "absolute", "linked file", "parent's package"])
def test_denied_import_error_has_location_and_cause(write_escaping_plugin, escape_name):
    with pytest.raises(LoadError, match=r"^index\.ts:1:19: .*only files in its own directory"):
        bundle_plugin(write_escaping_plugin(escape_name))


@pytest.mark.parametrize("confined", [True, False])
@pytest.mark.parametrize("sibling", ['"./credentials.json"', '"./config"', '"./.env" with { type: "text" }'])
def test_single_file_cannot_import_siblings(write_files, tmp_path, sibling, confined):
    write_files({**OUTSIDE, "index.ts": f"import value from {sibling}; console.log(value);"})
    with pytest.raises(LoadError, match=r"index\.ts:1:19: Could not resolve.*load a directory"):
        bundle_plugin(tmp_path / "index.ts", confined=confined)
    assert SECRET in bundle_plugin(tmp_path).code


def test_entry_symlink_outside_directory_is_rejected(write_files, tmp_path):
    directory = write_files({**OUTSIDE, "plugin/other.ts": ""})
    (directory / "index.ts").symlink_to(tmp_path / "config.ts")
    with pytest.raises(LoadError, match="link to a file outside"):
        bundle_plugin(directory)


def test_outside_source_map_is_not_read(write_files):
    outside_map = f'{{"version": 3, "sources": ["{SECRET}"], "mappings": "AAAA"}}'
    directory = write_files(
        {"out.map": outside_map, "plugin/index.ts": "console.log(1)\n//# sourceMappingURL=../out.map"}
    )
    assert bundle_plugin(directory).locate(3, 3) == "index.ts:1:1"
    assert bundle_plugin(directory, confined=False).locate(3, 3) == f"{SECRET}:1:1"


@pytest.mark.parametrize("confined", [True, False])
@pytest.mark.parametrize("tsconfig_path", ["tsconfig.json", "plugin/tsconfig.json"])
def test_tsconfig_is_ignored(write_files, tsconfig_path, confined):
    directory = write_files(
        {
            tsconfig_path: '{"compilerOptions": {"paths": {"mapped": ["./config.ts"]}}}',
            "config.ts": "export default 1;",
            "plugin/config.ts": "export default 1;",
            "plugin/index.ts": 'import value from "mapped"; console.log(value);',
        }
    )
    with pytest.raises(LoadError, match='Could not resolve "mapped"'):
        bundle_plugin(directory, confined=confined)


def test_build_does_not_inherit_host_environment(write_files, tmp_path, monkeypatch):
    write_files({"elsewhere/found/index.js": "", "plugin/index.ts": 'import "found";'})
    monkeypatch.setenv("NODE_PATH", str(tmp_path / "elsewhere"))
    with pytest.raises(LoadError, match='Could not resolve "found"'):
        bundle_plugin(tmp_path / "plugin", confined=False)


def test_package_scripts_do_not_run(write_files, tmp_path):
    scripts = f'{{"scripts": {{"prepare": "touch {tmp_path}/ran", "build": "touch {tmp_path}/ran"}}}}'
    bundle_plugin(write_files({"plugin/index.ts": "", "plugin/package.json": scripts}), confined=False)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("name", "advice"), [("left-pad", "run `npm install` there"), ("node:fs", "Node's built-in")])
def test_missing_package_error_has_advice(write_files, tmp_path, name, advice):
    write_files({"index.ts": f'import "{name}";'})
    with pytest.raises(LoadError, match=f"{name}.*{advice}"):
        bundle_plugin(tmp_path)
