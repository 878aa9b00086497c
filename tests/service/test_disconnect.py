import asyncio

import pytest
from starlette.requests import ClientDisconnect

from isobooth.service.disconnect import run_until_disconnect


@pytest.mark.parametrize("expected_error", [ClientDisconnect, asyncio.CancelledError])
async def test_cancelled_call_finishes_cleanup_before_error_propagates(expected_error):
    messages, started, cleaned_up = asyncio.Queue(), asyncio.Event(), asyncio.Event()

    async def run_call():
        started.set()
        try:
            await asyncio.Future()
        finally:
            await asyncio.sleep(0.01)
            cleaned_up.set()

    request_task = asyncio.create_task(run_until_disconnect(run_call(), messages.get))
    await started.wait()
    if expected_error is ClientDisconnect:
        messages.put_nowait({"type": "http.disconnect"})
    else:
        request_task.cancel()
    with pytest.raises(expected_error):
        await request_task
    assert cleaned_up.is_set()
