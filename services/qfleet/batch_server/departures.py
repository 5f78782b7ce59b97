"""The source's two steps of a move: depart and settle. Only a recorded refusal brings a job back."""

from msgspec.structs import replace

from qfleet.batch_server import guests
from qfleet.batch_server.arrivals import answer_for
from qfleet.batch_server.capacity import allocate, check_size
from qfleet.batch_server.orders import carry_out_pending, pending
from qfleet.batch_server.rows import Listener, OpenMove, StoredJob
from qfleet.batch_server.state import State, moved, waiting_state
from qfleet.batch_server.submission import admit
from qfleet.pbs.exec_vnode import slots_for
from qfleet_schemas.errors import Code, Error, QfleetError
from qfleet_schemas.job_requests import DeleteJob, JobMoved, JobStarted, RunJob, RunOutcome
from qfleet_schemas.jobs import JobState
from qfleet_schemas.message import Done
from qfleet_schemas.moves import Accepted, Cancel, Depart, Departed, Departure, MoveId, Offer, Verdict
from qfleet_schemas.receipts import Receipt


def receipt_of(message: Depart) -> Receipt:
    """Whether the sender waits is no part of a request, so it can ask for an outcome that it missed."""
    request = message.request
    return Receipt.of(message.sender, replace(request, wait=True) if isinstance(request, RunJob) else request)


def depart_once(state: State, message: Depart, receipt: Receipt, now: float) -> Departure | Error:
    reply = state.answers.once(receipt, Departure, lambda: depart(state, message, receipt, now))
    if not isinstance(reply, Departed):
        _tell(state, _listener(message), message.request.job, reply)
    return reply


def depart(state: State, message: Depart, receipt: Receipt, now: float) -> Departure:
    """What needs no other server is carried out at once."""
    request, route = message.request, message.route
    stored = _movable_job(state, message, now)
    job = stored.job
    if isinstance(route, Error):
        raise QfleetError.from_reply(route)
    queue: str | None
    if isinstance(request, RunJob):
        written = slots_for(job.spec, route.exec_vnode or request.exec_vnode)
        slots = check_size(tuple(replace(slot, server=route.elsewhere.get(slot.node)) for slot in written))
        queue = job.queue
    else:
        queue, slots = request.queue, None

    if route.server == state.name and not route.elsewhere:
        if slots:
            return answer_for(allocate(state, stored, slots, now).job)
        queue, spec = admit(state, job.owner, queue, job.spec)
        return answer_for(state.update(stored, now, queue=queue, spec=spec).job)

    job = state.update(stored, now, state=JobState.TRANSIT, hop=job.hop + 1).job
    number = state.count_up(f"moves to {route.server}")
    move = MoveId(
        source=state.name, destination=route.server, number=number, job=job.id, uid=job.uid, hop=job.hop
    )
    state.moves.put(
        OpenMove(
            id=move,
            queue=queue,
            slots=slots,
            receipt=receipt,
            listener=_listener(message),
        )
    )
    return Departed(move=move)


def next_step(state: State, move_id: MoveId) -> Offer | Cancel | Done:
    """What the mover is to send the destination, if anything."""
    move = state.moves.get(move_id)
    if move is None:
        return Done()
    floor = min(other.number for other in state.moves if other.destination == move_id.destination)
    stored = _in_transit(state, move_id)
    # A job that is no longer in transit has arrived, and a cancel simply fetches that verdict.
    if stored is None or any(isinstance(order, DeleteJob) for order in pending(state, move_id.job)):
        reason = QfleetError(Code.BADSTATE, f"{move_id.job} was deleted on its way")
        return Cancel(move=move_id, floor=floor, reason=reason.as_reply())
    return Offer(
        move=move_id,
        floor=floor,
        job=stored.job,
        files=stored.files,
        queue=move.queue,
        slots=move.slots,
        receipt=move.receipt,
    )


def settle(state: State, verdict: Verdict, now: float) -> Done:
    move = state.moves.get(verdict.move)
    if move is None:
        return Done()
    state.moves.delete(move.id)
    stored, outcome = _in_transit(state, move.id), verdict.outcome
    answer = outcome if isinstance(outcome, Error) else answer_for(outcome.job)
    state.answers.record(move.receipt, answer)
    _tell(state, move.listener, move.id.job, answer)
    if stored and isinstance(outcome, Accepted):
        if stored.guest:
            state.jobs.delete(stored.job.id)  # its new holder reports to its origin
        else:
            guests.take_report(state, outcome.job)
    elif stored:
        state.update(stored, now, state=waiting_state(stored.job.held))
        carry_out_pending(state, stored.job.id, now)
    return Done()


def _listener(message: Depart) -> Listener | None:
    request = message.request
    unheard = isinstance(request, RunJob) and not request.wait
    return Listener(sender=message.sender, token=request.token) if unheard else None


def _tell(state: State, listener: Listener | None, job: str, outcome: JobStarted | JobMoved | Error) -> None:
    passed_on = isinstance(outcome, Error) and outcome.code == Code.JOB_MOVED
    if listener and not passed_on and not isinstance(outcome, JobMoved):
        state.outcomes.put(RunOutcome(sender=listener.sender, token=listener.token, job=job, outcome=outcome))


def _movable_job(state: State, message: Depart, now: float) -> StoredJob:
    request = message.request
    caller, stored = state.caller(message.sender, request.user), state.find(request.job)
    job = stored.job
    if isinstance(request, RunJob) and request.if_version not in (None, job.version):
        raise QfleetError(Code.NORUNALTEREDJOB)
    if isinstance(request, RunJob) and request.deadline is not None and now > request.deadline:
        raise QfleetError(Code.IVALREQ, f"its `deadline` passed {now - request.deadline:.1f} s ago")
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
