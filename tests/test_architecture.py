"""Import cost and the public API. import-linter checks the layers, in `make lint`."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import isobooth

ROOT = Path(__file__).parent.parent


def list_imported_modules(statement):
    program = f"import sys; before = set(sys.modules); {statement}; print(*set(sys.modules) - before)"
    return set(subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout.split())


@pytest.mark.parametrize(
    ("statement", "forbidden"),
    [
        ("import isobooth.sandbox.guest.main", {"json", "typing", "asyncio", "ssl", "socket", "isobooth_bridge"}),
        ("from isobooth import Runner", {"aiohttp", "numpy", "httpx", "_quickjs", "sqlalchemy", "fastapi"}),
    ],
)
def test_heavy_modules_are_imported_only_when_used(statement, forbidden):
    imported = list_imported_modules(statement)
    assert "isobooth" in imported
    assert imported & forbidden == set()


def test_public_names_are_pinned_and_documented():
    names = """AsyncPlugin AsyncProvider AsyncRunner AsyncSpeechStream AsyncTranscriptStream Cue DEFAULT_CUES
        FailureKind FallbackTarget InvalidRequest IsoboothError Limits LoadError Plugin PluginError Provider
        ProviderError Reason Receipt RequestRecord Runner Speech SpeechStream Transcript TranscriptEvent
        TranscriptSegment TranscriptStream Voice VoicePage Word""".split()  # noqa: SIM905
    assert sorted(isobooth.__all__) == names
    assert all(getattr(isobooth, name) for name in names)
    documented = set(re.findall(r"`(\w+)", (ROOT / "docs" / "python.md").read_text()))
    assert set(names) <= documented
