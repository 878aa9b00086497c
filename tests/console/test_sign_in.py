from playwright.sync_api import expect

from tests.console.chromium import click_button


def test_pasted_token_persists_until_sign_out(page, origin, registry):
    page.goto(origin)
    page.keyboard.type("not-a-token-é")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("That token is not valid")

    page.get_by_label("Token").fill(f" {registry.tokens.new().token}\u200b ")
    click_button(page, "Sign in")
    expect(page.get_by_text("Start with a plugin")).to_be_visible()
    page.reload()
    expect(page.get_by_role("heading", name="Studio")).to_be_focused()

    click_button(page, "Sign out")
    expect(page.get_by_label("Token")).to_be_focused()
    assert page.evaluate("() => sessionStorage.length") == 0


def test_link_token_is_absent_from_urls_cookies_and_local_storage(page, origin, registry):
    token = registry.tokens.new().token
    urls = []
    page.on("request", lambda request: urls.append(request.url.partition("#")[0]))
    page.goto(f"{origin}/#token={token}")
    expect(page.get_by_text("Start with a plugin")).to_be_visible()
    assert f"{origin}/api/me" in urls
    assert not [url for url in urls if token in url]
    assert page.url == f"{origin}/"
    assert page.context.storage_state() == {"cookies": [], "origins": []}


def test_token_link_signs_in_only_on_loopback(page, origin, registry):
    hostname_origin = origin.replace("127.0.0.1", "console.localhost")
    page.goto(f"{hostname_origin}/#token={registry.tokens.new().token}")
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.url == f"{hostname_origin}/"


def test_revoked_token_ends_session(page, open_view, registry):
    open_view()
    registry.tokens.revoke(registry.tokens.all()[0].id)
    page.get_by_role("link", name="Usage").click()
    expect(page.get_by_role("alert")).to_contain_text("no longer valid")


def test_reload_with_unreachable_service_keeps_token(page, open_view):
    open_view()
    page.route("**/api/me", lambda route: route.abort())
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("The service can't be reached")
    page.unroute("**/api/me")
    click_button(page, "Try again")
    expect(page.get_by_role("heading", level=1)).to_have_text("Studio")


def test_failed_view_load_can_be_retried(page, open_view):
    open_view()
    page.context.set_offline(True)
    page.get_by_role("link", name="Usage").click()
    expect(page.get_by_role("alert")).to_contain_text("The service can't be reached")
    page.context.set_offline(False)
    click_button(page, "Try again")
    expect(page.get_by_text("No calls yet")).to_be_visible()
