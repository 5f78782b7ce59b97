"""A server's attributes."""

from collections import Counter

from qfleet import __version__
from qfleet.frontend.attributes.queues import job_counts
from qfleet.frontend.attributes.values import Attributes, those_set
from qfleet_schemas.jobs import JobState
from qfleet_schemas.settings import ServerStatus


def server_attributes(status: ServerStatus) -> Attributes:
    settings = status.settings
    return those_set(
        {
            "server_state": server_state(status),
            "scheduling": settings.scheduling,
            **job_counts(jobs_by_state(status)),
            "managers": ",".join(settings.managers),
            "acl_roots": ",".join(settings.acl_roots),
            "default_queue": settings.default_queue,
            "comment": settings.comment,
            "job_history_enable": True,
            "pbs_version": __version__,
        }
    )


def server_state(status: ServerStatus) -> str:
    return "Active" if status.settings.scheduling else "Idle"


def jobs_by_state(status: ServerStatus) -> Counter[JobState]:
    return sum(map(Counter, status.counts.values()), Counter())
