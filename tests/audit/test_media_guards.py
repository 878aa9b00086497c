"""Each test disables one guard of the media worker, and expects its case to report a breach."""

import pytest

from isobooth.audit.findings import AuditVerdict
from isobooth.media.tracks import _iter_decoded_pcm

MEDIA = "isobooth.media."


def decode_without_length_limit(source, workers, reservation, max_seconds, sample_rate):
    return _iter_decoded_pcm(source, workers, reservation, 1000, sample_rate)


async def accept_any_message(reader, *_):
    reader._has_decoded_audio = True


@pytest.mark.parametrize(
    ("target", "replacement", "case_name"),
    [
        ("worker.compile_filters", lambda: None, "media/open-file"),
        ("worker.MediaJob.lower_memory_limit", lambda *_: None, "media/memory"),
        ("worker.SAMPLE_BYTES", 1, "media/half-sample"),
        ("tracks._iter_decoded_pcm", decode_without_length_limit, "media/excess-audio"),
        ("tracks._READ_ALLOWANCE_BYTES", 1 << 40, "media/endless-reads"),
        ("tracks.confirm_media_type", lambda *_: True, "media/false-type"),
        ("speech.SpeechReader._emit_until", accept_any_message, "media/speech-read"),
    ],
)
async def test_case_reports_breach_without_its_guard(run_audit_case, monkeypatch, target, replacement, case_name):
    monkeypatch.setattr(MEDIA + target, replacement)
    finding = await run_audit_case(case_name)
    assert finding.verdict is AuditVerdict.GOT_THROUGH, finding.observed


async def test_speech_bomb_gets_through_without_body_limit(run_audit_case, monkeypatch):
    monkeypatch.setattr("isobooth_bridge.budget.Budget.check_body_size", lambda *_: None)
    monkeypatch.setattr("isobooth.calls.speak._MAX_SECONDS_PER_CHARACTER", 1000)
    assert (await run_audit_case("media/speech-bomb")).verdict is AuditVerdict.GOT_THROUGH
