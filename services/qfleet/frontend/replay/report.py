"""What became of a replay's jobs, as JSON and as text."""

import math
import statistics
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from qfleet.frontend.replay.plan import Plan
from qfleet_schemas.jobs import Job

MAX_FAILURES_SHOWN = 20


class Failure(NamedTuple):
    """`job` is None if the server refused the record."""

    record: int
    job: str | None
    cause: str


@dataclass
class Tally:
    """`lag` is the furthest that submitting fell behind the log's clock. Times are in real seconds."""

    submitted: int = 0
    finished: int = 0
    lag: float = 0
    by_server: Counter[str] = field(default_factory=Counter)
    waits: list[float] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)

    def add_finished(self, record: int, job: Job) -> None:
        self.finished += 1
        if job.run:
            self.by_server[job.server] += 1
            # The two times may come from two hosts' clocks.
            self.waits.append(max(0, job.run.started - job.created))
        if job.result and job.result.exit_status != 0:
            cause = ": ".join(filter(None, [f"exit status {job.result.exit_status}", job.result.note]))
            self.failures.append(Failure(record, job.id, cause))


def as_json(plan: Plan, tally: Tally, elapsed: float) -> dict[str, Any]:
    return {
        "submitted": tally.submitted,
        "finished": tally.finished,
        "skipped": plan.skipped.total(),
        "by_server": dict(sorted(tally.by_server.items())),
        "skip_reasons": dict(plan.skipped.most_common()),
        "failed": len(tally.failures),
        "failures": [failure._asdict() for failure in tally.failures[:MAX_FAILURES_SHOWN]],
        "wait_seconds": _wait_figures(tally.waits, 1),
        "trace_wait_seconds": _wait_figures(tally.waits, plan.speed),
        "speed": plan.speed,
        "elapsed_seconds": round(elapsed, 3),
        "submit_lag_seconds": round(tally.lag, 3),
    }


def as_text(plan: Plan, tally: Tally, elapsed: float) -> Iterator[str]:
    yield f"Submitted {tally.submitted}, finished {tally.finished} in {elapsed:.1f} s at speed {plan.speed:g}"
    for server, count in sorted(tally.by_server.items()):
        yield f"Ran on {server}: {count}"
    for reason, count in plan.skipped.most_common():
        yield f"Skipped {count}: {reason}"
    if tally.waits:
        for label, scale, digits in (("Wait", 1, 2), ("Wait on the trace's clock", plan.speed, 0)):
            figures = _wait_figures(tally.waits, scale).items()
            yield f"{label}: " + ", ".join(f"{name} {seconds:.{digits}f} s" for name, seconds in figures)
        yield f"Submitting fell behind by at most {tally.lag:.2f} s"
    for record, job, cause in tally.failures[:MAX_FAILURES_SHOWN]:
        yield f"Failed: record {record} ({job or 'refused'}): {cause}"
    if len(tally.failures) > MAX_FAILURES_SHOWN:
        yield f"Failed: {len(tally.failures) - MAX_FAILURES_SHOWN} more"


def _wait_figures(waits: list[float], scale: float) -> dict[str, float]:
    if not waits:
        return {}
    ordered = sorted(waits)
    figures = {
        "mean": statistics.fmean(ordered),
        "median": statistics.median(ordered),
        "p95": ordered[math.ceil(0.95 * len(ordered)) - 1],
        "max": ordered[-1],
    }
    return {name: round(seconds * scale, 3) for name, seconds in figures.items()}
