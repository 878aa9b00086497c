import base64
import dataclasses
import json
import re
from functools import partial
from pathlib import Path

import pytest
from aiohttp import web

import isobooth
from isobooth import Limits, Reason
from tests.support.scripts import KEY, generate_tone

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


async def handle_realtime(request):
    """Responds to each `response.create` event of OpenAI's Realtime API with a tone and the requested text."""
    socket = web.WebSocketResponse()
    await socket.prepare(request)
    async for message in socket:
        if (event := message.json())["type"] == "response.create":
            text = json.loads(event["response"]["input"][0]["content"][0]["text"])["read_aloud"]
            audio = base64.b64encode(generate_tone(1)).decode()
            await socket.send_json({"type": "response.output_audio.delta", "delta": audio})
            await socket.send_json({"type": "response.output_audio_transcript.done", "transcript": text})
            await socket.send_json({"type": "response.done", "response": {"status": "completed"}})
    return socket


@pytest.mark.parametrize(("page", "expected"), [("README.md", "heard you"), ("docs/python.md", "Cue(name='happy'")])
def test_python_example_runs(page, expected, vendor, vendor_options, monkeypatch, capsys):
    vendor.add_handler("GET", "/v1/realtime", handle_realtime)
    vendor.add_response("POST", "/v1/audio/speech", generate_tone(1))
    vendor.add_response("POST", "/v1/audio/transcriptions", '{"text": "heard you"}')
    for name in ("Runner", "AsyncRunner"):
        monkeypatch.setattr(isobooth, name, partial(getattr(isobooth, name), **vendor_options))
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    exec(example, {})
    assert expected in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    text = re.sub(r"`[^`\n]*`", "", page.read_text())
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target_path = page.parent / target if target else page
        assert target_path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", target_path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_threat_model_lists_every_limit_and_only_existing_files():
    page = (ROOT / "docs" / "security.md").read_text()
    assert [limit.name for limit in dataclasses.fields(Limits) if f"| `{limit.name}` |" not in page] == []
    for row in page.partition("## What to read")[2].splitlines():
        directory = "".join(re.findall(r"In `([^`]+)`", row))
        assert [name for name in re.findall(r"`([^`]+\.py)`", row) if not (ROOT / directory / name).exists()] == []


def test_every_reason_is_documented():
    page = (ROOT / "docs" / "python.md").read_text()
    assert [reason for reason in Reason if f"`{reason}`" not in page] == []
