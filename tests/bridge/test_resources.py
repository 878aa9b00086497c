"""What the bridge reserves from the shared budget, and how long it holds the event loop."""

import asyncio
import itertools
import time
import tracemalloc
from collections import Counter

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from isobooth import Limits
from isobooth.config import Config
from isobooth_bridge.attachments import Content, IncomingAttachment, pack_text
from isobooth_bridge.auth.redaction import SecretRedactor
from isobooth_bridge.budget import CONNECTION_BYTES, Budget
from isobooth_bridge.buffers import ByteBuffer
from isobooth_bridge.errors import LimitExceededError, OverloadError
from isobooth_bridge.host import OPERATIONS, HostApi
from isobooth_bridge.http.client import HttpClient
from isobooth_bridge.limits import KIB, MIB
from isobooth_bridge.policy.manifest import Manifest
from isobooth_bridge.policy.settings import check_settings
from isobooth_bridge.receipt import Receipt
from isobooth_bridge.time_slicing import WINDOW_BYTES
from isobooth_bridge.transports.aiohttp_transport import AiohttpTransport
from tests.support.polling import wait_until_async
from tests.support.scripts import API, API_KEY, KEY

MANIFEST = {"modelProvider": {"kindId": "a", "displayName": "A"}, "egress": ["api.vendor.test"], "settings": [API_KEY]}


class BridgeFixture:
    """One invocation's bridge, with no worker. It is its own shared budget."""

    def __init__(self, config, transport, key, limits, capacity):
        self.usage, self.peak, self._capacity = Counter(), Counter(), capacity
        self.budget = Budget(limits, self)
        settings = check_settings(Manifest.model_validate(MANIFEST), {"apiKey": key})
        client = HttpClient(settings, config.routes, lambda: asyncio.sleep(0, transport), self.budget, Receipt())
        self.host = HostApi(client, self.budget)

    def reserve(self, name, amount):
        if self.usage[name] + amount > self._capacity.get(name, 1 << 60):
            raise OverloadError(name)
        self.usage[name] += amount
        self.peak |= self.usage

    def release(self, name, amount):
        self.usage[name] -= amount

    async def run_operation(self, name, **arguments):
        """Returns the operation's value, once its attachment has been consumed as a channel would."""
        schema, operation = OPERATIONS[name]
        value, attachment = await operation(self.host, schema.model_validate(arguments), IncomingAttachment(b""))
        sent_bytes = 0
        for chunk in attachment.chunks:
            sent_bytes += len(chunk)
            await asyncio.sleep(0)
        assert sent_bytes == attachment.length
        return value


@pytest.fixture
async def create_bridge(vendor_options):
    config = Config.from_options(**vendor_options)
    transport, bridges = AiohttpTransport(config.tls, None), []

    def create_bridge(key=KEY, limits=None, **capacity):
        bridges.append(BridgeFixture(config, transport, key, limits or Limits(), capacity))
        return bridges[-1]

    yield create_bridge
    for bridge in bridges:
        bridge.host.close()
    await transport.aclose()


