import json
from array import array

import pytest
from playwright.sync_api import expect

from isobooth.audio.wav import encode_wav
from tests.console.chromium import click_button, download_file, submit_text
from tests.support.platform import (
    KEY,
    NEW_KEY,
    PCM,
    create_response_handler,
    list_sent_keys,
)
from tests.support.polling import wait_until
from tests.support.serving import BlockingHandler

TIMED_WORDS_SOURCE = """
const speak = modelProvider.speak;
modelProvider.speak = async (request, tools) => ({
  ...(await speak(request, tools)),
  words: request.text.split(" ").map((text, index) => ({ text, startSeconds: index, endSeconds: index + 1 })),
});
"""
RECORD_SCHEDULE_SCRIPT = """
window.slices = [];
const start = AudioBufferSourceNode.prototype.start;
AudioBufferSourceNode.prototype.start = function (seconds) {
  slices.push([seconds * 24000, [...this.buffer.getChannelData(0)].map((sample) => Math.round(sample * 32768))]);
  start.call(this, seconds);
};
"""
RECORD_HIGHLIGHTS_SCRIPT = """() => {
  window.highlightedWords = [];
  const recordHighlight = () => {
    const word = document.querySelector(".highlighted")?.textContent;
    if (word && word !== highlightedWords.at(-1)) highlightedWords.push(word);
  };
  new MutationObserver(recordHighlight).observe(document.body, { attributeFilter: ["class"], subtree: true });
}"""


def test_words_are_highlighted_in_order_during_playback(page, open_studio, vendor):
    vendor.add_handler("POST", "/speak", create_response_handler(PCM + bytes(len(PCM)) + PCM))
    open_studio(TIMED_WORDS_SOURCE)
    page.evaluate(RECORD_HIGHLIGHTS_SCRIPT)
    submit_text(page, "One, [happy] two three.")
    expect(page.locator(".cue")).to_have_text("happy")
    expect(page.get_by_text("0:03 / 0:03")).to_be_visible()
    expect(page.get_by_role("button", name="Play", exact=True)).to_be_visible()
    assert page.evaluate("() => highlightedWords") == ["One,", "two", "three."]
    heights = page.locator(".waveform rect").evaluate_all("bars => bars.map((bar) => bar.height.baseVal.value)")
    assert max(heights[41:79]) < 5 < 90 < min(heights[:39] + heights[81:])

    page.locator(".word", has_text="two").click()
    expect(page.locator(".highlighted")).to_have_text("two")
    page.get_by_role("slider", name="Position").press("ArrowRight")
    expect(page.locator(".highlighted")).to_have_text("three.")
    assert download_file(page, "Save WAV") == encode_wav(PCM + bytes(len(PCM)) + PCM)


def test_plugin_without_voices_method_accepts_typed_voice_id(page, open_studio, vendor):
    vendor.add_handler("POST", "/speak", create_response_handler())
    open_studio("delete modelProvider.voices;")
    expect(page.get_by_text("This plugin lists no voices")).to_be_visible()
    page.get_by_label("Voice id").fill("typed")
    submit_text(page, "[happy]")
    expect(page.get_by_text("nothing to say aloud")).to_be_visible()
    submit_text(page, "今日は晴れです。")
    expect(page.locator(".words")).to_have_text("今日は晴れです。")
    assert json.loads(vendor.requests[0].body)["voiceId"] == "typed"


def test_rejected_key_shows_banner_and_new_key_clears_it(page, open_studio, vendor):
    banner = page.locator(".banner")
    vendor.add_handler("POST", "/speak", create_response_handler(b"bad key", 401))
    open_studio()
    submit_text(page, "My own words")
    expect(banner).to_contain_text("main: The vendor rejected this provider's key.")

    vendor.add_handler("POST", "/speak", create_response_handler())
    click_button(banner, "Change key")
    page.get_by_label("apiKey").fill(NEW_KEY)
    click_button(page, "Save")
    expect(banner).to_have_count(0)
    click_button(page, "Speak")
    expect(page.locator(".words")).to_have_text("My own words")
    assert list_sent_keys(vendor) == [KEY, NEW_KEY]


def test_success_clears_banner_and_outage_shows_none(page, open_studio, vendor):
    open_studio()
    for status, message, banner_count in ((402, "out of credit", 1), (200, "Save WAV", 0), (503, "is unavailable", 0)):
        vendor.add_handler(
            "POST",
            "/speak",
            create_response_handler(status=200) if status == 200 else create_response_handler(b"no", status),
        )
        with page.expect_response("**/api/providers"):
            click_button(page, "Speak")
        expect(page.get_by_role("region", name="Speak")).to_contain_text(message)
        expect(page.locator(".banner")).to_have_count(banner_count)


def test_cancel_ends_call_and_marks_previous_result_as_earlier(page, open_studio, vendor):
    vendor.add_handler("POST", "/speak", create_response_handler())
    open_studio()
    receipt = page.get_by_role("region", name="Receipt")
    submit_text(page, "First")
    expect(receipt).to_contain_text("speakok")
    handler = BlockingHandler()
    vendor.add_handler("POST", "/speak", handler.handle_request)
    submit_text(page, "Second")
    wait_until(lambda: page.title() and handler.request_count)
    click_button(page, "Cancel")
    wait_until(lambda: page.title() and handler.disconnect_count)
    expect(receipt.locator(".badge")).to_have_text("cancelled")
    expect(page.locator(".player")).to_contain_text("From an earlier call")
    expect(page.get_by_role("alert")).to_have_count(0)


