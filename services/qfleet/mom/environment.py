"""What a job sees when it starts: its command line, its variables and its node file."""

import os
import posixpath
import re
from collections.abc import Sequence
from itertools import chain, repeat

from qfleet.mom.accounts import Account
from qfleet.mom.errors import CannotStart
from qfleet_schemas.jobs import Job, JobSpec, Slot

MAX_NODE_FILE_LINES = 1_000_000

_DEFAULT_PATH = b"/usr/local/bin:/usr/bin:/bin"
_NOT_SHELLS = (b"nologin", b"false", b"true")
# As the kernel reads it: an interpreter, and the rest of the line as one argument.
_INTERPRETER_LINE = re.compile(rb"#![ \t]*([^\s\0]+)[ \t]*([^\n\0]*)")


def command_line(spec: JobSpec, account: Account, script: bytes, script_path: bytes) -> list[bytes]:
    """Names a script's interpreter itself, so that scripts also run from a `noexec` file system."""
    if spec.launch == "command":
        arguments = script.removesuffix(b"\0").split(b"\0")
        if not arguments[0]:
            raise CannotStart("the job's command is empty")
        return arguments
    if spec.shell:
        return [spec.shell, script_path]
    if found := _INTERPRETER_LINE.match(script):
        return [word for word in (found[1], found[2].rstrip(), script_path) if word]
    return [b"/bin/sh" if posixpath.basename(account.shell) in _NOT_SHELLS else account.shell, script_path]


def variables(
    job: Job, account: Account, submitted: bytes, *, cookie: str, node_file: str, tmpdir: str
) -> dict[bytes, bytes]:
    """The submitter's variables, overridden by those that describe this run."""
    entries = (entry.partition(b"=") for entry in submitted.split(b"\0"))
    ncpus = _slots(job)[0].ncpus
    of_this_run = {
        "ENVIRONMENT": "BATCH",
        "LOGNAME": account.name,
        "NCPUS": ncpus,
        "OMP_NUM_THREADS": job.spec.select[0].ompthreads or max(ncpus, 1),
        "PBS_ENVIRONMENT": "PBS_BATCH",
        "PBS_JOBCOOKIE": cookie,
        "PBS_JOBID": job.id,
        "PBS_JOBNAME": job.spec.name,
        "PBS_MOMPORT": 15003,
        "PBS_NODEFILE": node_file,
        "PBS_NODENUM": 0,
        "PBS_O_HOST": job.spec.submit_host,
        "PBS_O_QUEUE": job.submit_queue,
        "PBS_QUEUE": job.queue,
        "PBS_TASKNUM": 1,
        "TMPDIR": tmpdir,
        "USER": account.name,
    }
    found = {b"PATH": _DEFAULT_PATH, b"PBS_O_WORKDIR": job.spec.workdir}
    found |= {name: value for name, equals, value in entries if name and equals}
    found |= {name.encode(): str(value).encode() for name, value in of_this_run.items()}
    found |= {b"HOME": account.home, b"PBS_JOBDIR": account.home, b"SHELL": account.shell}
    found.pop(b"PWD", None)  # set on entering the home directory
    return found


def cookie_entry(cookie: str) -> bytes:
    """How a job's cookie appears in the environment of its processes."""
    return os.fsencode(f"PBS_JOBCOOKIE={cookie}")


def node_file(job: Job) -> bytes:
    """A line for each MPI process: each chunk's host, `mpiprocs` times."""
    slots = _slots(job)
    asked = (1 if chunk.mpiprocs is None else chunk.mpiprocs for chunk in job.spec.each_chunk())
    # `qrun -H` may give a job more slots than it asked for.
    ranks = list(zip(slots, chain(asked, repeat(1)), strict=False))
    if (lines := sum(count for _, count in ranks)) > MAX_NODE_FILE_LINES:
        raise CannotStart(f"the job has {lines} mpiprocs in all; the limit is {MAX_NODE_FILE_LINES}")
    return b"".join(f"{slot.mom}\n".encode() * count for slot, count in ranks)


def _slots(job: Job) -> Sequence[Slot]:
    if job.run is None:
        raise CannotStart("the server ordered a start without a placement")
    return job.run.slots
