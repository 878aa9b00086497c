"""A fake resolver and socket factory for every audit runner, so that a failed guard cannot reach a real address."""

import socket

from aiohttp import AddrInfoType
from aiohttp.abc import AbstractResolver, ResolveResult

LOOPBACK = "127.0.0.1"


class FakeNetwork(AbstractResolver):
    """Records lookups and connection attempts, and allows only loopback connections to `server_port`."""

    def __init__(self, server_port: int) -> None:
        self._server_port = server_port
        self.dns_results: list[list[str]] = [[LOOPBACK]]
        """The addresses for each successive lookup, of any name. The last entry repeats."""
        self.resolved_hosts: list[str] = []
        self.connect_attempts: list[str] = []
        """The addresses that the bridge requested, except the audit's server. No socket was created for them."""

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        """Records `host` and returns the next entry of `dns_results`."""
        dns_results = self.dns_results[min(len(self.resolved_hosts), len(self.dns_results) - 1)]
        self.resolved_hosts.append(host)
        return [
            ResolveResult(
                hostname=host,
                host=address,
                port=port,
                family=socket.AF_INET6 if ":" in address else socket.AF_INET,
                proto=0,
                flags=socket.AI_NUMERICHOST,
            )
            for address in dns_results
        ]

    async def close(self) -> None:
        pass

    def create_socket(self, address_info: AddrInfoType) -> socket.socket:
        """Returns a socket if `address_info` is the audit's server. Otherwise records it and raises OSError."""
        family, socket_type, protocol, _, address = address_info
        if address[:2] != (LOOPBACK, self._server_port):
            self.connect_attempts.append(str(address[0]))
            raise OSError("the audit connects only to its own server")
        return socket.socket(family, socket_type, protocol)
