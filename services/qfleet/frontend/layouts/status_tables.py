"""qstat's tables of queues and servers."""

from collections.abc import Iterator, Mapping, Sequence

from qfleet.frontend.attributes.servers import jobs_by_state, server_state
from qfleet.frontend.layouts.cells import cut
from qfleet_schemas.jobs import JobState
from qfleet_schemas.settings import ServerStatus


def queue_table(queues: Mapping[str, tuple[ServerStatus, str]]) -> Iterator[str]:
    """`queues` maps each label to a server and the name of its queue."""
    if queues:
        yield "Queue              Max   Tot Ena Str   Que   Run   Hld   Wat   Trn   Ext Type"
        yield "---------------- ----- ----- --- --- ----- ----- ----- ----- ----- ----- ----"
    for label, (status, name) in queues.items():
        queue, counts = status.settings.queues[name], status.counts.get(name, {})
        switches = " ".join("yes" if switch else " no" for switch in (queue.enabled, queue.started))
        kind = cut(queue.queue_type or "--", 4)
        yield f"{label:16} {_totals(counts)} {switches} {_by_state(counts)} {kind}"


def server_table(servers: Sequence[ServerStatus]) -> Iterator[str]:
    if servers:
        yield "Server             Max   Tot   Que   Run   Hld   Wat   Trn   Ext Status"
        yield "---------------- ----- ----- ----- ----- ----- ----- ----- ----- -----------"
    for status in servers:
        counts = jobs_by_state(status)
        yield f"{status.server:16} {_totals(counts)} {_by_state(counts)} {server_state(status):10}"


def _totals(counts: Mapping[JobState, int]) -> str:
    """A Max of 0 means that the number of running jobs has no limit."""
    return f"{0:5} {sum(counts.values()):5}"


def _by_state(counts: Mapping[JobState, int]) -> str:
    """No job here is ever Waiting or Exiting."""
    columns = (JobState.QUEUED, JobState.RUNNING, JobState.HELD, None, JobState.TRANSIT, None)
    return " ".join(f"{counts.get(state, 0) if state else 0:5}" for state in columns)
