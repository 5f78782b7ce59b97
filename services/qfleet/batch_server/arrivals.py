"""The destination's step of a move: one verdict for each hop, recorded with whatever it caused."""

from collections.abc import Callable

from msgspec.structs import replace

from qfleet.batch_server.capacity import allocate
from qfleet.batch_server.orders import carry_out_pending
from qfleet.batch_server.rows import Counter, StoredJob
from qfleet.batch_server.state import State, waiting_state
from qfleet.batch_server.submission import admit, keep_pieces
from qfleet.runtime.answers import outcome_of
from qfleet_schemas.errors import Code, Error, QfleetError
from qfleet_schemas.moves import Accepted, Cancel, MoveId, Offer, Verdict


def arrive(state: State, offer: Offer, now: float) -> Verdict:
    return _judge(state, offer.move, offer.floor, lambda: _accept(state, offer, now))


def cancel(state: State, request: Cancel) -> Verdict:
    return _judge(state, request.move, request.floor, lambda: request.reason)


def _judge(state: State, move: MoveId, floor: int, decide: Callable[[], Accepted | Error]) -> Verdict:
    # Below the floor the verdict may have been purged, so a late offer must not be judged anew.
    if move.number < _raise_floor(state, move.source, floor):
        raise QfleetError(Code.IVALREQ, f"move {move.number} from {move.source} is settled")
    if move not in state.verdicts:
        state.verdicts.put(Verdict(move=move, outcome=outcome_of(state.journal, decide)))
    return state.verdicts[move]


def _raise_floor(state: State, source: str, floor: int) -> int:
    name = f"floor of {source}"
    if floor > state.counter(name):
        state.counters.put(Counter(name=name, value=floor))
        for move in [move for move in state.verdicts if move.source == source and move.number < floor]:
            state.verdicts.delete(move)
    return state.counter(name)


def _accept(state: State, offer: Offer, now: float) -> Accepted:
    job, guest = offer.job, offer.job.origin != state.name
    known = state.jobs.get(job.id)
    # Equal progress is no clash: an origin may have had a report of this very departure.
    if known and (known.job.uid != job.uid or known.job.progress > job.progress):
        raise QfleetError(Code.JOBEXIST, job.id)
    if not known and not guest:
        raise QfleetError(Code.UNKJOBID, f"its origin has no unfinished job {job.id}")

    queue, spec = admit(state, job.owner, offer.queue, job.spec)
    keep_pieces(state, job.owner, offer.pieces)
    stored = StoredJob(job=replace(job, server=state.name), files=offer.files, guest=guest)
    stored = state.update(stored, now, queue=queue, spec=spec, state=waiting_state(job.held))
    if offer.slots:
        stored = allocate(state, stored, offer.slots, now)
    carry_out_pending(state, job.id, now)
    return Accepted(job=stored.job)
