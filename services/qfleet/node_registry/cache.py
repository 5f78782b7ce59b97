"""The cache of the fleet's nodes. It only routes: a node's owner still checks every placement."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain

import msgspec
from msgspec.structs import replace

from qfleet.node_registry import handovers, reports
from qfleet.node_registry.state import Source, State
from qfleet.runtime.feed_log import Update
from qfleet_schemas.feeds import Cursor
from qfleet_schemas.fields import MAX_SECONDS, PAGE_BYTES
from qfleet_schemas.nodes import MAX_NODES_PER_PAGE, CachedNode, ListNodes, Node, NodePage
from qfleet_schemas.settings import ServerInfo


def resume_from(state: State, source: str) -> Cursor | None:
    """A cursor is worth nothing without the rows that it stands for."""
    known = state.sources.get(source)
    return known.cursor if known and known.rows == state.ownership.records_from[source] else None


def drop_former_servers(state: State) -> None:
    for key in [key for key in state.cache if key[0] not in state.fleet]:
        state.cache.delete(key)
    for server in [server for server in state.sources if server not in state.fleet]:
        state.sources.delete(server)


def take_update(state: State, source: ServerInfo, update: Update[Node], now: float) -> None:
    kept = {change.key: change.row for change in update.changes if change.row.departed or not change.gone}
    gone = update.gone_from(key for server, key in state.cache if server == source.name)
    for key in gone - kept.keys():
        state.cache.delete((source.name, key))
    for node in kept.values():
        node = replace(node, server=source.name, site=source.site)  # a server speaks only for itself
        if state.cache.get((source.name, node.feed_key)) != node:
            state.cache.put(node)
    rows = state.ownership.records_from[source.name]
    state.sources.put(Source(server=source.name, cursor=update.cursor, rows=rows, heard=now))
    if source.site == state.server.site:
        for node in kept.values():
            _give_way(state, node.name, now)


def note_heard(state: State, heard: Mapping[str, float]) -> None:
    """Stored now and then, so that the age of a silent server's records outlasts a restart."""
    for server, moment in heard.items():
        if known := state.sources.get(server):
            state.sources.put(replace(known, heard=max(moment, known.heard)))


def owners_of(state: State, names: Iterable[str]) -> dict[str, str]:
    claims = {name: state.ownership.claims_on(state.server.site, name) for name in names}
    return {name: nodes[0].server for name, nodes in claims.items() if nodes}


def list_nodes(state: State, request: ListNodes, silent: Collection[str], now: float) -> NodePage:
    """A host is never split over pages, nor does its place depend on its owner."""
    ages = {server: _age(state.sources.get(server), now) for server in silent}
    page: list[CachedNode] = []
    room = PAGE_BYTES
    for host in _hosts(state, request):
        entries = [
            CachedNode(node=node, age=ages.get(node.server), conflict=state.ownership.in_conflict(node))
            for node in host
        ]
        room -= len(msgspec.json.encode(entries))
        if page and (room < 0 or len(page) + len(entries) > MAX_NODES_PER_PAGE):
            return NodePage(nodes=tuple(page), more=True)
        page += entries
    return NodePage(nodes=tuple(page), more=False)


def _hosts(state: State, request: ListNodes) -> Iterator[list[Node]]:
    ownership = state.ownership
    if request.name is None:
        keys = ownership.hosts_after(request.after)
        return (ownership.current_nodes_of(key) for key in keys if request.site in (None, key[0]))
    sites = {server.site for server in state.fleet if request.site in (None, server.site)}
    claims = chain.from_iterable(ownership.claims_on(site, request.name) for site in sites)
    in_order = sorted(claims, key=lambda node: node.host_key)
    return ([node] for node in in_order if request.after is None or node.host_key > request.after)


def _age(source: Source | None, now: float) -> int:
    """A server that was never heard has only the records that a former owner has just passed on."""
    return min(max(int(now - source.heard), 0), MAX_SECONDS) if source else 0


def _give_way(state: State, name: str, now: float) -> None:
    """A sibling's news may bear on this server's own node of the same name."""
    if own := state.nodes.get(name):
        if later := state.ownership.successor_of(own):  # we missed a verdict, or were restored from a backup
            handovers.release(state, own.mom, later.server)
        else:
            reports.concede_if_beaten(state, name, now)
