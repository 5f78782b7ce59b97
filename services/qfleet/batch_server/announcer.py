"""Telling the fleet what a commit changed: the feeds, and a nudge for the moms that it concerns."""

from collections.abc import Iterable, Iterator

from qfleet.batch_server.capacity import load_of
from qfleet.batch_server.rows import StoredJob
from qfleet.batch_server.state import State
from qfleet.runtime.bus import Bus
from qfleet.runtime.feeds import Publisher
from qfleet.runtime.logs import Log
from qfleet.runtime.responder import Responder
from qfleet.runtime.service import run_together
from qfleet.runtime.tables import Commit, Edit
from qfleet_schemas import endpoints
from qfleet_schemas.claims import ClaimNodes
from qfleet_schemas.jobs import JobState

log = Log(__name__)


class Announcer:
    def __init__(self, bus: Bus, state: State) -> None:
        self._bus = bus
        self._state = state
        self._settings = Publisher(bus, endpoints.SETTINGS_FEED)
        self._loads = Publisher(bus, endpoints.LOAD_FEED)
        self._jobs = Publisher(bus, endpoints.JOB_FEED)
        self._outcomes = Publisher(bus, endpoints.OUTCOME_FEED)
        # In this order, a scheduler has the rules and the room before it sees the jobs.
        self._feeds = (self._settings, self._loads, self._jobs, self._outcomes)

    async def open(self, responder: Responder) -> None:
        self._settings.put(self._state.name, self._state.settings)
        for stored in self._state.jobs.values():
            if stored.job.state is not JobState.FINISHED:
                self._jobs.put(stored.job.id, stored.job)
        for feed in self._feeds:
            await feed.open(responder)

    async def beat_forever(self) -> None:
        await run_together(*(feed.beat_forever() for feed in self._feeds))

    async def announce(self, commit: Commit) -> None:
        state = self._state
        if commit.of(state.stored_settings):
            self._settings.put(state.name, state.settings)
        touched = {name for host in state.occupancy.touched for name in state.vnodes_by_host[host]}
        for name in touched | commit.of(state.nodes).keys():
            self._put_load(name)
        state.occupancy.touched.clear()
        for job_id, (before, after) in commit.of(state.jobs).items():
            if before and not after:
                self._jobs.put(job_id, before.job, gone=True)
            elif after and (not before or before.job is not after.job):
                self._jobs.put(job_id, after.job, gone=after.job.state is JobState.FINISHED)
        for key in list(state.outcomes):  # an event is a row that is gone as soon as it comes
            self._outcomes.put(str(self._outcomes.head + 1), state.outcomes[key], gone=True)
            state.outcomes.forget(key)
        for feed in self._feeds:
            await feed.broadcast()
        _log_progress(commit.of(state.jobs).values())
        for mom in set(_moms_concerned(state, commit)):
            await self._bus.wake(mom)

    def _put_load(self, name: str) -> None:
        node, published = self._state.nodes.get(name), self._loads.row(name)
        if node and (load := load_of(self._state, node)) != published:
            self._loads.put(name, load)
        elif published and not node:
            self._loads.put(name, published, gone=True)


def _moms_concerned(state: State, commit: Commit) -> Iterator[str]:
    """Those with a run to start or to stop, and those whose share of a run has ended."""
    for before, after in commit.of(state.jobs).values():
        if not after or after.job.server != state.name:
            continue
        job, earlier = after.job, before.job if before else None
        if job.mother_superior and (after.boot is None or (earlier and earlier.deleted_by != job.deleted_by)):
            yield job.mother_superior
        if earlier and earlier.run and job.state is not JobState.RUNNING:
            sisters = {slot.mom for slot in earlier.run.slots if slot.server is None}
            yield from sisters - {earlier.run.slots[0].mom}
    for grant, _ in commit.of(state.grants).values():
        if grant and isinstance(grant.outcome, ClaimNodes):
            yield from (slot.mom for slot in grant.outcome.slots)


def _log_progress(edits: Iterable[Edit[StoredJob]]) -> None:
    """One entry for all the jobs that took the same step, since a commit may hold a thousand."""
    steps: dict[tuple[JobState, str, int | None], list[str]] = {}
    for before, after in edits:
        if after and (
            not before or (before.job.state, before.job.server) != (after.job.state, after.job.server)
        ):
            job = after.job
            steps.setdefault(
                (job.state, job.server, job.result.exit_status if job.result else None), []
            ).append(job.id)
    for (state, server, exit_status), jobs in steps.items():
        log.info(f"jobs_{state}", at=server, exit_status=exit_status, jobs=jobs)
