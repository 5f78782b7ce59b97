"""The destination's step of a move: one verdict for each hop, recorded with whatever it caused.

An offer whose vnodes span servers gets its verdict only when their owners have answered.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from qfleet.batch_server import claims
from qfleet.batch_server.capacity import allocate, check_room
from qfleet.batch_server.orders import carry_out_pending
from qfleet.batch_server.rows import StoredJob
from qfleet.batch_server.state import State, waiting_state
from qfleet.batch_server.submission import admit, keep_pieces
from qfleet.pbs.exec_vnode import format_exec_vnode
from qfleet.runtime.answers import outcome_of
from qfleet_schemas.errors import Code, Error, QfleetError
from qfleet_schemas.job_requests import JobMoved, JobStarted
from qfleet_schemas.jobs import Job, JobSpec, Slots
from qfleet_schemas.message import Done
from qfleet_schemas.moves import Accepted, Cancel, MoveId, Offer, Verdict


def arrive(state: State, offer: Offer, now: float) -> Verdict | None:
    """None while the offer is gathering its claims."""

    def judge() -> Accepted | Done:
        keep_pieces(state, offer.job.owner, offer.pieces)
        if not offer.slots or not any(slot.server for slot in offer.slots):
            return _accept(state, offer, offer.slots, now)
        _admit(state, offer)  # so that a hopeless offer troubles no other server
        claims.begin(state, offer, check_room(state, offer.slots, offer.job.spec.place))
        return Done()

    _check_floor(state, offer.move, offer.floor)
    if offer.move not in state.verdicts and offer.move not in state.gatherings:
        outcome = outcome_of(state.journal, judge)
        if not isinstance(outcome, Done):
            _record(state, offer.move, outcome)
    return state.verdicts.get(offer.move)


def conclude_gathering(state: State, move: MoveId, granted: Mapping[str, Slots] | Error, now: float) -> None:
    """`granted` is by server, or else the first refusal. This server's own vnodes are checked again."""
    if gathering := state.gatherings.get(move):
        offer = gathering.offer
        if isinstance(granted, Error):
            _record(state, move, granted)
        else:
            slots = claims.with_hosts(offer.slots or (), granted)
            _record(state, move, outcome_of(state.journal, lambda: _accept(state, offer, slots, now)))


def cancel(state: State, request: Cancel) -> Verdict:
    _check_floor(state, request.move, request.floor)
    if request.move not in state.verdicts:
        _record(state, request.move, request.reason)
    return state.verdicts[request.move]


def answer_for(job: Job) -> JobStarted | JobMoved:
    """To the request that has brought a job to where it is."""
    if job.run:
        return JobStarted(job=job.id, server=job.server, exec_vnode=format_exec_vnode(job.run.slots))
    return JobMoved(job=job.id, server=job.server, queue=job.queue)


def _record(state: State, move: MoveId, outcome: Accepted | Error) -> None:
    state.gatherings.delete(move)
    state.verdicts.put(Verdict(move=move, outcome=outcome))


def _check_floor(state: State, move: MoveId, floor: int) -> None:
    """Below the floor the verdict may have been purged, so a late offer must not be judged anew."""
    if move.number < _raise_floor(state, move.source, floor):
        raise QfleetError(Code.IVALREQ, f"move {move.number} from {move.source} is settled")


def _raise_floor(state: State, source: str, floor: int) -> int:
    name = f"floor of moves from {source}"
    if state.raise_floor(name, floor):
        for move in [move for move in state.verdicts if move.source == source and move.number < floor]:
            state.verdicts.delete(move)
    return state.counter(name)


def _admit(state: State, offer: Offer) -> tuple[str, JobSpec]:
    job, known = offer.job, state.jobs.get(offer.job.id)
    # Equal progress is no clash: an origin may have had a report of this very departure.
    if known and (known.job.uid != job.uid or known.job.progress > job.progress):
        raise QfleetError(Code.JOBEXIST, job.id)
    if not known and job.origin == state.name:
        raise QfleetError(Code.UNKJOBID, f"its origin has no unfinished job {job.id}")
    if offer.move.source == state.name:  # it has left its queue only to gather claims
        return job.queue, job.spec
    return admit(state, job.owner, offer.queue, job.spec)


def _accept(state: State, offer: Offer, slots: Slots | None, now: float) -> Accepted:
    job, (queue, spec) = offer.job, _admit(state, offer)
    stored = StoredJob(job=replace(job, server=state.name), files=offer.files, guest=job.origin != state.name)
    stored = state.update(stored, now, queue=queue, spec=spec, state=waiting_state(job.held))
    if slots:
        stored = allocate(state, stored, slots, now)
    state.answers.record(offer.receipt, answer_for(stored.job))
    carry_out_pending(state, job.id, now)
    return Accepted(job=stored.job)
