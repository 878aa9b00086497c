import re

import httpx
import pytest

from tests.support.platform import create_response_handler
from tests.support.serving import SPEECH_BODY


def test_metrics_count_calls_without_account_or_provider_labels(client, vendor):
    vendor.add_handler("POST", "/speak", create_response_handler())
    client.post("/v1/audio/speech", json=SPEECH_BODY)
    metrics = client.get("/metrics").text
    assert 'isobooth_calls_total{kind="acme",method="speak",outcome="ok"} 1.0' in metrics
    assert 'isobooth_first_audio_seconds_count{kind="acme"} 1.0' in metrics
    assert '"main' not in metrics
    assert '"default' not in metrics


def test_metrics_deny_non_default_account(other_client, operator_client):
    assert (other_client.get("/metrics").status_code, operator_client.get("/metrics").status_code) == (403, 200)


def test_api_docs_are_public_and_load_only_same_origin_assets(origin):
    with httpx.Client(base_url=origin, trust_env=False) as anonymous_client:
        page = anonymous_client.get("/docs").text
        assets = re.findall(r'(?:src|href)="([^"]+)"', page)
        assert assets
        assert "://" not in page
        assert {anonymous_client.get(asset).status_code for asset in [*assets, "/openapi.json", "/healthz"]} == {200}


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_database_outage_returns_503_until_restart(client, postgresql):
    postgresql.stop()
    try:
        responses = [client.get("/healthz"), client.post("/v1/audio/speech", json=SPEECH_BODY)]
    finally:
        postgresql.start()
    assert [(response.status_code, response.json()["error"]["code"]) for response in responses] == [
        (503, "storage")
    ] * 2
    assert "tester" not in responses[0].text
    assert client.get("/api/providers/main/voices").status_code == 200
