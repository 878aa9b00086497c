"""The review shows every permission and consequence, and an approval applies only what it showed."""

from playwright.sync_api import expect

from tests.console.chromium import click_button, close_dialog, navigate_to, upload_plugin_file
from tests.support.platform import API_KEY, HOST, build_plugin_text, install_plugin

URL_SETTING = {"key": "baseUrl", "type": "url", "title": "Base URL", "default": "https://other.vendor.test"}


def test_key_choice_is_honored_for_upgrade_that_adds_url_setting(page, open_view, populated_registry):
    open_view("Plugins")
    text = build_plugin_text(settings=[API_KEY, URL_SETTING], egress=[HOST, {"setting": "baseUrl"}])
    review = upload_plugin_file(page, text)
    expect(review).to_contain_text("It can now reach the address in “Base URL”.")
    expect(review).not_to_contain_text("<baseUrl>")
    review.get_by_label("Keep them").check()
    close_dialog(page, "Approve and upgrade")
    assert populated_registry.account().providers.get("main").secrets_set == ["apiKey"]


def test_keep_is_not_offered_for_upgrade_that_drops_secret(page, open_view, populated_registry):
    open_view("Plugins")
    review = upload_plugin_file(page, build_plugin_text(settings=[{"key": "otherKey", "type": "secret"}]))
    expect(review.get_by_label("Clear them")).to_be_visible()
    expect(review.get_by_label("Keep them")).to_have_count(0)


def test_review_counts_broken_providers_and_models_and_cards_show_them(page, open_view, populated_registry):
    open_view("Plugins")
    settings = [API_KEY, {"key": "region", "type": "text", "title": "Region", "required": True}]
    review = upload_plugin_file(page, build_plugin_text(settings=settings, extra="delete modelProvider.transcribe;"))
    expect(review).to_contain_text("It breaks 1 provider and 2 models")
    review.get_by_label("Keep them").check()
    close_dialog(page, "Approve and upgrade")
    navigate_to(page, "Providers")
    expect(page.get_by_role("region", name="main")).to_contain_text("the field “Region” is required")
    expect(page.get_by_role("listitem").filter(has_text="broken")).to_contain_text("main/stt")


def test_stale_approval_is_rejected(page, open_view, registry, source):
    install_plugin(registry, source, egress=[HOST, "cdn.vendor.test"])
    open_view("Plugins")
    review = upload_plugin_file(page, build_plugin_text(egress=[HOST, "cdn.vendor.test"], extra="// Version 2"))
    expect(review).to_be_visible()
    expect(review).not_to_contain_text("can now reach")
    install_plugin(registry, source, egress=[HOST])
    click_button(review, "Approve and upgrade")
    expect(review.get_by_role("alert")).to_contain_text("The plugin changed after this review")
    assert registry.plugins.get("acme").permissions.hosts == (HOST,)


def test_azure_review_shows_secrets_without_scrolling(page, open_view):
    open_view("Plugins")
    page.get_by_label("Shipped plugin").select_option("azure")
    click_button(page, "Review")
    expect(page.get_by_role("dialog").locator(".secret")).to_be_in_viewport(ratio=1)
    expect(page.get_by_role("dialog").get_by_text("POST /cognitiveservices/v1 on")).to_be_attached()


def test_endpoint_beyond_vendor_table_requires_checkbox(page, open_view, registry):
    open_view("Plugins")
    secret = API_KEY | {"endpoints": ["POST /v1/audio/speech", "GET /v1/files"]}
    review = upload_plugin_file(page, build_plugin_text(egress=["api.openai.com"], settings=[secret]))
    expect(review.locator(".endpoints")).to_contain_text("POST api.openai.com/v1/audio/speech")
    notice = review.locator(".notice").filter(has_text="Allow these endpoints")
    expect(notice.get_by_role("listitem")).to_have_text(["GET api.openai.com/v1/files"])
    click_button(review, "Approve and install")
    expect(review.get_by_label("Allow these endpoints")).to_be_focused()
    assert registry.plugins.all() == []
    review.get_by_label("Allow these endpoints").check()
    close_dialog(page, "Approve and install")
    assert registry.plugins.get("acme").permissions.extra_endpoints == ("GET api.openai.com/v1/files",)


def test_review_shows_token_endpoints_downloads_and_need_for_reveal(page, open_view, registry):
    auth = {"type": "oauth2", "tokenUrl": "https://login.vendor.test/token", "clientId": "acme"}
    settings = [API_KEY | {"auth": auth}, {"key": "signingKey", "type": "secret", "needsReveal": True}]
    open_view("Plugins")
    text = build_plugin_text(settings=settings, egress=[HOST, {"downloadsUnder": "cdn.vendor.test"}])
    review = upload_plugin_file(page, text)
    expect(review).to_contain_text("Token endpointshttps://login.vendor.test/token")
    expect(review).to_contain_text("Downloadscdn.vendor.test")
    expect(review.locator(".secret").filter(has_text="needs its real value")).to_contain_text("signingKey")
    close_dialog(page, "Approve and install")

    for label, expected_keys in (("Reveal", ["signingKey"]), ("Hide", [])):
        click_button(page, f"{label} signingKey")
        close_dialog(page, label)
        assert registry.plugins.get("acme").reveal == expected_keys
