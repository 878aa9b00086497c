"""The benchmark scenarios: their workloads, implementations and targets."""

from dataclasses import dataclass, replace

from benchmarks import workloads
from benchmarks.builds import EXAMPLE, HANDLES, LARGE, REFERENCE
from benchmarks.clients.cli import open_cli_client
from benchmarks.clients.python import open_async_client, open_sync_client
from benchmarks.clients.service import open_service_client
from benchmarks.environment import ClientFactory
from benchmarks.peers.bare_fork import open_bare_fork
from benchmarks.peers.deno import open_new_deno, open_warm_deno
from benchmarks.peers.isolate import open_new_isolate
from benchmarks.peers.sdk import open_aiohttp_sdk, open_httpx_sdk
from benchmarks.peers.workerd import open_warm_workerd
from benchmarks.startup import open_floor_script, open_sdk_script
from benchmarks.targets import PerformanceTarget
from benchmarks.workloads import Workload


@dataclass(frozen=True)
class Implementation:
    """One way to run a workload. `fresh_state` is the text of its "Fresh state" column."""

    name: str
    open_client: ClientFactory
    fresh_state: str
    plugin_name: str | None = None
    """Overrides the scenario's plugin."""
    workload: Workload | None = None
    """Overrides the scenario's workload."""


@dataclass(frozen=True)
class Scenario:
    """A workload that several `implementations` run with `concurrency` callers."""

    title: str
    plugin_name: str
    workload: Workload
    implementations: list[Implementation]
    targets: list[PerformanceTarget]
    concurrency: int = 1


ASYNC = Implementation("isobooth", open_async_client, "yes")
SYNC = Implementation("isobooth, sync API", open_sync_client, "yes")
HTTP = Implementation("isobooth, HTTP", open_service_client, "yes")
WORDS = Implementation("isobooth, words read", open_async_client, "yes")
FLOOR = Implementation("bare fork", open_bare_fork, "yes")
ISOLATE = Implementation("mini-racer, new isolate", open_new_isolate, "yes")
NEW_DENO = Implementation("Deno, new process", open_new_deno, "yes")
PLAIN_ON_ISOBOOTH = Implementation("plain codec on isobooth", open_async_client, "yes", REFERENCE)
PLAIN_ON_ISOLATE = Implementation("plain codec on mini-racer", open_new_isolate, "yes", REFERENCE)
WARM = [Implementation("Deno, warm", open_warm_deno, "no"), Implementation("workerd, warm", open_warm_workerd, "no")]
DEFAULT_SDK = Implementation("SDK on httpx", open_httpx_sdk, "no sandbox")
AIOHTTP_SDK = Implementation("SDK on aiohttp", open_aiohttp_sdk, "no sandbox")
SDK = [AIOHTTP_SDK, DEFAULT_SDK]
CLI = Implementation("isobooth, CLI", open_cli_client, "yes")
SDK_SCRIPT = Implementation("SDK script", open_sdk_script, "no sandbox")
FLOOR_SCRIPT = Implementation("aiohttp and pydantic script", open_floor_script, "no sandbox")


def _create_target(
    baselines: list[Implementation], speedup: float | None = None, implementation: Implementation = ASYNC
) -> PerformanceTarget:
    return PerformanceTarget(implementation.name, tuple(baseline.name for baseline in baselines), speedup)


_SYNC_TARGET = _create_target([ASYNC], 1 / 1.2, SYNC)
_WARM_TARGET = _create_target(WARM)
_DEFAULT_SDK_TARGET = _create_target([DEFAULT_SDK])


def _create_example_speak(seconds: int) -> Scenario:
    implementations = [ASYNC, ISOLATE, *WARM]
    targets = [_create_target([ISOLATE], 2), _WARM_TARGET]
    return Scenario(
        f"example speak {seconds} s", EXAMPLE, workloads.create_speak_workload(seconds), implementations, targets
    )


