"""Following the demo's jobs to their end, and telling what became of them."""

import asyncio
import os
from collections.abc import Sequence
from pathlib import Path

from qfleet.client.session import Session
from qfleet.local.demo.terminal import Terminal
from qfleet.local.errors import LocalError
from qfleet.pbs.output_paths import output_paths
from qfleet_schemas.jobs import Job, JobState

_POLL_SECONDS = 0.1
_IDLE_SECONDS = 10


async def follow(terminal: Terminal, session: Session) -> list[Job]:
    """Reports each change that it sees. Returns when all jobs are over, or an idle fleet starts no more."""
    clock = asyncio.get_running_loop().time
    began = last_busy = clock()
    told: dict[str, str] = {}
    while True:
        listing = await session.list_jobs(finished=True)
        if listing.unreachable:
            raise LocalError(f"{listing.unreachable[0]} does not answer")
        jobs = listing.items
        for job in sorted(jobs, key=lambda job: job.state is not JobState.FINISHED):
            if (news := _news(job)) and told.get(job.id) != news:
                told[job.id] = news
                terminal.say(f"{clock() - began:5.1f} s  {job.id:10}  {job.spec.name:10}  {news}")
        states = {job.state for job in jobs}
        if states & {JobState.RUNNING, JobState.TRANSIT}:
            last_busy = clock()
        elif JobState.QUEUED not in states or clock() - last_busy > _IDLE_SECONDS:
            return jobs
        await asyncio.sleep(_POLL_SECONDS)


def show_result(terminal: Terminal, job: Job, reason: str) -> None:
    """`reason` is the scheduler's, for a job that still waits."""
    title = f"{job.id} ({job.spec.name})"
    if job.result is None:
        terminal.heading(f"{title} did not run: {reason or f'it is {job.state}'}")
        return
    terminal.heading(f"{title} {_where(job, 'ran')}: exit status {job.result.exit_status}")
    if job.result.note:
        terminal.say(job.result.note, indent=2)
    stdout, stderr = (Path(os.fsdecode(path)) for path in output_paths(job))
    streams = {stdout: "output"} if stdout == stderr else {stdout: "stdout", stderr: "stderr"}
    for path, label in streams.items():
        if path.is_file():
            with path.open(errors="replace") as lines:
                for line in lines:
                    terminal.say(f"{label} | {line}", indent=2)


def summary(jobs: Sequence[Job]) -> str:
    ran = [job for job in jobs if job.result and job.run]
    moved = [job.id for job in ran if job.server != job.origin]
    moves = f"{len(moved)} moved to another server ({', '.join(moved)})" if moved else "none had to move"
    return f"{len(ran)} of {len(jobs)} ran; {moves}."


def _news(job: Job) -> str | None:
    if job.result:
        return f"finished with exit status {job.result.exit_status}"
    if job.state is JobState.RUNNING:
        return _where(job, "runs")
    return None if job.state is JobState.TRANSIT else f"is {job.state} at {job.server}"


def _where(job: Job, verb: str) -> str:
    if job.run is None:
        return f"ended at {job.server} without running"
    nodes = "+".join(dict.fromkeys(slot.node for slot in job.run.slots))
    if job.server == job.origin:
        return f"{verb} on {nodes} at {job.server}"
    return f"moved from {job.origin} to {job.server} and {verb} on {nodes}"
