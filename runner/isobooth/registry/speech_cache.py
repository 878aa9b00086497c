"""One speech cache for all accounts, in which no account can evict another's fair share."""

from collections import Counter, OrderedDict
from typing import Any

from isobooth.providers import SpeechCache


class AccountSpeechCache(SpeechCache):
    """Holds `max_bytes` in total, and evicts from the account that holds most. Each namespace is a tuple that starts
    with an account id. It is used on one event loop.
    """

    def __init__(self, max_bytes: int) -> None:
        super().__init__(max_bytes)
        self._entries_by_account: dict[str, OrderedDict[Any, Any]] = {}
        self._byte_counts: Counter[str] = Counter()

    def get_entry(self, key: Any) -> Any:
        entries = self._entries_by_account.get(key[0][0])
        if not entries or key not in entries:
            return None
        entries.move_to_end(key)
        return entries[key]

    def store_entry(self, key: Any, entry: Any) -> None:
        account_id = key[0][0]
        entries = self._entries_by_account.setdefault(account_id, OrderedDict())
        if key not in entries:
            entries[key] = entry
            self._byte_counts[account_id] += entry.size
        while self._byte_counts.total() > self.max_bytes:
            ((account_id, _),) = self._byte_counts.most_common(1)
            self._byte_counts[account_id] -= self._entries_by_account[account_id].popitem(last=False)[1].size
            if not self._entries_by_account[account_id]:
                del self._entries_by_account[account_id], self._byte_counts[account_id]