def create_socket_handler(*messages):
    async def send_messages(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        for message in messages:
            await socket.send_bytes(message)
        await socket.receive()
        return socket

    return send_messages


async def measure_longest_iteration(operation):
    """Returns the most CPU seconds that this thread spent in one iteration of the event loop during `operation`."""
    task, times = asyncio.ensure_future(operation), [time.thread_time()]
    while not task.done():
        await asyncio.sleep(0)
        times.append(time.thread_time())
    await task
    return max(later - earlier for earlier, later in itertools.pairwise(times))


async def test_text_response_releases_everything(create_bridge, vendor):
    vendor.add_response("GET", "/", b"a" * 3 * MIB)
    bridge = create_bridge()
    await bridge.run_operation("fetch", url=API)
    assert (bridge.peak["descriptors"], bridge.peak["memory"]) == (1, 3 * MIB + CONNECTION_BYTES)
    assert (bridge.usage["descriptors"], bridge.usage["memory"]) == (0, 0)


async def test_streamed_body_is_not_held(create_bridge, vendor):
    vendor.add_response("GET", "/", bytes(8 * MIB))
    bridge = create_bridge()
    handle = (await bridge.run_operation("fetch", url=API, responseEncoding="handle"))["handle"]
    assert bridge.usage["descriptors"] == 1
    response = bridge.host.resolve_content(Content(handle=handle), None)
    assert sum([len(chunk) async for chunk in response.iter_chunks()]) == 8 * MIB
    assert bridge.peak["memory"] < 2 * MIB
    assert bridge.usage["descriptors"] == 0


async def test_request_without_descriptor_is_not_sent(create_bridge, vendor):
    with pytest.raises(OverloadError, match="descriptors"):
        await create_bridge(descriptors=0).run_operation("fetch", url=API)
    assert not vendor.requests


@pytest.mark.parametrize(("encoding", "message"), [("base64", "buffered data exceeds"), ("handle", "open and unread")])
async def test_handles_stay_counted_across_renewals(create_bridge, vendor, encoding, message):
    vendor.add_response("GET", "/", bytes(MIB))
    bridge = create_bridge(limits=Limits(body_bytes=MIB, requests=2))
    with pytest.raises(LimitExceededError, match=message):
        for _ in range(10):
            await bridge.run_operation("fetch", url=API, responseEncoding=encoding)
            bridge.budget.renew()


async def test_socket_holds_only_unread_messages(create_bridge, vendor):
    vendor.add_handler("GET", "/", create_socket_handler(*[bytes(100 * KIB)] * 40))
    bridge = create_bridge(limits=Limits(body_bytes=2 * MIB))
    stream = (await bridge.run_operation("connect", url=API))["stream"]
    await wait_until_async(lambda: bridge.usage["memory"] > CONNECTION_BYTES + MIB)
    for _ in range(40):
        await bridge.run_operation("receive", stream=stream)
        bridge.budget.renew()
    assert bridge.peak["memory"] < CONNECTION_BYTES + 2 * MIB
    await bridge.run_operation("closeStream", stream=stream)
    assert bridge.usage["descriptors"] == 0
    assert bridge.usage["memory"] < 8 * KIB


async def test_incomplete_message_is_reserved(create_bridge, vendor):
    async def send_incomplete_message(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        request.transport.write(b"\x82\x7f" + (16 * MIB).to_bytes(8) + bytes(8 * MIB))
        await socket.receive()
        return socket

    vendor.add_handler("GET", "/", send_incomplete_message)
    bridge = create_bridge(memory=4 * MIB)
    stream = (await bridge.run_operation("connect", url=API))["stream"]
    with pytest.raises(OverloadError, match="memory"):
        await asyncio.wait_for(bridge.run_operation("receive", stream=stream), 20)


@pytest.mark.parametrize(
    ("key", "status", "unit", "size", "encoding"),
    [
        ("abcd" + "a" * 7992 + "dcba", 500, b"a" * 19 + b"b", 3 * MIB, "utf8"),
        ("".join(f"{index:04}{'a' * 16}" for index in range(400)) + "dcba", 500, b"a", MIB // 4, "utf8"),
        (KEY, 200, b"\0", 32 * MIB, "utf8"),
        (KEY, 200, KEY.encode(), 31 * MIB, "utf8"),
        (KEY, 200, b"plain text", 31 * MIB, "lines"),
    ],
    ids=["repetitive key", "distinct blocks", "NULs", "echoes", "one line"],
)
async def test_large_response_does_not_hold_event_loop(create_bridge, vendor, key, status, unit, size, encoding):
    async def read_response():
        value = await bridge.run_operation("fetch", url=API, responseEncoding=encoding)
        if "stream" in value:
            await bridge.run_operation("lines", stream=value["stream"])

    vendor.add_response("GET", "/", unit * (size // len(unit)), status=status)
    bridge = create_bridge(key)
    await bridge.run_operation("fetch", url=f"{API}/warm-up")
    # The goal is 20 ms. Without slicing, these take hundreds.
    assert await measure_longest_iteration(read_response()) < 0.05


async def test_large_text_is_not_copied(create_bridge, vendor):
    async def send_in_chunks(request):
        response = web.StreamResponse()
        await response.prepare(request)
        for _ in range(512):
            await response.write(bytes(64 * KIB))
        return response

    vendor.add_handler("GET", "/", send_in_chunks)
    tracemalloc.start()
    try:
        await create_bridge().run_operation("fetch", url=API)
        assert tracemalloc.get_traced_memory()[1] < 1.5 * 32 * MIB
    finally:
        tracemalloc.stop()


@given(st.integers(-len(KEY), 1), st.sampled_from([KEY, f"{KEY[:8]}****{KEY[-4:]}"]))
async def test_secret_is_redacted_across_windows(offset, echo):
    padding = b" " * (WINDOW_BYTES + offset)
    for prefix in (b"", KEY.encode()):
        text = prefix + padding[len(prefix) :] + echo.encode() + b" end"
        assert (await SecretRedactor([KEY]).redact_text(text)).replace(b"*", b"").split() == [b"end"]


@pytest.mark.parametrize("prefix", [b"", b"a"])
async def test_escapes_survive_window_boundaries(prefix):
    text = prefix + b"\0\1" * WINDOW_BYTES
    [escaped] = pack_text(text).chunks
    assert await IncomingAttachment(escaped).read_large_content(Content(encoding="utf8")) == text


@pytest.mark.parametrize("chunk_sizes", [(3, 5, 1), (1, 40), (9, 1), (7, 2, 30)])
def test_buffer_keeps_contents_as_it_grows(chunk_sizes):
    chunks, buffer = [bytes([index + 1]) * size * MIB for index, size in enumerate(chunk_sizes)], ByteBuffer()
    for chunk in chunks:
        buffer.add(chunk)
    is_equal = buffer.to_bytes() == b"".join(chunks)
    assert is_equal
