import json

from aiohttp import web
from playwright.sync_api import expect

from isobooth.registry.records import AliasTarget
from tests.console.chromium import click_button, close_dialog, navigate_to, submit_text
from tests.support.platform import KEY, NEW_KEY, PCM, add_provider


def test_alias_is_added_and_fails_over_in_studio(page, open_view, populated_registry, vendor):
    async def reject_first_key(request):
        return web.Response(status=503) if KEY in request.headers["Authorization"] else web.Response(body=PCM)

    vendor.add_handler("POST", "/speak", reject_first_key)
    add_provider(populated_registry, "backup", key=NEW_KEY)
    open_view("Aliases", operator=False)
    click_button(page, "Add alias")
    page.get_by_label("Name", exact=True).fill("tts-1")
    page.get_by_label("Model 1", exact=True).select_option("backup/tts")
    page.get_by_label("Voice map").fill("ann aria")
    click_button(page, "Add fallback")
    click_button(page, "Move model 2 up")
    page.get_by_label("Timeout").fill("20")
    click_button(page.get_by_role("dialog"), "Add alias")
    expect(page.get_by_role("alert")).to_contain_text("In Voice map, write “ann aria”")
    page.get_by_role("group", name="Target 2").get_by_label("Voice map").fill("ann = aria")
    close_dialog(page, "Add alias")
    expect(page.get_by_role("listitem")).to_have_text(["main/tts", "backup/ttsann → aria"])
    assert populated_registry.account().aliases.get("tts-1").timeout == 20

    navigate_to(page, "Studio")
    page.get_by_label("Text-to-speech model").select_option("tts-1")
    expect(page.get_by_label("Voice id")).to_have_value("ann")
    submit_text(page, "Hello")
    expect(page.get_by_role("region", name="Receipt").get_by_role("listitem")).to_contain_text(["unavailable", "ok"])
    assert [json.loads(request.body)["voiceId"] for request in vendor.requests] == ["ann", "aria"]


def test_alias_is_changed_and_removed_but_never_overwritten_by_add(page, open_view, populated_registry):
    add_provider(populated_registry, "backup")
    aliases = populated_registry.account().aliases
    aliases.set("whisper-1", [AliasTarget(model="main/stt"), AliasTarget(model="backup/stt")])
    open_view("Providers")
    click_button(page, "Remove main/stt")
    expect(page.get_by_role("dialog")).to_contain_text("Aliases that use it: whisper-1.")
    close_dialog(page, "Cancel")

    navigate_to(page, "Aliases")
    click_button(page, "Add alias")
    page.get_by_label("Name", exact=True).fill("whisper-1")
    click_button(page.get_by_role("dialog"), "Add alias")
    expect(page.get_by_role("alert")).to_contain_text("The alias whisper-1 exists")
    close_dialog(page, "Cancel")
    click_button(page, "Change whisper-1")
    click_button(page, "Remove model 1")
    close_dialog(page)
    assert aliases.get("whisper-1").targets == [AliasTarget(model="backup/stt")]
    click_button(page, "Remove whisper-1")
    close_dialog(page, "Remove alias")
    assert aliases.all() == []
