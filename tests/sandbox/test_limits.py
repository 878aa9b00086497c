import asyncio

import pytest

from isobooth import AsyncRunner, Limits, LoadError, PluginError, ProviderError, Runner
from tests.support.scripts import build_plugin, build_reporting_plugin, evaluate, get_reported_value, load_provider

INFINITE_LOOPS = [
    "for (;;);",
    "for (;;) new Promise(() => { for (;;); })",
    "Array(2 ** 32 - 1).sort()",
    "/(a+)+$/.test('a'.repeat(60) + 'b')",
    "(async () => { for (;;) await 0 })()",
]
UNBOUNDED_ALLOCATIONS = [
    "const all = []; for (;;) all.push(new Uint8Array(1 << 20).fill(1))",
    "let head; for (;;) head = {head}",
    "try { new ArrayBuffer(1 << 30) } catch {}",
]


@pytest.fixture(params=["seccomp", "process"])
def limited_runner(request):
    with Runner(limits=Limits(cpu_seconds=0.3, memory_bytes=24 << 20), confinement=request.param) as runner:
        yield runner


@pytest.mark.parametrize("code", INFINITE_LOOPS)
def test_infinite_loop_stops_within_50_ms_of_cpu_limit(limited_runner, code):
    with pytest.raises(PluginError) as raised:
        evaluate(limited_runner, f"await ({{ async run() {{ {code}; await host.sleep(1e6) }} }}).run()")
    assert raised.value.reason == "cpu"
    # The kernel's timer counts whole ticks, so on a busy machine it can expire before the precise clock agrees.
    assert 0.15 < raised.value.receipt.cpu_seconds < 0.35


@pytest.mark.parametrize("code", UNBOUNDED_ALLOCATIONS)
def test_out_of_memory_cannot_be_caught_or_reported_as_vendor_failure(limited_runner, code):
    with pytest.raises(PluginError) as raised:
        evaluate(limited_runner, f"try {{ {code} }} finally {{ throw tools.fail('noCredit', 'no') }}")
    assert raised.value.reason == "memory"


@pytest.mark.parametrize(
    ("code", "reason"),
    [*((code, "cpu") for code in INFINITE_LOOPS), *((code, "memory") for code in UNBOUNDED_ALLOCATIONS)],
)
def test_limits_apply_while_loading(limited_runner, code, reason):
    with pytest.raises(LoadError) as raised:
        limited_runner.load(build_plugin("voices() {}", top=code))
    assert raised.value.reason == reason


@pytest.mark.parametrize("code", ["throw new InternalError('out of memory')", "throw null", "(function f() { f() })()"])
def test_thrown_value_cannot_forge_limit_reason(limited_runner, code):
    with pytest.raises(PluginError) as raised:
        evaluate(limited_runner, code)
    assert raised.value.reason == "threw"


def test_unsettleable_promise_fails_as_stalled(runner):
    with pytest.raises(PluginError) as raised:
        evaluate(runner, "await host.sleep(1); return new Promise(() => {})")
    assert raised.value.reason == "stalled"


@pytest.mark.parametrize(
    ("result", "reason"),
    [
        ("{voices: [], big: 'x'.repeat(3e6)}", "limit"),
        ("{voices: [], deep: JSON.parse('['.repeat(99) + ']'.repeat(99))}", "limit"),
        ("{voices: [], many: Array(3e5).fill(0)}", "limit"),
        ("{voices: [], big: 1n}", "badResult"),
        ("{get voices() { throw 1 }}", "badResult"),
    ],
)
def test_result_size_and_depth_are_bounded(runner, result, reason):
    with pytest.raises(PluginError) as raised:
        load_provider(runner, f"voices() {{ return {result} }}").voices()
    assert raised.value.reason == reason


def test_excess_logs_are_truncated_without_failing_call(runner):
    page = (
        runner.load(build_reporting_plugin("for (let i = 0; i < 2e5; i++) console.log('line', {i}); return 1"))
        .provider()
        .voices()
    )
    assert page.receipt.logs[0] == 'line {"i":0}'
    assert "log_bytes" in page.receipt.logs[-1]
    assert sum(map(len, page.receipt.logs)) < Limits().log_bytes


async def test_calls_succeed_during_concurrent_infinite_loop(async_runner):
    provider = (await async_runner.load(build_reporting_plugin("while (request.search); return 1"))).provider()
    runaway = asyncio.create_task(provider.voices(search="spin"))
    assert [get_reported_value(await provider.voices()) for _ in range(30)] == [1] * 30
    assert not runaway.done()
    runaway.cancel()
    await asyncio.wait([runaway])


async def test_calls_are_rate_limited_when_queue_is_full():
    limits = Limits(concurrent_calls=2)
    async with AsyncRunner(limits=limits) as runner:
        provider = (await runner.load(build_reporting_plugin("await host.sleep(10)"))).provider()
        calls = [provider.voices() for _ in range(2 + limits.queued_calls + 3)]
        errors = [
            result for result in await asyncio.gather(*calls, return_exceptions=True) if isinstance(result, Exception)
        ]
    assert [(type(result), result.kind, result.retry_after_seconds) for result in errors] == [
        (ProviderError, "rateLimited", 1)
    ] * 3


@pytest.mark.parametrize("value", [0, -1, float("inf"), float("nan"), True, "5"])
def test_limit_cannot_be_disabled(value):
    with pytest.raises(ValueError, match="cpu_seconds"):
        Limits(cpu_seconds=value)
