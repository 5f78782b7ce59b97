"""What a batch server stores. These are a storage format: add fields only with defaults."""

from qfleet.runtime.answers import Receipt
from qfleet_schemas.blobs import JobFiles
from qfleet_schemas.job_requests import DeleteJob, HoldJob, ReleaseJob
from qfleet_schemas.jobs import Job, JobState, Slots
from qfleet_schemas.message import Record
from qfleet_schemas.moves import MoveId
from qfleet_schemas.runs import Boot

Order = DeleteJob | HoldJob | ReleaseJob


class StoredJob(Record, frozen=True, kw_only=True, omit_defaults=True):
    """`boot` is that of the mom that was handed the run. A `guest` stays until its origin knows its end."""

    job: Job
    files: JobFiles
    boot: Boot | None = None
    guest: bool = False

    @property
    def live(self) -> bool:
        return self.guest or self.job.state is not JobState.FINISHED


class Piece(Record, frozen=True, kw_only=True):
    owner: str
    digest: str
    data: bytes


class Counter(Record, frozen=True, kw_only=True):
    name: str
    value: int


class OpenMove(Record, frozen=True, kw_only=True):
    """A move that has departed and is not settled, with the request that awaits its outcome."""

    id: MoveId
    queue: str | None
    slots: Slots | None
    receipt: Receipt


class PendingOrder(Record, frozen=True, kw_only=True):
    """An order that met its job in transit, and must follow it."""

    order: Order


class NodeBoots(Record, frozen=True, kw_only=True):
    """The boot that a node's mom last spoke from, and those known to be over."""

    node: str
    current: Boot
    ended: tuple[Boot, ...] = ()
