"""One run, from its order to its result."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass

import msgspec

from qfleet.mom import outcome
from qfleet.mom.errors import CannotStart
from qfleet.mom.execution import Execution
from qfleet.mom.job_directory import JobDirectory
from qfleet.mom.journal import History
from qfleet.mom.process_tree import ProcessTable
from qfleet.mom.spool import Entry, Order
from qfleet.runtime.logs import Log
from qfleet.runtime.service import run_together
from qfleet_schemas.jobs import Exit, Result
from qfleet_schemas.runs import RunId, RunReport, Start

log = Log(__name__)

Download = Callable[[Start], Awaitable[tuple[bytes, bytes]]]
"""Gives a job's script and environment."""

Coordinate = Callable[[Entry[Order]], AbstractAsyncContextManager[Callable[[], None]]]
"""Serves a run's `pbsdsh` once what it yields has been called. Leaving it normally ends the run's tasks."""

_RETRY_SECONDS = 2.0


@dataclass(frozen=True)
class Surroundings:
    """`changed` is told when a report is out of date."""

    kernel: str
    download: Download
    coordinate: Coordinate
    changed: Callable[[], None]
    table: ProcessTable


class Run:
    def __init__(self, entry: Entry[Order], surroundings: Surroundings) -> None:
        self.entry, self._surroundings, self._job = entry, surroundings, entry.order.start.job
        self._directory = JobDirectory(entry.order.directory, self._job.owner)
        self._execution = Execution(entry, surroundings.kernel, surroundings.table, self._job.spec.walltime)
        self.of_this_boot = self._execution.of_this_boot
        self.report = RunReport(run=RunId.of(self._job))

    def stop(self) -> None:
        self._execution.stop.set()

    async def carry_out(self) -> None:
        """Returns when `report` has the result. Cancelling this leaves the job running."""
        while self.report.result is None:
            try:
                history = await self._execute()
                self._publish(history, await self._conclude(history))
            except Exception:
                log.exception("run_interrupted", job=self._job.id)
                await asyncio.sleep(_RETRY_SECONDS)

    async def discard(self) -> None:
        """For a run that a reboot cut short."""
        await self._tidy_up(None)
        self.entry.remove()

    async def _execute(self) -> History:
        async with self._surroundings.coordinate(self.entry) as take_calls:

            def on_started(history: History) -> None:
                self._publish(history)
                take_calls()

            return await self._execution.see_through(self._prepare, on_started)

    async def _prepare(self) -> list[str] | None:
        files: list[bytes] = []

        async def download() -> None:
            files.extend(await self._surroundings.download(self.entry.order.start))

        await run_together(download(), self._execution.stop.wait())
        if self._execution.stop.is_set():
            return None
        script, variables = files
        cookie = self.entry.order.cookie
        return await asyncio.to_thread(self._directory.fill, self._job, script, variables, cookie)

    async def _conclude(self, history: History) -> Result:
        if history.result is not None:
            with suppress(msgspec.DecodeError):
                return msgspec.json.decode(history.result, type=Result)
        result = self._execution.result_of(history)
        await self._tidy_up(result)
        self._execution.record(f"result {msgspec.json.encode(result).decode()}")
        log.info("run_ended", job=self._job.id, exit_status=result.exit_status, note=result.note)
        return result

    async def _tidy_up(self, result: Result | None) -> None:
        if result and result.exit_status == Exit.WALLTIME:
            message = outcome.walltime_message(result.walltime, self._job.spec.walltime or 0)
            await at_best(self._directory.append_to_stderr(self._job, message), self._job.id)
        await at_best(self._directory.remove(), self._job.id)

    def _publish(self, history: History, result: Result | None = None) -> None:
        session_id = history.leader.pid if history.leader else None
        self.report = RunReport(run=self.report.run, session_id=session_id, result=result)
        self._surroundings.changed()


async def at_best(chore: Awaitable[None], job_id: str) -> None:
    try:
        await chore
    except (CannotStart, OSError, ValueError) as error:
        log.warning("tidying_failed", job=job_id, error=str(error))
