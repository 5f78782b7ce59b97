"""From a script and qsub's options to the job that they describe."""

from dataclasses import dataclass

from qfleet_schemas.jobs import JobSpec


@dataclass(frozen=True)
class Submission:
    """A job that is ready to send. `script` and `environment` are in their stored forms."""

    spec: JobSpec
    script: bytes
    environment: bytes = b""
    queue: str | None = None
    server: str | None = None
    hold: bool = False