@pytest.mark.parametrize("abort_connection", [False, True])
def test_speech_plays_before_vendor_finishes(page, open_studio, vendor, abort_connection):
    handler = BlockingHandler(2 * PCM, abort_connection=abort_connection)
    vendor.add_handler("POST", "/speak", handler.handle_request)
    open_studio()
    submit_text(page, "One sentence. Another sentence.")
    expect(page.locator(".transport .time")).to_have_text("0:02 / 0:02")
    expect(page.get_by_text("Receiving audio…")).to_be_visible()
    handler.unblock_event.set()
    if abort_connection:
        expect(page.get_by_role("alert")).to_contain_text("The vendor is unavailable")
        expect(page.locator(".player")).to_contain_text("Incomplete")
    else:
        expect(page.locator(".transport .time")).to_have_text("0:03 / 0:03")
        assert download_file(page, "Save WAV") == encode_wav(3 * PCM)
    assert handler.request_count == 1


def test_cancel_during_playback_pauses_and_keeps_received_audio(page, open_studio, vendor):
    vendor.add_handler("POST", "/speak", BlockingHandler(30 * PCM).handle_request)
    open_studio()
    submit_text(page, "Hello")
    expect(page.locator(".transport .time")).to_contain_text("/ 0:30")
    click_button(page, "Cancel")
    expect(page.get_by_role("button", name="Play", exact=True)).to_be_visible()
    expect(page.locator(".transport .time")).not_to_have_text("0:30 / 0:30")
    assert download_file(page, "Save WAV")[44:].startswith(29 * PCM)


def test_player_schedules_every_sample_without_gap(page, open_studio, vendor):
    vendor.add_handler("POST", "/speak", create_response_handler(6 * PCM))
    page.add_init_script(RECORD_SCHEDULE_SCRIPT)
    open_studio()
    submit_text(page, "Hello")
    expect(page.get_by_text("Save WAV")).to_be_visible()
    click_button(page, "Pause")
    page.get_by_role("slider", name="Position").fill("0")
    page.evaluate("() => { slices.length = 0; }")
    click_button(page, "Play")
    expect(page.locator(".transport .time")).to_have_text("0:06 / 0:06")
    slices = page.evaluate("() => slices")
    assert [round(start - slices[0][0]) for start, _ in slices] == list(range(0, 144_000, 24_000))
    assert array("h", [sample for _, samples in slices for sample in samples]).tobytes() == 6 * PCM


def test_speech_options_reach_plugin_and_ignored_option_is_named(page, open_studio, vendor):
    vendor.add_handler("POST", "/speak", create_response_handler())
    open_studio(features=["speed"], speedRange=[0.5, 2])
    page.get_by_label("Speed").fill("1.5")
    page.get_by_text("Speech options").click()
    page.get_by_label("Instructions").fill("Warm")
    page.get_by_label("The text is Markdown").check()
    submit_text(page, "Some **bold** text")
    expect(page.locator(".player")).to_contain_text("ignored: Instructions")
    request = json.loads(vendor.requests[0].body)
    assert (request["speed"], request["text"]) == (1.5, "Some bold text")


@pytest.mark.parametrize(
    ("text", "words", "expected"),
    [
        ("[gasp] a dog", "a dog", "[gasp] <a> <dog>"),
        ("[a sigh] a dog", "a dog", "[a sigh] <a> <dog>"),
        ("[gasp] Press [Enter] Enter", "Press Enter Enter", "[gasp] <Press> [<Enter>] <Enter>"),
        ("[Enter] Enter now", "Enter now", "[Enter] <Enter> <now>"),
        ("[sic] sic", "sic sic", "[<sic>] <sic>"),
        ("Ah, that is a cat", "a cat", "Ah, that is <a> <cat>"),
        ("😀 今日は", "今日 は", "😀 <今日><は>"),
    ],
)
def test_words_are_located_by_offset(page, open_studio, text, words, expected):
    timings = [{"text": word, "startSeconds": index / 4} for index, word in enumerate(words.split())]
    open_studio(f"modelProvider.speak = () => ({{ audio: new Uint8Array(48000), words: {json.dumps(timings)} }});")
    submit_text(page, text)
    expect(page.get_by_text("timed by the vendor")).to_be_visible()
    script = "p => [...p.childNodes].map((node) => node.data ?? `<${node.textContent}>`).join('')"
    assert page.locator(".words").evaluate(script) == expected


def test_long_text_scrolls_with_playback_until_user_scrolls(page, open_studio, vendor):
    vendor.add_handler("POST", "/speak", create_response_handler(60 * PCM))
    open_studio(TIMED_WORDS_SOURCE.replace("index, endSeconds: index + 1", "index / 10"))
    submit_text(page, " ".join(f"word{index}" for index in range(400)))
    expect(page.get_by_text("Save WAV")).to_be_visible()
    words = page.locator(".words")
    page.get_by_role("slider", name="Position").fill("20")
    wait_until(lambda: words.evaluate("p => p.scrollTop") > 200)

    words.hover()
    page.mouse.wheel(0, -10_000)
    expect(words).to_have_js_property("scrollTop", 0)
    position = page.get_by_role("slider", name="Position")
    end_seconds = float(position.input_value()) + 1
    wait_until(lambda: float(position.input_value()) > end_seconds)
    assert words.evaluate("p => p.scrollTop") == 0
