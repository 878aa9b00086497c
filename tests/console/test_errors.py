"""Errors name the control on the screen and the next step, instead of codes and server options."""

import re
from pathlib import Path

from playwright.sync_api import expect

from isobooth.errors import FailureKind, Reason
from isobooth.service import console
from tests.console.chromium import choose_clip, click_button, navigate_to, submit_text


def test_every_failure_kind_and_reason_has_description():
    text = Path(console.__file__).with_name("static").joinpath("errors.js").read_text()
    assert {*FailureKind, *Reason} <= set(re.findall(r"^    (\w+): \[", text, re.MULTILINE))


def test_denied_request_is_described_without_its_code(page, open_studio):
    open_studio()
    page.get_by_label("Voice id").fill("leak")
    submit_text(page, "example")
    expect(page.get_by_role("alert")).to_contain_text("The Plugins view lists the approved hosts")
    expect(page.get_by_role("main")).not_to_contain_text("egressDenied")
    navigate_to(page, "Usage")
    expect(page.locator("summary").filter(has_text="speak")).to_contain_text("request blocked")


def test_size_limits_are_shown_in_readable_units(page, open_studio):
    def lower_limits(route):
        route.fulfill(json=route.fetch().json() | {"limits": {"recording_bytes": 1_500_000, "text_length": 5}})

    page.route("**/api/me", lower_limits)
    open_studio()
    speak_alert, listen_alert = (
        page.get_by_role("region", name=name).get_by_role("alert") for name in ("Speak", "Listen")
    )
    submit_text(page, "Too long")
    expect(speak_alert).to_have_text("Text has 8 characters. Shorten it to 5.")
    choose_clip(page, bytes(2_000_000), "big.wav")
    expect(listen_alert).to_have_text("big.wav has 2 MB. Choose a file of up to 1.5 MB.")


def test_rejected_request_body_is_described_in_readable_units(page, open_view, populated_registry):
    open_view("Providers")
    click_button(page, "Change main")
    page.get_by_label("apiKey").evaluate("input => { input.value = 'k'.repeat(3e6); }")
    click_button(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text(re.compile(r"The limit is \d(\.\d)? MB\."))
    expect(page.get_by_role("alert")).not_to_contain_text("bytes")


def test_unsupported_option_names_its_checkbox(page, open_studio):
    open_studio()
    page.get_by_text("Transcription options").click()
    page.get_by_label("Label the speakers").check()
    click_button(page, "Live captions")
    expect(page.get_by_role("alert")).to_contain_text("“Label the speakers”")
