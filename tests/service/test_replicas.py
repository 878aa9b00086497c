"""Two replicas that share only PostgreSQL and the master key."""

import asyncio
import base64
import ipaddress
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import openai
import psutil
import pytest
from aiohttp import web
from websockets.exceptions import InvalidStatus

from isobooth.registry import Registry
from tests.support.local_ray import run_ray_cluster
from tests.support.platform import (
    HOST,
    KEY,
    NEW_KEY,
    PCM,
    add_provider,
    create_response_handler,
    install_plugin,
    list_sent_keys,
)
from tests.support.polling import wait_until
from tests.support.serving import (
    LIVE_METHODS,
    SPEECH_BODY,
    BlockingHandler,
    connect_websocket,
    create_client,
    receive_until,
    run_serve_command,
    send_message,
)
from tests.support.vendor import MockVendor

MASTER_KEY = base64.b64encode(bytes(range(32))).decode()


@pytest.fixture
def shared_master_key(monkeypatch):
    monkeypatch.setenv("ISOBOOTH_MASTER_KEY", MASTER_KEY)


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_provider_update_is_immediately_visible_to_other_server(
    shared_master_key, populated_registry, vendor, token, home
):
    vendor.add_handler("POST", "/speak", create_response_handler())
    network_arguments = ("--route", f"{HOST}={vendor.origin}", "--ca-file", str(vendor.ca_file))
    with (
        run_serve_command(*network_arguments) as (_, first_origin),
        run_serve_command(*network_arguments) as (_, second_origin),
        create_client(first_origin, token) as first,
        create_client(second_origin, token) as second,
    ):
        second.post("/v1/audio/speech", json=SPEECH_BODY)
        first.patch("/api/providers/main", json={"settings": {"apiKey": NEW_KEY}})
        vendor.add_handler("POST", "/speak", create_response_handler(b"no", 402))
        second.post("/v1/audio/speech", json=SPEECH_BODY)
        assert list_sent_keys(vendor) == [KEY, NEW_KEY]
        assert first.get("/api/providers/main").json()["banner"]["kind"] == "noCredit"
        first.delete("/api/providers/main")
        assert second.post("/v1/audio/speech", json=SPEECH_BODY).status_code == 404
    assert not home.exists()


@pytest.fixture(scope="module")
def ray(postgresql, tmp_path_factory):
    url = postgresql.create_database()
    environment = {"ISOBOOTH_DATABASE_URL": url, "ISOBOOTH_MASTER_KEY": MASTER_KEY}
    with MockVendor(tmp_path_factory.mktemp("vendor")) as vendor:
        options = {"routes": {HOST: vendor.origin}, "ca_file": str(vendor.ca_file)}
        # The database is empty, so both replicas migrate it as they start.
        with (
            run_ray_cluster(environment, replicas=2, cpus=0.5, **options) as (driver, origin),
            Registry(database_url=url, master_key=MASTER_KEY) as registry,
            create_client(origin, registry.tokens.new().token) as client,
        ):
            install_plugin(registry, tmp_path_factory.mktemp("ray") / "acme.js", extra=LIVE_METHODS)
            add_provider(registry)
            yield SimpleNamespace(driver=driver, vendor=vendor, registry=registry, client=client, origin=origin)


class BlockedCallBatch:
    """Concurrent calls blocked at the mock vendor. `replicas` maps each input to a process, by TCP source port."""

    # Exceeds the capacity of two replicas at Ray's default `max_ongoing_requests` of 5.
    SIZE = 24

    def __init__(self, ray, pool):
        self.unblock_event = threading.Event()
        self.keys, ports = {}, {}

        async def block_request(request):
            text = (await request.json())["text"]
            self.keys[text] = request.headers["Authorization"].removeprefix("Bearer ")
            ports[text] = request.transport.get_extra_info("peername")[1]
            while not self.unblock_event.is_set():
                await asyncio.sleep(0.01)
            return web.Response(body=PCM)

        ray.vendor.add_handler("POST", "/speak", block_request)
        self.calls = {
            text: pool.submit(ray.client.post, "/v1/audio/speech", json=SPEECH_BODY | {"input": text})
            for text in map(str, range(self.SIZE))
        }
        wait_until(lambda: len(ports) == self.SIZE)
        process_by_port = {
            connection.laddr.port: process for process, connection in list_tcp_connections(ray) if connection.raddr
        }
        self.replicas = {text: process_by_port[port] for text, port in ports.items()}

    def collect_successful_inputs(self):
        self.unblock_event.set()
        return {text for text, call in self.calls.items() if call.result().content == PCM}


def list_tcp_connections(ray):
    for process in [ray.driver, *ray.driver.children(recursive=True)]:
        # Sandbox workers are short-lived and deny inspection.
        with suppress(psutil.Error):
            yield from ((process, connection) for connection in process.net_connections("tcp"))


@pytest.fixture
def pool():
    with ThreadPoolExecutor(2 * BlockedCallBatch.SIZE) as pool:
        yield pool


