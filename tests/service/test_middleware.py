import json
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from sqlalchemy import event, text
from sqlalchemy.pool import Pool

from isobooth import Limits
from isobooth.audio.wav import encode_wav
from isobooth.service import ServiceOptions
from tests.support.platform import PCM, add_provider, create_response_handler
from tests.support.polling import wait_until
from tests.support.serving import (
    SPEECH_BODY,
    BlockingHandler,
    get_error,
    get_slots_in_use,
    read_status,
    send_raw_request,
)


@pytest.mark.parametrize("authorization", [None, b"Bearer", b"Bearer ib_wrong", b"Basic abc", b"Bearer ib_\xff"])
def test_every_route_except_health_requires_token(origin, authorization):
    headers = {"authorization": authorization} if authorization else {}
    with httpx.Client(base_url=origin, headers=headers, trust_env=False) as anonymous_client:
        paths = anonymous_client.get("/openapi.json").json()["paths"]
        statuses = {
            path: {anonymous_client.request(method, path).status_code for method in paths[path]} for path in paths
        }
    assert statuses.pop("/healthz") == {200}
    assert set.union(*statuses.values()) == {401}


def test_invalid_token_is_rejected_before_body_is_read(origin):
    with send_raw_request(origin, "ib_wrong", content_length=1000) as connection:
        assert read_status(connection) == 401


def test_oversized_content_length_is_rejected_before_body_is_sent(origin, token):
    with send_raw_request(origin, token, content_length=2_000_000) as connection:
        assert read_status(connection) == 413


@pytest.mark.parametrize("options", [{"recording_bytes": 100_000}])
def test_chunked_body_is_rejected_at_size_limit(client):
    part = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    headers = {"content-type": "multipart/form-data; boundary=x"}
    response = client.post("/v1/audio/transcriptions", content=iter([part, bytes(200_000)]), headers=headers)
    assert (response.status_code, response.json()["error"]["code"]) == (413, "tooLarge")


@pytest.mark.parametrize("options", [{"upload_seconds": 0.2}])
def test_upload_timeout_releases_slot(origin, token, client):
    with send_raw_request(origin, token, content_length=1000) as connection:
        assert read_status(connection) == 408
        wait_until(lambda: get_slots_in_use(client) == 0)


@pytest.mark.parametrize("options", [{"slots": 3, "account_slots": 2}])
def test_account_and_service_slot_limits_return_429(client, other_client, populated_registry, vendor):
    handler = BlockingHandler()
    vendor.add_handler("POST", "/speak", handler.handle_request)
    add_provider(populated_registry, account="other")
    with ThreadPoolExecutor() as pool:
        try:
            futures = [pool.submit(client.post, "/v1/audio/speech", json=SPEECH_BODY) for _ in range(2)]
            wait_until(lambda: handler.request_count == 2)
            over_account_limit = client.post("/v1/audio/speech", json=SPEECH_BODY)
            futures.append(pool.submit(other_client.post, "/v1/audio/speech", json=SPEECH_BODY))
            wait_until(lambda: handler.request_count == 3)
            over_service_limit = other_client.post("/v1/audio/speech", json=SPEECH_BODY)
            assert (client.get("/healthz").status_code, get_slots_in_use(client)) == (200, 3)
        finally:
            handler.unblock_event.set()
    for response in (over_account_limit, over_service_limit):
        assert (response.status_code, response.headers["retry-after"]) == (429, "1")
    assert "(account_slots=2)" in over_account_limit.json()["error"]["message"]
    assert "(slots=3)" in over_service_limit.json()["error"]["message"]
    assert [future.result().content for future in futures] == [PCM] * 3


def test_options_reject_account_slots_equal_to_slots():
    with pytest.raises(ValueError, match="account_slots=4 must be below slots=4"):
        ServiceOptions(slots=4, account_slots=4)


@pytest.mark.parametrize(
    ("path", "first_chunk"),
    [("/v1/audio/speech", b""), ("/v1/audio/speech", PCM), ("/api/speech", b""), ("/v1/audio/transcriptions", b"")],
    ids=["before audio", "during audio", "non-streaming speech", "transcription"],
)
def test_client_disconnect_cancels_call(origin, token, client, populated_registry, vendor, path, first_chunk):
    handler = BlockingHandler(first_chunk)
    vendor.add_handler("POST", "/speak", handler.handle_request)
    vendor.add_handler("POST", "/listen", handler.handle_request)
    if "speech" in path:
        request = httpx.Request("POST", origin, json={"model": "main/tts", "input": "Hi", "voice": "ann"})
    else:
        request = httpx.Request("POST", origin, data={"model": "main/stt"}, files={"file": encode_wav(PCM)})
    body, media_type = request.read(), request.headers["content-type"]
    with send_raw_request(
        origin, token, content_length=len(body), body=body, path=path, media_type=media_type
    ) as connection:
        wait_until(lambda: handler.request_count)
        if first_chunk:
            assert read_status(connection) == 200
    wait_until(lambda: handler.disconnect_count)
    wait_until(lambda: get_slots_in_use(client) == 0)
    assert [record.outcome for record in wait_until(populated_registry.account().usage.recent)] == ["cancelled"]


def start_unread_speech(origin, token, **fields):
    body = json.dumps(SPEECH_BODY | fields).encode()
    return send_raw_request(origin, token, content_length=len(body), body=body, receive_buffer_bytes=4096)


