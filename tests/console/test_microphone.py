import io
import re
import wave

from playwright.sync_api import expect

from isobooth.audio.wav import encode_wav
from tests.console.chromium import choose_clip, click_button, download_file, navigate_to
from tests.support.platform import PCM, create_response_handler

EXPOSE_STREAM_SCRIPT = """
const getUserMedia = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
navigator.mediaDevices.getUserMedia = async (constraints) => (window.stream = await getUserMedia(constraints));
"""
LIVE_CAPTIONS_SOURCE = """
modelProvider.transcribeStream = async (request, tools) => {
  let byteCount = 0;
  await tools.emit({ text: "hel", isFinal: false });
  await tools.emit({ text: "hello.", isFinal: true });
  await tools.emit({ text: "wor", isFinal: false });
  for await (const frame of request.audio) {
    byteCount += frame.byteLength;
    if (request.language === "fr" && byteCount > 32000) throw tools.fail("unavailable", "down");
  }
  await tools.emit({ text: `world ${request.sampleRate}.`, isFinal: true });
  return {};
};
"""


def record_one_second(page, label="Record"):
    click_button(page, label)
    expect(page.get_by_role("timer")).to_have_text(re.compile("^0:(0[2-9]|[1-9])"))


def test_recording_is_16_khz_mono_wav_and_releases_microphone(page, open_studio, vendor):
    vendor.add_handler("POST", "/listen", create_response_handler(b'"a buzz"'))
    page.add_init_script(EXPOSE_STREAM_SCRIPT)
    open_studio()
    record_one_second(page)
    assert page.evaluate("() => stream.active")
    click_button(page, "Stop and transcribe")
    expect(page.locator(".transcript")).to_contain_text("a buzz")
    assert not page.evaluate("() => stream.active")

    [request] = vendor.requests
    with wave.open(io.BytesIO(request.body)) as clip:
        assert (clip.getframerate(), clip.getnchannels(), clip.getsampwidth()) == (16000, 1, 2)
        assert clip.getnframes() > 8000
        assert any(clip.readframes(clip.getnframes()))


def test_navigation_releases_microphone_and_keeps_transcript(page, open_studio, vendor):
    vendor.add_handler("POST", "/listen", create_response_handler(b'"a buzz"'))
    page.add_init_script(EXPOSE_STREAM_SCRIPT)
    open_studio()
    record_one_second(page)
    navigate_to(page, "Usage")
    assert not page.evaluate("() => stream.active")
    navigate_to(page, "Studio")
    expect(page.locator(".transcript")).to_contain_text("a buzz")


def test_recording_can_be_saved_and_retried_after_failure(page, open_studio, vendor):
    vendor.add_handler("POST", "/listen", create_response_handler(b"down", 503))
    open_studio()
    record_one_second(page)
    click_button(page, "Stop and transcribe")
    expect(page.get_by_role("alert")).to_contain_text("The vendor is unavailable")
    saved_wav = download_file(page, "Save recording")

    vendor.add_handler("POST", "/listen", create_response_handler(b'"a buzz"'))
    choose_clip(page, encode_wav(PCM))
    expect(page.locator(".transcript")).to_contain_text("a buzz")
    vendor.add_handler("POST", "/listen", create_response_handler(b'"retried"'))
    click_button(page, "Retry")
    expect(page.locator(".transcript")).to_contain_text("retried")
    expect(page.get_by_role("list", name="Not transcribed")).to_be_hidden()
    assert vendor.requests[0].body == vendor.requests[-1].body == saved_wav


def test_live_captions_appear_during_recording(page, open_studio):
    page.add_init_script(EXPOSE_STREAM_SCRIPT)
    open_studio(LIVE_CAPTIONS_SOURCE)
    record_one_second(page, "Live captions")
    expect(page.locator(".segment p")).to_have_text(["hello.", "wor"])
    expect(page.locator(".partial p")).to_have_text("wor")
    click_button(page, "Stop captions")
    assert b"world 16000." in download_file(page, "Save text")
    expect(page.locator(".partial")).to_have_count(0)
    assert not page.evaluate("() => stream.active")


def test_failed_live_captions_keep_text_and_recording(page, open_studio, vendor):
    vendor.add_handler("POST", "/listen", create_response_handler(b'"retried"'))
    page.add_init_script(EXPOSE_STREAM_SCRIPT)
    open_studio(LIVE_CAPTIONS_SOURCE)
    page.get_by_label("Spoken language").fill("fr")
    click_button(page, "Live captions")
    expect(page.get_by_role("alert")).to_contain_text("The vendor is unavailable")
    expect(page.locator(".transcription")).to_contain_text("Incomplete")
    assert b"hello." in download_file(page, "Save text")
    assert not page.evaluate("() => stream.active")
    click_button(page, "Retry")
    expect(page.locator(".transcript")).to_contain_text("retried")


def test_denied_microphone_shows_error(page, open_studio):
    page.add_init_script(
        "navigator.mediaDevices.getUserMedia = () => Promise.reject(new DOMException('', 'NotAllowedError'));"
    )
    open_studio()
    click_button(page, "Record")
    expect(page.get_by_role("alert")).to_contain_text("Permission to use the microphone was denied")
    expect(page.get_by_role("button", name="Record")).not_to_have_attribute("aria-busy", "true")
