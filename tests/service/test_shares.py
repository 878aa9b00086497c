import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from isobooth import results
from isobooth.registry.providers import Providers
from isobooth.runtime import executor
from isobooth.service import shares
from tests.support.platform import KEY, add_provider, create_response_handler
from tests.support.polling import wait_until
from tests.support.serving import SPEECH_BODY, get_slots_in_use


class BlockingFunction:
    """Wraps `function`. Its calls wait for `unblock_event`, and are counted in `call_count`."""

    def __init__(self, function):
        self.function, self.unblock_event, self.call_count = function, threading.Event(), 0

    def __call__(self, *arguments, **options):
        self.call_count += 1
        assert self.unblock_event.wait(120)
        return self.function(*arguments, **options)


@pytest.fixture
def other_provider(other_client, populated_registry, vendor):
    add_provider(populated_registry, account="other")
    vendor.add_handler("POST", "/speak", create_response_handler())


def test_24_word_estimates_take_one_thread_and_another_account_gets_its_mp3(
    client, other_client, other_provider, populated_registry, monkeypatch
):
    estimate_words = BlockingFunction(lambda text, audio: [])
    monkeypatch.setattr(results, "estimate_words", estimate_words)
    body = {"model": "main/tts", "voice": "ann", "input": "你好世界" * 10_000}
    with ThreadPoolExecutor(24) as pool:
        try:
            futures = [pool.submit(client.post, "/api/speech", json=body, timeout=240) for _ in range(24)]
            wait_until(lambda: estimate_words.call_count and get_slots_in_use(client) == 24, 120)
            response = other_client.post("/v1/audio/speech", json=SPEECH_BODY | {"response_format": "mp3"})
            assert (response.status_code, estimate_words.call_count) == (200, 1)
        finally:
            estimate_words.unblock_event.set()
    assert {future.result().status_code for future in futures} == {200}


def test_16_patches_take_one_thread_and_another_account_is_served(client, other_client, other_provider, monkeypatch):
    change = BlockingFunction(Providers.change)
    monkeypatch.setattr(Providers, "change", lambda *arguments, **options: change(*arguments, **options))
    body = {"settings": {"apiKey": KEY}}
    with ThreadPoolExecutor(16) as pool:
        try:
            futures = [pool.submit(client.patch, "/api/providers/main", json=body) for _ in range(16)]
            wait_until(lambda: change.call_count and get_slots_in_use(client) == 16)
            assert other_client.post("/v1/audio/speech", json=SPEECH_BODY).status_code == 200
            assert other_client.get("/api/providers").status_code == 200
            assert change.call_count == 1
        finally:
            change.unblock_event.set()
    assert {future.result().status_code for future in futures} == {200}


async def test_pacer_allows_a_burst_and_then_a_fifth_of_the_time(monkeypatch):
    class FakeClock:
        now = 1000.0

        def monotonic(self):
            return self.now

        async def sleep(self, seconds):
            self.now += seconds

        Lock = asyncio.Lock

    clock, pacer = FakeClock(), shares.ManagementPacer()
    monkeypatch.setattr(shares, "time", clock)
    monkeypatch.setattr(shares, "asyncio", clock)

    async def measure_requests(account_id, count):
        started_at = clock.now
        for _ in range(count):
            async with pacer.pace_request(account_id):
                clock.now += 0.01
        return clock.now - started_at

    assert await measure_requests("noisy", 100) == pytest.approx(1)
    await measure_requests("noisy", 100)
    assert await measure_requests("noisy", 100) == pytest.approx(5)
    assert await measure_requests("quiet", 100) == pytest.approx(1)


@pytest.mark.parametrize(("first_account", "has_cooldown"), [("quiet", True), ("noisy", False)])
async def test_long_job_has_a_cooldown_only_while_another_account_is_active(monkeypatch, first_account, has_cooldown):
    def compute_for_30_ms():
        end = time.thread_time() + 0.03
        while time.thread_time() < end:
            pass

    monkeypatch.setattr(executor, "_COOLDOWN_FACTOR", 1e6)
    monkeypatch.setattr(executor, "_MAX_COOLDOWN_SECONDS", 1e6)
    monkeypatch.setattr(executor, "_ACTIVITY_WINDOW_SECONDS", 60)
    with closing(executor.FairExecutor()) as fair_executor:
        await fair_executor.run_job(first_account, int)
        await fair_executor.run_job("noisy", compute_for_30_ms)
        next_job = asyncio.create_task(fair_executor.run_job("noisy", int))
        await fair_executor.run_job("quiet", int)
        await asyncio.wait([next_job], timeout=0.2 if has_cooldown else 30)
        assert next_job.cancel() == has_cooldown
