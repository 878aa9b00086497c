"""Address rules, tested with a fake resolver and a socket factory that records addresses and never connects."""

import asyncio
import dataclasses
import socket

import psutil
import pytest
from aiohttp.abc import AbstractResolver

from isobooth import AsyncRunner, IsoboothError, PluginError, ProviderError
from isobooth.config import Config
from tests.support.polling import wait_until_async
from tests.support.scripts import API, build_reporting_plugin
from tests.support.vendor import MockVendor

PUBLIC = "93.184.215.14"
FETCH = build_reporting_plugin(f'return host.fetch({{url: "{API}/"}})')


class RecordingNetwork(AbstractResolver):
    def __init__(self, *dns_results):
        self.dns_results = list(dns_results)
        self.connect_attempts = []

    async def resolve(self, host, port=0, family=socket.AF_INET):
        return [
            {"hostname": host, "host": address, "port": port, "family": socket.AF_INET, "proto": 0, "flags": 0}
            for address in self.dns_results.pop(0)
        ]

    async def close(self):
        pass

    def create_socket(self, address_info):
        self.connect_attempts.append(address_info[4][0])
        raise ConnectionRefusedError

    async def capture_call_error(self, call_count=1, **options):
        config = dataclasses.replace(Config.from_options(**options), resolver=self, socket_factory=self.create_socket)
        async with AsyncRunner._from_config(config) as runner:
            provider = (await runner.load(FETCH)).provider()
            for _ in range(call_count):
                with pytest.raises(IsoboothError) as raised:
                    await provider.voices()
        return raised.value


@pytest.mark.parametrize("address", [PUBLIC, f"64:ff9b::{PUBLIC}"])
async def test_client_connects_to_resolved_public_address(address):
    network = RecordingNetwork([address])
    assert isinstance(await network.capture_call_error(), ProviderError)
    assert network.connect_attempts == [address]


@pytest.mark.parametrize("dns_results", [["10.0.0.1"], [PUBLIC, "127.0.0.1"], ["::ffff:10.0.0.1"], ["64:ff9b::a00:1"]])
async def test_any_private_address_denies_host(dns_results):
    network = RecordingNetwork(dns_results)
    error = await network.capture_call_error()
    assert isinstance(error, PluginError)
    assert (error.reason, network.connect_attempts) == ("egressDenied", [])
    assert "not public" in error.receipt.requests[0].refused


async def test_dns_rebinding_is_denied():
    network = RecordingNetwork([PUBLIC], ["10.0.0.1"])
    assert (await network.capture_call_error(call_count=2)).reason == "egressDenied"
    assert network.connect_attempts == [PUBLIC]


async def test_proxy_environment_variables_are_ignored(monkeypatch):
    for name in ("HTTPS_PROXY", "https_proxy", "ALL_PROXY"):
        monkeypatch.setenv(name, "http://127.0.0.1:9")
    network = RecordingNetwork([PUBLIC])
    await network.capture_call_error()
    assert network.connect_attempts == [PUBLIC]


async def test_private_host_is_denied_before_proxying():
    network = RecordingNetwork(["10.0.0.1"])
    assert ((await network.capture_call_error(proxy="http://127.0.0.1:9")).reason, network.connect_attempts) == (
        "egressDenied",
        [],
    )


@pytest.mark.parametrize("is_prewarmed", [False, True])
async def test_explicit_proxy_tunnels_request(tmp_path, is_prewarmed):
    request_lines, tunnels = [], []
    bundle = build_reporting_plugin(f'await host.fetch({{url: "{API}/"}})', egress=["api.vendor.test"])

    async def forward_bytes(reader, writer):
        try:
            while data := await reader.read(65536):
                writer.write(data)
        except ConnectionError:
            pass
        writer.close()

    async def handle_tunnel(reader, writer):
        tunnels.append(asyncio.current_task())
        request_lines.append((await reader.readuntil(b"\r\n\r\n")).split(b"\r\n")[0])
        upstream_reader, upstream_writer = await asyncio.open_connection("127.0.0.1", vendor.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(forward_bytes(reader, upstream_writer), forward_bytes(upstream_reader, writer))

    with MockVendor(tmp_path, names=["api.vendor.test"]) as vendor:
        async with await asyncio.start_server(handle_tunnel, "127.0.0.1", 0) as proxy:
            address = f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
            config = dataclasses.replace(
                Config.from_options(proxy=address, ca_file=vendor.ca_file),
                resolver=RecordingNetwork([PUBLIC], [PUBLIC]),
            )
            async with AsyncRunner._from_config(config) as runner:
                provider = (await runner.load(bundle)).provider()
                if is_prewarmed:
                    await provider.prewarm()
                    assert (len(request_lines), vendor.requests) == (1, [])
                await provider.voices()
            await asyncio.wait(tunnels)
    assert request_lines == [b"CONNECT api.vendor.test:443 HTTP/1.1"]
    assert vendor.requests[0].headers["host"] == "api.vendor.test"


async def test_cancelled_calls_leak_no_connection(async_runner, vendor):
    async def block_forever(request):
        await asyncio.Event().wait()

    vendor.add_handler("GET", "/", block_forever)
    provider = (await async_runner.load(FETCH)).provider()
    for round_number in range(1, 9):
        calls = [asyncio.create_task(provider.voices()) for _ in range(20)]
        await wait_until_async(lambda expected_count=round_number * 20: len(vendor.requests) == expected_count)
        for call in calls:
            call.cancel()
        await asyncio.wait(calls)
    await wait_until_async(lambda: vendor.open_connections == 0)
    vendor.add_response("GET", "/")
    assert (await provider.voices()).receipt.requests[0].status == 200


async def test_stalled_upload_closes_when_call_is_cancelled():
    stalled = []
    upload = f'return host.fetch({{url: "{API}/", method: "POST", body: "x".repeat(2e7)}})'
    async with await asyncio.start_server(lambda _, writer: stalled.append(writer), "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]

        def list_connections():
            return [entry for entry in psutil.Process().net_connections() if entry.raddr and entry.raddr.port == port]

        async with AsyncRunner(routes={"api.vendor.test": f"http://127.0.0.1:{port}"}) as runner:
            call = asyncio.create_task((await runner.load(build_reporting_plugin(upload))).provider().voices())
            await wait_until_async(lambda: stalled and list_connections())
            await asyncio.sleep(0.3)
            call.cancel()
            await wait_until_async(lambda: not list_connections())
        stalled[0].transport.abort()
