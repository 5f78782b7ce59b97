"""What the jobs that a server holds add up to, on each node and in each queue."""

from collections import Counter
from dataclasses import dataclass, field

from qfleet_schemas.jobs import Amounts, Job, JobState, amounts_by_node


@dataclass
class NodeUse:
    by_job: dict[str, Amounts] = field(default_factory=dict)
    total: Amounts = field(default_factory=Amounts)
    exclusive: bool = False


class Occupancy:
    """Derived from the jobs table, and never stored. `touched` gathers the nodes whose load may differ."""

    def __init__(self, server: str) -> None:
        self._server = server
        self._nodes: dict[str, NodeUse] = {}
        self.counts: Counter[tuple[str, JobState]] = Counter()
        self.touched: set[str] = set()

    def of(self, node: str) -> NodeUse:
        return self._nodes.get(node) or NodeUse()

    def add(self, job: Job) -> None:
        for node, amounts in self._count(job, +1).items():
            use = self._nodes.setdefault(node, NodeUse())
            use.by_job[job.id] = amounts
            use.total += amounts
            use.exclusive = job.spec.place.exclusive

    def remove(self, job: Job) -> None:
        for node in self._count(job, -1):
            use = self._nodes[node]
            use.total -= use.by_job.pop(job.id)
            if not use.by_job:
                del self._nodes[node]

    def _count(self, job: Job, step: int) -> dict[str, Amounts]:
        if job.server != self._server or job.state is JobState.FINISHED:
            return {}
        self.counts[job.queue, job.state] += step
        taken = amounts_by_node(job.run.slots) if job.run else {}
        self.touched.update(taken)
        return taken
