import io
import json

import pytest

from isobooth.cli.main import main
from tests.support.platform import API_KEY, HOST, KEY, add_provider, build_plugin_text


@pytest.fixture
def run_command(capsys, monkeypatch):
    monkeypatch.setenv("KEY", KEY)
    monkeypatch.setattr("sys.stdin", io.StringIO())

    def run_command(line, status=0):
        assert main(line.split()) == status
        output = capsys.readouterr()
        assert KEY not in output.out + output.err
        return json.loads(output.out) if "--json" in line else output.out + output.err

    return run_command


def test_install_shows_permissions_and_requires_confirmation(run_command, monkeypatch):
    error_output = run_command("install openai-voice", 2)
    assert "api.openai.com" in error_output
    assert "pass --yes" in error_output

    for answer, status in (("\n", 2), ("y\n", 0)):
        assert run_command("plugin list --json") == []
        terminal = io.StringIO(answer)
        terminal.isatty = lambda: True
        monkeypatch.setattr("sys.stdin", terminal)
        run_command("install openai-voice", status)
    assert "OpenAI Voice · from plugin" in run_command("provider kinds")


def test_install_rejects_sha256_mismatch(run_command):
    assert "builds to the hash" in run_command(f"install openai-voice --yes --sha256 {'0' * 64}", 2)


def test_yes_flag_does_not_approve_widening(run_command, populated_registry, source):
    source.write_text(build_plugin_text(egress=[HOST, "more.test"]))
    output = run_command(f"install {source} --yes", 1)
    assert "can now reach more.test" in output
    assert "can now reach more.test" in run_command("plugin show acme")
    run_command(output.partition("To switch to it: isobooth ")[2])
    assert "more.test" in run_command("plugin show acme --json")["permissions"]["hosts"]


def test_yes_flag_does_not_approve_takeover(run_command, populated_registry, tmp_path):
    (tmp_path / "other_source.js").write_text(build_plugin_text(extra="// other code"))
    pending = run_command(f"install {tmp_path}/other_source.js --yes --json", 1)["plugin"]["pending"]["sha256"]
    assert "keep or clear" in run_command(f"plugin approve acme {pending}", 2)
    run_command(f"plugin approve acme {pending} --keys clear")
    assert "apiKey is required" in run_command("provider list")


def test_provider_commands_are_scoped_to_account(run_command, source):
    settings = [API_KEY, {"key": "baseUrl", "type": "url"}]
    source.write_text(build_plugin_text(egress=[{"setting": "baseUrl"}], settings=settings))
    run_command(f"install {source} --yes")
    run_command("account add team")
    add_command = (
        "provider add main --account team --kind acme --set apiKey=env:KEY --set baseUrl=http://127.0.0.1:8880"
    )
    assert "--private-origin" in run_command(add_command, 2)
    run_command(f"{add_command} --private-origin http://127.0.0.1:8880")
    run_command("model add main tts-1 --type tts --account team")
    assert run_command("provider list --json") == []
    assert "main/tts-1" in run_command("model list --account team")
    assert "apiKey is set" in run_command("provider show main --account team")
    assert "Cleared apiKey" in run_command("provider change main --account team --unset baseUrl")
    run_command("model remove main tts-1 --account team")
    run_command("provider remove main --account team")
    run_command("plugin remove acme")
    run_command("account remove team --yes")
    assert [account["name"] for account in run_command("account list --json")] == ["default"]


def test_provider_add_rejects_secret_in_argv(run_command, populated_registry):
    assert "apiKey is a secret" in run_command(f"provider add second --kind acme --set apiKey={KEY}", 2)


def test_token_value_is_printed_only_at_creation(run_command, registry):
    token = run_command("token new --label laptop").removesuffix("\n")
    assert not registry.tokens.authenticate(token).operator
    (token_info,) = run_command("token list --json")
    assert token not in run_command("token list") + str(token_info)
    run_command(f"token revoke {token_info['id']}")
    assert registry.tokens.authenticate(token) is None


