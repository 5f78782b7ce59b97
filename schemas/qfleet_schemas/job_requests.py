"""What people and programs ask about jobs, and the answers."""

from typing import Annotated

from msgspec import Meta

from qfleet_schemas.blobs import Blob
from qfleet_schemas.fields import JobId, Name, QueueName, Serial, Text, UserName
from qfleet_schemas.jobs import Job, JobSpec
from qfleet_schemas.message import Change, Message

MAX_IDS = 1000

ExecVnode = Annotated[str, Meta(max_length=300_000, examples=["(n1:ncpus=2)+(n2:ncpus=2)"])]
JobIds = Annotated[tuple[JobId, ...], Meta(max_length=MAX_IDS)]


class SubmitJob(Change, frozen=True, kw_only=True):
    """Queues a new job."""

    spec: JobSpec
    script: Blob
    environment: Blob = Blob()
    queue: QueueName | None = None
    hold: bool = False


class JobSubmitted(Message, frozen=True, kw_only=True):
    """The job is stored, and will not be lost."""

    job: JobId


class DeleteJob(Change, frozen=True, kw_only=True):
    """Ends a job. A manager's `force` finishes a running one without waiting for its mom."""

    job: JobId
    force: bool = False


class HoldJob(Change, frozen=True, kw_only=True):
    """Keeps schedulers from starting a job."""

    job: JobId


class ReleaseJob(Change, frozen=True, kw_only=True):
    """Lifts a hold."""

    job: JobId


class RunJob(Change, frozen=True, kw_only=True):
    """Starts a waiting job, first moving it to the server that owns the first vnode.

    `extend` is `keyword=value,...`; `on_server=name[:port]` names the destination. Without
    `exec_vnode` the scheduler picks the nodes. With `if_version`, a job that has changed is refused.
    """

    job: JobId
    exec_vnode: ExecVnode = ""
    extend: Annotated[str, Meta(max_length=4096)] = ""
    wait: bool = True
    if_version: Serial | None = None


class JobStarted(Message, frozen=True, kw_only=True):
    """`server` holds the job and has committed its nodes to it."""

    job: JobId
    server: Name
    exec_vnode: ExecVnode


class RunAccepted(Message, frozen=True, kw_only=True):
    """The answer to `wait=false` for a job that has left for `server`. The job feed shows the outcome."""

    job: JobId
    server: Name


class MoveJob(Change, frozen=True, kw_only=True):
    """Moves a waiting job to another queue, another server, or both. No queue means the default one."""

    job: JobId
    queue: QueueName | None = None
    server: Text | None = None


class JobMoved(Message, frozen=True, kw_only=True):
    """The job waits in `queue` at `server`."""

    job: JobId
    server: Name
    queue: QueueName


class ListJobs(Message, frozen=True, kw_only=True):
    """Asks for the jobs that a server holds or is the origin of. `ids` finds finished ones too."""

    ids: JobIds | None = None
    finished: bool = False
    owner: UserName | None = None
    queue: QueueName | None = None
    after: JobId | None = None


class JobPage(Message, frozen=True, kw_only=True):
    """If there are `more`, ask again with the last id as `after`."""

    jobs: Annotated[tuple[Job, ...], Meta(max_length=MAX_IDS)]
    more: bool


class ExplainJobs(Message, frozen=True, kw_only=True):
    """Asks the scheduler why jobs are waiting."""

    ids: JobIds


class Explanations(Message, frozen=True, kw_only=True):
    """A reason for each of the jobs that the scheduler has had to pass over."""

    reasons: Annotated[dict[JobId, Text], Meta(max_length=MAX_IDS)]
