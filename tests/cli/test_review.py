from isobooth.bundling import bundle_plugin
from isobooth.cli.output import ExitCode
from tests.support.command import isobooth, write_plugin

VOICES_METHOD = "voices: () => ({ voices: [] })"
NARROW_MANIFEST = """egress: ["a.vendor.test"],
  settings: [{ key: "apiKey", type: "secret", headers: ["x-key"] }, { key: "style", type: "text" }]"""
WIDE_MANIFEST = """egress: ["a.vendor.test", "b.vendor.test", "c.vendor.test"],
  settings: [{ key: "apiKey", type: "secret", hosts: ["b.vendor.test"], headers: ["x-key", "x-other"] }]"""


def test_review_shows_hash_size_methods_hosts_and_secret_destinations(tmp_path):
    plugin = write_plugin(tmp_path, VOICES_METHOD, NARROW_MANIFEST)
    bundle = bundle_plugin(plugin)
    assert isobooth("review", plugin).out.splitlines() == [
        "Plugin   sample (Sample)",
        f"SHA-256  {bundle.sha256}",
        f"Size     {bundle.size:,} bytes",
        "Methods  voices",
        "Hosts    a.vendor.test",
        "Secrets  apiKey",
        "           to a.vendor.test",
        "           in x-key",
        "           for GET, HEAD and POST of any path",
        "Reads    style (text)",
        "Signed   no",
    ]
    review_json = isobooth("review", plugin, "--json").json
    assert (review_json["sha256"], review_json["methods"], review_json["hosts"]) == (
        bundle.sha256,
        ["voices"],
        ["a.vendor.test"],
    )
    [secret] = review_json["secrets"]
    assert (secret["key"], secret["hosts"], secret["headers"]) == ("apiKey", ["a.vendor.test"], ["x-key"])


def test_review_shows_endpoints_tokens_downloads_and_reveal(tmp_path):
    manifest = """egress: ["api.openai.com", "a.vendor.test", { downloadsUnder: "cdn.test" }], settings: [
      { key: "one", type: "secret", headers: ["authorization"], needsReveal: true,
        endpoints: ["POST /v1/audio/speech", "GET api.openai.com/v1/files"] },
      { key: "two", type: "secret", hosts: ["a.vendor.test"],
        auth: { type: "oauth2", tokenUrl: "https://id.test/t" } }]"""
    assert isobooth("review", write_plugin(tmp_path, VOICES_METHOD, manifest)).out.splitlines()[6:-2] == [
        "Fetches  URLs under cdn.test that those hosts return",
        "Tokens   https://id.test/t",
        "Secrets  one",
        "           to api.openai.com",
        "              a.vendor.test",
        "           in authorization",
        "           on api.openai.com",
        "             for POST /v1/audio/speech",
        "             for GET /v1/files",
        "           on a.vendor.test",
        "             for POST /v1/audio/speech",
        "           needs reveal: the plugin works only if it holds the real value",
        "         two",
        "           to a.vendor.test",
        "           used by the host for tokens from https://id.test/t",
        "           for GET, HEAD and POST of any path",
        "Approval GET api.openai.com/v1/files is not a voice endpoint",
    ]


def test_review_groups_hosts_by_domain(tmp_path):
    hosts = [f"r{number}.vendor.test" for number in range(6)]
    hosts.insert(3, "r9.vendor.test.other.test")
    manifest = f'egress: {hosts}, settings: [{{ key: "apiKey", type: "secret" }}]'
    assert isobooth("review", write_plugin(tmp_path, VOICES_METHOD, manifest)).out.splitlines()[4:9] == [
        "Hosts    6 hosts under vendor.test:",
        "           r0, r1, r2, r3, r4, r5",
        "         r9.vendor.test.other.test",
        "Secrets  apiKey",
        "           to every host above",
    ]


def test_widening_upgrade_lists_widenings_and_fails(tmp_path):
    old = write_plugin(tmp_path / "old", VOICES_METHOD, NARROW_MANIFEST)
    new = write_plugin(tmp_path / "new", VOICES_METHOD + ', transcribe: () => ({ text: "" })', WIDE_MANIFEST)
    result = isobooth("review", new, "--against", old)
    assert result.status == ExitCode.FINDINGS
    widenings = isobooth("review", new, "--against", old, "--json").json["widenings"]
    assert all(f"widens: {widening}" in result.out for widening in widenings)
    assert all(any(name in line for line in widenings) for name in ("b.vendor.test", "c.vendor.test", "x-other"))
    assert "adds the method transcribe" in result.out


def test_narrowing_upgrade_passes(tmp_path):
    old = write_plugin(tmp_path / "old", VOICES_METHOD, NARROW_MANIFEST)
    result = isobooth("review", write_plugin(tmp_path / "new", VOICES_METHOD, "egress: []"), "--against", old)
    assert (result.status, result.out.splitlines()[-1]) == (0, "  widens nothing")
    assert "none: it has no network" in result.out


def test_plugin_cannot_inject_review_lines(tmp_path):
    manifest = r'modelProvider: { kindId: "a", displayName: "A)\nHosts    none\x1b[8m" }'
    lines = isobooth("review", write_plugin(tmp_path, VOICES_METHOD, manifest)).out.splitlines()
    assert [line for line in lines if line.startswith("Hosts")] == ["Hosts    api.vendor.test"]
    assert all(line.isprintable() for line in lines)
