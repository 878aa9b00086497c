import json

import pytest
from playwright.sync_api import expect

from tests.console.chromium import click_button, close_dialog, navigate_to
from tests.support.platform import KEY, install_plugin
from tests.support.polling import wait_until

BASE_URL = "https://speech.vendor.test/v1"
SETTINGS = [
    {"key": "baseUrl", "type": "url", "title": "Base URL", "required": True},
    {"key": "apiKey", "type": "secret", "title": "API key", "description": "From the vendor's dashboard."},
    {"key": "tier", "type": "select", "options": ["low", {"value": "high", "label": "Best"}], "default": "low"},
    # Collides with a property of `Object.prototype`.
    {"key": "constructor", "type": "text"},
]


@pytest.fixture
def providers(registry, source):
    install_plugin(registry, source, settings=SETTINGS, egress=[{"setting": "baseUrl"}])
    return registry.account().providers


def test_provider_is_added_with_form_generated_from_manifest(page, open_view, providers):
    open_view("Providers", operator=False)
    click_button(page, "Add provider")
    expect(page.get_by_label("Kind")).to_have_text("Acme · from plugin")
    expect(page.get_by_label("Open this address")).to_have_count(0)
    expect(page.get_by_label("API key")).to_have_attribute("type", "password")
    expect(page.get_by_label("API key")).to_have_accessible_description("From the vendor's dashboard.")
    page.get_by_label("Base URL").fill(BASE_URL)
    page.get_by_label("API key").fill(KEY)
    page.get_by_label("tier").select_option(label="Best")
    close_dialog(page, "Add provider")

    expect(page.get_by_role("region", name="main")).to_contain_text("constructorNot set")
    provider = providers.get("main")
    assert (provider.settings, provider.secrets_set) == ({"baseUrl": BASE_URL, "tier": "high"}, ["apiKey"])


def test_private_origin_is_rejected_until_operator_allows_it(page, open_view, providers, vendor):
    open_view("Providers")
    click_button(page, "Add provider")
    page.get_by_label("Base URL").fill(f"{vendor.origin}/v1")
    click_button(page.get_by_role("dialog"), "Add provider")
    alert = page.get_by_role("alert")
    expect(alert).to_contain_text("the field “Base URL” has the origin")
    expect(alert).to_contain_text("with the checkbox “Open this address")
    expect(alert).not_to_contain_text("private_origins")
    page.get_by_label("Open this address").check()
    close_dialog(page, "Add provider")
    assert providers.get("main").private_origins == [vendor.origin]


def test_update_keeps_key_and_url_change_warns_then_clears_it(page, open_view, providers):
    providers.add("main", kind="acme", settings={"baseUrl": BASE_URL, "apiKey": KEY, "constructor": "old"})
    warning = page.get_by_text("A new URL clears the stored keys")
    open_view("Providers")
    click_button(page, "Change main")
    page.get_by_label("constructor").fill("")
    page.get_by_label("API key").fill(" ")
    expect(warning).to_be_hidden()
    close_dialog(page)
    provider = providers.get("main")
    assert (provider.settings, provider.secrets_set) == ({"baseUrl": BASE_URL, "tier": "low"}, ["apiKey"])

    click_button(page, "Change main")
    page.get_by_label("Base URL").fill("https://other.vendor.test")
    expect(warning).to_be_visible()
    close_dialog(page)
    assert providers.get("main").secrets_set == []


def test_optional_key_can_be_deleted(page, open_view, providers):
    providers.add("main", kind="acme", settings={"baseUrl": BASE_URL, "apiKey": KEY})
    open_view("Providers")
    click_button(page, "Change main")
    page.get_by_label("Delete the stored key").check()
    close_dialog(page)
    assert providers.get("main").secrets_set == []


def test_record_button_requires_speech_to_text_model(page, open_view, populated_registry):
    populated_registry.account().models.remove("main", "stt")
    record_button = page.get_by_role("button", name="Record")
    open_view()
    expect(record_button).to_have_count(0)
    page.get_by_role("link", name="Add a speech-to-text model").click()
    page.get_by_label("Model", exact=True).fill("org/whisper:small+1")
    page.get_by_label("Type").select_option(label="Speech to text")
    click_button(page, "Add model")
    expect(page.get_by_role("list", name="Models")).to_contain_text("main/org/whisper:small+1")
    page.go_back()
    expect(record_button).to_be_visible()

    page.go_forward()
    click_button(page, "Remove main/org/whisper:small+1")
    close_dialog(page, "Remove model")
    expect(page.get_by_role("listitem")).to_have_count(1)
    assert [model.id for model in populated_registry.account().models.all()] == ["main/tts"]


