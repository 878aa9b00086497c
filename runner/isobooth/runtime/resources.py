"""One budget of memory, descriptors and processes for all of a runner's calls, shared fairly."""

import os
import threading
from collections.abc import Hashable
from typing import Self

from isobooth_bridge.budget import Resource
from isobooth_bridge.errors import OverloadError
from isobooth_bridge.system_limits import read_descriptor_capacity, read_process_capacity

# An owner may hold at most this multiple of what stays free. Alone, an account gets 3/4 and a plugin 7/8 of the whole;
# each further owner gets the same fraction of the remainder, so a newcomer always finds some.
_ACCOUNT_FACTOR = 3
_PLUGIN_FACTOR = 7
_LIMIT_NAMES: dict[Resource, str] = {
    "memory": "Limits.total_memory_bytes",
    "descriptors": "half of `ulimit -n`",
    "processes": "half of `ulimit -u` or of the cgroup's pids.max",
}

_lock = threading.RLock()
# Held across fork, or a child could inherit it from a thread that it does not have.
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class ResourceBudget:
    """Safe to use from several event loops."""

    def __init__(self, total_memory_bytes: int) -> None:
        self.capacity: dict[Resource, int] = {
            "memory": total_memory_bytes,
            "descriptors": read_descriptor_capacity(),
            "processes": read_process_capacity(),
        }
        self._usage: dict[Resource, dict[Hashable, int]] = {name: {} for name in self.capacity}

    def get_usage(self, name: Resource) -> int:
        return self._usage[name].get(None, 0)

    def is_half_free(self) -> bool:
        """Whether calls leave room for connections that are only kept warm."""
        return all(2 * self.get_usage(name) < self.capacity[name] for name in ("memory", "descriptors"))

    def adjust(self, name: Resource, amount: int, account: Hashable, plugin: Hashable) -> None:
        """Adds `amount`, which may be negative. Raises OverloadError if an owner would exceed its share."""
        usage, owners = self._usage[name], (None, ("account", account), ("plugin", plugin))
        with _lock:
            total = usage.get(None, 0) + amount
            # No owner can exceed its share while all of them together are within the smaller one.
            if amount > 0 and total > _ACCOUNT_FACTOR * (free := self.capacity[name] - total):
                for owner, factor in ((owners[1], _ACCOUNT_FACTOR), (owners[2], _PLUGIN_FACTOR)):
                    if (held := usage.get(owner, 0)) + amount > factor * free:
                        raise OverloadError(
                            f"the {owner[0]}'s share of {name} is used up: it holds {held:,} and needs "
                            f"{amount:,} more, of {self.capacity[name]:,} for all calls ({_LIMIT_NAMES[name]})"
                        )
            for key in owners:
                if held := usage.get(key, 0) + amount:
                    usage[key] = held
                else:
                    usage.pop(key, None)


class Reservation:
    """What one call or invocation holds. Leaving its `with` block releases all of it."""

    def __init__(self, budget: ResourceBudget, account: Hashable, plugin: Hashable) -> None:
        self.account = account
        self._budget = budget
        self._plugin = plugin
        self._amounts: dict[Resource, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release_all()

    def create_sibling(self) -> Reservation:
        """An empty reservation with the same owners and its own lifetime."""
        return Reservation(self._budget, self.account, self._plugin)

    def reserve(self, name: Resource, amount: int) -> None:
        """Raises OverloadError, and reserves nothing, if `amount` does not fit."""
        self._budget.adjust(name, amount, self.account, self._plugin)
        self._amounts[name] = self._amounts.get(name, 0) + amount

    def release(self, name: Resource, amount: int) -> None:
        if amount := min(amount, self._amounts.get(name, 0)):
            self.reserve(name, -amount)

    def release_all(self) -> None:
        while self._amounts:
            name, amount = self._amounts.popitem()
            if amount:
                self._budget.adjust(name, -amount, self.account, self._plugin)
