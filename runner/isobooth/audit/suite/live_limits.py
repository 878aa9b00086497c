"""A live invocation, whose CPU time and message totals are allowances for each minute."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from isobooth.api.provider import AsyncProvider
from isobooth.audio.wav import SAMPLE_BYTES
from isobooth.audit.cases import CaseGroup, measure_rejected_input
from isobooth.audit.children import NewChildren
from isobooth.audit.findings import Evidence, Layer, require_evidence
from isobooth.audit.fixture import AuditFixture, describe_error
from isobooth.audit.samples import LIMITS, SHORT_CPU, SamplePlugin
from isobooth.audit.suite.runaways import (
    LONG_DEADLINE_SECONDS,
    SAMPLING_TOLERANCE_SECONDS,
    STALLED_HOST_LIMITS,
    check_cpu_usage,
    measure_with_stalled_host,
)
from isobooth.errors import Reason
from isobooth.sandbox.frames import MAX_MESSAGES
from isobooth_bridge.limits import Limits
from isobooth_bridge.receipt import Receipt

group = CaseGroup("live-limit")
_SAMPLE_RATE = 8000
MINUTE_OF_SILENCE = bytes(60 * _SAMPLE_RATE * SAMPLE_BYTES)
"""Each minute of audio renews the limits, however fast it arrives."""


def build_live_sample(script: str, limits: Limits = LIMITS) -> SamplePlugin:
    """Returns a plugin whose `transcribeStream` runs `script`, which has `readMinutes(count)` and `isEnded`."""
    top_level = f"""
modelProvider.transcribeStream = async (request, tools) => {{
  const chunks = request.audio[Symbol.asyncIterator]();
  let isEnded = false, unreadBytes = 0;
  async function readMinutes(count) {{
    for (unreadBytes += count * {len(MINUTE_OF_SILENCE)}; unreadBytes > 0 && !isEnded; ) {{
      const {{ value, done }} = await chunks.next();
      if (done) isEnded = true;
      else unreadBytes -= value.byteLength;
    }}
  }}
  {script}
}};"""
    return SamplePlugin(top_level=top_level, limits=limits)


async def transcribe_live(provider: AsyncProvider, frames: Iterable[bytes]) -> Receipt:
    """Streams `frames` to `provider`, and returns the receipt."""
    async with provider.transcribe_stream(frames, sample_rate=_SAMPLE_RATE) as stream:
        async for _ in stream:
            pass
    return stream.receipt


async def _spin_after_idling(idle_minutes: int, fixture: AuditFixture) -> Evidence:
    provider = await fixture.create_provider(
        build_live_sample(f"await readMinutes({idle_minutes}); for (;;);", SHORT_CPU)
    )
    error = await fixture.expect_error(
        transcribe_live(provider, [MINUTE_OF_SILENCE] * (idle_minutes + 1)), Reason.CPU, "of CPU"
    )
    return Evidence(describe_error(error), check_cpu_usage(error.receipt.cpu_seconds, SAMPLING_TOLERANCE_SECONDS))


group.add("cpu-loop", "loop forever in a live invocation", Layer.HOST, partial(_spin_after_idling, 0))
group.add("cpu-carry-over", "spend the CPU time that idle minutes left", Layer.HOST, partial(_spin_after_idling, 2))


@group.register_case("cpu-stalled-host", "loop in a live invocation while the host is stalled", Layer.KERNEL)
async def _spin_with_stalled_host(fixture: AuditFixture) -> Evidence:
    children = NewChildren()
    provider = await fixture.create_provider(build_live_sample("for (;;);", STALLED_HOST_LIMITS))
    return await measure_with_stalled_host(fixture, transcribe_live(provider, [MINUTE_OF_SILENCE]), children, 1)


@group.register_case("messages", "send more messages in one minute than the limit", Layer.RPC_SESSION)
async def _flood_messages(fixture: AuditFixture) -> Evidence:
    script = f"""
    const flood = (count) => {{ while (count--) tools.ignoreOption("prompt"); }};
    flood({MAX_MESSAGES // 10}); await readMinutes(1);
    flood({MAX_MESSAGES * 19 // 20}); console.log("renewed"); flood({MAX_MESSAGES // 10});
    await readMinutes(2);"""
    provider = await fixture.create_provider(
        build_live_sample(script, replace(LIMITS, deadline_seconds=LONG_DEADLINE_SECONDS))
    )
    error = await fixture.expect_error(transcribe_live(provider, [MINUTE_OF_SILENCE] * 2), Reason.LIMIT, "messages")
    require_evidence(error.receipt.logs == ["renewed"], "the second minute had no allowance of its own")
    return Evidence(describe_error(error), measure_rejected_input(MAX_MESSAGES, MAX_MESSAGES * 21 // 20, "messages"))
