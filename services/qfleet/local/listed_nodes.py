"""The nodes that FLEET.toml lists: creating them, and telling when they are in service."""

from collections.abc import Iterable, Mapping

from qfleet.client.session import Session
from qfleet.local.errors import LocalError
from qfleet.runtime.config import MomConfig
from qfleet_schemas.errors import Code, QfleetError
from qfleet_schemas.nodes import CachedNode, NodeLoad


async def create_node(session: Session, name: str) -> None:
    """Safe to repeat: a node that this server has already is left as it is."""
    try:
        await session.manage_node("create", name, server=session.server)
    except QfleetError as error:
        if error.code is not Code.NODEEXIST:
            raise
        owners = {cached.node.server for cached in await session.list_nodes(site=session.site, name=name)}
        if others := owners - {session.server}:
            raise LocalError(
                f"servers.{session.server}.nodes.{name}: that node belongs to {others.pop()}. "
                f"Run `qfleet qmgr -c 'delete node {name}'` there, then `qfleet up` again"
            ) from None


async def awaited_node(sessions: Mapping[str, Session], moms: Iterable[MomConfig]) -> str | None:
    """Asks every server, and gives `what_is_awaited`."""
    caches = {name: await session.list_nodes() for name, session in sessions.items()}
    loads = {
        name: [node.load for node in (await session.list_loads(server=name)).items]
        for name, session in sessions.items()
    }
    return what_is_awaited(moms, caches, loads)


def what_is_awaited(
    moms: Iterable[MomConfig], caches: Mapping[str, list[CachedNode]], loads: Mapping[str, list[NodeLoad]]
) -> str | None:
    """The first thing that a listed node still lacks. Caches and loads are by server."""
    rows = {(at, row.node.server, row.node.name): row for at, cache in caches.items() for row in cache}
    accounts = {(server, load.name): load for server, listed in loads.items() for load in listed}
    for mom in moms:
        own = rows.get((mom.server, mom.server, mom.node))
        if own is None:  # a manager has deleted it, or has yet to create it
            continue
        node, hardware = own.node, own.node.hardware
        if hardware is None or node.down_reason is not None:
            return f"node {node.name} has not heard from its mom"
        if any(
            getattr(mom, name) not in (None, getattr(hardware, name)) for name in ("ncpus", "mem", "ngpus")
        ):
            return f"node {node.name} does not have its new resources"
        for at in caches:
            copy = rows.get((at, node.server, node.name))
            if copy is None or copy.stale or copy.node != node:
                return f"node {node.name} has not reached the cache of {at}"
        load = accounts.get((node.server, node.name))
        if (
            not node.states
            and not own.conflict
            and not (load and load.open and load.available == node.available)
        ):
            return f"node {node.name} is not open for jobs at {node.server}"
    return None
