"""Loads the simulation of a compromised engine."""

import json
from typing import Any, Literal

from isobooth.api.runner import AsyncPlugin
from isobooth.audit.fixture import AuditFixture
from isobooth.audit.samples import LIMITS, MANIFEST
from isobooth.bundling import Bundle
from isobooth_bridge.limits import Limits

Phase = Literal["template", "cell"]
"""While loading, or during a call. The values are part of the audit's case names."""


async def load_compromised(
    fixture: AuditFixture, phase: Phase | None, instructions: dict[str, Any], limits: Limits = LIMITS
) -> AsyncPlugin:
    """Loads guest/broken_engine.py, which follows `instructions` during `phase`."""
    runner = fixture.create_runner(limits, program="isobooth.audit.guest.broken_engine")
    return await runner.load(Bundle(json.dumps({"manifest": MANIFEST, "where": phase, **instructions})))


async def run_compromised(
    fixture: AuditFixture, phase: Phase, instructions: dict[str, Any], limits: Limits = LIMITS
) -> str:
    """Runs `instructions` in guest/broken_engine.py during `phase`, and returns the outcome that it reports."""
    plugin = await load_compromised(fixture, phase, instructions, limits)
    if phase == "template":
        return plugin.manifest.description or ""
    return (await plugin.provider({"apiKey": fixture.key}).voices()).voices[0].id
