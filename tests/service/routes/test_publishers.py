from tests.support.platform import build_plugin_text
from tests.support.serving import get_error
from tests.support.signing import PUBLIC_KEY, sign_text


def test_operator_trusts_publisher_and_requires_its_signature(operator_client):
    def review_text(text):
        return operator_client.post("/api/plugins/review", json={"files": {"acme.js": text}})

    signed_text, policy = sign_text(build_plugin_text()), {"require_signature": True}
    assert operator_client.post("/api/publishers", json={"name": "acme", "public_key": PUBLIC_KEY}).status_code == 201
    assert [publisher["name"] for publisher in operator_client.get("/api/publishers").json()] == ["acme"]
    assert operator_client.put("/api/signature-policy", json=policy).status_code == 409

    review = review_text(signed_text).json()
    expected_publisher = {
        "public_key": PUBLIC_KEY,
        "name": "acme",
        "trusted": True,
        "signed_at": "2027-01-01T00:00:00Z",
    }
    assert review["publisher"] == expected_publisher
    operator_client.post("/api/plugins", json={"sha256": review["sha256"]})
    operator_client.post("/api/plugins/acme/approve", json={"sha256": review["sha256"], "keys": "keep"})
    assert operator_client.get("/api/plugins/acme").json()["publisher"] == expected_publisher
    assert operator_client.put("/api/signature-policy", json=policy).json() == policy | {"blocked_kinds": []}

    for text, expected_message in ((build_plugin_text(), "is not signed"), (f"0;{signed_text}", "was modified")):
        response = review_text(text)
        assert get_error(response) == (400, "loadFailed")
        assert expected_message in response.text

    assert operator_client.delete("/api/publishers/acme").json()["blocked_kinds"] == ["acme"]
    assert operator_client.get("/api/signature-policy").json() == policy | {"blocked_kinds": ["acme"]}
    response = operator_client.get("/api/providers/main/voices")
    assert get_error(response) == (502, "loadFailed")
    assert "is not trusted" in response.text
