import logging
import pickle

import pytest

from isobooth import FailureKind, InvalidRequest, LoadError, PluginError, ProviderError
from tests.support.scripts import API, evaluate, load_provider


@pytest.mark.parametrize("keyword", ["return", "throw"])
@pytest.mark.parametrize("kind", FailureKind)
def test_only_key_rejected_and_no_credit_show_banner(runner, kind, keyword):
    provider = load_provider(
        runner, f"voices(_, tools) {{ {keyword} tools.fail('{kind}', 'why', {{retryAfterSeconds: 2}}) }}"
    )
    with pytest.raises(ProviderError, match=r"^why$") as error_info:
        provider.voices()
    error = pickle.loads(pickle.dumps(error_info.value))
    assert (error.kind, error.retry_after_seconds, error.receipt.outcome) == (kind, 2, kind)
    assert error.shows_banner == (kind in ("keyRejected", "noCredit"))


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("undefined", "the result of voices is missing"),
        ("[]", "the result of voices: Input should be an object"),
        ("{voices: [{id: 1, name: 'a'}]}", r"voices\[0\]\.id: Input should be a valid string"),
        ("{kind: 'keyRejected', message: 'forged'}", "voices: Field required"),
        ("tools.fail('onFire', 'x')", r"tools\.fail\.kind"),
    ],
)
def test_invalid_result_error_names_field(runner, result, message):
    with pytest.raises(PluginError, match=message) as error_info:
        load_provider(runner, f"voices: (_, tools) => ({result})").voices()
    assert (error_info.value.reason, error_info.value.shows_banner) == ("badResult", False)


def test_voices_passes_arguments_and_filters_preview_urls(runner):
    urls = ["https://cdn.test/a.mp3?x=1", "javascript:alert(1)", "http://cdn.test/a", "https://10.0.0.1/a"]
    urls += ["https://127.1/", "https://0x7f.0.0.1/", "https://%31%32%37.0.0.1/", "https://localhost../"]
    voices = f"{urls}.map((sampleUrl) => ({{id: 'a', name: 'A', sampleUrl, extra: 1}}))"
    provider = load_provider(
        runner, f"voices: (request) => ({{voices: {voices}, nextCursor: JSON.stringify(request)}})"
    )
    page = provider.voices(search="s", cursor="c", mine=True, model="m")
    assert page.next_cursor == '{"search":"s","cursor":"c","model":"m","mine":true}'
    assert [voice.sample_url for voice in page.voices] == [urls[0], *[None] * 7]


SOURCE = """import { explode } from "./parts";
interface Unused { a: number }
globalThis.manifest = { modelProvider: { kindId: "a", displayName: "A" } };
globalThis.modelProvider = {
  async voices() {
    await host.sleep(0);
    return explode();
  },
};
"""


def test_errors_show_typescript_lines(runner, tmp_path):
    (tmp_path / "parts.ts").write_text("type T = 1;\n\nexport function explode(): never {\n  throw Error('boom');\n}\n")
    (tmp_path / "index.ts").write_text(SOURCE)
    with pytest.raises(PluginError, match=r"^Error: boom \(parts\.ts:4:\d+\)$") as error_info:
        runner.load(tmp_path).provider().voices()
    assert "at voices (index.ts:7:" in error_info.value.stack
    (tmp_path / "index.ts").write_text(SOURCE + "explode();")
    with pytest.raises(LoadError, match=r"boom \(parts\.ts:4:") as error_info:
        runner.load(tmp_path)
    assert "index.ts:10:" in error_info.value.stack


@pytest.mark.parametrize("ending", ["throw Error(text)", "return tools.fail('unavailable', text)"])
def test_plugin_error_message_escapes_control_characters(runner, ending):
    with pytest.raises((PluginError, ProviderError)) as error_info:
        load_provider(runner, f"voices({{search: text}}, tools) {{ {ending} }}").voices(search="a\x1b[2J\nb\ud800")
    assert r"a\x1b[2J\nb" in str(error_info.value)
    assert str(error_info.value).isprintable()


def test_missing_method_raises_invalid_request(runner):
    with pytest.raises(InvalidRequest, match="sample has no speak; it has voices"):
        load_provider(runner, "voices() {}").speak("Hi", voice="a")


def test_failed_call_has_receipt_and_one_log_record(runner, vendor, caplog):
    vendor.add_response("POST", "/a", "four")
    body = f"""console.warn("said", [1]);
      await host.fetch({{url: "{API}/a?text=private", method: "POST", body: "abc"}});
      throw 1"""
    with caplog.at_level(logging.INFO, "isobooth"), pytest.raises(PluginError) as error_info:
        evaluate(runner, body)
    receipt = error_info.value.receipt
    [request] = receipt.requests
    assert (request.method, request.host, request.path, request.status) == ("POST", "api.vendor.test", "/a", 200)
    assert (request.bytes_sent, request.bytes_received) == (3, 4)
    assert 0 < request.seconds < receipt.seconds
    assert receipt.cpu_seconds > 0
    assert (receipt.outcome, receipt.settings_read, receipt.logs) == ("threw", ["apiKey"], ["warn: said [1]"])
    [record] = caplog.records
    assert record.receipt["outcome"] == "threw"
    assert "private" not in repr(vars(record))
    assert "said" not in repr(vars(record))


def test_voice_name_has_length_limit(runner):
    provider = load_provider(runner, 'voices() { return {voices: [{id: "a", name: "a".repeat(1025)}]} }')
    with pytest.raises(PluginError, match=r"name: .*at most 1,024 characters"):
        provider.voices()
