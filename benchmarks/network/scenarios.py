"""Starts the network vendor, and runs the scenarios that use it."""

import sys
from pathlib import Path

from benchmarks.network import live, turns
from benchmarks.processes import run_process
from benchmarks.report import format_target_table
from benchmarks.targets import TargetResult
from benchmarks.vendor import VendorController

_RELAYED_SCENARIOS = {
    "network: first audio after a pause": turns.measure_turn_after_pause,
    "network: first audio after prewarm": turns.measure_prewarmed_turn,
    "network: cached phrase": turns.measure_cached_phrase,
    "network: article": turns.measure_article,
    "network: recording": turns.measure_recording,
}
_DIRECT_SCENARIOS = {
    "live: sentence latency": live.measure_sentence_latency,
    "live: transcription": live.measure_live_transcription,
}


async def run_network_scenarios(directory: Path, row_filter: str) -> list[TargetResult]:
    """Returns the results of the scenarios whose title contains `row_filter`."""
    results: list[TargetResult] = []
    ca_file = str(directory / "network-ca.pem")
    async with run_process(sys.executable, "-m", "benchmarks.network.vendor_server", ca_file) as process:
        assert process.stdout
        direct_port, relay_port = map(int, (await process.stdout.readline()).split())
        for port, scenarios in ((relay_port, _RELAYED_SCENARIOS), (direct_port, _DIRECT_SCENARIOS)):
            for title, measure in scenarios.items():
                if row_filter in title:
                    print(
                        format_target_table(rows := await measure(VendorController(port, ca_file))),
                        end="\n\n",
                        flush=True,
                    )
                    results += rows
    return results
