from datetime import timedelta

import pytest

from isobooth import InvalidRequest
from isobooth.registry import Conflict, NotFound
from isobooth.registry.tables import get_current_time
from tests.support.platform import (
    KEY,
    NEW_KEY,
    add_provider,
    create_response_handler,
    list_sent_keys,
    on_both_databases,
)


@on_both_databases
async def test_account_cannot_access_provider_of_other_account(populated_registry, calls):
    await calls.voices("main")
    populated_registry.accounts.add("other")
    other = populated_registry.account("other")
    assert (other.providers.all(), other.models.all(), other.usage.recent(), other.usage.totals()) == ([], [], [], [])
    for operation in (
        lambda: other.providers.get("main"),
        lambda: other.providers.change("main", settings={"apiKey": NEW_KEY}),
        lambda: other.providers.remove("main"),
        lambda: other.models.add("main", "new", type="tts"),
        lambda: other.models.get("main", "tts"),
        lambda: other.models.remove("main", "tts"),
    ):
        with pytest.raises(NotFound):
            operation()
    with pytest.raises(NotFound):
        await calls.speak("main/tts", "Hi", voice="ann", account="other")


async def test_same_named_providers_use_their_own_account_keys(populated_registry, calls, vendor):
    vendor.add_handler("POST", "/speak", create_response_handler())
    populated_registry.accounts.add("other")
    add_provider(populated_registry, account="other", key=NEW_KEY)
    for account in ("default", "other", "default"):
        await calls.speak("main/tts", "Hi", voice="ann", account=account)
    assert list_sent_keys(vendor) == [KEY, NEW_KEY, KEY]


@on_both_databases
async def test_recreated_account_inherits_nothing(populated_registry, calls):
    populated_registry.accounts.add("other")
    add_provider(populated_registry, account="other")
    token = populated_registry.tokens.new("other").token
    await calls.voices("main", account="other")
    populated_registry.accounts.remove("other")
    populated_registry.accounts.add("other")

    assert populated_registry.tokens.authenticate(token) is None
    assert populated_registry.account("other").usage.recent() == []
    with pytest.raises(NotFound):
        await calls.voices("main", account="other")


def test_default_account_cannot_be_removed_or_duplicated(registry):
    with pytest.raises(Conflict):
        registry.accounts.remove("default")
    with pytest.raises(Conflict):
        registry.accounts.add("default")


@on_both_databases
def test_token_authenticates_until_revoked(registry):
    account_token, operator_token = registry.tokens.new(), registry.tokens.new(operator=True, label="me")
    assert [registry.tokens.authenticate(record.token).operator for record in (account_token, operator_token)] == [
        False,
        True,
    ]
    assert registry.tokens.authenticate(account_token.token[:-1]) is None
    registry.tokens.revoke(account_token.id)
    assert registry.tokens.authenticate(account_token.token) is None
    assert [(record.id, record.label) for record in registry.tokens.all()] == [(operator_token.id, "me")]


def test_stored_files_contain_no_token_or_key(populated_registry, home):
    new_token = populated_registry.tokens.new()
    stored_bytes = b"".join(file.read_bytes() for file in home.iterdir())
    assert new_token.id.encode() in stored_bytes
    assert new_token.token[-30:].encode() not in stored_bytes
    assert KEY.encode() not in stored_bytes
    assert new_token.token not in repr(new_token)


@on_both_databases
def test_expired_token_does_not_authenticate(registry, monkeypatch):
    expiry = get_current_time() + timedelta(hours=1)
    token = registry.tokens.new(calls_only=True, expires_at=expiry)
    caller = registry.tokens.authenticate(token.token)
    assert (caller.token_id, caller.calls_only, registry.tokens.all()[0].expires_at) == (token.id, True, expiry)
    monkeypatch.setattr("isobooth.registry.accounts.get_current_time", lambda: expiry)
    assert registry.tokens.authenticate(token.token) is None


def test_operator_token_cannot_be_calls_only(registry):
    with pytest.raises(InvalidRequest, match="both operator and calls_only"):
        registry.tokens.new(operator=True, calls_only=True)
