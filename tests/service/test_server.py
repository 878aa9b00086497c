"""Tests `isobooth serve` as a subprocess."""

import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import pytest
from websockets.exceptions import ConnectionClosed

from isobooth.cli.main import main
from tests.support.platform import (
    KEY,
    PCM,
    create_response_handler,
    install_plugin,
    list_sent_keys,
    on_both_databases,
)
from tests.support.polling import wait_until
from tests.support.serving import (
    SPEECH_BODY,
    BlockingHandler,
    build_route_arguments,
    connect_websocket,
    create_client,
    is_healthy,
    receive_until,
    run_serve_command,
    send_message,
)
from tests.test_docs import handle_realtime

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"


def read_doc_example(page, language):
    return (DOCS_DIRECTORY / page).read_text().split(f"```{language}\n")[1].split("```")[0]


def test_documented_commands_serve_documented_client(vendor, monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    vendor.add_handler("GET", "/v1/realtime", handle_realtime)
    vendor.add_handler("POST", "/v1/audio/transcriptions", create_response_handler(b'{"text": "Hello"}'))
    *setup_commands, serve_command = read_doc_example("registry.md", "sh").splitlines()
    assert (len(setup_commands), serve_command) == (5, "isobooth serve --port 8000")
    for line in setup_commands:
        stdout = subprocess.check_output([sys.executable, "-m", "isobooth.cli", *line.split()[1:]], text=True)
    monkeypatch.setenv("ISOBOOTH_TOKEN", stdout.removesuffix("\n"))
    with run_serve_command(*build_route_arguments(vendor, "api.openai.com")) as (process, origin):
        exec(read_doc_example("service.md", "python").replace("http://127.0.0.1:8000", origin), {})
        connections = psutil.Process(process.pid).net_connections()
    assert (capsys.readouterr().out, list_sent_keys(vendor)) == ("Hello\n", [KEY, KEY])
    assert {connection.laddr.ip for connection in connections if connection.status == "LISTEN"} == {"127.0.0.1"}


def test_documented_registry_example_runs(monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    exec(read_doc_example("registry.md", "python"), {})
    assert capsys.readouterr().out.splitlines() == ["('api.openai.com',) [] []", "Marin", "None 1"]


@pytest.mark.parametrize("workers", ["1", "2"])
def test_sigterm_rejects_new_requests_and_drains_active_call(populated_registry, token, vendor, workers):
    handler = BlockingHandler(PCM)
    vendor.add_handler("POST", "/speak", handler.handle_request)
    with (
        run_serve_command(*build_route_arguments(vendor), "--workers", workers) as (process, origin),
        create_client(origin, token) as client,
        ThreadPoolExecutor() as pool,
    ):
        future = pool.submit(client.post, "/v1/audio/speech", json=SPEECH_BODY)
        wait_until(lambda: handler.request_count)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGTERM)
        wait_until(lambda: not is_healthy(origin))
        handler.unblock_event.set()
        assert future.result().content == PCM * 2
        assert process.wait(30) == 0
    assert [record.outcome for record in populated_registry.account().usage.recent()] == ["ok"]
    wait_until(lambda: all(not child.is_running() or child.status() == psutil.STATUS_ZOMBIE for child in children))


def test_sigterm_lets_a_live_call_finish_and_closes_an_idle_session(live_plugin, token, populated_registry):
    with (
        run_serve_command() as (process, origin),
        connect_websocket(origin, "/v1/realtime?intent=transcription", token) as idle_websocket,
        connect_websocket(origin, "/api/transcriptions/stream", token) as websocket,
    ):
        send_message(websocket, "start", model="main/stt", sample_rate=8000)
        receive_until(websocket, "started")
        process.send_signal(signal.SIGTERM)
        with pytest.raises(ConnectionClosed, match="1012"):
            receive_until(idle_websocket, "session.updated")
        websocket.send(bytes(16_000))
        send_message(websocket, "end")
        assert receive_until(websocket, "done")[-1]["text"] == "at1"
        assert process.wait(30) == 0
    assert [record.outcome for record in populated_registry.account().usage.recent()] == ["ok"]


@pytest.mark.parametrize("log_level", ["debug", "warning", "error"])
def test_failed_call_is_logged_with_request_id_and_without_text_or_token(populated_registry, token, capfd, log_level):
    with run_serve_command("--log-level", log_level) as (_, origin), create_client(origin, token) as client:
        response = client.post("/v1/audio/speech", json=SPEECH_BODY | {"voice": "throw", "input": "private"})
        with connect_websocket(origin, "/api/speech/stream", token) as websocket:
            send_message(websocket, "start", model="main/tts", voice="throw", input="private")
            assert "private" in receive_until(websocket, "error")[-1]["error"]["message"]
    log = capfd.readouterr().err
    for request_id in (response.headers["x-request-id"], websocket.response.headers["x-request-id"]):
        assert (f"{request_id} isobooth.service: call failed: outcome=threw" in log) == (log_level != "error")
        assert populated_registry.account().usage.recent(request_id=request_id)
    assert ("private" in log, token[-12:] in log, "Uvicorn running" in log) == (False, False, log_level == "debug")


def test_half_hour_stream_has_flat_memory(populated_registry, source, token, vendor):
    install_plugin(populated_registry, source, maxTextLength=1000)
    vendor.add_handler("POST", "/speak", create_response_handler(PCM * 60))
    with run_serve_command(*build_route_arguments(vendor)) as (process, origin), create_client(origin, token) as client:
        client.post("/v1/audio/speech", json=SPEECH_BODY).raise_for_status()
        resting_bytes, byte_count, peak_bytes = psutil.Process(process.pid).memory_info().rss, 0, 0
        body = SPEECH_BODY | {"input": "This is a sentence. " * 1500}
        with client.stream("POST", "/v1/audio/speech", json=body) as response:
            for chunk in response.iter_bytes(len(PCM) * 10):
                byte_count += len(chunk)
                peak_bytes = max(peak_bytes, psutil.Process(process.pid).memory_info().rss)
    assert byte_count >= 1800 * len(PCM)
    assert peak_bytes - resting_bytes < byte_count / 2


def test_aborted_stream_is_logged_without_traceback(populated_registry, token, vendor, capfd):
    handler = BlockingHandler(PCM, abort_connection=True)
    vendor.add_handler("POST", "/speak", handler.handle_request)
    with (
        run_serve_command(*build_route_arguments(vendor)) as (_, origin),
        create_client(origin, token) as client,
        client.stream("POST", "/v1/audio/speech", json=SPEECH_BODY) as response,
    ):
        handler.unblock_event.set()
        with pytest.raises(httpx.TransportError):
            response.read()
    log = capfd.readouterr().err
    assert "speech stream aborted by ProviderError" in log
    assert "Traceback" not in log


def test_drain_timeout_cancels_and_records_call(populated_registry, token, vendor):
    handler = BlockingHandler(PCM)
    vendor.add_handler("POST", "/speak", handler.handle_request)
    with (
        run_serve_command(*build_route_arguments(vendor), "--drain-seconds", "1") as (process, origin),
        create_client(origin, token) as client,
        client.stream("POST", "/v1/audio/speech", json=SPEECH_BODY) as response,
    ):
        process.send_signal(signal.SIGTERM)
        with pytest.raises(httpx.TransportError):
            response.read()
        process.wait(30)
    assert [record.outcome for record in populated_registry.account().usage.recent()] == ["cancelled"]


def test_metrics_aggregate_all_workers(populated_registry, token, vendor):
    close_headers = {"connection": "close"}
    with run_serve_command("--workers", "2") as (_, origin), create_client(origin, token) as client:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda _: client.get("/api/providers/main/voices", headers=close_headers), range(40)))
        for _ in range(5):
            assert 'method="voices",outcome="ok"} 40.0' in client.get("/metrics", headers=close_headers).text


