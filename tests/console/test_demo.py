"""End-to-end test of `make console`: synthesizes speech in the page, then transcribes it from a fake microphone."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager

from playwright.sync_api import expect

from tests.console.chromium import (
    build_microphone_flags,
    click_button,
    download_file,
    launch_chromium,
    open_checked_page,
)

SENTENCE = "please read me the weather for tomorrow morning"


@contextmanager
def run_demo(environment):
    command = [sys.executable, "-m", "isobooth.service.console.demo", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | environment) as process:
        try:
            yield next(line.strip() for line in process.stdout if "#token=" in line)
        finally:
            process.terminate()
    assert process.returncode == 0


def test_demo_round_trips_speech_and_removes_its_files(playwright, browser, tmp_path, home):
    (temp_directory := tmp_path / "scratch").mkdir()
    production_database = tmp_path / "real.db"
    speech_path = tmp_path / "speech.wav"
    with run_demo({"TMPDIR": str(temp_directory), "ISOBOOTH_DATABASE_URL": f"sqlite:///{production_database}"}) as url:
        with open_checked_page(browser) as page:
            page.goto(url)
            expect(page.get_by_role("radio", name="LJ Speech")).to_be_checked()
            page.get_by_label("Text", exact=True).fill(f"{SENTENCE}.")
            click_button(page, "Speak")
            expect(page.locator(".word")).to_have_count(len(SENTENCE.split()))
            speech_path.write_bytes(download_file(page, "Save WAV"))

        with (
            launch_chromium(playwright, *build_microphone_flags(speech_path)) as microphone_browser,
            open_checked_page(microphone_browser) as page,
        ):
            page.goto(url)
            click_button(page, "Record")
            # The file loops, so 7 s of recording contain the sentence about twice.
            expect(page.get_by_role("timer")).to_have_text(re.compile("^0:(0[7-9]|[1-9])"))
            click_button(page, "Stop and transcribe")
            transcript = page.locator(".transcript").inner_text()

    # Synthesis is nondeterministic and the recognition model is small, so a partial match is sufficient.
    assert len(set(transcript.split()) & set(SENTENCE.split())) >= 5, transcript
    assert not home.exists()
    assert not production_database.exists()
    assert not list(temp_directory.glob("isobooth-*"))
