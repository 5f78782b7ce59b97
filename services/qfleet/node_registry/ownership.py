"""Who owns a node. That is never stored: it follows from what each server's feed has said so far.

Two questions are settled here, in the same way at every server:

- Of the records of one host, which are current? Those of the highest epoch. A former owner's trace has
  the new epoch too, and stands in until the new owner is heard. A server's epoch for a host only ever
  rises, so the answer never goes back, in whatever order the feeds arrive.
- Of different nodes with one name, which has it? The one that a mom has reported.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import TypeVar

from msgspec.structs import replace

from qfleet.runtime.directory import Directory
from qfleet_schemas.nodes import HostKey, Node

Key = TypeVar("Key")

_Records = dict[tuple[str, str], Node]
"""By server and feed key."""


class Ownership:
    """An index of every record that a registry holds: its own and cached, nodes and traces."""

    def __init__(self, fleet: Directory) -> None:
        self._fleet = fleet
        self._by_name: dict[tuple[str, str], _Records] = {}
        self._by_host: dict[HostKey, _Records] = {}
        self._hosts_in_order: list[HostKey] | None = None
        self.records_from: Counter[str] = Counter()

    def index(self, before: Node | None, after: Node | None) -> None:
        if (before and before.host_key) != (after and after.host_key):
            self._hosts_in_order = None
        if before:
            self.records_from[before.server] -= 1
            _remove(self._by_name, (before.site, before.name), before)
            _remove(self._by_host, before.host_key, before)
        if after:
            self.records_from[after.server] += 1
            key = after.server, after.feed_key
            self._by_name.setdefault((after.site, after.name), {})[key] = after
            self._by_host.setdefault(after.host_key, {})[key] = after

    def claims_on(self, site: str, name: str) -> list[Node]:
        """The current nodes of this name, strongest claim first. More than one is a conflict."""
        claims = self._current(self._by_name.get((site, name), {}).values())
        return sorted(claims, key=lambda n: (not n.hardware, bool(n.down_reason), bool(n.host), n.server))

    def in_conflict(self, node: Node) -> bool:
        """All claimants are, until a mom has reported to one; from then on only the others."""
        if len(self._by_name[node.site, node.name]) == 1:
            return False
        first, *others = self.claims_on(node.site, node.name)
        return bool(others) and not (first.hardware and first.server == node.server)

    def records_of(self, host: HostKey) -> list[Node]:
        """Current or not, with natural vnodes first."""
        return sorted(self._by_host.get(host, {}).values(), key=lambda node: (bool(node.host), node.name))

    def current_nodes_of(self, host: HostKey) -> list[Node]:
        return self._current(self.records_of(host))

    def hosts_after(self, after: HostKey | None) -> Iterable[HostKey]:
        if self._hosts_in_order is None:
            self._hosts_in_order = sorted(self._by_host)
        return islice(self._hosts_in_order, bisect_right(self._hosts_in_order, after or ("", "", "")), None)

    def successor_of(self, node: Node) -> Node | None:
        """The latest record of the same host, if that is later than this one."""
        namesakes = self._by_name.get((node.site, node.mom), {}).values()
        later = [other for other in namesakes if other.uid == node.uid and _rank(other) > _rank(node)]
        return max(later, key=_rank, default=None)

    def _current(self, records: Iterable[Node]) -> list[Node]:
        nodes = []
        for record in records:
            if self.successor_of(record):
                continue
            if not record.departed:
                nodes.append(record)
            elif record.departed.to and record.departed.to in self._fleet:
                nodes.append(replace(record, server=record.departed.to, departed=None))
        return nodes


def _rank(record: Node) -> tuple[int, bool]:
    """Within an epoch, the owner's own word counts for more than its predecessor's."""
    return record.epoch, not (record.departed and record.departed.to)


def _remove(index: dict[Key, _Records], key: Key, node: Node) -> None:
    del index[key][node.server, node.feed_key]
    if not index[key]:
        del index[key]
