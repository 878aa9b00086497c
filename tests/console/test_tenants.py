"""The screens for accounts, tokens and quotas."""

from datetime import UTC, datetime

from playwright.sync_api import expect

from isobooth.registry.records import AccountLimits
from tests.console.chromium import click_button, close_dialog, navigate_to, submit_text
from tests.support.platform import KEY, create_response_handler


def test_operator_adds_manages_and_removes_account(page, open_view, populated_registry, vendor):
    vendor.add_handler("POST", "/speak", create_response_handler())
    open_view("Accounts")
    click_button(page, "Add account")
    page.get_by_label("Name", exact=True).fill("tenant")
    close_dialog(page, "Add account")
    click_button(page, "Manage tenant")
    click_button(page, "Add provider")
    page.get_by_label("apiKey").fill(KEY)
    close_dialog(page, "Add provider")
    tenant = populated_registry.account("tenant")
    tenant.models.add("main", "own", type="tts")
    navigate_to(page, "Studio")
    expect(page.get_by_label("Voice id")).to_have_value("ann")
    submit_text(page, "Hello")
    expect(page.get_by_text("Save WAV")).to_be_visible()
    assert tenant.usage.recent()[0].model == "own"

    click_button(page, "Stop managing tenant")
    click_button(page, "Remove tenant")
    close_dialog(page, "Remove account")
    assert [account.name for account in populated_registry.accounts.all()] == ["default"]


def test_quota_is_set_and_its_exhaustion_is_shown(page, open_view, populated_registry, vendor):
    vendor.add_handler("POST", "/speak", create_response_handler())
    open_view("Accounts")
    click_button(page, "Quota of default")
    page.get_by_label("Characters per month").fill("5")
    page.get_by_label("Calls per minute").fill("100")
    close_dialog(page)
    expected_limits = AccountLimits(monthly_characters=5, requests_per_minute=100)
    assert populated_registry.accounts.get("default").limits == expected_limits

    navigate_to(page, "Studio")
    expect(page.get_by_label("Voice id")).to_have_value("ann")
    submit_text(page, "Hello")
    expect(page.get_by_text("Save WAV")).to_be_visible()
    submit_text(page, "Again")
    expect(page.get_by_role("alert")).to_contain_text("Too little is left of this account's monthly quota")
    navigate_to(page, "Usage")
    expect(page.get_by_role("region", name="This month's quota")).to_contain_text("5 of 5used up")


def test_calls_only_token_is_created_used_and_revoked(page, open_view, populated_registry):
    open_view("Tokens")
    click_button(page, "New token")
    page.get_by_label("Label").fill("kiosk")
    page.get_by_label("Expires").fill("2020-01-01T00:00")
    click_button(page, "Create token")
    expect(page.get_by_role("alert")).to_contain_text("Expires is in the past")
    page.get_by_label("Expires").fill("2099-01-01T00:00")
    click_button(page, "Create token")
    token = page.get_by_role("dialog", name="Token created").get_by_label("Token").input_value()
    click_button(page, "Close")
    info = next(info for info in populated_registry.tokens.all() if info.label == "kiosk")
    assert (info.calls_only, info.operator, info.expires_at) == (True, False, datetime(2099, 1, 1).astimezone(UTC))

    kiosk_page = page.context.new_page()
    kiosk_page.goto(f"{page.url.partition('#')[0]}#token={token}")
    expect(kiosk_page.get_by_role("navigation").get_by_role("link")).to_have_text(["Studio", "Usage"])
    expect(kiosk_page.get_by_label("Voice id")).to_have_value("ann")
    navigate_to(kiosk_page, "Usage")
    expect(kiosk_page.get_by_text("This month's quota")).to_be_visible()

    click_button(page, "Revoke kiosk")
    close_dialog(page, "Revoke token")
    kiosk_page.reload()
    expect(kiosk_page.get_by_role("alert")).to_contain_text("That token is not valid")


def test_account_token_has_no_operator_screens(page, open_view):
    open_view(operator=False)
    expected_links = ["Studio", "Providers", "Aliases", "Plugins", "Usage"]
    expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(expected_links)
