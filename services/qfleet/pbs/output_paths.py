"""Where a job's standard output and standard error go."""

import posixpath
import re

from qfleet_schemas.jobs import Job


def output_paths(job: Job) -> tuple[bytes, bytes]:
    """The files that receive the job's stdout and stderr. Joined streams have the same one."""
    stdout = _path(job, job.spec.stdout, "o", "OU")
    stderr = _path(job, job.spec.stderr, "e", "ER")
    return {"n": (stdout, stderr), "oe": (stdout, stdout), "eo": (stderr, stderr)}[job.spec.join]


def _path(job: Job, asked: bytes | None, letter: str, suffix: str) -> bytes:
    if asked is None:
        number = re.sub(r"\[(\d+)\]", r".\1", job.id.partition(".")[0])
        return posixpath.join(
            job.spec.workdir, f"{job.submit_name or job.spec.name}.{letter}{number}".encode()
        )
    return asked + f"{job.id}.{suffix}".encode() if asked.endswith(b"/") else asked
