import csv
import re
from datetime import UTC, datetime, timedelta

import openai
import pytest
from sqlalchemy import text

from tests.support.platform import NEW_KEY, PCM, add_provider, create_response_handler, list_sent_keys
from tests.support.polling import wait_until
from tests.support.serving import (
    SPEECH_BODY,
    connect_websocket,
    create_client,
    get_error,
    receive_until,
    send_message,
)

CALLS_ONLY_ROUTES = {
    *(f"get /api/{name}" for name in ("me", "kinds", "providers", "aliases", "quota", "voices")),
    *(f"get /v1/{name}" for name in ("audio/voices", "audio/models", "models", "models/{model_id}")),
    *(f"post {prefix}/{name}" for prefix in ("/api", "/v1/audio") for name in ("speech", "transcriptions")),
    "get /api/providers/{provider}/voices",
    "get /healthz",
}


@pytest.fixture(autouse=True)
def vendor_speech(vendor):
    vendor.add_handler("POST", "/speak", create_response_handler())


def speak(client, **fields):
    return client.post("/v1/audio/speech", json=SPEECH_BODY | fields)


def test_calls_only_token_is_denied_every_management_route(origin, operator_client):
    token = operator_client.post("/api/tokens", json={"account": "default", "calls_only": True}).json()["token"]
    with create_client(origin, token) as client:
        allowed_routes = {
            f"{method} {path}"
            for path, methods in client.get("/openapi.json").json()["paths"].items()
            for method in methods
            if "callsOnly" not in client.request(method, re.sub(r"\{\w+\}", "main", path), json={}).text
        }
        assert allowed_routes == CALLS_ONLY_ROUTES
        assert speak(client).content == PCM
        assert client.get("/api/providers").json()[0]["secrets_set"] == []
    assert operator_client.get("/api/providers").json()[0]["secrets_set"] == ["apiKey"]


def test_token_expires(origin, operator_client):
    expires_at = (datetime.now(UTC) + timedelta(seconds=3)).isoformat()
    token = operator_client.post("/api/tokens", json={"account": "default", "expires_at": expires_at}).json()["token"]
    with create_client(origin, token) as client:
        assert client.get("/api/me").status_code == 200
        wait_until(lambda: client.get("/api/me").status_code == 401)


def test_alias_fails_over_and_maps_the_voice(client, populated_registry, vendor):
    add_provider(populated_registry, "backup", key=NEW_KEY)
    targets = [{"model": "main/tts", "voices": {"alloy": "throw"}}, {"model": "backup/tts", "voices": {"alloy": "bo"}}]
    assert client.put("/api/aliases/tts-1", json={"targets": targets}).json()["type"] == "tts"
    response = speak(client, model="tts-1", voice="alloy", instructions="Warm")
    assert (response.content, response.headers["isobooth-ignored"]) == (PCM, "instructions")
    assert (list_sent_keys(vendor), b'"voiceId":"bo"' in vendor.requests[0].body) == ([NEW_KEY], True)
    records = client.get("/api/usage", params={"request_id": response.headers["x-request-id"]}).json()
    assert [(record["provider"], record["outcome"]) for record in records] == [("backup", "ok"), ("main", "threw")]
    assert client.get("/api/aliases").json() == [client.get("/api/aliases/tts-1").json()]
    assert client.get("/api/voices", params={"model": "tts-1"}).json()["voices"][0]["id"] == "ann"
    assert client.get("/v1/models/tts-1").json()["owned_by"] == "alias"
    assert client.delete("/api/aliases/tts-1").status_code == 204
    assert get_error(speak(client, model="tts-1")) == (404, "notFound")


def test_bare_model_name_must_be_unambiguous(client, populated_registry):
    assert speak(client, model="tts").content == PCM
    add_provider(populated_registry, "backup")
    assert "backup/tts" in speak(client, model="tts").json()["error"]["message"]


