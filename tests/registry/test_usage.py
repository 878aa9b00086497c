import csv
import io
import re
from dataclasses import replace

import pytest

from isobooth import InvalidRequest
from isobooth.registry import usage
from tests.registry.helpers import BlockedCall, speak_text
from tests.support.platform import add_provider, on_both_databases


@on_both_databases
async def test_usage_by_time_token_request_and_account(populated_registry, calls, working_vendor):
    registry = populated_registry
    registry.accounts.add("team")
    add_provider(registry, account="team")
    tokens = [registry.tokens.new(account) for account in ("default", "default", "team")]
    for index, token in enumerate(tokens):
        caller = replace(await calls.authenticate(token.token), request_id=f"request-{index}")
        await speak_text(calls, "a" * (index + 1), account=caller)
    third, second, first = registry.usage.recent()

    assert registry.usage.recent(since=second.started_at, until=third.started_at) == [second]
    assert registry.usage.recent(token_id=tokens[0].id) == registry.usage.recent(request_id="request-0") == [first]
    assert registry.account().usage.recent(token_id=tokens[2].id) == []
    assert {total.token_id: total.characters for total in registry.account().usage.totals(group_by="token")} == {
        tokens[0].id: 1,
        tokens[1].id: 2,
    }
    assert [(total.account, total.calls) for total in registry.usage.totals(group_by="account")] == [
        ("default", 2),
        ("team", 1),
    ]


async def test_cancelled_calls_and_voice_listings_are_counted_apart(populated_registry, calls, vendor):
    blocked_call = await BlockedCall(calls, vendor).wait_for_request()
    blocked_call.task.cancel()
    await blocked_call.release_response()
    for _ in range(3):
        await calls.voices("main")
    totals = populated_registry.account().usage.totals(group_by="account")
    assert [(total.method, total.calls, total.failures, total.cancelled) for total in totals] == [
        ("transcribe", 1, 0, 1),
        ("voices", 3, 0, 0),
    ]


@on_both_databases
async def test_csv_has_every_record_and_no_formula(populated_registry, calls, monkeypatch):
    monkeypatch.setattr(usage, "MAX_PAGE_SIZE", 2)
    expected_cells = {
        "=1+1": "'=1+1",
        " -2": "' -2",
        "@a": "'@a",
        "\uff0b1": "'\uff0b1",
        "a;=1": "a;'=1",
        'a-b,"c"': 'a-b,"c"',
    }
    caller = await calls.get_caller("default")
    for request_id in expected_cells:
        await calls.voices("main", account=replace(caller, request_id=request_id))
    rows = list(csv.DictReader(io.StringIO("".join(populated_registry.usage.export_csv()))))
    assert [row["request_id"] for row in rows] == list(expected_cells.values())
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z", rows[0]["started_at"])
    assert [rows[0][name] for name in ("account", "method", "cache_hit", "characters")] == [
        "default",
        "voices",
        "false",
        "0",
    ]


@pytest.mark.parametrize(
    "request_id", ["a\0b", "a\nb", "\ud800", "a" * 129], ids=["nul", "newline", "surrogate", "long"]
)
def test_unstorable_request_id_is_rejected(registry, request_id):
    with pytest.raises(InvalidRequest, match="request_id must be"):
        replace(registry.accounts.get_caller("default"), request_id=request_id)
