import pytest
from playwright.sync_api import expect, sync_playwright

from isobooth.audio.wav import encode_wav
from isobooth.service import ServiceOptions
from tests.console.chromium import build_microphone_flags, launch_chromium, navigate_to, open_checked_page
from tests.support.platform import (
    PCM,
    add_provider,
    database,
    home,
    install_plugin,
    populated_registry,
    registry,
    source,
)
from tests.support.serving import run_service

__all__ = ["database", "home", "populated_registry", "registry", "source"]

expect.set_options(timeout=30_000)


# Not session-scoped: Playwright runs an event loop in this thread, which conflicts with async tests.
@pytest.fixture(scope="module")
def playwright():
    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture(scope="module")
def browser(playwright, tmp_path_factory):
    (wav_path := tmp_path_factory.mktemp("microphone") / "buzz.wav").write_bytes(encode_wav(PCM))
    with launch_chromium(playwright, *build_microphone_flags(wav_path)) as browser:
        yield browser


@pytest.fixture
def origin(registry, vendor_options):
    with run_service(ServiceOptions(**vendor_options)) as origin:
        yield origin


@pytest.fixture
def page(browser, origin):
    with open_checked_page(browser) as page:
        yield page


@pytest.fixture
def open_view(page, origin, registry):
    """Returns a function that signs in and opens `view`."""

    def open_view(view="Studio", *, operator=True):
        page.goto(f"{origin}/#token={registry.tokens.new(operator=operator).token}")
        expect(page.get_by_role("heading", level=1)).to_have_text("Studio")
        if view != "Studio":
            navigate_to(page, view)

    return open_view


@pytest.fixture
def open_studio(page, open_view, registry, source):
    """Returns a function that installs the sample plugin with the JavaScript `extra`, and opens the studio."""

    def open_studio(extra="", **plugin_options):
        install_plugin(registry, source, extra=extra, **plugin_options)
        add_provider(registry)
        open_view()
        expect(page.get_by_text("Loading…")).to_have_count(0)

    return open_studio
