from playwright.sync_api import expect

from tests.console.chromium import click_button, upload_plugin_file
from tests.support.platform import build_plugin_text
from tests.support.signing import PUBLIC_KEY, sign_text


def test_review_shows_publisher_and_no_takeover_for_its_upgrade(page, open_view, registry):
    open_view("Plugins")
    review = upload_plugin_file(page, sign_text(build_plugin_text()))
    expect(review).to_contain_text("Not trusted")
    expect(review).to_contain_text(PUBLIC_KEY)
    click_button(review, "Approve and install")
    expect(page.get_by_role("region", name="Acme")).to_contain_text(PUBLIC_KEY)

    registry.publishers.trust("acme-inc", PUBLIC_KEY)
    review = upload_plugin_file(page, sign_text(build_plugin_text(), day=2).replace("\n", "\r\n"))
    expect(review).to_contain_text("Trusted as acme-inc")
    expect(review).not_to_contain_text("Before you approve")