@pytest.mark.parametrize("options", [{"stall_seconds": 0.2}])
def test_stalled_client_times_out_and_releases_slot(origin, token, client, vendor, populated_registry, caplog):
    vendor.add_handler("POST", "/speak", create_response_handler(PCM * 600))
    with start_unread_speech(origin, token) as connection:
        assert read_status(connection) == 200
        assert get_slots_in_use(client) == 1
        wait_until(lambda: get_slots_in_use(client) == 0, 60)
    assert "client stopped reading the response (stall_seconds=0.2)" in caplog.text
    assert populated_registry.account().usage.recent()[0].outcome == "cancelled"


@pytest.mark.parametrize("options", [{"stall_seconds": 0.2, "limits": Limits(deadline_seconds=2)}])
def test_client_that_is_playing_buffered_audio_outlasts_stall_timeout_and_deadline(client, vendor):
    vendor.add_handler("POST", "/speak", create_response_handler(PCM * 300))
    with client.stream("POST", "/v1/audio/speech", json=SPEECH_BODY) as response:
        chunks = response.iter_bytes(10 * len(PCM))
        first_chunk = next(chunks)
        time.sleep(4.5)
        assert first_chunk + b"".join(chunks) == PCM * 300


@pytest.mark.parametrize(
    ("extra_value", "expected_status"),
    [(['"[{,\\' * 50_000], 200), ([[]] * 10_000, 413), (["a" * 10] * 3000, 413)],
    ids=["long string", "many arrays", "many strings"],
)
def test_json_value_count_is_limited(client, vendor, extra_value, expected_status):
    vendor.add_handler("POST", "/speak", create_response_handler())
    response = client.post("/v1/audio/speech", json=SPEECH_BODY | {"extra": extra_value})
    assert (response.status_code, b"too many values" in response.content) == (expected_status, expected_status == 413)


def test_large_utf16_json_is_rejected(client):
    body = json.dumps(SPEECH_BODY | {"input": "a" * 20_000}).encode("utf-16")
    response = client.post("/v1/audio/speech", content=body, headers={"content-type": "application/json"})
    assert response.json()["error"]["message"] == "request body is not UTF-8 JSON"


@pytest.mark.parametrize("options", [{"limits": Limits(total_memory_bytes=1_000_000)}])
@pytest.mark.parametrize("text", ["Hello", "你" * 100_000], ids=["in the call", "in the body"])
def test_exhausted_memory_is_a_logged_429_unlike_the_vendors(client, vendor, caplog, text):
    response = client.post("/v1/audio/speech", json=SPEECH_BODY | {"input": text})
    assert (get_error(response), vendor.requests) == ((429, "overloaded"), [])
    assert (response.headers["x-should-retry"], response.headers["retry-after"]) == ("true", "1")
    assert "429 overloaded" in caplog.text
    assert "total_memory_bytes" in caplog.text


def test_no_paid_call_and_503_health_while_usage_cannot_be_recorded(client, populated_registry, vendor):
    vendor.add_handler("POST", "/speak", create_response_handler())
    with populated_registry.database.begin_write() as connection:
        connection.execute(text("ALTER TABLE usage RENAME TO hidden"))
    assert get_error(client.post("/v1/audio/speech", json=SPEECH_BODY)) == (503, "storage")
    assert (get_error(client.get("/healthz")), vendor.requests) == ((503, "storage"), [])
    with populated_registry.database.begin_write() as connection:
        connection.execute(text("ALTER TABLE hidden RENAME TO usage"))
    wait_until(lambda: client.get("/healthz").status_code == 200)
    assert client.post("/v1/audio/speech", json=SPEECH_BODY).content == PCM


@pytest.mark.parametrize("options", [{"cors_origins": ["https://App.test:443/"]}])
def test_cors_allows_only_listed_origins(origin):
    preflight = {
        "access-control-request-method": "POST",
        "access-control-request-headers": "authorization,x-stainless-os",
    }
    with httpx.Client(base_url=origin, trust_env=False) as browser:
        responses = [
            browser.options("/v1/audio/speech", headers=preflight | {"origin": "https://app.test"}),
            browser.post("/v1/audio/speech", headers={"origin": "https://app.test"}),
            browser.options("/v1/audio/speech", headers=preflight | {"origin": "https://other.test"}),
        ]
    assert [(response.status_code, response.headers.get("access-control-allow-origin")) for response in responses] == [
        (200, "https://app.test"),
        (401, "https://app.test"),
        (400, None),
    ]


def test_cors_is_off_by_default(client):
    assert "access-control-allow-origin" not in client.get("/api/me", headers={"origin": "https://app.test"}).headers


def test_internal_error_is_logged_and_has_a_request_id(client, monkeypatch, caplog):
    monkeypatch.setattr("isobooth.registry.providers.Providers.all", lambda _: 1 / 0)
    response = client.get("/api/providers")
    assert (get_error(response), "division" in response.text) == ((500, "internal"), False)
    assert response.json()["error"]["request_id"] == response.headers["x-request-id"]
    assert "ZeroDivisionError" in caplog.text


def test_warm_call_runs_one_select(client, vendor):
    vendor.add_handler("POST", "/speak", create_response_handler())
    client.post("/v1/audio/speech", json=SPEECH_BODY)
    statements = []

    def trace_statements(connection, *_):
        connection.set_trace_callback(lambda statement: statements.append(statement.split()[0]))

    event.listen(Pool, "checkout", trace_statements)
    try:
        client.post("/v1/audio/speech", json=SPEECH_BODY)
    finally:
        event.remove(Pool, "checkout", trace_statements)
    assert statements.count("SELECT") == 1
