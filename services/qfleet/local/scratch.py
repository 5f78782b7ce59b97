"""A home that lasts for one demo or test, and leaves nothing behind: no process, no job and no file."""

import asyncio
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from qfleet.local.down import take_down
from qfleet.local.files import PUBLIC_DIRECTORY
from qfleet.local.home import LocalHome
from qfleet.local.processes import SECONDS_TO_STOP, comes_true
from qfleet.mom.run_table import RunTable
from qfleet.mom.spool import hold_spool
from qfleet.mom.tasks.guest_table import GuestTable
from qfleet_schemas.errors import Code, QfleetError
from qfleet_schemas.runs import RunOrders


@contextmanager
def scratch_home(prefix: str) -> Iterator[LocalHome]:
    """Other users can reach it, if they can reach the temporary directory."""
    home = LocalHome(Path(tempfile.mkdtemp(prefix=prefix)))
    try:
        home.path.chmod(PUBLIC_DIRECTORY)
        yield home
    finally:
        discard(home)


def discard(home: LocalHome) -> None:
    # On a thread, because the caller's may have an event loop of its own.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, _end_everything(home)).result()
    shutil.rmtree(home.path)


async def _end_everything(home: LocalHome) -> None:
    await take_down(home)
    await asyncio.gather(*map(_end_jobs, home.path.glob(str(home.spool("*", "*").relative_to(home.path)))))


async def _end_jobs(spool_path: Path) -> None:
    """Jobs outlive their fleet. So this takes over as their mom, which works however broken the fleet is."""
    async with hold_spool(spool_path) as spool:
        runs, tasks = RunTable(spool, _refuse), GuestTable(spool, _refuse)
        try:
            tasks.recover()
            await runs.recover()
            runs.obey(RunOrders(stop=tuple(report.run for report in runs.reports())))
            await comes_true(lambda: all(report.result for report in runs.reports()), SECONDS_TO_STOP)
        finally:
            await runs.close()
            await tasks.close()


async def _refuse(_: object) -> NoReturn:
    raise QfleetError(Code.NOSERVER, "the fleet is gone")
