"""No call, speech, transcript or text in the studio is lost unless the user chooses to discard it."""

import pytest
from playwright.sync_api import expect

from isobooth.audio.wav import encode_wav
from tests.console.chromium import choose_clip, click_button, close_dialog, download_file, navigate_to, submit_text
from tests.support.platform import NEW_KEY, PCM, create_response_handler
from tests.support.polling import wait_until
from tests.support.serving import BlockingHandler


@pytest.fixture
def unsaved_results(page, open_studio, vendor):
    vendor.add_handler("POST", "/speak", create_response_handler())
    vendor.add_handler("POST", "/listen", create_response_handler(b'"my transcript"'))
    open_studio()
    submit_text(page, "My speech")
    expect(page.get_by_text("Save WAV")).to_be_visible()
    choose_clip(page, encode_wav(PCM))
    expect(page.locator(".transcript")).to_contain_text("my transcript")


@pytest.fixture
def pending_speech(page, open_studio, vendor):
    """Starts a call, and returns the vendor's handler, which blocks it."""
    handler = BlockingHandler()
    vendor.add_handler("POST", "/speak", handler.handle_request)
    open_studio()
    submit_text(page, "My speech")
    wait_until(lambda: page.title() and handler.request_count)
    return handler


def assert_results_are_shown(page):
    expect(page.locator(".words")).to_have_text("My speech")
    expect(page.locator(".transcript")).to_contain_text("my transcript")


def test_preview_during_speak_does_not_cancel_it(page, pending_speech, vendor):
    vendor.add_handler("POST", "/speak", create_response_handler(2 * PCM))
    click_button(page, "Preview Ann")
    expect(page.get_by_role("region", name="Receipt")).to_contain_text("speakok")
    pending_speech.unblock_event.set()
    assert download_file(page, "Save WAV") == encode_wav(PCM)


def test_call_continues_in_another_view(page, pending_speech, registry):
    navigate_to(page, "Providers")
    pending_speech.unblock_event.set()
    wait_until(lambda: page.title() and "speak" in [record.method for record in registry.account().usage.recent()])
    navigate_to(page, "Studio")
    assert download_file(page, "Save WAV") == encode_wav(PCM)


def test_preview_after_speak_keeps_results(page, unsaved_results, vendor):
    vendor.add_handler("POST", "/speak", create_response_handler(30 * PCM))
    preview_button = page.get_by_role("button", name="Preview Ann")
    preview_button.click()
    expect(preview_button).to_have_attribute("aria-pressed", "true")
    preview_button.click()
    expect(preview_button).to_have_attribute("aria-pressed", "false")
    assert_results_are_shown(page)
    assert download_file(page, "Save WAV") == encode_wav(PCM)


def test_key_change_keeps_results(page, unsaved_results, vendor):
    vendor.add_handler("POST", "/speak", create_response_handler(b"bad key", 401))
    click_button(page, "Speak")
    click_button(page, "Change key")
    page.get_by_label("apiKey").fill(NEW_KEY)
    close_dialog(page)
    expect(page.locator(".banner")).to_have_count(0)
    assert_results_are_shown(page)


def test_sign_in_after_token_revocation_keeps_results(page, unsaved_results, registry):
    registry.tokens.revoke(registry.tokens.all()[0].id)
    page.get_by_role("link", name="Usage").click()
    expect(page.get_by_role("alert")).to_contain_text("no longer valid")
    page.get_by_label("Token").fill(registry.tokens.new().token)
    click_button(page, "Sign in")
    navigate_to(page, "Studio")
    assert_results_are_shown(page)


def test_reload_requires_confirmation_until_results_are_saved_and_keeps_text(page, unsaved_results):
    dialog_types = []
    page.on("dialog", lambda dialog: (dialog_types.append(dialog.type), dialog.dismiss()))
    for expected_count, label in enumerate(("Save WAV", "Save text"), 1):
        page.evaluate("() => { setTimeout(() => location.reload()); }")
        wait_until(lambda expected_count=expected_count: page.title() and len(dialog_types) == expected_count)
        assert_results_are_shown(page)
        download_file(page, label)
    page.reload()
    expect(page.get_by_label("Text", exact=True)).to_have_value("My speech")
    assert dialog_types == ["beforeunload"] * 2


def test_sign_out_requires_confirmation_and_deletes_draft(page, unsaved_results):
    click_button(page, "Sign out")
    close_dialog(page, "Cancel")
    assert_results_are_shown(page)
    click_button(page, "Sign out")
    close_dialog(page, "Discard and sign out")
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.evaluate("() => sessionStorage.length") == 0
