import csv
from datetime import datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.console.chromium import click_button, download_file, fits_viewport, navigate_to
from tests.support.platform import add_provider, create_response_handler
from tests.support.polling import wait_until
from tests.support.serving import SPEECH_BODY, BlockingHandler, create_client


def test_usage_shows_totals_and_paginates_records(page, open_view, origin, populated_registry, vendor):
    with create_client(origin, populated_registry.tokens.new().token) as client:
        vendor.add_handler("POST", "/speak", create_response_handler(b"later", 503))
        client.post("/v1/audio/speech", json=SPEECH_BODY)
        vendor.add_handler("POST", "/speak", create_response_handler())
        for _ in range(26):
            client.post("/v1/audio/speech", json=SPEECH_BODY)
    open_view("Usage")
    row = page.get_by_role("row").filter(has_text="speak")
    expect(row.get_by_role("cell")).to_have_text(["main/tts", "speak", "27", "1", "–", "130", "26 s", "–"])
    expect(page.locator("details")).to_have_count(25)
    click_button(page, "Older calls")
    oldest = page.locator("details").filter(has_text="unavailable")
    oldest.locator("summary").click()
    expect(oldest.get_by_role("listitem")).to_contain_text("POST api.vendor.test503")
    expect(page.get_by_role("button", name="Older calls")).to_be_hidden()


def test_cancelled_calls_and_voice_listings_are_counted_separately(page, open_studio, registry, vendor):
    handler = BlockingHandler()
    vendor.add_handler("POST", "/speak", handler.handle_request)
    open_studio()
    click_button(page, "Speak")
    wait_until(lambda: page.title() and handler.request_count)
    click_button(page, "Cancel")
    for _ in range(2):
        navigate_to(page, "Providers")
        navigate_to(page, "Studio")
        expect(page.get_by_text("1 voice", exact=True)).to_be_visible()
    wait_until(lambda: sum(total.calls for total in registry.account().usage.totals()) == 4)
    navigate_to(page, "Usage")
    expect(page.locator(".tiles .card").nth(0)).to_have_text("Calls1and 3 voice listings")
    expect(page.locator(".tiles .card").nth(1)).to_have_text("Failures0and 1 cancelled")


@pytest.mark.parametrize("width", [360, 900, 1280])
def test_long_model_id_keeps_figures_on_screen(page, open_view, origin, populated_registry, vendor, width):
    populated_registry.account().models.add("main", "m" * 160, type="tts")
    vendor.add_handler("POST", "/speak", create_response_handler())
    with create_client(origin, populated_registry.tokens.new().token) as client:
        client.post("/v1/audio/speech", json=SPEECH_BODY | {"model": f"main/{'m' * 160}"}).raise_for_status()
    page.set_viewport_size({"width": width, "height": 800})
    open_view("Usage")
    expect(page.get_by_role("group", name="Totals")).to_contain_text("m" * 160)
    assert page.get_by_role("group", name="Totals").evaluate("table => table.scrollWidth <= table.clientWidth")
    for view in ("Providers", "Studio", "Usage"):
        navigate_to(page, view)
        assert fits_viewport(page)


def test_usage_is_filtered_grouped_and_exported(page, open_view, origin, populated_registry, vendor):
    populated_registry.accounts.add("tenant")
    add_provider(populated_registry, account="tenant")
    vendor.add_handler("POST", "/speak", create_response_handler())
    for label, call_count in (("web", 2), ("batch", 1)):
        with create_client(origin, populated_registry.tokens.new("tenant", label=label).token) as client:
            for _ in range(call_count):
                client.post("/v1/audio/speech", json=SPEECH_BODY).raise_for_status()
    open_view("Usage")
    speak_rows = page.get_by_role("row").filter(has_text="speak")
    page.get_by_label("Group by").select_option("token")
    page.get_by_label("All accounts").check()
    expect(speak_rows).to_have_count(2)
    page.get_by_label("Token", exact=True).select_option(label="web (tenant)")
    expect(speak_rows.get_by_role("cell")).to_contain_text(["web", "speak", "2"])
    rows = csv.DictReader(download_file(page, "Export CSV").decode("utf-8-sig").splitlines())
    assert [row["account"] for row in rows] == ["tenant", "tenant"]

    today = datetime.now().astimezone().date()
    page.get_by_label("To", exact=True).fill(str(today - timedelta(days=2)))
    expect(page.get_by_text("No calls yet")).to_be_visible()
    page.get_by_label("To", exact=True).fill(str(today))
    expect(speak_rows).to_have_count(1)
