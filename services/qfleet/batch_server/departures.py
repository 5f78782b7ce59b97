"""The source's two steps of a move: depart and settle. Only a recorded refusal brings a job back."""

from qfleet.batch_server import guests
from qfleet.batch_server.capacity import allocate
from qfleet.batch_server.orders import carry_out_pending
from qfleet.batch_server.rows import OpenMove, StoredJob
from qfleet.batch_server.state import State, moved, waiting_state
from qfleet.batch_server.submission import admit
from qfleet.pbs.exec_vnode import format_exec_vnode, slots_for
from qfleet.runtime.answers import Receipt
from qfleet_schemas.errors import Code, Error, QfleetError
from qfleet_schemas.job_requests import DeleteJob, JobMoved, JobStarted, RunJob
from qfleet_schemas.jobs import Job, JobState
from qfleet_schemas.message import Done
from qfleet_schemas.moves import Cancel, Depart, Departed, MoveId, Offer, Verdict


def depart(state: State, message: Depart, receipt: Receipt, now: float) -> Departed | JobStarted | JobMoved:
    """A route to this very server is carried out at once."""
    request, route = message.request, message.route
    stored = _movable_job(state, message)
    job = stored.job
    if isinstance(route, Error):
        raise QfleetError.from_reply(route)
    queue: str | None
    if isinstance(request, RunJob):
        queue, slots = job.queue, slots_for(job.spec, route.exec_vnode or request.exec_vnode)
    else:
        queue, slots = request.queue, None

    if route.server == state.name:
        if slots:
            return _outcome(allocate(state, stored, slots, now).job)
        queue, spec = admit(state, job.owner, queue, job.spec)
        return _outcome(state.update(stored, now, queue=queue, spec=spec).job)

    job = state.update(stored, now, state=JobState.TRANSIT, hop=job.hop + 1).job
    number = state.count_up(f"moves to {route.server}")
    move = MoveId(
        source=state.name, destination=route.server, number=number, job=job.id, uid=job.uid, hop=job.hop
    )
    state.moves.put(OpenMove(id=move, queue=queue, slots=slots, receipt=receipt))
    return Departed(move=move)


def next_step(state: State, move_id: MoveId) -> Offer | Cancel | Done:
    """What the mover is to send the destination, if anything."""
    move = state.moves.get(move_id)
    if move is None:
        return Done()
    floor = min(other.number for other in state.moves if other.destination == move_id.destination)
    stored, pending = _in_transit(state, move_id), state.orders.get(move_id.job)
    # A job that is no longer in transit has arrived, and a cancel simply fetches that verdict.
    if stored is None or (pending and isinstance(pending.order, DeleteJob)):
        reason = QfleetError(Code.BADSTATE, f"{move_id.job} was deleted on its way")
        return Cancel(move=move_id, floor=floor, reason=reason.as_reply())
    return Offer(
        move=move_id, floor=floor, job=stored.job, files=stored.files, queue=move.queue, slots=move.slots
    )


def settle(state: State, verdict: Verdict, now: float) -> Done:
    move = state.moves.get(verdict.move)
    if move is None:
        return Done()
    state.moves.delete(move.id)
    stored, outcome = _in_transit(state, move.id), verdict.outcome
    if isinstance(outcome, Error):
        state.answers.record(move.receipt, outcome)
        if stored:
            state.update(stored, now, state=waiting_state(stored.job.held))
            carry_out_pending(state, stored.job.id, now)
    else:
        state.answers.record(move.receipt, _outcome(outcome.job))
        if stored and stored.guest:
            state.jobs.delete(stored.job.id)  # its new holder reports to its origin
        elif stored:
            guests.take_report(state, outcome.job)
    return Done()


def _movable_job(state: State, message: Depart) -> StoredJob:
    request = message.request
    caller, stored = state.caller(message.sender, request.user), state.find(request.job)
    job = stored.job
    if isinstance(request, RunJob) and request.if_version not in (None, job.version):
        raise QfleetError(Code.NORUNALTEREDJOB)
    if job.server != state.name:
        raise moved(job.id, job.server)
    if not isinstance(request, RunJob):
        caller.require_owner(job.owner)
    elif message.sender.role is not None:  # an outside program got here by its right to run jobs
        caller.require_manager("run a job")
    if job.state not in (JobState.QUEUED, JobState.HELD):
        raise QfleetError(Code.BADSTATE, f"{job.id} is {'in transit' if job.run is None else 'running'}")
    return stored


def _in_transit(state: State, move: MoveId) -> StoredJob | None:
    stored = state.jobs.get(move.job)
    awaited = (JobState.TRANSIT, state.name, move.hop)
    return stored if stored and (stored.job.state, stored.job.server, stored.job.hop) == awaited else None


def _outcome(job: Job) -> JobStarted | JobMoved:
    if job.run:
        return JobStarted(job=job.id, server=job.server, exec_vnode=format_exec_vnode(job.run.slots))
    return JobMoved(job=job.id, server=job.server, queue=job.queue)
