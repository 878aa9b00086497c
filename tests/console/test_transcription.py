import json

from playwright.sync_api import expect

from isobooth.audio.wav import encode_wav
from tests.console.chromium import choose_clip, click_button, download_file
from tests.support.platform import PCM, create_response_handler
from tests.support.polling import wait_until
from tests.support.serving import BlockingHandler

DIARIZED_SOURCE = """
modelProvider.transcribe = ({ prompt, keywords, diarize }) => ({
  text: `${prompt}. ${keywords.join("+")}.`,
  words: [
    { text: `${prompt}.`, startSeconds: 0, endSeconds: 1, speaker: diarize ? "A" : undefined },
    { text: `${keywords.join("+")}.`, startSeconds: 2, endSeconds: 3, speaker: diarize ? "B" : undefined },
  ],
});
"""


def test_transcript_has_times_speakers_and_downloads(page, open_studio):
    open_studio(DIARIZED_SOURCE, features=["prompt", "keywords", "diarize", "wordTimestamps"])
    page.get_by_text("Transcription options").click()
    page.get_by_label("Prompt").fill("Hello")
    page.get_by_label("Keywords").fill("Ray, k8s,")
    page.get_by_label("Label the speakers").check()
    choose_clip(page, encode_wav(3 * PCM))
    expect(page.locator(".segment")).to_have_text(["0:00Speaker AHello.", "0:02Speaker BRay+k8s."])
    expect(page.locator(".transcription")).to_contain_text("3 s of audio")
    assert download_file(page, "Save text") == b"[0:00] Speaker A: Hello.\n[0:02] Speaker B: Ray+k8s.\n"
    assert b"00:00:02,000 --> 00:00:03,000" in download_file(page, "Save SRT")
    assert download_file(page, "Save WebVTT").startswith(b"WEBVTT")
    assert [word["speaker"] for word in json.loads(download_file(page, "Save JSON"))["words"]] == ["A", "B"]


def test_file_that_is_not_audio_marks_previous_result_as_earlier(page, open_studio, vendor):
    vendor.add_handler("POST", "/listen", create_response_handler(b'"from a file"'))
    open_studio()
    receipt = page.get_by_role("region", name="Receipt")
    choose_clip(page, encode_wav(PCM))
    expect(receipt).to_contain_text("transcribeok")
    choose_clip(page, b"plain text, not audio")
    expect(page.get_by_role("alert")).to_contain_text("not audio")
    expect(receipt.locator(".badge.success")).to_have_count(0)
    expect(page.locator(".transcription")).to_contain_text("From an earlier call")


def test_second_file_replaces_first_and_cancel_ends_call(page, open_studio, vendor):
    handler = BlockingHandler()
    vendor.add_handler("POST", "/listen", handler.handle_request)
    open_studio()
    choose_clip(page, encode_wav(PCM), "first.wav")
    wait_until(lambda: page.title() and handler.request_count == 1)
    choose_clip(page, encode_wav(2 * PCM), "second.wav")
    expect(page.get_by_text("Transcribing second.wav…")).to_be_visible()
    wait_until(lambda: page.title() and (handler.request_count, handler.disconnect_count) == (2, 1))
    click_button(page, "Cancel")
    wait_until(lambda: page.title() and handler.disconnect_count == 2)
    expect(page.get_by_text("Cancelled.", exact=True)).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)
