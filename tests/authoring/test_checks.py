from pathlib import Path

import pytest

from isobooth.bundling import list_shipped_plugins
from isobooth.cli.output import ExitCode
from tests.support.command import isobooth, write_plugin

PLUGIN_SOURCES = Path(__file__).parents[2] / "plugin_src"
FAIL_BY_STATUS = """
  const kinds = { 401: "keyRejected", 402: "noCredit", 429: "rateLimited" };
  const createFailure = (status) => tools.fail(kinds[status] ?? "unavailable", "rejected");"""
VALID_TRANSCRIBE = f"""async transcribe(request, tools) {{ {FAIL_BY_STATUS}
  const response = await host.fetch({{ method: "POST", url: "https://api.vendor.test/hear", body: request.audio }});
  if (response.status !== 200 || !response.body.startsWith("{{")) return createFailure(response.status);
  return {{ text: JSON.parse(response.body).text }};
}}"""
VALID_SOCKET = f"""async speak(request, tools) {{ {FAIL_BY_STATUS}
  const socket = await host.connect({{ url: "wss://api.vendor.test/say" }});
  if (socket.status !== 101) return createFailure(socket.status);
  await socket.send(request.text);
  for await (const message of socket) {{
    if (typeof message === "string") return {{}};
    await tools.emit({{ audio: message }});
  }}
  return createFailure(500);
}}"""
PAGED_VOICES = f"""async voices(request, tools) {{ {FAIL_BY_STATUS}
  const response = await host.fetch({{ url: `https://api.vendor.test/voices?page=${{request.cursor ?? 1}}` }});
  if (response.status !== 200 || !response.body.includes("items")) return createFailure(response.status);
  const {{ items, next }} = JSON.parse(response.body);
  return {{ voices: items.map((id) => ({{ id, name: id }})), nextCursor: next }};
}}"""


@pytest.mark.parametrize("name", list_shipped_plugins())
def test_shipped_plugin_passes_with_its_replies(name):
    result = isobooth("check", name, "--json", "--replies", PLUGIN_SOURCES / name / "replies.json")
    findings = {(finding["subject"], finding["check"]): finding for finding in result.json["findings"]}
    exceptions = {key: finding["verdict"] for key, finding in findings.items() if finding["verdict"] != "pass"}
    # A fixed list of voices needs no request, and the specification's plugin does not guard JSON.parse.
    assert exceptions.pop(("voices", "faults"), "skip") == "skip"
    assert exceptions == ({("transcribe", "200 with HTML"): "warn"} if name == "openai-voice" else {}), findings
    for method in findings["manifest", "loads"]["detail"].removeprefix("methods: ").split(", "):
        assert method == "voices" or {(method, "402"), (method, "dropped midway")} <= findings.keys()


def test_conforming_plugin_passes_all_checks(run_check):
    assert run_check(VALID_TRANSCRIBE) == (0, {})


@pytest.mark.parametrize(
    ("original", "replacement", "expected_failures", "detail"),
    [
        ('401: "keyRejected"', '401: "unavailable"', ["401"], "expected keyRejected, got unavailable"),
        ('402: "noCredit"', '402: "rateLimited"', ["402"], "expected noCredit"),
        ('429: "rateLimited"', '429: "noCredit"', ["429"], "expected rateLimited"),
        ('?? "unavailable"', '?? "keyRejected"', ["500", "502 with HTML", "200 with HTML"], "got keyRejected"),
        (
            "return createFailure",
            'if (response.status === 200) return { text: "" }; else return createFailure',
            ["200 with HTML"],
            "",
        ),
        ("audio });", 'audio }).catch(() => ({ status: 200, body: \'{"text":""}\' }));', ["dropped"] * 2, "a result"),
        ("return { text:", "return { transcript:", ["result"], "badResult"),
        ("api.vendor.test", "elsewhere.test", ["result"], "egressDenied"),
    ],
    ids=range(8),
)
def test_single_defect_fails_only_related_checks(run_check, original, replacement, expected_failures, detail):
    status, findings = run_check(VALID_TRANSCRIBE.replace(original, replacement))
    failed = {name: text for name, text in findings.items() if text.startswith("fail")}
    assert status == ExitCode.FINDINGS
    assert len(failed) == len(expected_failures)
    assert all(name.startswith(prefix) for name, prefix in zip(failed, expected_failures, strict=True))
    assert all(detail in text for text in failed.values())


