"""One run, from its order to its result.

Each step is chosen from the run's journal and is safe to repeat, so a new mom takes up a run in the
same way whether it is fresh, half started, running or over.
"""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from subprocess import SubprocessError

import msgspec

from qfleet.mom import outcome, processes
from qfleet.mom.environment import cookie_entry
from qfleet.mom.errors import CannotStart
from qfleet.mom.job_directory import JobDirectory
from qfleet.mom.journal import History
from qfleet.mom.launch import read_messages
from qfleet.mom.process_tree import ProcessTable, end_descendants, end_strays
from qfleet.mom.processes import Process, uptime
from qfleet.mom.spool import Entry
from qfleet.mom.supervisor import SpawnedSupervisor, Supervisor
from qfleet.mom.waiting import wait_for_any
from qfleet.runtime.logs import Log
from qfleet.runtime.service import run_together
from qfleet_schemas.errors import QfleetError
from qfleet_schemas.fields import one_line
from qfleet_schemas.jobs import Exit, Result
from qfleet_schemas.runs import RunId, RunReport, Start

log = Log(__name__)

_RETRY_SECONDS = 2.0
_LOOK_AGAIN_SECONDS = 0.05


@dataclass(frozen=True)
class Surroundings:
    """`download` gives a job's script and environment. `changed` is told when a report is out of date."""

    kernel: str
    download: Callable[[Start], Awaitable[tuple[bytes, bytes]]]
    changed: Callable[[], None]
    table: ProcessTable


class Run:
    def __init__(self, entry: Entry, surroundings: Surroundings) -> None:
        self.entry, self._surroundings = entry, surroundings
        self._job, self._journal = entry.order.start.job, entry.journal
        self._directory = JobDirectory(entry.order.directory, self._job)
        self._stop = asyncio.Event()
        self.of_this_boot = entry.order.kernel == surroundings.kernel
        self.report = RunReport(run=RunId.of(self._job))

    def stop(self) -> None:
        self._stop.set()

    async def carry_out(self) -> None:
        """Returns when `report` has the result. Cancelling this leaves the job running."""
        while self.report.result is None:
            try:
                await self._advance()
            except Exception:
                log.exception("run_interrupted", job=self._job.id)
                await asyncio.sleep(_RETRY_SECONDS)

    async def discard(self) -> None:
        """For a run that a reboot cut short."""
        await self._tidy_up(None)
        self.entry.remove()

    async def _advance(self) -> None:
        with ExitStack() as watching:
            history, spawned = self._journal.read(), None
            if not history.decided:
                history, spawned = await self._start(watching)
            if history.supervisor and self.of_this_boot and history.result is None:
                supervisor = spawned or watching.enter_context(closing(Supervisor.adopt(history.supervisor)))
                history = await self._watch(supervisor, history.supervisor)
        self._publish(history, await self._conclude(history))

    async def _start(self, watching: ExitStack) -> tuple[History, Supervisor | None]:
        """Leaves the run claimed or cancelled. Gives the supervisor if the claim is by our own."""
        try:
            command = await self._prepare()
            if command is None:
                return self._cancel(Exit.DELETED, outcome.STOPPED_BEFORE_START), None
            spawned = SpawnedSupervisor(command, self._journal, self.entry.messages)
        except (CannotStart, QfleetError, OSError, SubprocessError) as error:
            return self._cancel(Exit.NOT_STARTED, str(error)), None
        watching.enter_context(closing(spawned))
        await spawned.started.wait()
        history = self._journal.read()
        if history.supervisor and history.supervisor.pid == spawned.pid:
            return history, spawned
        await spawned.release()
        cause = read_messages(self.entry.read_messages()).note or "it was killed"
        return self._cancel(Exit.NOT_STARTED, f"the job's supervisor could not claim it: {cause}"), None

    async def _prepare(self) -> list[str] | None:
        """The command that starts the job, or None if a stop comes first."""
        files: list[bytes] = []

        async def download() -> None:
            files.extend(await self._surroundings.download(self.entry.order.start))

        await run_together(download(), self._stop.wait())
        if self._stop.is_set():
            return None
        script, variables = files
        command = await asyncio.to_thread(self._directory.fill, script, variables, self.entry.order.cookie)
        return None if self._stop.is_set() else command

    def _cancel(self, status: Exit, note: str) -> History:
        """An earlier mom's supervisor may have claimed the run meanwhile, and then this has no effect."""
        self._record(f"cancel {status:d} {one_line(note)}")
        history = self._journal.read()
        return history if history.decided else History(cancelled=(status, note))

    async def _watch(self, supervisor: Supervisor, process: Process) -> History:
        """Returns when all of the job's processes are gone."""
        while not self._journal.read().leader and not supervisor.exited.is_set():
            await wait_for_any(supervisor.exited, seconds=_LOOK_AGAIN_SECONDS)
        history = self._journal.read()
        if history.leader:
            self._publish(history)
            if history.stopped_with is None:
                await wait_for_any(supervisor.exited, self._stop, seconds=self._time_left(history.leader))
        if not supervisor.exited.is_set():
            self._record(f"stop {Exit.DELETED if self._stop.is_set() else Exit.WALLTIME:d}")
        while not supervisor.exited.is_set():
            processes.send(process, signal.SIGCONT)  # a job of the mom's own user can stop it
            await end_descendants(self._surroundings.table, process)
            await wait_for_any(supervisor.exited, seconds=_LOOK_AGAIN_SECONDS)
        await end_descendants(self._surroundings.table, process)
        await supervisor.release()
        history = self._journal.read()
        if history.leader and not history.cleared:
            await end_strays(self._surroundings.table, history.leader, cookie_entry(self.entry.order.cookie))
        return history

    def _time_left(self, leader: Process) -> float | None:
        limit = self._job.spec.walltime
        return None if limit is None else leader.started + limit - uptime()

    async def _conclude(self, history: History) -> Result:
        if history.result is not None:
            with suppress(msgspec.DecodeError):
                return msgspec.json.decode(history.result, type=Result)
        result = outcome.result_of(history, read_messages(self.entry.read_messages()), uptime())
        await self._tidy_up(result)
        self._record(f"result {msgspec.json.encode(result).decode()}")
        log.info("run_ended", job=self._job.id, exit_status=result.exit_status, note=result.note)
        return result

    async def _tidy_up(self, result: Result | None) -> None:
        if result and result.exit_status == Exit.WALLTIME:
            message = outcome.walltime_message(result.walltime, self._job.spec.walltime or 0)
            await self._at_best(self._directory.append_to_stderr(message))
        await self._at_best(self._directory.remove())

    async def _at_best(self, chore: Awaitable[None]) -> None:
        try:
            await chore
        except (CannotStart, OSError, ValueError) as error:
            log.warning("tidying_failed", job=self._job.id, error=str(error))

    def _record(self, line: str) -> None:
        """A full disk must not keep a job from being stopped or reported."""
        try:
            self._journal.append(line)
        except OSError as error:
            log.warning("journal_unwritable", job=self._job.id, error=str(error))

    def _publish(self, history: History, result: Result | None = None) -> None:
        session_id = history.leader.pid if history.leader else None
        self.report = RunReport(run=self.report.run, session_id=session_id, result=result)
        self._surroundings.changed()