@pytest.mark.parametrize(
    ("options", "expected_headers"), [({}, [None] * 3), ({"cache_bytes": 10**7}, [None, "hit", None])]
)
def test_cache_is_opt_in_and_separate_for_each_account(
    client, other_client, populated_registry, vendor, expected_headers
):
    add_provider(populated_registry, account="other")
    responses = [speak(client), speak(client), speak(other_client)]
    assert [response.content for response in responses] == [PCM] * 3
    assert [response.headers.get("isobooth-cache") for response in responses] == expected_headers
    assert len(vendor.requests) == expected_headers.count(None)
    assert client.get("/api/usage/totals").json()[0]["cache_hits"] == expected_headers.count("hit")


def test_exhausted_quota_has_its_own_code_and_is_not_retried(sdk, client, operator_client, vendor):
    operator_client.put("/api/accounts/default/quota", json={"monthly_characters": 7}).raise_for_status()
    assert speak(client).status_code == 200
    with pytest.raises(openai.RateLimitError) as exc_info:
        sdk.audio.speech.create(**SPEECH_BODY)
    assert (exc_info.value.code, exc_info.value.body["details"]["quota"]) == ("quotaExceeded", "characters")
    assert (exc_info.value.response.headers["x-should-retry"], len(vendor.requests)) == ("false", 1)
    assert client.get("/api/quota").json() == operator_client.get("/api/accounts/default/quota").json()
    assert client.get("/api/quota").json()["characters"] == 5


def test_quota_ends_a_live_call(live_plugin, origin, token, operator_client):
    operator_client.put("/api/accounts/default/quota", json={"monthly_audio_seconds": 2}).raise_for_status()
    with connect_websocket(origin, "/api/transcriptions/stream", token) as websocket:
        send_message(websocket, "start", model="main/stt", sample_rate=8000)
        websocket.send(bytes(16_000))
        receive_until(websocket, "transcript")
        websocket.send(bytes(160_000))
        assert receive_until(websocket, "error")[-1]["error"]["code"] == "quotaExceeded"
    assert operator_client.get("/api/quota").json()["audio_seconds"] <= 6


def test_request_rate_returns_429_with_retry_after(client, operator_client):
    operator_client.put("/api/accounts/default/quota", json={"requests_per_minute": 1}).raise_for_status()
    assert speak(client).status_code == 200
    response = speak(client)
    assert get_error(response) == (429, "requestRateExceeded")
    assert 1 <= int(response.headers["retry-after"]) <= 60


def test_usage_is_filtered_by_time_token_and_account(client, other_client, operator_client, populated_registry):
    add_provider(populated_registry, account="other")
    for caller in (client, operator_client, other_client):
        speak(caller)
    later_record, first_record = client.get("/api/usage").json()

    def count_calls(caller, **parameters):
        return sum(total["calls"] for total in caller.get("/api/usage/totals", params=parameters).json())

    assert count_calls(client) == 2
    assert count_calls(client, until=later_record["started_at"]) == 1
    assert count_calls(client, token=first_record["token_id"]) == 1
    assert count_calls(other_client, token=first_record["token_id"]) == 0
    assert count_calls(operator_client, all_accounts=True, group_by="account") == 3
    for path in ("/api/usage", "/api/usage/totals", "/api/usage.csv"):
        assert get_error(client.get(path, params={"all_accounts": True})) == (403, "operatorOnly")
        assert client.get(path, params={"untill": "2027"}).json()["error"]["param"] == "untill"


def test_csv_export_escapes_a_formula(client, populated_registry):
    request_id = speak(client).headers["x-request-id"]
    with populated_registry.database.begin_write() as connection:
        connection.execute(text("UPDATE usage SET model = '=1+1'"))
    response = client.get("/api/usage.csv")
    (row,) = csv.DictReader(response.text.splitlines())
    assert (row["model"], row["request_id"]) == ("'=1+1", request_id)
    assert response.headers["content-type"].startswith("text/csv")