@on_both_databases
def test_completed_calls_have_usage_records_after_sigkill(populated_registry, token, vendor):
    vendor.add_handler("POST", "/speak", create_response_handler())
    responses = []

    def speak_until_transport_error(client):
        with pytest.raises(httpx.TransportError):
            while True:
                responses.append(client.post("/v1/audio/speech", json=SPEECH_BODY).raise_for_status())

    with (
        ThreadPoolExecutor() as pool,
        run_serve_command(*build_route_arguments(vendor)) as (process, origin),
        create_client(origin, token) as client,
    ):
        futures = [pool.submit(speak_until_transport_error, client) for _ in range(4)]
        wait_until(lambda: len(responses) >= 50)
        process.kill()
        for future in futures:
            future.result()
    (total,) = populated_registry.account().usage.totals()
    assert len(responses) <= total.calls <= len(responses) + 4


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--account-slots", "256"], "below"),
        (["--cors-origin", "*"], "--cors-origin=*"),
        (["--spool-bytes", "1MiB"], "twice --recording-bytes"),
        (["--drain-seconds", "-1"], "--drain-seconds=-1"),
        (["--workers", "0"], "at least 1"),
        (["--route", "a.test=nope"], "route"),
    ],
)
def test_invalid_option_prints_one_error_line(capsys, arguments, expected_message):
    assert main(["serve", *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert expected_message in line


def test_port_in_use_prints_one_error_line(capsys):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert main(["serve", "--port", str(listener.getsockname()[1])]) == 6
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("isobooth: Address already in use")
