"""The judge of capacity: every start passes `allocate`, and nothing else takes a node."""

from functools import partial

from qfleet.batch_server.rows import StoredJob
from qfleet.batch_server.state import State
from qfleet.pbs.limits import format_amount
from qfleet.runtime.answers import outcome_of
from qfleet_schemas import codec
from qfleet_schemas.errors import Code, Error, QfleetError
from qfleet_schemas.jobs import Amounts, JobState, Run, Slots, amounts_by_node
from qfleet_schemas.message import Done
from qfleet_schemas.moves import Proposal, StartJobs, StartRefusals
from qfleet_schemas.nodes import (
    MAX_NODES_PER_PAGE,
    CloseNode,
    ListLoads,
    LoadPage,
    Node,
    NodeClosed,
    NodeJobs,
    NodeLoad,
)
from qfleet_schemas.runs import MAX_RUNS_PER_NODE


def load_of(state: State, node: Node) -> NodeLoad:
    use = state.occupancy.of(node.name)
    return NodeLoad(
        name=node.name,
        open=not node.states and not _is_closed(state, node),
        available=node.available,
        assigned=use.total,
        jobs=len(use.by_job),
        exclusive=use.exclusive,
    )


def list_loads(state: State, request: ListLoads) -> LoadPage:
    def entry(name: str) -> NodeJobs:
        cpus = {job: amounts.ncpus for job, amounts in state.occupancy.of(name).by_job.items()}
        return NodeJobs(load=load_of(state, state.nodes[name]), cpus_by_job=cpus)

    _require_nodes(state)
    names = sorted(name for name in state.nodes if name > (request.after or ""))
    page = codec.first_page(map(entry, names[:MAX_NODES_PER_PAGE]))
    return LoadPage(nodes=page, more=len(page) < len(names))


def allocate(state: State, stored: StoredJob, slots: Slots, now: float) -> StoredJob:
    """Gives a waiting job its nodes. The mom learns of it when it next calls in."""
    _require_nodes(state)
    for name, wanted in amounts_by_node(slots).items():
        _check_room(state, name, wanted, stored.job.spec.place.exclusive)
    number = stored.job.run_count + 1
    run = Run(number=number, slots=slots, started=now)
    return state.update(stored, now, state=JobState.RUNNING, run_count=number, run=run)


def start_proposals(state: State, request: StartJobs, now: float) -> StartRefusals:
    def start(proposal: Proposal) -> Done:
        stored = state.jobs.get(proposal.job)
        if not stored or stored.job.version != proposal.version or stored.job.server != state.name:
            raise QfleetError(Code.NORUNALTEREDJOB)
        if stored.job.state is not JobState.QUEUED:
            raise QfleetError(Code.BADSTATE, f"{proposal.job} is {stored.job.state}")
        if not state.settings.scheduling or not state.settings.queues[stored.job.queue].started:
            raise QfleetError(Code.RESCUNAV, "scheduling is off, or the queue is stopped")
        allocate(state, stored, proposal.slots, now)
        return Done()

    refused = {}
    for proposal in request.proposals:
        outcome = outcome_of(state.journal, partial(start, proposal))
        if isinstance(outcome, Error):
            refused[proposal.job] = outcome
    return StartRefusals(refused=refused)


def close_node(state: State, request: CloseNode) -> NodeClosed:
    """Holds whether or not the mirror has caught up with the registry, and a late copy changes nothing."""
    earlier = state.closures.get((request.name, request.uid))
    if not earlier or earlier.epoch < request.epoch:
        state.closures.put(request)
        state.occupancy.touched.add(request.name)
    return NodeClosed(jobs=len(state.occupancy.of(request.name).by_job))


def _require_nodes(state: State) -> None:
    if not state.nodes_known:
        raise QfleetError(Code.SVRDOWN, f"{state.name} has not yet heard from its node registry")


def _is_closed(state: State, node: Node) -> bool:
    closure = state.closures.get((node.name, node.uid))
    return closure is not None and closure.epoch >= node.epoch


def _check_room(state: State, name: str, wanted: Amounts, exclusive: bool) -> None:
    node = state.nodes.get(name)
    if node is None:
        raise QfleetError(Code.UNKNODE, f"{name} is not a node of {state.name}")
    load = load_of(state, node)
    if not load.open:
        raise QfleetError(Code.RESCUNAV, f"node {name} is {','.join(node.states) or 'closed'}")
    if load.exclusive or (exclusive and load.jobs):
        raise QfleetError(Code.RESCUNAV, f"node {name} is in use, and one of the jobs wants it to itself")
    if load.jobs >= MAX_RUNS_PER_NODE:
        raise QfleetError(Code.RESCUNAV, f"node {name} has {load.jobs} jobs, which is the limit")
    if resource := load.free.lacks(wanted):
        asked, free = (format_amount(resource, max(getattr(of, resource), 0)) for of in (wanted, load.free))
        raise QfleetError(Code.RESCUNAV, f"{resource}={asked} is wanted, and node {name} has {free} free")