def test_plugin_text_is_escaped(run_command, source):
    source.write_text(build_plugin_text(displayName="A\x1b[2J\nB"))
    output = (
        run_command(f"install {source} --yes")
        + run_command("provider kinds")
        + run_command("plugin list")
        + run_command("plugin show acme")
    )
    assert "\x1b" not in output
    assert "\nB" not in output


async def test_usage_list_totals_and_prune(run_command, populated_registry, calls):
    await calls.voices("main")
    assert "voices" in run_command("usage list")
    assert run_command("usage totals --since 1h --json")[0]["calls"] == 1
    assert run_command("usage prune --before 1d --json") == {"records": 0}
    assert run_command("usage prune --before 9000-01-01 --json") == {"records": 1}


def test_missing_master_key_is_reported_and_forget_keys_requires_confirmation(run_command, populated_registry, home):
    (home / "master.key").unlink()
    assert run_command("provider list", 6).count("\n") == 1
    assert "pass --yes" in run_command("provider forget-keys", 2)
    run_command("provider forget-keys --yes")
    assert run_command("provider list --json")[0]["secrets_set"] == []


def test_alias_commands(run_command, populated_registry):
    add_provider(populated_registry, "backup")
    assert "not one of the alias's models" in run_command("alias set tts-1 main/tts --voice backup/tts alloy bob", 2)
    run_command("alias set tts-1 main/tts backup/tts --timeout 3 --voice backup/tts alloy bob")
    assert "alloy -> bob" in run_command("alias show tts-1")
    assert "main/tts, backup/tts" in run_command("alias list")
    run_command("alias remove tts-1")
    assert run_command("alias list --json") == []


def test_account_limits_changes_only_given_limits(run_command):
    run_command("account limits default --monthly-characters 5000 --requests-per-minute 60")
    assert "0 of 5,000" in run_command("account limits default")
    limits = run_command("account limits default --requests-per-minute none --monthly-audio-seconds 9 --json")["limits"]
    assert limits == {"monthly_characters": 5000, "monthly_audio_seconds": 9, "requests_per_minute": None}
    assert "must be from 1 to" in run_command("account limits default --requests-per-minute 0", 2)


def test_token_scope_and_expiry_flags(run_command, registry):
    token = run_command("token new --calls-only --expires 2h --json")
    assert registry.tokens.authenticate(token["token"]).calls_only
    assert f"calls-only  {token['created_at'][:10]}" in run_command("token list")
    assert token["expires_at"] > token["created_at"]
    assert "in the future" in run_command("token new --expires 2020-01-01", 2)


async def test_usage_across_accounts_and_export(run_command, populated_registry, calls):
    populated_registry.accounts.add("team")
    add_provider(populated_registry, account="team")
    await calls.voices("main", account="team")
    assert "team" in run_command("usage totals --all-accounts --group-by account")
    assert run_command("usage totals --all-accounts --until 1h --json") == []
    assert [len(run_command(f"usage export {flags}").splitlines()) for flags in ("", "--all-accounts")] == [1, 2]


def test_master_key_rotation_requires_confirmation(run_command, populated_registry):
    assert "pass --yes" in run_command("master-key rotate", 2)
    assert run_command("master-key rotate --yes --json") == {"keys": 1}


def test_plugin_removal_prompt_names_accounts(run_command, populated_registry):
    assert "account default (providers=1, keys=1, models=2)" in run_command("plugin remove acme --with-providers", 2)


def test_install_needs_flag_for_extra_endpoint(run_command, source):
    source.write_text(
        build_plugin_text(egress=["api.openai.com"], settings=[API_KEY | {"endpoints": ["GET /v1/files"]}])
    )
    assert "'GET api.openai.com/v1/files' in --allow-endpoint" in run_command(f"install {source} --yes", 2)
    assert main(["install", str(source), "--yes", "--allow-endpoint", "GET api.openai.com/v1/files"]) == 0
