import json

from playwright.sync_api import expect

from tests.console.chromium import click_button
from tests.support.platform import create_response_handler

PAGINATED_VOICES_SOURCE = """
modelProvider.voices = ({ search = "", cursor = "0", mine }) => {
  const all = ["Ann", "Bea", "Cal", "Dan", "Eve"].map((name) => ({ id: name.toLowerCase(), name }));
  const matches = (mine ? all.slice(4) : all).filter((voice) => voice.id.includes(search));
  const end = Number(cursor) + 3;
  return { voices: matches.slice(Number(cursor), end), nextCursor: end < matches.length ? String(end) : null };
};
"""


def test_voices_are_paginated_searched_and_previewed(page, open_studio, vendor):
    vendor.add_handler("POST", "/speak", create_response_handler())
    open_studio(PAGINATED_VOICES_SOURCE)
    voices = page.locator(".voice")
    expect(voices).to_have_text(["Ann", "Bea", "Cal"])
    click_button(page, "More voices")
    expect(voices).to_have_text(["Ann", "Bea", "Cal", "Dan", "Eve"])
    page.keyboard.press("Space")
    expect(page.get_by_label("Voice id")).to_have_value("dan")

    page.get_by_label("Search voices").fill("e")
    expect(voices).to_have_text(["Bea", "Eve"])
    page.get_by_label("Mine").check()
    expect(voices).to_have_text(["Eve"])
    click_button(page, "Preview Eve")
    expect(page.get_by_role("region", name="Receipt")).to_contain_text("speakok")
    assert json.loads(vendor.requests[0].body)["voiceId"] == "eve"
    page.get_by_label("Search voices").fill("z&")
    expect(page.get_by_text("No voice matches.")).to_be_visible()


def test_voice_repeated_across_pages_is_listed_once(page, open_studio):
    open_studio("""modelProvider.voices = ({ cursor }) => ({
      voices: (cursor ? ["bea", "cal", "cal"] : ["ann", "bea"]).map((id) => ({ id, name: id })),
      nextCursor: cursor ? null : "2",
    });""")
    click_button(page, "More voices")
    expect(page.locator(".voice")).to_have_text(["ann", "bea", "cal"])
    expect(page.get_by_text("3 voices", exact=True)).to_be_visible()


def test_model_change_resets_search_and_mine_filter(page, open_studio, registry):
    open_studio(PAGINATED_VOICES_SOURCE)
    registry.account().models.add("main", "tts2", type="tts")
    page.reload()
    page.get_by_label("Search voices").fill("z")
    page.get_by_label("Mine").check()
    expect(page.get_by_text("No voice matches.")).to_be_visible()
    page.get_by_label("Text-to-speech model").select_option("main/tts2")
    expect(page.locator(".voice")).to_have_text(["Ann", "Bea", "Cal"])
    expect(page.get_by_label("Voice id")).to_have_value("ann")


def test_voice_shows_gender_languages_and_description(page, open_studio):
    voice = {"id": "ann", "name": "Ann", "gender": "female", "languages": ["en-GB"], "description": "Warm"}
    open_studio(f"modelProvider.voices = () => ({{ voices: [{json.dumps(voice)}] }});")
    expect(page.locator(".voice small")).to_have_text(["female · en-GB", "Warm"])