def test_exception_on_html_200_fails_only_in_strict_mode(run_check):
    unguarded_source = VALID_TRANSCRIBE.replace('|| !response.body.startsWith("{")', "")
    status, findings = run_check(unguarded_source)
    assert (status, list(findings)) == (0, ["200 with HTML"])
    assert "index.ts:" in findings["200 with HTML"]
    assert run_check(unguarded_source, "--strict")[0] == ExitCode.FINDINGS


@pytest.mark.parametrize(
    ("cursor", "detail"),
    [('"same"', "the cursor of an earlier page"), ("`${+(cursor ?? 0) + 1}`", "after 200 pages")],
)
def test_unbounded_pagination_fails(run_check, cursor, detail):
    status, findings = run_check(f"voices: ({{ cursor }}) => ({{ voices: [], nextCursor: {cursor} }})")
    assert status == ExitCode.FINDINGS
    assert detail in findings["paging"]


def test_duplicate_voice_id_is_named_in_warning(run_check):
    status, findings = run_check('voices: () => ({ voices: ["a", "b", "b"].map((id) => ({ id, name: id })) })')
    assert (status, findings["paging"]) == (0, "warn: duplicate voice id 'b'")


def test_result_check_is_skipped_without_replies(run_check):
    assert run_check(PAGED_VOICES)[1]["result"].startswith("skip")
    first = {"path": "/voices", "query": {"page": "1"}, "json": {"items": ["a"], "next": "2"}}
    last = {"path": "/voices", "query": {"page": "2"}, "json": {"items": ["b"]}}
    assert run_check(PAGED_VOICES, replies=[first, last]) == (0, {})
    assert run_check(PAGED_VOICES, replies=[first]) == (1, {"paging": "fail: no mock response matches path /voices"})
    assert run_check(PAGED_VOICES, replies=[{"json": {"unexpected": 1}}])[1]["result"].startswith("fail: unavailable")


def test_websocket_plugin_is_checked(run_check):
    replies = [{"path": "/say", "messages": [{"audioSeconds": 0.2}, {"base64": "AAABAA=="}, {"json": {"done": True}}]}]
    assert run_check(VALID_SOCKET, replies=replies) == (0, {})
    status, findings = run_check(
        VALID_SOCKET.replace("createFailure(socket.status)", "createFailure(500)"), replies=replies
    )
    assert (status, list(findings)) == (ExitCode.FINDINGS, ["401", "402", "429"])


def test_hanging_call_fails_at_deadline(run_check):
    status, findings = run_check("async voices() { await host.sleep(60_000); }", "--deadline-seconds", "1")
    assert status == ExitCode.FINDINGS
    assert findings["result"].startswith("fail: deadline")


def test_url_setting_is_routed_to_mock_server(run_check):
    manifest = """egress: [{ setting: "base" }],
      settings: [{ key: "base", type: "url", default: "https://other.vendor.test:8443/v2" }]"""
    methods = VALID_TRANSCRIBE.replace('"https://api.vendor.test/hear"', 'await host.settings.get("base") + "/hear"')
    assert run_check(methods, manifest=manifest, replies=[{"path": "/v2/hear", "json": {"text": "Hi"}}]) == (0, {})


def test_nondeterministic_manifest_fails_before_any_call(run_check):
    manifest = "egress: [`h${Date.now()}.vendor.test`]"
    assert run_check("voices: () => ({ voices: [] })", manifest=manifest) == (
        ExitCode.FINDINGS,
        {"loads": "fail: the manifest differs between two loads"},
    )


def test_invalid_manifest_error_names_field(tmp_path):
    plugin = write_plugin(tmp_path, VALID_TRANSCRIBE, 'modelProvider: { displayName: "A" }')
    assert "kindId" in isobooth("check", plugin).get_error_line(ExitCode.LOAD)


@pytest.mark.parametrize(
    ("text", "message"),
    [("[{]", "Invalid JSON"), ('[{"jsno": 1}]', "[0].jsno"), ('[{"status": 9}]', "[0].status"), ("[]", "at least 1")],
)
def test_invalid_replies_error_names_location(tmp_path, text, message):
    (tmp_path / "replies.json").write_text(text)
    result = isobooth("check", "openai-voice", "--replies", tmp_path / "replies.json")
    assert message in result.get_error_line(ExitCode.BAD_INPUT)
