import base64
import json
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from isobooth import LoadError
from isobooth.bundling import Bundle, bundle_plugin

COMMENT = "//# sourceMappingURL=data:application/json;base64,"


def create_bundle_with_map(source_map):
    text = source_map if isinstance(source_map, str) else json.dumps(source_map)
    return Bundle(f"code();\n{COMMENT}{base64.b64encode(text.encode()).decode()}\n")


def locate_text(bundle, text):
    line, code = next((number, code) for number, code in enumerate(bundle.code.split("\n"), 1) if text in code)
    return bundle.locate(line, code.index(text) + 1)


def test_locate_maps_code_to_typescript_position(write_files):
    directory = write_files(
        {
            "plugin/index.ts": 'import { run } from "./lib/run";\n\ntype Gone = string;\n    run(first(), second());',
            "plugin/lib/run.ts": "interface Gone {}\n" * 700 + "export function run() { throw new Error(); }",
        }
    )
    bundle = bundle_plugin(directory)
    assert locate_text(bundle, "first") == "index.ts:4:9"
    assert locate_text(bundle, "second") == "index.ts:4:18"
    assert locate_text(bundle, "new Error") == "lib/run.ts:701:31"
    assert [bundle.locate(line, 1) for line in (-1, 0, 1, 10**9)] == [None] * 4
    assert "sourceMappingURL" not in bundle.code


@pytest.mark.parametrize("ending", ["AAAA\nmore();", "AAAA\u2028more();", "AAAA more();"])
def test_code_excludes_only_a_map_on_the_last_line(ending):
    text = f"code();\n{COMMENT}{ending}"
    assert Bundle(text).code == text


@pytest.mark.parametrize(
    "source_map",
    [
        "not json",
        "[" * 200_000,
        "[]",
        {"sources": ["a.ts"]},
        {"sources": 5, "mappings": "AAAA"},
        {"sources": ["a.ts"], "mappings": 5},
        {"sources": ["a.ts"], "mappings": "ACAA"},
        {"sources": ["a.ts"], "mappings": "ADAA"},
        {"sources": ["a.ts"], "mappings": "AADA"},
        {"sources": ["a.ts"], "mappings": "!!!!"},
        {"sources": ["a.ts"], "mappings": "g" * 1_000_000},
        {"sources": ["a.ts"], "mappings": "AAAA," * 2_000_000},
        {"sources": [["a.ts"]], "mappings": "AAAA"},
    ],
    ids=range(13),
)
def test_invalid_or_oversized_map_has_no_positions(source_map):
    bundle = create_bundle_with_map(source_map)
    assert bundle.code == "code();\n"
    assert bundle.locate(1, 1) is None


def test_source_name_is_truncated_and_printable():
    position = create_bundle_with_map({"sources": ["\x1b[2J\n" + "x" * 10_000], "mappings": "AAAA"}).locate(1, 1)
    assert position.isprintable()
    assert len(position) < 250


@settings(derandomize=True, database=None, deadline=None)
@given(st.text("ACDgh/+,;!", max_size=60), st.integers(-2, 8), st.integers(-2, 2**70))
def test_arbitrary_mappings_yield_a_listed_source_or_none(mappings, line, column):
    position = create_bundle_with_map({"sources": ["a.ts", "b.ts"], "mappings": mappings}).locate(line, column)
    assert position is None or (position.startswith(("a.ts:", "b.ts:")) and "-" not in position)


def test_bundle_is_picklable_and_repr_omits_code():
    bundle = create_bundle_with_map({"sources": ["a.ts"], "mappings": "AAAA"})
    assert bundle.locate(1, 1) == "a.ts:1:1"
    assert pickle.loads(pickle.dumps(bundle)) == bundle
    assert "code()" not in repr(bundle)


def test_bundle_rejects_oversized_text():
    with pytest.raises(LoadError, match="larger than the limit of 16 MiB"):
        Bundle("x" * ((16 << 20) + 1))
