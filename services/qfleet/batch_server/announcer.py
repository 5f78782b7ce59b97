"""Telling the fleet what a commit changed: the three feeds, and a nudge for moms that have work."""

from qfleet.batch_server.capacity import load_of
from qfleet.batch_server.rows import StoredJob
from qfleet.batch_server.state import State
from qfleet.runtime.bus import Bus
from qfleet.runtime.feeds import Publisher
from qfleet.runtime.logs import Log
from qfleet.runtime.responder import Responder
from qfleet.runtime.service import run_together
from qfleet.runtime.tables import Commit
from qfleet_schemas import endpoints
from qfleet_schemas.jobs import Job, JobState

log = Log(__name__)


class Announcer:
    def __init__(self, bus: Bus, state: State) -> None:
        self._bus = bus
        self._state = state
        self._settings = Publisher(bus, endpoints.SETTINGS_FEED)
        self._loads = Publisher(bus, endpoints.LOAD_FEED)
        self._jobs = Publisher(bus, endpoints.JOB_FEED)
        # In this order, a scheduler has the rules and the room before it sees the jobs.
        self._feeds = (self._settings, self._loads, self._jobs)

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
        for name in state.occupancy.touched | commit.of(state.nodes).keys():
            self._put_load(name)
        state.occupancy.touched.clear()
        moms = set()
        for job_id, (before, after) in commit.of(state.jobs).items():
            if before and not after:
                self._jobs.put(job_id, before.job, gone=True)
            elif after and (not before or before.job is not after.job):
                self._jobs.put(job_id, after.job, gone=after.job.state is JobState.FINISHED)
                _log_progress(before.job if before else None, after.job)
                if after.job.server == state.name and _is_news_for_mom(before, after):
                    moms.add(after.job.mother_superior)
        for feed in self._feeds:
            await feed.broadcast()
        for node in filter(None, moms):
            await self._bus.wake(node)

    def _put_load(self, name: str) -> None:
        node, published = self._state.nodes.get(name), self._loads.row(name)
        if node and (load := load_of(self._state, node)) != published:
            self._loads.put(name, load)
        elif published and not node:
            self._loads.put(name, published, gone=True)


def _is_news_for_mom(before: StoredJob | None, after: StoredJob) -> bool:
    return after.boot is None or (before is not None and before.job.deleted_by != after.job.deleted_by)


def _log_progress(before: Job | None, job: Job) -> None:
    if before is None or (before.state, before.server) != (job.state, job.server):
        ending = {"exit_status": job.result.exit_status} if job.result else {}
        log.info(f"job_{job.state}", job=job.id, owner=job.owner, at=job.server, **ending)
