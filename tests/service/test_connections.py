import asyncio
import resource
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from isobooth.service import ServiceOptions, connections
from tests.support.platform import PCM, add_provider, create_response_handler, install_plugin
from tests.support.polling import wait_until
from tests.support.serving import (
    SPEECH_BODY,
    BlockingHandler,
    build_route_arguments,
    connect_websocket,
    create_client,
    get_error,
    open_socket,
    read_status,
    receive_until,
    run_serve_command,
    run_service,
    send_message,
)

FAN_OUT_METHOD = """const speak = modelProvider.speak;
modelProvider.speak = async (request, tools) => {
  if (request.voiceId === "many") await Promise.all(Array.from({ length: 64 }, () => postToVendor("/wait", {}, tools)));
  return speak(request, tools);
};"""


@pytest.fixture
def log_path(tmp_path):
    return tmp_path / "service.log"


@pytest.fixture
def limited_origin(populated_registry, source, vendor, log_path):
    """The origin of `isobooth serve` under `ulimit -n 1024`."""
    install_plugin(populated_registry, source, extra=FAN_OUT_METHOD)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 4096), limits[1]))
    launcher = ("sh", "-c", 'ulimit -n 1024 && exec "$@"', "sh")
    with (
        log_path.open("w") as log,
        run_serve_command(*build_route_arguments(vendor), launcher=launcher, stderr=log) as (_, origin),
    ):
        yield origin
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_silent_connections_are_evicted_and_admitted_ones_are_kept(log_path, limited_origin, token, vendor):
    handler = BlockingHandler(PCM)
    vendor.add_handler("POST", "/speak", handler.handle_request)
    with (
        create_client(limited_origin, token) as client,
        client.stream("POST", "/v1/audio/speech", json=SPEECH_BODY) as response,
        connect_websocket(limited_origin, "/api/speech/stream", token) as websocket,
        ExitStack() as stack,
    ):
        silent_connections = [stack.enter_context(open_socket(limited_origin)) for _ in range(1024)]
        assert client.get("/healthz").status_code == 200
        assert read_status(silent_connections[0]) == 429
        handler.unblock_event.set()
        assert response.read() == client.post("/v1/audio/speech", json=SPEECH_BODY).content == PCM * 2
        send_message(websocket, "start", model="main/tts", voice="ann", input="Hello")
        assert receive_until(websocket, "done")[-1]["duration_seconds"] == 2
    assert "connection limit reached (384, from `ulimit -n`)" in log_path.read_text()


def test_16_calls_with_64_open_requests_get_429_and_others_are_served(
    log_path, limited_origin, token, populated_registry, vendor
):
    handler = BlockingHandler()
    vendor.add_handler("POST", "/wait", handler.handle_request)
    vendor.add_handler("POST", "/speak", create_response_handler())
    populated_registry.accounts.add("other")
    add_provider(populated_registry, account="other")
    with (
        create_client(limited_origin, token) as client,
        create_client(limited_origin, populated_registry.tokens.new("other").token) as other_client,
        ThreadPoolExecutor(16) as pool,
    ):
        try:
            body = SPEECH_BODY | {"voice": "many"}
            futures = [pool.submit(client.post, "/v1/audio/speech", json=body) for _ in range(16)]
            rejected = wait_until(lambda: [future.result() for future in futures if future.done()])
            assert other_client.post("/v1/audio/speech", json=SPEECH_BODY).content == PCM
            assert other_client.get("/healthz").status_code == 200
        finally:
            handler.unblock_event.set()
    assert {get_error(response) for response in rejected} == {(429, "overloaded")}
    assert "share of descriptors is used up" in log_path.read_text()


def test_header_timeout_is_not_restarted_by_more_bytes(populated_registry):
    with (
        run_service(ServiceOptions(), timeout_keep_alive=1) as origin,
        open_socket(origin) as silent_connection,
        open_socket(origin) as slow_connection,
    ):
        slow_connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\nGET /healthz HTTP/1.1\r\nX: ")
        slow_connection.settimeout(0.1)
        received = bytearray()

        def send_byte_and_read():
            try:
                received.extend(slow_connection.recv(4096))
            except TimeoutError:
                slow_connection.sendall(b"a")
            return b"request headers timed out after 1 s" in received

        wait_until(send_byte_and_read, 10)
        assert received.startswith(b"HTTP/1.1 200")
        assert silent_connection.recv(1) == b""


@pytest.mark.parametrize(("header_bytes", "expected_status"), [(60_000, 200), (70_000, 431)])
def test_header_size_is_limited(client, header_bytes, expected_status):
    assert client.get("/healthz", headers={"x-padding": "a" * header_bytes}).status_code == expected_status


def test_only_a_body_of_declared_length_is_parsed_whole(origin, token, monkeypatch):
    slice_lengths = []
    parse_slice = connections.LimitedHttpProtocol._parse_slice

    def record_slice(self, data):
        slice_lengths.append(len(data))
        parse_slice(self, data)

    def receive_all(self, data):
        # The whole input at once, however the kernel divided it.
        received.extend(data)
        if received == request_bytes:
            connections._LimitedConnection.data_received(self, request_bytes)

    monkeypatch.setattr(connections.LimitedHttpProtocol, "_parse_slice", record_slice)
    monkeypatch.setattr(connections.LimitedHttpProtocol, "data_received", receive_all)
    head = f"POST /api/speech HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\nContent-Length: 12000\r\n\r\n"
    next_request = b"GET /healthz HTTP/1.1\r\nHost: x\r\nX-Padding: ".ljust(10_000, b"x")
    received, request_bytes = bytearray(), head.encode() + b" " * 12_000 + next_request
    with open_socket(origin) as connection:
        connection.sendall(request_bytes)
        assert read_status(connection) == 400
        wait_until(lambda: sum(slice_lengths) == len(request_bytes))
    assert slice_lengths == [4096, len(head) + 12_000 - 4096, 4096, 4096, 1808]


def test_parser_yields_to_the_event_loop_between_slices(origin, token, monkeypatch):
    monkeypatch.setattr(connections, "_MAX_PARSE_SECONDS", 0)
    events = []
    parse_slice = connections.LimitedHttpProtocol._parse_slice

    def record_slice(self, data):
        events.append(len(data))
        asyncio.get_running_loop().call_soon(events.append, "yield")
        parse_slice(self, data)

    monkeypatch.setattr(connections.LimitedHttpProtocol, "_parse_slice", record_slice)
    head = (
        f"POST /api/speech HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\nTransfer-Encoding: chunked\r\n\r\n"
    )
    with open_socket(origin) as connection:
        connection.sendall(head.encode() + b"1\r\n \r\n" * 10_000 + b"0\r\n\r\n")
        assert read_status(connection) == 400
    assert max(events[::2]) == 4096
    assert set(events[1::2]) == {"yield"}
