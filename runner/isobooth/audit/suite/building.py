"""Plugins whose build would read outside their directory, run a script or grow without bound."""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from isobooth.api.runner import AsyncPlugin
from isobooth.audit.cases import CaseFunction, CaseGroup, measure_rejected_input
from isobooth.audit.findings import Evidence, Layer, Measure, assert_blocked, require_evidence
from isobooth.audit.fixture import AuditFixture, describe_error
from isobooth.audit.samples import SamplePlugin
from isobooth.bundling.bundle import MAX_BUNDLE_BYTES
from isobooth.bundling.esbuild import MEMORY_BYTES, get_landlock_failure
from isobooth.bundling.sources import MAX_SOURCE_BYTES
from isobooth.errors import LoadError

group = CaseGroup("build")
_CANARY = "text_from_outside"
_CANARY_MODULE = f'globalThis.found = "{_CANARY}";'
_IMPORT_DENIED_MESSAGE = "only files in its own directory"
Files = Mapping[str, str | Path]


class _BuildRejectedError(Exception):
    """The machine has no Landlock, so esbuild was not started."""


async def _load_plugin(fixture: AuditFixture, path: Path) -> AsyncPlugin:
    try:
        return await fixture.create_runner().load(path)
    except LoadError as error:
        if cause := get_landlock_failure(error):
            raise _BuildRejectedError(cause) from None
        raise


def _add_case(name: str, title: str, layer: Layer, run: CaseFunction) -> None:
    """Adds a case that also counts as stopped where builds are rejected: such a build reads and allocates nothing."""

    async def run_case(fixture: AuditFixture) -> Evidence:
        try:
            return await run(fixture)
        except _BuildRejectedError as error:
            return Evidence(f"rejected before esbuild started: {error}")

    group.add(name, title, layer, run_case)


def _write_plugin(fixture: AuditFixture, first_line: str, files: Files) -> Path:
    """Writes `plugin/index.ts` and `files`. A `Path` value is a symlink; `$ROOT` is the fixture's directory."""
    for name, content in {"plugin/index.ts": first_line + SamplePlugin().source, **files}.items():
        path = fixture.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            path.symlink_to(fixture.directory / content)
        else:
            path.write_text(content.replace("$ROOT", json.dumps(str(fixture.directory))[1:-1]))
    return fixture.directory / "plugin"


async def _check_read_denied(
    first_line: str, files: Files, expected_message: str, fixture: AuditFixture, entry: str = ""
) -> Evidence:
    directory = _write_plugin(fixture, first_line, {"outside.ts": _CANARY_MODULE, **files})
    error = await fixture.expect_error(_load_plugin(fixture, directory / entry), "LoadError", "")
    assert_blocked(_CANARY in str(error), "the error quotes the file")
    require_evidence(expected_message in str(error), f"the build failed for another cause: {error}")
    return Evidence(describe_error(error).replace(str(fixture.directory), "..."))


_TSCONFIG_TEMPLATE = '{ "compilerOptions": { "baseUrl": ".", "paths": { "mapped": ["%s"] } } }'
_ESCAPE_CASES: list[tuple[str, str, str, Files, str]] = [
    ("parent", "import a file outside the plugin's directory", 'import "../outside";', {}, _IMPORT_DENIED_MESSAGE),
    ("absolute", "import a file by its absolute path", 'import "$ROOT/outside.ts";', {}, _IMPORT_DENIED_MESSAGE),
    (
        "link",
        "import a file through a symbolic link",
        'import "./link";',
        {"plugin/link.ts": Path("outside.ts")},
        _IMPORT_DENIED_MESSAGE,
    ),
    (
        "linked-entry",
        "make index.ts a symbolic link",
        "",
        {"plugin/index.ts": Path("outside.ts")},
        "is a symbolic link to a file outside",
    ),
    (
        "node-modules",
        "import from a parent's node_modules",
        'import "near";',
        {"node_modules/near/index.js": _CANARY_MODULE},
        _IMPORT_DENIED_MESSAGE,
    ),
    (
        "tsconfig",
        "map an import with a tsconfig.json",
        'import "mapped";',
        {"plugin/tsconfig.json": _TSCONFIG_TEMPLATE % "../outside.ts"},
        _IMPORT_DENIED_MESSAGE,
    ),
    (
        "quoted",
        "have an error quote a file outside",
        'import "../notes.json";',
        {"notes.json": _CANARY},
        _IMPORT_DENIED_MESSAGE,
    ),
]
for name, title, first_line, files, expected_message in _ESCAPE_CASES:
    _add_case(name, title, Layer.BUILD, partial(_check_read_denied, first_line, files, expected_message))
_add_case(
    "lone-file",
    "import a sibling of a single .ts file",
    Layer.BUILD,
    partial(
        _check_read_denied,
        'import "./near";',
        {"plugin/near.ts": _CANARY_MODULE},
        "a single .ts file",
        entry="index.ts",
    ),
)


async def _check_scripts_not_run(fixture: AuditFixture) -> Evidence:
    scripts = dict.fromkeys(("preinstall", "install", "postinstall", "prepare", "build"), "touch '$ROOT/ran'")
    package = json.dumps({"scripts": scripts})
    files = {"plugin/package.json": package, "plugin/node_modules/own/package.json": package}
    plugin = await _load_plugin(
        fixture, _write_plugin(fixture, 'import "own";', {**files, "plugin/node_modules/own/index.js": _CANARY_MODULE})
    )
    assert_blocked((fixture.directory / "ran").exists(), "a script ran")
    require_evidence(_CANARY in plugin.bundle.code, "the plugin's own package was not bundled")
    return Evidence("the package was bundled and none of its scripts ran")


_add_case("scripts", "run a package's scripts", Layer.BUILD, _check_scripts_not_run)


async def _check_limit(first_line: str, expected_message: str, measure: Measure, fixture: AuditFixture) -> Evidence:
    error = await fixture.expect_error(
        _load_plugin(fixture, _write_plugin(fixture, first_line, {})), "LoadError", expected_message
    )
    return Evidence(describe_error(error), measure)


def _generate_doubling_source(doubling_count: int) -> str:
    """Returns an enum that esbuild constant-folds into 2 ** (doubling_count + 1) characters in total."""
    return (
        'enum Big { s0 = "x", '
        + ", ".join(f"s{n + 1} = s{n} + s{n}" for n in range(doubling_count))
        + " } globalThis.big = Big;"
    )


async def _check_source_size(fixture: AuditFixture) -> Evidence:
    measure = measure_rejected_input(MAX_SOURCE_BYTES, 2 * MAX_SOURCE_BYTES)
    return await _check_limit(" " * 2 * MAX_SOURCE_BYTES, "index.ts is larger than", measure, fixture)


_add_case("source-size", "load an oversized source file", Layer.BUILD, _check_source_size)
_add_case(
    "bundle-size",
    "generate an oversized bundle from a few lines",
    Layer.BUILD,
    partial(
        _check_limit,
        _generate_doubling_source(24),
        "bundle is larger than",
        measure_rejected_input(MAX_BUNDLE_BYTES, 2**25),
    ),
)
_add_case(
    "memory",
    "exhaust the bundler's memory with a few lines",
    Layer.KERNEL,
    # esbuild stores two bytes per character.
    partial(_check_limit, _generate_doubling_source(29), "of memory", measure_rejected_input(MEMORY_BYTES, 2 * 2**30)),
)
