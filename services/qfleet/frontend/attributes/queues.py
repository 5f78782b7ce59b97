"""A queue's attributes."""

from collections.abc import Mapping

from qfleet.frontend.attributes.values import Attributes, those_set
from qfleet.pbs.durations import format_duration
from qfleet.pbs.sizes import format_size
from qfleet_schemas.jobs import JobState
from qfleet_schemas.settings import ServerStatus


def queue_attributes(status: ServerStatus, name: str) -> Attributes:
    queue = status.settings.queues[name]
    most = queue.resources_max
    return those_set(
        {
            "queue_type": queue.queue_type,
            "Priority": queue.priority or None,
            **job_counts(status.counts.get(name, {})),
            "resources_max.mem": None if most.mem is None else format_size(most.mem),
            "resources_max.ncpus": most.ncpus,
            "resources_max.ngpus": most.ngpus,
            "resources_max.walltime": _duration(most.walltime),
            "resources_default.walltime": _duration(queue.default_walltime),
            "enabled": queue.enabled,
            "started": queue.started,
        }
    )


def job_counts(counts: Mapping[JobState, int]) -> Attributes:
    transit, queued, held, running = (
        counts.get(state, 0) for state in (JobState.TRANSIT, JobState.QUEUED, JobState.HELD, JobState.RUNNING)
    )
    return {
        "total_jobs": sum(counts.values()),
        "state_count": (
            f"Transit:{transit} Queued:{queued} Held:{held} Waiting:0 Running:{running} Exiting:0 Begun:0 "
        ),
    }


def _duration(seconds: int | None) -> str | None:
    return None if seconds is None else format_duration(seconds)
