"""Fitting one job's chunks onto one server's nodes."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from qfleet.pbs.limits import format_amount
from qfleet_schemas.jobs import RESOURCES, Amounts, Chunk, JobSpec, Slot, amounts_by_node
from qfleet_schemas.nodes import NodeLoad
from qfleet_schemas.runs import MAX_RUNS_PER_NODE


def fit(spec: JobSpec, nodes: Collection[NodeLoad]) -> tuple[Slot, ...] | None:
    """First fit, leaving nodes with gpus for last. The slots are in the order of the select statement."""
    usable = sorted(
        (node for node in nodes if _takes(node, spec)), key=lambda node: (node.available.ngpus, node.name)
    )
    if spec.place.arrangement == "pack":
        total = spec.total
        for node in usable:
            if not node.free.lacks(total) and all(_may_use(chunk, node) for chunk in spec.select):
                return tuple(_slot(chunk, node.name) for chunk in spec.each_chunk())
        return None
    return _spread(spec.select, usable, one_each=spec.place.arrangement != "free")


def occupy(nodes: dict[str, NodeLoad], spec: JobSpec, slots: tuple[Slot, ...]) -> None:
    for name, amounts in amounts_by_node(slots).items():
        if node := nodes.get(name):
            exclusive = node.exclusive or spec.place.exclusive
            nodes[name] = replace(
                node, assigned=node.assigned + amounts, jobs=node.jobs + 1, exclusive=exclusive
            )


def shortfall(spec: JobSpec, servers: Sequence[Collection[NodeLoad]]) -> str:
    """Why a job fits on none of these servers, in PBS's words: requested, available and total amounts."""
    emptied = [
        [NodeLoad(name=node.name, open=True, available=node.available) for node in of] for of in servers
    ]
    possible = any(fit(spec, nodes) for nodes in emptied)
    verdict = "Not Running" if possible else "Can Never Run"
    # A job runs within one server, so what counts is the best that any one of them has.
    free = [sum((node.free for node in of if node.open), Amounts()) for of in servers]
    total = [sum((node.available for node in of), Amounts()) for of in servers]
    for resource in RESOURCES:
        asked, now, ever = (
            max((getattr(amounts, resource) for amounts in each), default=0)
            for each in ([spec.total], free, total)
        )
        if asked > max(now if possible else ever, 0):
            r, a, t = (format_amount(resource, max(amount, 0)) for amount in (asked, now, ever))
            return f"{verdict}: Insufficient amount of resource: {resource} (R: {r} A: {a} T: {t})"
    return f"{verdict}: Not enough {'free' if possible else 'total'} nodes available"


def _spread(select: Sequence[Chunk], nodes: list[NodeLoad], *, one_each: bool) -> tuple[Slot, ...] | None:
    free = {node.name: node.free for node in nodes}
    options = [
        [node.name for node in nodes if _may_use(chunk, node) and not free[node.name].lacks(chunk.amounts)]
        for chunk in select
    ]
    placed: list[list[Slot]] = [[] for _ in select]
    # The choosiest chunks go first, and then the largest, before others take the only nodes that suit them.
    for kind in sorted(range(len(select)), key=lambda kind: (len(options[kind]), -select[kind].ncpus)):
        chunk, slots = select[kind], placed[kind]
        for name in options[kind]:
            while len(slots) < chunk.count and name in free and not free[name].lacks(chunk.amounts):
                slots.append(_slot(chunk, name))
                free[name] -= chunk.amounts
                if one_each:
                    del free[name]
        if len(slots) < chunk.count:
            return None
    return tuple(slot for slots in placed for slot in slots)


def _takes(node: NodeLoad, spec: JobSpec) -> bool:
    most_jobs = 1 if spec.place.exclusive else MAX_RUNS_PER_NODE
    return node.open and not node.exclusive and node.jobs < most_jobs


def _may_use(chunk: Chunk, node: NodeLoad) -> bool:
    return chunk.host in (None, node.name) and chunk.vnode in (None, node.name)


def _slot(chunk: Chunk, node: str) -> Slot:
    return Slot(node=node, ncpus=chunk.ncpus, mem=chunk.mem, ngpus=chunk.ngpus)
