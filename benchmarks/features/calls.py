"""The features that a call uses, each through the interfaces that offer it: async, sync, command line and HTTP."""

from collections.abc import AsyncGenerator, Callable
from contextlib import AsyncExitStack
from functools import partial
from itertools import groupby
from typing import NamedTuple

from benchmarks import samples, workloads
from benchmarks.builds import EXAMPLE, HANDLES, LINES, SOCKET, PluginBuild
from benchmarks.client import BenchmarkClient
from benchmarks.clients.cli import open_cli_client
from benchmarks.clients.python import add_cache, add_rejecting_target, open_async_client, open_sync_client
from benchmarks.clients.service import FALLBACK_ALIAS, open_service_client
from benchmarks.environment import BenchmarkEnvironment, ClientFactory
from benchmarks.features import workloads as features
from benchmarks.features.row import SCALES, FeatureRow
from benchmarks.processes import BENCHMARK_DIRECTORY
from benchmarks.timing import BenchmarkCase
from benchmarks.workloads import Workload
from isobooth.bundling import bundle_plugin

type Interfaces = dict[str, ClientFactory]

_ALL_INTERFACES: Interfaces = {
    "async": open_async_client,
    "sync": open_sync_client,
    "CLI": open_cli_client,
    "HTTP": open_service_client,
}
_HTTP_ONLY: Interfaces = {"HTTP": open_service_client}
_CACHE_INTERFACES: Interfaces = {
    "async": partial(open_async_client, wrapper=add_cache),
    "sync": partial(open_sync_client, wrapper=add_cache),
    "HTTP": partial(open_service_client, options=("--cache-bytes", "64MiB")),
}
_FALLBACK_INTERFACES: Interfaces = {
    "async": partial(open_async_client, wrapper=add_rejecting_target),
    "sync": partial(open_sync_client, wrapper=add_rejecting_target),
    "HTTP": partial(open_service_client, alias=FALLBACK_ALIAS),
}
_SCHEMES = {"basic": "basic", "query": "query", "OAuth": "oauth", "SigV4": "sigv4"}
"""Each scheme's secret in plugins/schemes.ts."""


class Feature(NamedTuple):
    """`create_workload` takes each of `SCALES`, multiplied by `unit`. `sizes` describes those three inputs."""

    name: str
    create_workload: Callable[[int], Workload]
    plugin_name: str = HANDLES
    interfaces: Interfaces = _ALL_INTERFACES
    sizes: str = "1, 10, 100 s"
    unit: int = 1


_FEATURES = [
    Feature("speak, handles", workloads.create_speak_workload),
    Feature("transcribe, handles", workloads.create_transcribe_workload),
    Feature("word estimates", workloads.create_word_timing_workload),
    Feature("resampling 22,050 Hz", partial(workloads.create_resampling_workload, rate=22_050)),
    Feature(
        "redaction",
        lambda key_count: workloads.create_transcribe_workload(1, echoes=key_count),
        sizes="10, 100, 1,000 keys",
        unit=10,
    ),
    Feature("splitting", features.create_splitting_workload, sizes="1, 10, 98 KB", unit=61),
    Feature("markdown", features.create_markdown_workload, sizes="1, 10, 97 KB", unit=40),
    Feature("speak_stream from tokens", features.create_token_workload, sizes="1, 10, 100 sentences"),
    Feature("speech in MP3", features.create_compressed_speech_workload),
    Feature("upload, MP3 measured", features.create_measuring_workload),
    Feature("upload, AAC converted", features.create_conversion_workload),
    Feature("long recording", features.create_long_recording_workload, sizes="0.5, 5, 50 min", unit=30),
    Feature("subtitles", features.create_subtitle_workload),
    Feature("transcribe_stream, detector", features.create_voice_activity_workload, sizes="3, 30, 300 s"),
    Feature("fallback", workloads.create_speak_workload, interfaces=_FALLBACK_INTERFACES),
    Feature("cache hit", features.create_cache_workload, interfaces=_CACHE_INTERFACES),
    *(
        Feature(f"response in {name}", partial(features.create_response_format_workload, name), interfaces=_HTTP_ONLY)
        for name in ("wav", "mp3", "opus", "aac", "flac")
    ),
    Feature("response in verbose_json", features.create_verbose_json_workload, interfaces=_HTTP_ONLY),
    Feature("server-sent events, speech", features.create_speech_events_workload, interfaces=_HTTP_ONLY),
    Feature("server-sent events, transcript", features.create_transcript_events_workload, interfaces=_HTTP_ONLY),
    Feature("transcribe_stream, native", features.create_live_workload, "deepgram"),
    Feature("speak, base64", workloads.create_speak_workload, EXAMPLE),
    Feature("transcribe, base64", workloads.create_transcribe_workload, EXAMPLE),
    # This plugin has no speed feature, so the host changes the tempo.
    Feature("speed", features.create_speed_workload, EXAMPLE),
    Feature("WebSocket audio", partial(workloads.create_speak_workload, text_seconds=10), SOCKET),
    Feature("lines", workloads.create_speak_workload, LINES),
    *(Feature(f"authentication, {name}", workloads.create_speak_workload, name) for name in _SCHEMES),
]


async def generate_call_rows(environment: BenchmarkEnvironment, row_filter: str) -> AsyncGenerator[FeatureRow]:
    selected_features = (feature for feature in _FEATURES if row_filter in feature.name)
    for plugin_name, plugin_features in groupby(selected_features, lambda feature: feature.plugin_name):
        is_scheme = plugin_name in _SCHEMES
        build = _build_scheme_plugin(environment, plugin_name) if is_scheme else environment.get_build(plugin_name)
        clients: dict[ClientFactory, BenchmarkClient] = {}
        async with AsyncExitStack() as stack:
            for feature in plugin_features:
                scaled_workloads = [feature.create_workload(feature.unit * scale) for scale in SCALES]
                for name, open_client in feature.interfaces.items():
                    if open_client not in clients:
                        clients[open_client] = await stack.enter_async_context(open_client(build, environment.vendor))
                    cases = [
                        BenchmarkCase(f"{feature.name}, {name}", clients[open_client], workload)
                        for workload in scaled_workloads
                    ]
                    yield FeatureRow(feature.name, feature.sizes, name, cases)


def _build_scheme_plugin(environment: BenchmarkEnvironment, scheme: str) -> PluginBuild:
    bundle, origin = bundle_plugin(BENCHMARK_DIRECTORY / "plugins" / "schemes.ts"), environment.vendor.origin
    file = environment.directory / "schemes.js"
    file.write_text(bundle.text, encoding="utf-8")
    settings = {"baseUrl": f"{origin}/v1", "tokenUrl": f"{origin}/token", _SCHEMES[scheme]: samples.KEY}
    return PluginBuild(scheme, bundle, file, settings, (origin,), samples.SPEECH_MODEL)
