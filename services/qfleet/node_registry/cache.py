"""The cache of the fleet's nodes. It only routes: a node's owner still checks every placement."""

import heapq
from collections.abc import Collection
from itertools import chain

from msgspec.structs import replace

from qfleet.node_registry.state import Source, State
from qfleet.runtime.feed_log import Update
from qfleet_schemas import codec
from qfleet_schemas.nodes import MAX_NODES_PER_PAGE, CachedNode, ListNodes, Node, NodePage
from qfleet_schemas.settings import ServerInfo


def take_update(state: State, source: ServerInfo, update: Update[Node]) -> None:
    held = (name for server, name in state.cache if server == source.name)
    for name in update.gone_from(held):
        state.cache.delete((source.name, name))
    for node in update.rows:
        node = replace(node, server=source.name, site=source.site)  # a server speaks only for itself
        if state.cache.get((source.name, node.name)) != node:
            state.cache.put(node)
    state.sources.put(Source(server=source.name, cursor=update.cursor))


def owners_of(state: State, names: Collection[str]) -> dict[str, str]:
    claims = {name: state.claims_on(state.server.site, name) for name in names}
    return {name: nodes[0].server for name, nodes in claims.items() if nodes}


def list_nodes(state: State, request: ListNodes, live_servers: Collection[str]) -> NodePage:
    def key(node: Node) -> tuple[str, str]:
        return node.server, node.name

    def wanted(node: Node) -> bool:
        named = request.site in (None, node.site) and request.name in (None, node.name)
        return named and key(node) > (request.after or ("", ""))

    def entry(node: Node) -> CachedNode:
        conflict = len(state.claims_on(node.site, node.name)) > 1
        return CachedNode(node=node, stale=node.server not in live_servers, conflict=conflict)

    if request.site and request.name:
        candidates = state.claims_on(request.site, request.name)
    else:
        candidates = list(chain(state.nodes.values(), state.cache.values()))
    first = heapq.nsmallest(MAX_NODES_PER_PAGE + 1, filter(wanted, candidates), key=key)
    page = codec.first_page(map(entry, first[:MAX_NODES_PER_PAGE]))
    return NodePage(nodes=page, more=len(page) < len(first))