def test_provider_removal_requires_confirmation(page, open_view, populated_registry):
    open_view("Providers")
    click_button(page, "Remove main")
    close_dialog(page, "Cancel")
    assert len(populated_registry.account().providers.all()) == 1
    click_button(page, "Remove main")
    close_dialog(page, "Remove provider")
    expect(page.get_by_text("No providers yet")).to_be_visible()


def test_double_click_on_model_removes_one_model_after_confirmation(page, open_view, populated_registry):
    models = populated_registry.account().models
    open_view("Providers")
    page.get_by_role("button", name="Remove main/stt").dblclick(delay=150)
    expect(page.get_by_role("dialog")).to_have_accessible_name("Remove main/stt?")
    assert len(models.all()) == 2
    close_dialog(page, "Remove model")
    assert [model.id for model in models.all()] == ["main/tts"]


def test_second_click_of_double_click_does_not_confirm_dialog(page, open_view, populated_registry):
    open_view("Providers")
    click_button(page, "Remove main")
    # On a narrow screen, the dialog's button can appear under the pointer.
    page.get_by_role("button", name="Remove provider").hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    close_dialog(page, "Cancel")
    assert len(populated_registry.account().providers.all()) == 1


@pytest.fixture
def pending_save(page, open_view, providers):
    """Submits a new value for a setting, and returns the route of the request, which has not reached the service."""
    providers.add("main", kind="acme", settings={"baseUrl": BASE_URL})
    open_view("Providers")
    routes = []
    page.route("**/api/providers/main", lambda route: routes.append(route))
    click_button(page, "Change main")
    page.get_by_label("constructor").fill("new value")
    click_button(page, "Save")
    wait_until(lambda: page.title() and routes)
    return routes[0]


def test_dialog_cannot_be_dismissed_while_saving(page, pending_save):
    expect(page.get_by_role("button", name="Cancel")).to_be_disabled()
    for _ in range(3):
        page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_be_visible()
    pending_save.continue_()
    expect(page.get_by_role("dialog")).to_have_count(0)
    expect(page.get_by_role("region", name="main")).to_contain_text("new value")


def test_save_that_fails_after_navigation_reopens_dialog(page, pending_save):
    page.go_back()
    expect(page.get_by_role("dialog")).to_have_count(0)
    pending_save.fulfill(status=503, json={"error": {"type": "server_error", "code": "storage", "message": "full"}})
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("can't use its database")
    expect(page.get_by_label("constructor")).to_have_value("new value")


def test_save_with_lost_response_shows_stored_state(page, pending_save):
    pending_save.fetch()
    pending_save.abort()
    expect(page.get_by_role("dialog")).to_contain_text("The change may have been applied")
    close_dialog(page, "Cancel")
    expect(page.get_by_role("region", name="main")).to_contain_text("new value")


def test_number_boolean_and_multiline_secret_settings_reach_plugin(page, open_view, registry, source):
    settings = [
        {"key": "retries", "type": "number", "min": 1, "max": 5, "integer": True},
        {"key": "denoise", "type": "boolean", "default": True},
        {"key": "keyFile", "type": "secret", "headers": [], "needsReveal": True},
    ]
    echo_source = """modelProvider.voices = async () => {
      const values = [host.settings.get("retries"), host.settings.get("denoise"), host.settings.getSecret("keyFile")];
      const [retries, denoise, keyFile] = await Promise.all(values);
      return { voices: [{ id: "a", name: JSON.stringify([retries, denoise, keyFile.split("\\n").length]) }] };
    };"""
    install_plugin(registry, source, settings=settings, extra=echo_source)
    registry.plugins.reveal("acme", ["keyFile"])
    open_view("Providers")
    click_button(page, "Add provider")
    page.get_by_label("denoise").select_option(label="No")
    key_file = json.dumps({"private_key": KEY}, indent=2).encode()
    page.locator("input[type=file]").set_input_files({"name": "k", "mimeType": "text/plain", "buffer": key_file})
    expect(page.get_by_label("keyFile")).to_have_css("-webkit-text-security", "disc")
    page.get_by_label("retries").fill("6")
    click_button(page.get_by_role("dialog"), "Add provider")
    expect(page.get_by_label("retries")).to_be_focused()
    page.get_by_label("retries").fill("4")
    close_dialog(page, "Add provider")

    registry.account().models.add("main", "tts", type="tts")
    navigate_to(page, "Studio")
    expect(page.locator(".voice bdi")).to_have_text("[4,false,3]")
