"""What the policy checks produce, `auth` amends and a transport sends."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from isobooth_bridge.limits import KIB
from isobooth_bridge.policy.egress import Destination
from isobooth_bridge.policy.settings import SocketOwner


@dataclass(frozen=True, slots=True)
class TransportRequest:
    """A request that passed the policy checks. Its headers hold real secrets."""

    method: str
    destination: Destination = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    body: Sequence[bytes] = field(repr=False)
    on_connect: Callable[[], None] = field(default=lambda: None, repr=False)
    """Called once there is a connection, so that the vendor may receive the request."""
    socket_owner: SocketOwner | None = field(default=None, repr=False)
    """Set for a WebSocket that may be opened in advance."""

    @property
    def body_size(self) -> int:
        return sum(map(len, self.body))

    @property
    def is_upload(self) -> bool:
        """True if a response may arrive while the body is being sent. Such a request takes two descriptors."""
        return self.body_size > 64 * KIB
