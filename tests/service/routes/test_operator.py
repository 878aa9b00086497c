import re

import pytest

from tests.support.platform import HOST, build_plugin_text, install_plugin
from tests.support.serving import create_client, get_error


def test_operator_routes_deny_account_token(client):
    paths = client.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path] if "Operator" in paths[path][method]["tags"]]
    assert len(routes) > 12
    for method, path in routes:
        assert client.request(method, re.sub(r"\{\w+\}", "acme", path), json={}).status_code == 403, path


def test_shipped_plugin_is_reviewed_then_installed_by_hash(operator_client):
    assert "openai-voice" in operator_client.get("/api/shipped-plugins").json()
    review = operator_client.post("/api/plugins/review", json={"shipped": "openai-voice"}).json()
    assert review["permissions"]["hosts"] == ["api.openai.com"]
    assert operator_client.get("/api/plugins/openai-voice").status_code == 404
    assert operator_client.post("/api/plugins", json={"sha256": review["sha256"]}).json()["status"] == "installed"
    assert [plugin["kind"] for plugin in operator_client.get("/api/plugins").json()] == ["acme", "openai-voice"]
    assert operator_client.put("/api/plugins/openai-voice/reveal", json={"settings": ["apiKey"]}).json()["reveal"]
    assert operator_client.delete("/api/plugins/openai-voice").status_code == 204


def test_takeover_reports_widenings_and_requires_approval(operator_client):
    files = {"index.ts": build_plugin_text(egress=[HOST, "more.test"])}
    review = operator_client.post("/api/plugins/review", json={"files": files}).json()
    assert (review["takeover"], review["widenings"][0]) == (True, "It can now reach more.test.")
    bundle = {"sha256": review["sha256"]}
    assert operator_client.post("/api/plugins", json=bundle).json()["status"] == "pending"
    assert operator_client.post("/api/plugins/acme/approve", json=bundle).status_code == 409
    assert operator_client.post("/api/plugins/acme/approve", json=bundle | {"keys": "clear"}).status_code == 200
    assert operator_client.get("/api/providers/main").json()["secrets_set"] == []


def test_stale_review_is_rejected(operator_client, populated_registry, source):
    review = operator_client.post("/api/plugins/review", json={"files": {"index.ts": build_plugin_text()}}).json()
    install_plugin(populated_registry, source, extra="// Another version.")
    response = operator_client.post("/api/plugins", json={name: review[name] for name in ("sha256", "review_id")})
    assert get_error(response) == (409, "staleApproval")


def test_removal_lists_what_each_account_loses(operator_client):
    dependents = operator_client.get("/api/plugins/acme/removal").json()
    assert dependents == [{"account": "default", "providers": 1, "keys": 1, "models": 2}]


def test_review_rejects_server_path(operator_client, source):
    assert operator_client.post("/api/plugins/review", json={"shipped": str(source)}).status_code == 404
    assert operator_client.post("/api/plugins/review", json={"path": str(source)}).status_code == 400


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [({}, "either shipped or files"), ({"files": {}}, "1 to"), ({"files": {"index.ts": "let x = ;"}}, "index.ts:1")],
)
def test_invalid_upload_is_rejected_with_reason(operator_client, body, expected_message):
    response = operator_client.post("/api/plugins/review", json=body)
    assert response.status_code == 400
    assert expected_message in response.json()["error"]["message"]


def test_account_and_token_lifecycle(operator_client, origin):
    assert operator_client.post("/api/accounts", json={"name": "team"}).status_code == 201
    token_info = operator_client.post("/api/tokens", json={"account": "team"}).json()
    assert token_info["token"] not in operator_client.get("/api/tokens").text
    with create_client(origin, token_info["token"]) as team_client:
        assert team_client.get("/api/me").json()["account"] == "team"
        assert operator_client.delete(f"/api/tokens/{token_info['id']}").status_code == 204
        assert team_client.get("/api/me").status_code == 401
    assert operator_client.delete("/api/accounts/team").status_code == 204


def test_prune_deletes_usage_records(operator_client):
    operator_client.get("/api/providers/main/voices")
    assert operator_client.delete("/api/usage", params={"before": "9000-01-01T00:00:00Z"}).json() == {"records": 1}
