"""Renders a plugin with HTML markup in every free-text field, in every view, at a mobile viewport size."""

import json

from playwright.sync_api import expect

from isobooth.audio.wav import encode_wav
from isobooth.registry.records import AliasTarget
from tests.console.chromium import click_button, fits_viewport, navigate_to, open_checked_page, upload_plugin_file
from tests.support.platform import KEY, PCM

SAMPLE_URL = "https://samples.vendor.test/a.mp3"


def build_markup(name):
    return f'"><img/src=x/onerror=alert(1)/data-injected><script/data-injected>{name}</script>{"W" * 60}'


def build_setting(key, type_name, **fields):
    return {
        "key": key,
        "type": type_name,
        "title": build_markup(f"{key}-title"),
        "description": build_markup(f"{key}-about"),
        **fields,
    }


MANIFEST = {
    **{name: build_markup(name) for name in ("name", "version", "description")},
    "modelProvider": {"kindId": "markup", "displayName": build_markup("display")},
    "settings": [
        # As element ids or names, these keys would clobber properties of the document and the form.
        build_setting("body", "secret"),
        build_setting("elements", "text", default=build_markup("default")),
        build_setting("append", "select", options=[{"value": build_markup("value"), "label": build_markup("label")}]),
    ],
}
PLUGIN_SOURCE = f"""
const markup = (name) => {json.dumps(build_markup("NAME"))}.replace("NAME", name);
globalThis.manifest = {json.dumps(MANIFEST)};
globalThis.modelProvider = {{
  voices: ({{ cursor }}) => ({{
    voices: [{{ id: markup(cursor ? "id2" : "id"), name: markup(cursor ? "later" : "voice"),
               description: markup("about"),
               sampleUrl: cursor ? "javascript:alert(1)" : "{SAMPLE_URL}" }}],
    nextCursor: cursor === markup("cursor") ? null : markup("cursor"),
  }}),
  speak(request, tools) {{
    console.log(markup("log"));
    if (request.text === "throw") throw new Error(markup("thrown"));
    if (request.text === "fail") return tools.fail("keyRejected", markup("failure"));
    return {{ audio: new Uint8Array(48000), words: [{{ text: markup("word"), startSeconds: 0, endSeconds: 1 }}] }};
  }},
  transcribe: () => ({{ text: markup("heard") }}),
}};
"""


def test_plugin_strings_are_rendered_as_text(browser, origin, registry):
    with open_checked_page(browser, viewport={"width": 360, "height": 740}) as page:

        def assert_shown_as_text(*names):
            for name in names:
                expect(page.locator("body")).to_contain_text(build_markup(name))
            expect(page.locator("[data-injected], main img, dialog img, body script")).to_have_count(0)
            assert fits_viewport(page)

        page.goto(f"{origin}/#token={registry.tokens.new(operator=True).token}")
        navigate_to(page, "Plugins")
        upload_plugin_file(page, f"throw new Error({json.dumps(build_markup('load'))});")
        assert_shown_as_text("load")
        upload_plugin_file(page, PLUGIN_SOURCE)
        assert_shown_as_text("display")
        click_button(page, "Approve and install")
        expect(page.get_by_role("region", name=build_markup("display"))).to_be_visible()
        assert_shown_as_text("display")

        navigate_to(page, "Providers")
        click_button(page, "Add provider")
        assert_shown_as_text(
            "display", "label", "body-title", "body-about", "elements-title", "elements-about", "append-about"
        )
        page.get_by_label(build_markup("body-title")).fill(KEY)
        page.get_by_label(build_markup("append-title")).select_option(index=1)
        click_button(page.get_by_role("dialog"), "Add provider")
        assert_shown_as_text("default", "value")
        for type_name in ("tts", "stt"):
            registry.account().models.add("main", type_name, type=type_name)

        navigate_to(page, "Studio")
        click_button(page, "More voices")
        assert_shown_as_text("id", "voice", "later", "about")
        links = page.get_by_role("radiogroup").get_by_role("link")
        expect(links).to_have_text(["Sample at samples.vendor.test"])
        expect(links).to_have_attribute("href", SAMPLE_URL)
        expect(links).to_have_attribute("rel", "noopener noreferrer")
        click_button(page, f"Preview {build_markup('voice')}")
        assert_shown_as_text("log")
        click_button(page, "Speak")
        assert_shown_as_text("word")
        for text, name in (("throw", "thrown"), ("fail", "failure")):
            page.get_by_label("Text", exact=True).fill(text)
            click_button(page, "Speak")
            assert_shown_as_text(name)
        page.locator("input[type=file]").set_input_files(
            {"name": "a", "mimeType": "audio/wav", "buffer": encode_wav(PCM)}
        )
        assert_shown_as_text("heard")

        voice_map = {build_markup("from"): build_markup("to")}
        registry.account().aliases.set("alias", [AliasTarget(model="main/tts", voices=voice_map)])
        navigate_to(page, "Aliases")
        assert_shown_as_text("from", "to")
        registry.tokens.new(label=build_markup("token")[:100])
        for view in ("Tokens", "Accounts", "Usage"):
            navigate_to(page, view)
            assert_shown_as_text()
