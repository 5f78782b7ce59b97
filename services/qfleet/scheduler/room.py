"""The free room of a site, for one round of planning."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from qfleet.scheduler import fitting
from qfleet_schemas.jobs import Job, Slot
from qfleet_schemas.nodes import NodeLoad


class Placement(NamedTuple):
    """`server` owns the first slot. A slot that another server owns names it."""

    job: Job
    server: str
    slots: tuple[Slot, ...]

    @property
    def spans_servers(self) -> bool:
        return any(slot.server for slot in self.slots)


class Room:
    """A silent server's nodes are closed for now, not gone."""

    def __init__(self, loads: Mapping[str, Mapping[str, NodeLoad]], live: Collection[str]) -> None:
        self._nodes = {
            server: dict(nodes)
            if server in live
            else {name: replace(node, open=False) for name, node in nodes.items()}
            for server, nodes in loads.items()
        }

    def place(self, job: Job, servers: Sequence[str], *, led_by: str | None = None) -> Placement | None:
        """Within the first server that has room for the whole job, or failing that across them."""
        for server in [led_by] if led_by else servers:
            if slots := fitting.fit(job.spec, self._of([server])):
                return Placement(job, server, slots)
        if len(servers) < 2 or not fitting.can_span(job.spec):
            return None
        # Of two servers that have one name on their books, only one has the node open.
        owners = {node.name: server for server in servers for node in self._of([server]) if node.open}
        slots = fitting.fit(job.spec, [node for node in self._of(servers) if node.open])
        if not slots or led_by not in (None, leader := owners[slots[0].node]):
            return None
        claimed = (
            slot if owners[slot.node] == leader else replace(slot, server=owners[slot.node]) for slot in slots
        )
        return Placement(job, leader, tuple(claimed))

    def occupy(self, placement: Placement) -> None:
        for owner in {slot.server for slot in placement.slots}:
            slots = [slot for slot in placement.slots if slot.server == owner]
            fitting.occupy(self._nodes.get(owner or placement.server, {}), placement.job.spec, slots)

    def shortfall(self, job: Job, servers: Sequence[str]) -> str:
        return fitting.shortfall(job.spec, self._of(servers))

    def _of(self, servers: Sequence[str]) -> list[NodeLoad]:
        return [node for server in servers for node in self._nodes.get(server, {}).values()]
