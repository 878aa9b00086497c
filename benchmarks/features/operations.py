"""The operations other than plugin calls: building, registry listing, usage export and start-up."""

import asyncio
import json
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import insert

from benchmarks import samples
from benchmarks.builds import EXAMPLE
from benchmarks.client import BenchmarkClient
from benchmarks.clients.cli import CLI_COMMAND
from benchmarks.clients.service import ServiceClient, open_service_client
from benchmarks.environment import BenchmarkEnvironment
from benchmarks.features.row import SCALES, FeatureRow
from benchmarks.processes import check_output
from benchmarks.timing import BenchmarkCase
from benchmarks.workloads import Workload, check_condition
from isobooth.bundling import bundle_plugin
from isobooth.registry.tables import get_current_time, usage

_BUILDING, _LISTING, _EXPORT, _STARTUP = "building", "registry, listing", "usage export", "start-up"
_RECORD_COUNT = 1000
_PROVIDER_COUNT = 3
_MODULE_COUNT = 3
_STARTUP_COMMANDS = {
    "bare Python": ((sys.executable, "-c", "print('ok')"), b"ok"),
    "import isobooth": ((sys.executable, "-c", "import isobooth; print('ok')"), b"ok"),
    "import Runner": ((sys.executable, "-c", "from isobooth import Runner; print('ok')"), b"ok"),
    "isobooth --help": ((*CLI_COMMAND, "--help"), b"transcribe"),
}


async def generate_operation_rows(environment: BenchmarkEnvironment, row_filter: str) -> AsyncGenerator[FeatureRow]:
    if row_filter in _BUILDING:
        for row in _create_build_rows(environment.directory):
            yield row
    for name, create_rows in {_LISTING: _create_listing_rows, _EXPORT: _create_export_rows}.items():
        if row_filter not in name:
            continue
        async with AsyncExitStack() as stack:
            services = [
                await stack.enter_async_context(open_service_client(environment.get_build(EXAMPLE), environment.vendor))
                for _ in SCALES
            ]
            for row in create_rows(services):
                yield row
    if row_filter in _STARTUP:
        for name, (command, expected) in _STARTUP_COMMANDS.items():
            yield FeatureRow(
                _STARTUP, "", name, [_create_case(name, partial(_output_contains, command, expected), True)]
            )


def _create_case(name: str, run: Callable[[], Awaitable[Any]], expected: object) -> BenchmarkCase:
    def check(result: object) -> None:
        check_condition(result == expected, f"expected {expected!r}, got {result!r}")

    return BenchmarkCase(name, BenchmarkClient(), Workload(lambda _: run(), check))


async def _output_contains(command: tuple[str, ...], expected: bytes) -> bool:
    return expected in await check_output(*command)


def _create_build_rows(directory: Path) -> list[FeatureRow]:
    async def count_bundled_modules(source: Path) -> int:
        return (await asyncio.to_thread(bundle_plugin, source)).code.count("voice of module")

    async def get_display_name(source: Path) -> str:
        return str(json.loads(await check_output(*CLI_COMMAND, "review", source, "--json"))["display_name"])

    sources = {_MODULE_COUNT * scale: _write_plugin(directory, _MODULE_COUNT * scale) for scale in SCALES}
    sizes = f"{', '.join(map(str, sources))} modules"
    builds = [
        _create_case(_BUILDING, partial(count_bundled_modules, source), count) for count, source in sources.items()
    ]
    reviews = [
        _create_case(_BUILDING, partial(get_display_name, source), f"{count} voices")
        for count, source in sources.items()
    ]
    return [FeatureRow(_BUILDING, sizes, "Python", builds), FeatureRow(_BUILDING, sizes, "CLI (review)", reviews)]


def _write_plugin(parent: Path, module_count: int) -> Path:
    directory = parent / f"modules-{module_count}"
    directory.mkdir()
    names = [f"voice{index}" for index in range(module_count)]
    for name in names:
        (directory / f"{name}.ts").write_text(
            f'export default {{ id: "{name}", name: "voice of module" as string }};\n'
        )
    imports = "".join(f'import {name} from "./{name}";\n' for name in names)
    (directory / "index.ts").write_text(
        f"{imports}const voices: VoiceSummary[] = [{', '.join(names)}];\n"
        'const modelProvider = { kindId: "modules", displayName: `${voices.length} voices` };\n'
        "globalThis.manifest = { modelProvider };\n"
        "globalThis.modelProvider = { voices: () => ({ voices }) };\n"
    )
    return directory


def _create_listing_rows(services: list[ServiceClient]) -> list[FeatureRow]:
    async def count_in_python(service: ServiceClient) -> int:
        return len(service.fixture.registry.account().providers.all())

    async def count_by_cli(service: ServiceClient) -> int:
        return len(json.loads(await check_output(*CLI_COMMAND, "provider", "list", "--json", env=service.fixture.env)))

    async def count_over_http(service: ServiceClient) -> int:
        return len(await service.get_json("/api/providers"))

    registries = {_PROVIDER_COUNT * scale: service for scale, service in zip(SCALES, services, strict=True)}
    for count, service in registries.items():
        for index in range(1, count):
            service.fixture.registry.account().providers.add(
                f"extra-{index}", kind=service.fixture.kind, settings={"apiKey": samples.KEY}
            )
    return _create_registry_rows(_LISTING, "providers", registries, count_in_python, count_by_cli, count_over_http)


def _create_export_rows(services: list[ServiceClient]) -> list[FeatureRow]:
    async def count_in_python(service: ServiceClient) -> int:
        return "".join(service.fixture.registry.account().usage.export_csv()).count(samples.SPEECH_MODEL)

    async def count_by_cli(service: ServiceClient) -> int:
        output = await check_output(*CLI_COMMAND, "usage", "export", env=service.fixture.env)
        return output.decode().count(samples.SPEECH_MODEL)

    async def count_over_http(service: ServiceClient) -> int:
        async with service.session.get("/api/usage.csv") as response:
            return (await response.text()).count(samples.SPEECH_MODEL)

    registries = {_RECORD_COUNT * scale: service for scale, service in zip(SCALES, services, strict=True)}
    record = {"provider": "main", "kind": EXAMPLE, "model": samples.SPEECH_MODEL, "method": "speak", "outcome": "ok"}
    record |= {"started_at": get_current_time(), "characters": 63, "audio_seconds": 4, "billed_seconds": 0}
    record |= {"receipt": {}, "token_id": "0" * 12}
    for count, service in registries.items():
        registry = service.fixture.registry
        statement = insert(usage).values(record | {"account_id": registry.accounts.get_caller("default").account_id})
        with registry.database.begin_write() as connection:
            connection.execute(statement, [{"request_id": f"req_{index:024x}"} for index in range(count)])
    return _create_registry_rows(_EXPORT, "records", registries, count_in_python, count_by_cli, count_over_http)


def _create_registry_rows(
    feature: str, unit: str, registries: dict[int, ServiceClient], *counters: Callable[[ServiceClient], Awaitable[int]]
) -> list[FeatureRow]:
    """`counters` are for Python, the CLI and HTTP. Each must return the count that is its service's key."""
    sizes = f"{', '.join(f'{count:,}' for count in registries)} {unit}"
    return [
        FeatureRow(
            feature,
            sizes,
            name,
            [_create_case(feature, partial(run, service), count) for count, service in registries.items()],
        )
        for name, run in zip(("Python", "CLI", "HTTP"), counters, strict=True)
    ]
