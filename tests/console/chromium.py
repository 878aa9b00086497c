"""Playwright helpers for Chromium."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect
from yarl import URL

_OFFLINE_FLAGS = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


def launch_chromium(playwright, *flags):
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert path, "the console's tests need chromium on PATH"
    return playwright.chromium.launch(executable_path=path, args=[*_OFFLINE_FLAGS, *flags])


@contextmanager
def open_checked_page(browser, **options):
    """Yields a page, and fails the test on an uncaught error, a CSP violation or a request to another host."""
    with browser.new_context(locale="en-US", **options) as context:
        page = context.new_page()
        page.errors = errors = []

        def record_console_error(message):
            # Chromium logs an error for every response with status >= 400.
            if message.type == "error" and not message.text.startswith("Failed to load resource"):
                errors.append(message.text)

        def block_request(route):
            errors.append(route.request.url)
            route.abort()

        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("console", record_console_error)
        context.route(lambda url: URL(url).host not in ("127.0.0.1", "console.localhost", None), block_request)
        yield page
        assert errors == []


def click_button(container, name):
    container.get_by_role("button", name=name, exact=True).click()


def navigate_to(page, view):
    page.get_by_role("navigation").get_by_role("link", name=view, exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(view)


def close_dialog(page, label="Save"):
    click_button(page.get_by_role("dialog"), label)
    expect(page.get_by_role("dialog")).to_have_count(0)


def download_file(page, label):
    """Clicks the button `label`, and returns the bytes that it downloads."""
    with page.expect_download() as download:
        click_button(page, label)
    return download.value.path().read_bytes()


def submit_text(page, text):
    page.get_by_label("Text", exact=True).fill(text)
    page.keyboard.press("Control+Enter")


def choose_clip(page, content, name="a.wav"):
    page.get_by_role("region", name="Listen").locator("input[type=file]").set_input_files(
        {"name": name, "mimeType": "audio/wav", "buffer": content}
    )


def upload_plugin_file(page, text, name="plugin.js"):
    with page.expect_file_chooser() as chooser:
        click_button(page, "Upload a file")
    content = text if isinstance(text, bytes) else text.encode()
    chooser.value.set_files({"name": name, "mimeType": "text/plain", "buffer": content})
    return page.get_by_role("dialog")


def fits_viewport(page):
    return page.evaluate("() => document.documentElement.scrollWidth <= innerWidth")


def build_microphone_flags(wav_path):
    """Returns the flags that play `wav_path` into a fake microphone and grant every page access to it."""
    return (
        "--use-fake-ui-for-media-stream",
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={wav_path}",
    )
