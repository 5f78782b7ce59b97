"""Taking in new jobs and their files."""

from collections.abc import Iterable

from qfleet.batch_server.rows import Piece, StoredJob
from qfleet.batch_server.state import State, waiting_state
from qfleet.pbs import limits
from qfleet.pbs.job_ids import JobKey
from qfleet.runtime.blobs import digest_of
from qfleet_schemas.blobs import Blob, JobFiles
from qfleet_schemas.errors import Code, QfleetError
from qfleet_schemas.fields import MAX_CHUNKS, MAX_SERVERS
from qfleet_schemas.job_requests import JobSubmitted, SubmitJob
from qfleet_schemas.jobs import Job, JobSpec


def submit(state: State, owner: str, request: SubmitJob, uid: str, now: float) -> JobSubmitted:
    check_spec(request.spec)
    queue, spec = admit(state, owner, request.queue, request.spec)
    job = Job(
        id=str(JobKey(state.name, state.count_up("jobs") * MAX_SERVERS + state.server.index)),
        uid=uid,
        owner=owner,
        spec=spec,
        submit_queue=queue,
        queue=queue,
        server=state.name,
        state=waiting_state(request.hold),
        held=request.hold,
        hop=0,
        version=1,
        created=now,
        modified=now,
    )
    files = JobFiles(
        script=_keep_blob(state, owner, request.script),
        environment=_keep_blob(state, owner, request.environment),
    )
    state.jobs.put(StoredJob(job=job, files=files))
    return JobSubmitted(job=job.id)


def admit(state: State, owner: str, queue_name: str | None, spec: JobSpec) -> tuple[str, JobSpec]:
    """The checks on every job that enters a queue here, whether new or moved."""
    state.access.check_may_run_jobs(owner, state.settings)
    queue, spec = limits.admit(state.settings, queue_name, spec)
    return queue.name, spec


def keep_pieces(state: State, owner: str, pieces: Iterable[bytes]) -> tuple[str, ...]:
    digests = []
    for data in pieces:
        digests.append(digest_of(data))
        if (owner, digests[-1]) not in state.pieces:
            state.pieces.put(Piece(owner=owner, digest=digests[-1], data=data))
    return tuple(digests)


def _keep_blob(state: State, owner: str, blob: Blob) -> tuple[str, ...]:
    return blob.pieces + keep_pieces(state, owner, [blob.data] if blob.data else [])


def check_spec(spec: JobSpec) -> None:
    if spec.chunk_count > MAX_CHUNKS:
        raise QfleetError(Code.BADATVAL, f"`select` has {spec.chunk_count} chunks; the limit is {MAX_CHUNKS}")
    for field in ("workdir", "stdout", "stderr", "shell"):
        path = getattr(spec, field)
        if path is not None and (not path.startswith(b"/") or b"\0" in path):
            raise QfleetError(Code.BADATVAL, f"`{field}` must be an absolute path without NUL")
