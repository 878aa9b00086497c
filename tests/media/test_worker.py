import asyncio
import json
from contextlib import closing
from pathlib import Path

import pytest

from isobooth.media import worker
from isobooth.media.recordings import ClipLimits
from isobooth.runtime.resources import Reservation, ResourceBudget
from isobooth_bridge.errors import OverloadError
from tests.media.samples import encode_tone, read_parts
from tests.support.polling import wait_until_async

BROKEN_GUEST = "isobooth.audit.guest.broken_media"
SPLIT_LIMITS = ClipLimits(1 << 20, 2, None)


@pytest.mark.parametrize("mode", ["fork server", "static filter", "process"])
async def test_recording_is_decoded_in_each_confinement_mode(
    open_media, reservation, process_groups, monkeypatch, mode
):
    if mode == "static filter":
        monkeypatch.setattr("isobooth.sandbox.filters.detect_fork_server_support", lambda: False)
        monkeypatch.setattr(worker, "compile_filters", worker.compile_filters.__wrapped__)
    async with open_media(is_confined=mode != "process") as media:
        with closing(await media.workers.start_job(reservation, 1, 1 << 20)):
            status = Path(f"/proc/{process_groups[0].leader.pid}/status").read_text()
        _, parts = await read_parts(media, reservation, encode_tone("ogg", "libopus", 5), SPLIT_LIMITS)
    assert sum(part.seconds for part in parts) == pytest.approx(5)
    assert (len(process_groups) == 1) == (mode == "fork server")
    assert mode == "process" or "Seccomp:\t2" in status


async def test_idle_fork_server_is_evicted_and_restarted(media, reservation, process_groups, monkeypatch):
    data = encode_tone("mp3", "mp3", 25)
    await read_parts(media, reservation, data)
    media.evict_idle()
    monkeypatch.setattr(worker, "IDLE_SECONDS", 0)
    async with media.open_recording(data, None, SPLIT_LIMITS, reservation) as recording:
        async for part in recording.iter_parts():
            if part.start_seconds == 0:
                media.evict_idle()
                await read_parts(media, reservation, data)
    assert len(process_groups) == 1
    media.evict_idle()
    await wait_until_async(lambda: process_groups[0].is_gone)
    assert (await read_parts(media, reservation, data))[0].seconds == pytest.approx(25)
    assert len(process_groups) == 2


async def test_concurrent_recordings_share_one_fork_server(media, reservation, process_groups):
    lengths = range(2, 10)
    results = await asyncio.gather(
        *(read_parts(media, reservation, encode_tone("flac", "flac", seconds, 8000)) for seconds in lengths)
    )
    assert ([recording.seconds for recording, _ in results], len(process_groups)) == (pytest.approx(lengths), 1)


async def test_worker_is_not_started_without_memory_in_budget(media, process_groups):
    with pytest.raises(OverloadError, match="share of memory"):
        await read_parts(media, Reservation(ResourceBudget(1 << 20), "account", "plugin"), encode_tone("mp3", "mp3"))
    assert not process_groups


async def test_cancellation_releases_worker(media, reservation, budget):
    task = asyncio.create_task(read_parts(media, reservation, encode_tone("mp3", "mp3", 25), SPLIT_LIMITS))
    while not budget.get_usage("processes"):
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert (task.cancelled(), budget.get_usage("processes")) == (True, 0)


def build_instructions(**instructions):
    return json.dumps({"job": "measure", **instructions}).encode()


async def test_worker_that_outgrows_account_share_is_overload(open_media):
    async with open_media(program=BROKEN_GUEST) as media:
        with pytest.raises(OverloadError, match="share of memory"):
            reservation = Reservation(ResourceBudget(16 << 20), "account", "plugin")
            await read_parts(media, reservation, build_instructions(action="spin", byte_count=32 << 20))


async def test_silent_worker_times_out(open_media, reservation, monkeypatch):
    monkeypatch.setattr(worker, "RESPONSE_TIMEOUT_SECONDS", 0.2)
    async with open_media(program=BROKEN_GUEST) as media:
        with pytest.raises(OverloadError, match=r"sent nothing for 0\.2 s"):
            await read_parts(media, reservation, build_instructions(action="wait"))
