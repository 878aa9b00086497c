import pytest
from playwright.sync_api import expect

from tests.console.chromium import click_button, upload_plugin_file
from tests.support.platform import HOST, add_provider, build_plugin_text, install_plugin

WIDENED_HOSTS = (HOST, "cdn.vendor.test")


def test_shipped_plugin_is_installed_only_after_review(page, open_view, registry):
    open_view("Plugins")
    page.get_by_label("Shipped plugin").select_option("openai-voice")
    click_button(page, "Review")
    expect(page.get_by_role("dialog")).to_contain_text("apiKey goes to api.openai.com")
    assert registry.plugins.all() == []
    click_button(page, "Approve and install")
    card = page.get_by_role("region", name="OpenAI Voice")
    expect(card).to_be_visible()
    expect(card).to_contain_text(registry.plugins.get("openai-voice").sha256)


@pytest.mark.parametrize(("option_label", "expected_secrets"), [("Clear them", []), ("Keep them", ["apiKey"])])
def test_takeover_shows_widenings_and_requires_key_choice(
    page, open_view, populated_registry, option_label, expected_secrets
):
    open_view("Plugins")
    review = upload_plugin_file(page, build_plugin_text(egress=WIDENED_HOSTS))
    expect(review).to_contain_text("apiKey can now go to cdn.vendor.test.")
    expect(review).to_contain_text("It claims the kind acme")
    click_button(review, "Approve and upgrade")
    expect(review.get_by_label("Clear them")).to_be_focused()
    assert populated_registry.plugins.get("acme").permissions.hosts == (HOST,)

    review.get_by_label(option_label).check()
    click_button(review, "Approve and upgrade")
    expect(review).to_have_count(0)
    assert populated_registry.plugins.get("acme").permissions.hosts == WIDENED_HOSTS
    assert populated_registry.account().providers.get("main").secrets_set == expected_secrets


def test_long_host_list_is_collapsed_only_after_approval(page, open_view):
    open_view("Plugins")
    review = upload_plugin_file(page, build_plugin_text(egress=[f"region{index}.vendor.test" for index in range(9)]))
    expect(review).to_contain_text("apiKey goes to all 9 hosts")
    expect(review.get_by_text("region8.vendor.test")).to_be_visible()
    click_button(review, "Approve and install")
    expect(page.get_by_role("region", name="Acme").get_by_text("9 hosts", exact=True)).to_be_visible()
    expect(page.get_by_text("region8.vendor.test")).to_be_hidden()


def test_pending_upgrade_can_be_reviewed_and_rejected(page, open_view, populated_registry, source):
    install_plugin(populated_registry, source, egress=WIDENED_HOSTS)
    open_view("Plugins")
    click_button(page, "Review upgrade")
    expect(page.get_by_role("dialog")).to_contain_text("It can now reach cdn.vendor.test.")
    page.keyboard.press("Escape")
    click_button(page, "Reject")
    expect(page.get_by_text("Rejected the upgrade")).to_be_visible()
    plugin = populated_registry.plugins.get("acme")
    assert (plugin.pending, plugin.permissions.hosts) == (None, (HOST,))


def test_directory_upload_excludes_hidden_and_non_source_files(page, open_view, tmp_path):
    directory = tmp_path / "plugin"
    files = {
        "index.ts": '\ufeffimport "./lib/all";\r\n',
        "lib/all.ts": build_plugin_text(),
        ".env": "K=1",
        ".git/a.json": "1",
    }
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    open_view("Plugins")
    with page.expect_request("**/plugins/review") as request_info:
        page.locator("input[webkitdirectory]").set_input_files(directory)
    expect(page.get_by_role("dialog", name="Review acme")).to_be_visible()
    assert set(request_info.value.post_data_json["files"]) == {"index.ts", "lib/all.ts"}


def test_invalid_upload_is_rejected_with_reason(page, open_view):
    open_view("Plugins")
    upload_plugin_file(page, "const = 1;", "broken.ts")
    expect(page.get_by_role("alert")).to_contain_text("broken.ts:1")
    for text in ("const = 1;", "throw new Error('no');", "import './missing';", ""):
        for name in ("broken.ts", "broken.js"):
            with page.expect_response("**/plugins/review"):
                upload_plugin_file(page, text or " ", name)
            expect(page.get_by_role("alert")).to_contain_text("didn't build or load")
            expect(page.get_by_role("alert")).not_to_contain_text("isobooth-upload")
    upload_plugin_file(page, build_plugin_text().encode("utf-16"))
    expect(page.get_by_role("alert")).to_contain_text("plugin.js is not UTF-8 text")


def test_plugin_removal_names_accounts_and_counts_first(page, open_view, populated_registry):
    populated_registry.accounts.add("tenant")
    add_provider(populated_registry, account="tenant")
    open_view("Plugins")
    click_button(page, "Remove acme")
    cells = page.get_by_role("dialog").get_by_role("cell")
    expect(cells).to_have_text(["default", "1", "1", "2", "tenant", "1", "1", "2"])
    click_button(page, "Remove plugin")
    expect(page.get_by_label("Delete its providers")).to_be_focused()

    add_provider(populated_registry, "second", account="tenant")
    page.get_by_label("Delete its providers").check()
    click_button(page, "Remove plugin")
    expect(page.get_by_role("alert")).to_contain_text("Its providers changed")
    expect(cells).to_have_text(["default", "1", "1", "2", "tenant", "2", "2", "4"])
    page.get_by_label("Delete its providers").check()
    click_button(page, "Remove plugin")
    expect(page.get_by_text("No plugin is installed")).to_be_visible()
    assert populated_registry.account("tenant").providers.all() == []


def test_account_token_sees_read_only_kind_list(page, open_view, populated_registry):
    open_view("Plugins", operator=False)
    expect(page.get_by_role("region", name="Acme · from plugin")).to_be_visible()
    expect(page.get_by_role("main").get_by_role("button")).to_have_count(0)
