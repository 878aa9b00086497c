"""DNS resolvers for aiohttp."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from weakref import WeakValueDictionary

from aiohttp.abc import AbstractResolver, ResolveResult

from isobooth_bridge.policy.egress import check_resolved_addresses
from isobooth_bridge.system_limits import read_process_capacity

_MAX_CONCURRENT_LOOKUPS = 128
# A plugin's author can make every name under a domain slow to resolve.
_MAX_LOOKUPS_PER_DOMAIN = 4


class SystemResolver(AbstractResolver):
    """Runs `getaddrinfo` in its own pool, so that slow DNS for a plugin's host cannot exhaust the loop's executor."""

    def __init__(self) -> None:
        thread_count = max(2 * _MAX_LOOKUPS_PER_DOMAIN, min(_MAX_CONCURRENT_LOOKUPS, read_process_capacity() // 4))
        self._executor = ThreadPoolExecutor(thread_count, "isobooth-resolver")
        self._domain_slots: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        domain = ".".join(host.rstrip(".").split(".")[-2:])
        slots = self._domain_slots.setdefault(domain, asyncio.Semaphore(_MAX_LOOKUPS_PER_DOMAIN))
        await slots.acquire()
        lookup = asyncio.wrap_future(self._executor.submit(socket.getaddrinfo, host, port, family, socket.SOCK_STREAM))
        # The slot is taken until the thread returns, even if the request is cancelled.
        lookup.add_done_callback(lambda _: slots.release())
        flags = socket.AI_NUMERICHOST | socket.AI_NUMERICSERV
        return [
            ResolveResult(
                hostname=host, host=str(address[0]), port=port, family=address_family, proto=protocol, flags=flags
            )
            for address_family, _, protocol, _, address in await asyncio.shield(lookup)
        ]

    async def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)


class PublicResolver(AbstractResolver):
    """Raises EgressDeniedError if `resolver` returns a non-public address. aiohttp connects only to these results."""

    def __init__(self, resolver: AbstractResolver) -> None:
        self._resolver = resolver

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        results = await self._resolver.resolve(host, port, family)
        check_resolved_addresses(host, [result["host"] for result in results])
        return results

    async def close(self) -> None:
        await self._resolver.close()
