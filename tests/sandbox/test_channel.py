"""The channel does a bounded amount of work in each iteration of the event loop."""

import asyncio
import socket
from itertools import pairwise
from types import SimpleNamespace

import pytest

from isobooth.sandbox.channel import Channel
from isobooth.sandbox.frames import FrameDecoder
from isobooth.sandbox.guest.wire import HEADER
from isobooth_bridge.attachments import OutgoingAttachment
from isobooth_bridge.limits import MIB


@pytest.fixture
async def socket_pair():
    host_socket, guest_socket = socket.socketpair()
    channel = Channel(host_socket, SimpleNamespace())
    with guest_socket:
        yield channel, guest_socket
    channel.close()


async def test_burst_of_frames_spans_iterations_and_precedes_disconnect(socket_pair):
    channel, guest_socket = socket_pair
    events, counts = [], [0]
    guest_socket.sendall((HEADER.pack(2, 0) + b"{}") * 1000)
    guest_socket.close()
    channel.listen(FrameDecoder(0), events.append, events.append)
    while None not in events:
        await asyncio.sleep(0)
        counts.append(len(events))
    assert events == [({}, b"")] * 1000 + [None]
    assert max(after - before for before, after in pairwise(counts)) <= 65


async def test_send_yields_even_if_socket_never_blocks(socket_pair, monkeypatch):
    channel, _ = socket_pair
    sent_lengths = []
    with monkeypatch.context() as patch:
        patch.setattr(
            channel, "socket", SimpleNamespace(send=lambda data, _: sent_lengths.append(len(data)) or len(data))
        )
        channel.send(b"", OutgoingAttachment(8 * MIB, [bytes(8 * MIB)]))
        assert sum(sent_lengths) == MIB // 4
        async with asyncio.timeout(10):
            while sum(sent_lengths) < HEADER.size + 8 * MIB:
                await asyncio.sleep(0)