def _create_example_transcribe(seconds: int) -> Scenario:
    implementations = [ASYNC, ISOLATE, PLAIN_ON_ISOBOOTH, PLAIN_ON_ISOLATE, *WARM]
    targets = [
        _create_target([ISOLATE], 1),
        _create_target([PLAIN_ON_ISOBOOTH], 4),
        _create_target([PLAIN_ON_ISOLATE], implementation=PLAIN_ON_ISOBOOTH),
        _WARM_TARGET,
    ]
    return Scenario(
        f"example transcribe {seconds} s",
        EXAMPLE,
        workloads.create_transcribe_workload(seconds),
        implementations,
        targets,
    )


def _create_handle_speak(seconds: int, sdk_speedup: float, http_speedup: float | None) -> Scenario:
    implementations = [
        ASYNC,
        FLOOR,
        *SDK,
        replace(WORDS, workload=workloads.create_word_timing_workload(seconds)),
        SYNC,
        HTTP,
        *WARM,
    ]
    targets = [
        _create_target([DEFAULT_SDK], sdk_speedup),
        _create_target([AIOHTTP_SDK], 1),
        _create_target(SDK, implementation=WORDS),
        _SYNC_TARGET,
        _create_target([ASYNC], http_speedup, HTTP),
    ]
    return Scenario(
        f"handle speak {seconds} s",
        HANDLES,
        workloads.create_speak_workload(seconds),
        implementations,
        [*targets, _WARM_TARGET],
    )


def _create_handle_transcribe(seconds: int) -> Scenario:
    implementations = [ASYNC, FLOOR, *SDK, SYNC, *WARM]
    targets = [_create_target([DEFAULT_SDK], 1), _create_target([AIOHTTP_SDK]), _SYNC_TARGET, _WARM_TARGET]
    return Scenario(
        f"handle transcribe {seconds} s",
        HANDLES,
        workloads.create_transcribe_workload(seconds),
        implementations,
        targets,
    )


SCENARIOS = [
    Scenario(
        "voices",
        EXAMPLE,
        workloads.create_voices_workload(),
        [ASYNC, FLOOR, ISOLATE, NEW_DENO, SYNC, *WARM],
        [_create_target([ISOLATE], 7), _create_target([NEW_DENO], 10), _SYNC_TARGET, _WARM_TARGET],
    ),
    Scenario(
        "voices, large bundle",
        LARGE,
        workloads.create_voices_workload(),
        [ASYNC, FLOOR, ISOLATE, NEW_DENO],
        [_create_target([ISOLATE], 15)],
    ),
    _create_example_speak(10),
    _create_example_speak(60),
    _create_example_transcribe(10),
    _create_example_transcribe(60),
    _create_handle_speak(10, sdk_speedup=1.5, http_speedup=1 / 2),
    _create_handle_speak(60, sdk_speedup=2, http_speedup=None),
    _create_handle_transcribe(10),
    _create_handle_transcribe(60),
    Scenario(
        "first audio",
        HANDLES,
        workloads.create_first_audio_workload(10),
        [ASYNC, FLOOR, *SDK],
        [_create_target(SDK, 1), _DEFAULT_SDK_TARGET],
    ),
    Scenario(
        "200 in flight",
        HANDLES,
        workloads.create_speak_workload(10, delay_seconds=0.2),
        [ASYNC, FLOOR, *SDK],
        [_create_target([DEFAULT_SDK], 1.3), _create_target([AIOHTTP_SDK])],
        concurrency=200,
    ),
    Scenario(
        "load and first call",
        EXAMPLE,
        workloads.create_cold_start_workload(),
        [ASYNC, NEW_DENO],
        [_create_target([NEW_DENO], 1 / 5)],
    ),
    Scenario(
        "new process, speak 10 s",
        HANDLES,
        workloads.create_speak_workload(10),
        [CLI, SDK_SCRIPT, FLOOR_SCRIPT],
        [_create_target([baseline], implementation=CLI) for baseline in (SDK_SCRIPT, FLOOR_SCRIPT)],
    ),
]