def test_ray_binds_only_to_loopback(ray):
    addresses = {
        ipaddress.ip_address(connection.laddr.ip.removeprefix("::ffff:")) for _, connection in list_tcp_connections(ray)
    }
    assert addresses
    assert all(address.is_loopback for address in addresses)


def test_updated_key_is_used_by_both_replicas(ray, pool):
    for key in (KEY, NEW_KEY):
        ray.client.patch("/api/providers/main", json={"settings": {"apiKey": key}}).raise_for_status()
        batch = BlockedCallBatch(ray, pool)
        assert len(batch.collect_successful_inputs()) == BlockedCallBatch.SIZE
        assert set(batch.keys.values()) == {key}
        assert len(set(batch.replicas.values())) == 2


def test_ray_proxy_preserves_error_status_and_aborted_stream(ray):
    ray.vendor.add_handler("POST", "/speak", create_response_handler(b"no", 402))
    assert ray.client.post("/v1/audio/speech", json=SPEECH_BODY).status_code == 402
    handler = BlockingHandler(PCM, abort_connection=True)
    ray.vendor.add_handler("POST", "/speak", handler.handle_request)
    with ray.client.stream("POST", "/v1/audio/speech", json=SPEECH_BODY) as response:
        handler.unblock_event.set()
        with pytest.raises(httpx.RemoteProtocolError):
            response.read()


def test_disconnect_cancels_call_through_ray_proxy(ray):
    handler = BlockingHandler(PCM)
    ray.vendor.add_handler("POST", "/speak", handler.handle_request)
    with ray.client.stream("POST", "/v1/audio/speech", json=SPEECH_BODY) as response:
        assert response.status_code == 200
    wait_until(lambda: handler.disconnect_count)
    wait_until(lambda: ray.registry.account().usage.recent()[0].outcome == "cancelled")


def test_sdk_transcribes_live_through_ray_proxy(ray):
    with (
        openai.OpenAI(base_url=f"{ray.origin}/v1", api_key=ray.registry.tokens.new().token) as sdk,
        sdk.realtime.connect(model="main/stt", extra_query={"intent": "transcription"}) as connection,
    ):
        connection.input_audio_buffer.append(audio=base64.b64encode(PCM).decode())
        event = next(event for event in connection if event.type.endswith(("completed", "error")))
    assert event.transcript == "at1"
    wait_until(lambda: ray.registry.account().usage.recent()[0].outcome == "cancelled")
    assert ray.registry.account().usage.recent()[0].audio_seconds == 1


def test_speech_socket_authenticates_and_streams_through_ray_proxy(ray):
    ray.vendor.add_handler("POST", "/speak", create_response_handler())
    subprotocols = ["isobooth", f"isobooth-token.{ray.registry.tokens.new().token}"]
    with connect_websocket(ray.origin, "/api/speech/stream", subprotocols=subprotocols) as websocket:
        send_message(websocket, "start", model="main/tts", voice="ann", input="Hello")
        started, *_, done = receive_until(websocket, "done")
    assert [word["text"] for word in done["words"]] == ["Hello"]
    assert ray.registry.account().usage.recent()[0].request_id == started["request_id"]
    with pytest.raises(InvalidStatus, match="401"):
        connect_websocket(ray.origin, "/api/speech/stream", "ib_wrong").close()


def test_ray_replica_logs_like_the_serve_command(ray):
    request_id = ray.client.post("/v1/audio/speech", json=SPEECH_BODY | {"voice": "throw"}).headers["x-request-id"]
    log_directory = Path(ray.driver.environ()["HOME"], "session_latest/logs")
    expected_line = f"WARNING {request_id} isobooth.service: call failed: outcome=threw".encode()
    wait_until(lambda: any(expected_line in path.read_bytes() for path in log_directory.rglob("*.*") if path.is_file()))
    ray.client.get("/api/providers/main/voices", headers={"x-request-id": "two words"})
    assert ray.registry.account().usage.recent()[0].request_id.startswith("req_")


def test_killed_replica_fails_only_its_in_flight_calls(ray, pool):
    batch = BlockedCallBatch(ray, pool)
    killed_replica = batch.replicas["0"]
    sandbox_processes = killed_replica.children(recursive=True)
    killed_replica.kill()
    psutil.wait_procs([killed_replica])
    later_calls = [
        pool.submit(ray.client.post, "/v1/audio/speech", json=SPEECH_BODY) for _ in range(BlockedCallBatch.SIZE)
    ]

    surviving_inputs = {text for text, replica in batch.replicas.items() if replica != killed_replica}
    assert surviving_inputs
    assert batch.collect_successful_inputs() == surviving_inputs
    assert [call.result().content == PCM for call in later_calls] == [True] * BlockedCallBatch.SIZE
    assert sandbox_processes
    wait_until(
        lambda: all(not child.is_running() or child.status() == psutil.STATUS_ZOMBIE for child in sandbox_processes)
    )
