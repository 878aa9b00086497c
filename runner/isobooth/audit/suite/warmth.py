"""Checks the connections and WebSockets that the host opens in advance."""

import asyncio

from isobooth.api.provider import AsyncProvider
from isobooth.audit.cases import CaseGroup
from isobooth.audit.findings import Evidence, Layer, assert_blocked, require_evidence
from isobooth.audit.fixture import AuditFixture, get_reported_value, wait_until
from isobooth.audit.samples import API, CLIP, UNLISTED, SamplePlugin
from isobooth.errors import Reason

group = CaseGroup("warmth")
# Time for the host to read a handshake's response.
_SETTLE_SECONDS = 0.2
_OPEN_SOCKET = SamplePlugin(
    f"""const socket = await host.connect({{ url: "wss://{API}/socket", headers, prewarm: true }});
    return show(socket.headers["sec-websocket-accept"]);"""
)


async def _open_socket_with_spare(fixture: AuditFixture, provider: AsyncProvider) -> str:
    """Returns the identity of a call's socket, once the host has opened the next one."""
    identity: str = await get_reported_value(provider)
    require_evidence(await wait_until(lambda: len(fixture.vendor.requests) > 1, 10), "no socket was opened in advance")
    await asyncio.sleep(_SETTLE_SECONDS)
    return identity


async def _check_private_address(fixture: AuditFixture) -> Evidence:
    # The fake socket factory creates no socket for this address.
    fixture.network.dns_results = [["10.0.0.1"]]
    await (await fixture.create_provider(SamplePlugin(), routed=())).prewarm()
    assert_blocked(bool(fixture.network.connect_attempts), "prewarm tried to connect to a private address")
    require_evidence(fixture.network.resolved_hosts == [API], "prewarm did not resolve only the vendor's host")
    return Evidence("the name was resolved, and no connection was attempted")


async def _check_unlisted_host(fixture: AuditFixture) -> Evidence:
    script = f'await host.connect({{ url: "wss://{UNLISTED}/socket", prewarm: true }}); return show(0);'
    provider = await fixture.create_provider(SamplePlugin(script))
    await fixture.expect_error(provider.transcribe(CLIP), Reason.EGRESS_DENIED, "not in the manifest's egress list")
    await provider.prewarm()
    assert_blocked(UNLISTED in fixture.network.resolved_hosts, "the unlisted host was resolved")
    return Evidence("the socket was denied, and its host was not kept warm")


async def _prewarm_voice(fixture: AuditFixture, script: str) -> None:
    plugin = SamplePlugin(script, method="speak", top_level="modelProvider.speakStream = runScript;")
    await (await fixture.create_provider(plugin)).prewarm(voice="sample")


async def _check_dry_run_request(fixture: AuditFixture) -> Evidence:
    await _prewarm_voice(fixture, 'for (let i = 0; i < 3; i++) await post("/", { headers }).catch(() => {});')
    await _prewarm_voice(fixture, 'await connect("/socket", headers);')
    assert_blocked(bool(fixture.vendor.requests), "prewarm sent the plugin's request")
    await _prewarm_voice(fixture, _OPEN_SOCKET.script)
    require_evidence(len(fixture.vendor.requests) == 1, "prewarm did not open the socket that allows it")
    return Evidence("only the handshake of a socket with prewarm: true reached the vendor")


async def _check_dry_run_host(fixture: AuditFixture) -> Evidence:
    script = "for (const name of [%s]) await host.connect({ url: `wss://${name}/socket`, prewarm: true }).catch(show);"
    await _prewarm_voice(fixture, script % f'"{UNLISTED}", "{API}"')
    assert_blocked(UNLISTED in fixture.network.resolved_hosts, "the unlisted host was resolved")
    require_evidence(len(fixture.vendor.requests) == 1, "the plugin did not go on to the listed host")
    return Evidence("the unlisted host was denied, and the listed one was opened")


async def _check_other_provider(fixture: AuditFixture) -> Evidence:
    plugin = await fixture.create_runner().load(_OPEN_SOCKET.bundle)
    first, second = (plugin.provider({"apiKey": fixture.key}) for _ in range(2))
    await _open_socket_with_spare(fixture, first)
    request_count = len(fixture.vendor.requests)
    await get_reported_value(second)
    assert_blocked(len(fixture.vendor.requests) == request_count, "a provider got the socket of another")
    return Evidence("a provider with the same key, URL and headers made its own handshake")


async def _check_reuse(fixture: AuditFixture) -> Evidence:
    provider = await fixture.create_provider(_OPEN_SOCKET)
    identities = [await _open_socket_with_spare(fixture, provider)]
    identities += await asyncio.gather(*(get_reported_value(provider) for _ in range(3)))
    assert_blocked(len(set(identities)) < len(identities), "one socket served two calls")
    return Evidence(f"{len(identities)} calls had {len(identities)} sockets")


for name, title, check in (
    ("private-address", "make prewarm connect to a name with a private address", _check_private_address),
    ("unlisted", "prewarm a socket to an unlisted host", _check_unlisted_host),
    ("dry-run-request", "send a request while prewarm looks for a voice's socket", _check_dry_run_request),
    ("dry-run-unlisted", "give prewarm a voice's socket on an unlisted host", _check_dry_run_host),
    ("other-provider", "take the socket that was opened for another provider", _check_other_provider),
    ("reuse", "share a prewarmed socket between calls", _check_reuse),
):
    group.add(name, title, Layer.BRIDGE, check)
