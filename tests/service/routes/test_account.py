import json

import pytest

from isobooth import LoadError
from tests.support.platform import (
    API_KEY,
    KEY,
    NEW_KEY,
    create_response_handler,
    install_plugin,
    list_sent_keys,
    on_both_databases,
)
from tests.support.serving import SPEECH_BODY


def test_provider_lifecycle_never_returns_key(client):
    identity = client.get("/api/me").json()
    assert (identity["account"], identity["operator"], identity["calls_only"]) == ("default", False, False)
    (kind,) = client.get("/api/kinds").json()
    assert set(kind) == {"kind", "display_name", "label", "methods", "features", "settings"}
    responses = [
        client.post("/api/providers", json={"name": "new", "kind": kind["kind"], "settings": {"apiKey": KEY}}),
        client.post("/api/providers/new/models", json={"name": "maker/big", "type": "tts"}),
        client.patch("/api/providers/new", json={"settings": {"apiKey": KEY}}),
        client.get("/api/providers"),
        client.get("/v1/models/new/maker/big"),
        client.post("/api/providers/new/models", json={"name": "maker/big", "type": "tts"}),
        client.delete("/api/providers/new/models/maker/big"),
        client.delete("/api/providers/new"),
        client.get("/api/providers/new"),
    ]
    assert [response.status_code for response in responses] == [201, 201, 200, 200, 200, 409, 204, 204, 404]
    assert not any(KEY in response.text for response in responses)


@pytest.mark.parametrize(
    "body",
    [
        f'{{"kind": "acme", "settings": {{"apiKey": "{KEY}"}}}}',
        f'{{"name": "x", "kind": "acme", "settings": {{"apiKey": ["{KEY}"]}}}}',
        f'{{"name": "x", "kind": "acme", "settings": "{KEY}"}}',
        f'{{"name": "x", "kind": "acme", "apiKey": "{KEY}"}}',
        f'{{"name": "x", "kind": "acme", "settings": {{"{KEY}": 1}}}}',
        f'{{"name": "x", "kind": "acme", "settings": {{"apiKey": "{KEY}\\u00e9"}}}}',
        f'{{"settings": {{"apiKey": "{KEY}"',
        f'"{KEY}"',
    ],
)
def test_validation_error_does_not_echo_key(client, body):
    response = client.post("/api/providers", content=body, headers={"content-type": "application/json"})
    assert response.status_code == 400
    assert KEY[:12] not in response.text


def test_rejected_key_sets_banner_and_new_key_clears_it(client, vendor):
    vendor.add_handler("POST", "/speak", create_response_handler(b"no", 401))
    client.post("/v1/audio/speech", json=SPEECH_BODY)
    assert client.get("/api/providers/main").json()["banner"]["kind"] == "keyRejected"
    assert client.patch("/api/providers/main", json={"settings": {"apiKey": NEW_KEY}}).json()["banner"] is None

    vendor.add_handler("POST", "/speak", create_response_handler())
    client.post("/v1/audio/speech", json=SPEECH_BODY)
    assert list_sent_keys(vendor) == [KEY, NEW_KEY]
    assert [record["outcome"] for record in client.get("/api/usage").json()] == ["ok", "keyRejected"]
    assert client.get("/api/usage/totals").json()[0]["calls"] == 2


def test_accounts_are_isolated(client, other_client):
    client.get("/api/providers/main/voices")
    assert [other_client.get(path).json() for path in ("/api/providers", "/api/usage")] == [[], []]
    assert other_client.get("/v1/models").json()["data"] == []
    assert other_client.post("/v1/audio/speech", json=SPEECH_BODY).status_code == 404
    assert other_client.get("/api/providers", headers={"isobooth-account": "default"}).status_code == 403


def test_private_origins_require_operator_token(populated_registry, tmp_path, other_client, operator_client):
    settings = [API_KEY, {"key": "url", "type": "url"}]
    install_plugin(
        populated_registry, tmp_path / "local.js", kind="local", egress=[{"setting": "url"}], settings=settings
    )
    body = {"name": "local", "kind": "local", "settings": {"apiKey": KEY, "url": "http://127.0.0.1:8880"}}
    permission = {"private_origins": ["http://127.0.0.1:8880"]}
    assert other_client.post("/api/providers", json=body).status_code == 400
    assert other_client.post("/api/providers", json=body | permission).status_code == 403
    assert (
        operator_client.post(
            "/api/providers", json=body | permission, headers={"isobooth-account": "other"}
        ).status_code
        == 201
    )

    url_update = {"settings": {"url": "http://127.0.0.1:9"}}
    assert other_client.patch("/api/providers/local", json=url_update).status_code == 400
    assert other_client.patch("/api/providers/local", json=url_update | permission).status_code == 403


@on_both_databases
def test_nul_and_lone_surrogate_do_not_break_list_routes(populated_registry, client, tmp_path):
    install_plugin(
        populated_registry,
        tmp_path / "odd.js",
        kind="odd",
        displayName="a\0b",
        settings=[{"key": "note", "type": "text"}],
    )
    with pytest.raises(LoadError, match="displayName"):
        install_plugin(populated_registry, tmp_path / "half.js", kind="half", displayName="\ud83d")
    for note, status in (("\ud83d", 400), ("a\0b", 201)):
        body = json.dumps({"name": "odd", "kind": "odd", "settings": {"note": note}})
        response = client.post("/api/providers", content=body, headers={"content-type": "application/json"})
        assert response.status_code == status
    assert [client.get(path).status_code for path in ("/api/providers", "/api/kinds")] == [200, 200]


@pytest.mark.parametrize("query", ["limit=0", "limit=x", f"before={2**70}", "since=2027-01-01T00:00:00"])
def test_invalid_usage_query_is_rejected(client, query):
    assert client.get(f"/api/usage?{query}").status_code == 400
