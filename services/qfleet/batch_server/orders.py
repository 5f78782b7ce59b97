"""Delete, hold and release. An order that meets its job in transit is kept, and follows it."""

from msgspec.structs import replace

from qfleet.batch_server.rows import Order, PendingOrder, StoredJob
from qfleet.batch_server.runs import finish
from qfleet.batch_server.state import State, moved, waiting_state
from qfleet.pbs.job_ids import JobKey
from qfleet_schemas.identity import Sender
from qfleet_schemas.job_requests import DeleteJob, HoldJob
from qfleet_schemas.jobs import Exit, JobState, Result
from qfleet_schemas.message import Done


def take_order(state: State, sender: Sender, order: Order, token: str, now: float) -> Done:
    """`token` is fresh, for passing the order on: its own is unique only among its sender's."""
    caller, stored = state.caller(sender, order.user), state.find(order.job)
    job, pending = stored.job, state.orders.get(stored.job.id)
    if job.server != state.name and not pending:
        raise moved(job.id, job.server)
    caller.require_owner(job.owner)
    if isinstance(order, DeleteJob) and order.force:
        caller.require_manager("force a deletion")
    # The latest hold or release is the only one that matters, and none does after a delete.
    if not pending or isinstance(order, DeleteJob) or not isinstance(pending.order, DeleteJob):
        state.orders.put(PendingOrder(order=replace(order, job=job.id, user=caller.user, token=token)))
    carry_out_pending(state, job.id, now)
    return Done()


def carry_out_pending(state: State, job_id: str, now: float) -> None:
    """Does nothing unless the job has an order waiting, and is here to take it."""
    stored, pending = state.jobs.get(job_id), state.orders.get(job_id)
    if not stored or not pending or stored.job.server != state.name or stored.job.state is JobState.TRANSIT:
        return
    state.orders.delete(job_id)
    if isinstance(pending.order, DeleteJob):
        _delete(state, stored, pending.order, now)
    else:
        held = isinstance(pending.order, HoldJob)
        state.update(
            stored, now, held=held, state=stored.job.state if stored.job.run else waiting_state(held)
        )


def to_pass_on(state: State, job_id: str) -> tuple[Order, str] | None:
    """A job's pending order and the server to ask first, once the job has left."""
    stored, pending = state.jobs.get(job_id), state.orders.get(job_id)
    server = stored.job.server if stored else JobKey.of(job_id).origin
    if pending and not stored and server == state.name:  # it has finished meanwhile
        state.orders.delete(job_id)
    return (pending.order, server) if pending and server != state.name else None


def note_delivered(state: State, order: Order) -> None:
    if state.orders.get(order.job) == PendingOrder(order=order):
        state.orders.delete(order.job)


def _delete(state: State, stored: StoredJob, order: DeleteJob, now: float) -> None:
    stored = state.update(stored, now, deleted_by=stored.job.deleted_by or order.user)
    if stored.boot is None:  # no mom has it
        finish(state, state.update(stored, now, run=None), Result(exit_status=Exit.DELETED), now)
    elif order.force:
        finish(state, stored, Result(exit_status=Exit.KILLED, output_delivered=False), now)
