"""A mom's private records, which let the next mom carry on wherever this one dies.

    lock                  held by the mom in charge
    id                    tells this spool from an earlier one at the same place
    owner                 the server that the node has been handed to, if any
    runs/RUN/order        what the server asked for
    runs/RUN/journal      what has happened since (see journal.py)
    runs/RUN/messages     what the launch had to say (see launch.py)

Runs are not flushed to disk: only a crash of the kernel can lose them, and that ends their boot too.
"""

import asyncio
import fcntl
import os
import secrets
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import msgspec

from qfleet.mom import job_directory
from qfleet.mom.journal import Journal
from qfleet.runtime.logs import Log
from qfleet_schemas.message import Record
from qfleet_schemas.runs import Boot, RunId, Start

log = Log(__name__)

_KERNEL_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_STANDBY_SECONDS = 0.25
_MAX_MESSAGE_BYTES = 64 * 1024


class Order(Record, frozen=True, kw_only=True):
    """A start, with the random choices that every attempt at it must share."""

    start: Start
    kernel: str
    directory: str
    cookie: str


@dataclass(frozen=True)
class Entry:
    """One run's place in the spool."""

    path: Path
    order: Order

    @property
    def journal(self) -> Journal:
        return Journal(self.path / "journal")

    @property
    def messages(self) -> Path:
        return self.path / "messages"

    def read_messages(self) -> bytes:
        try:
            with self.messages.open("rb") as file:
                return file.read(_MAX_MESSAGE_BYTES)
        except FileNotFoundError:
            return b""

    def remove(self) -> None:
        # The order goes first: without its journal it would look like a run that has yet to start.
        (self.path / "order").unlink(missing_ok=True)
        shutil.rmtree(self.path, ignore_errors=True)


class Spool:
    def __init__(self, path: Path) -> None:
        self.owner_file, self._runs = path / "owner", path / "runs"
        self._runs.mkdir(mode=0o700, exist_ok=True)
        self.boot = Boot(kernel=_KERNEL_BOOT_ID.read_text().strip(), spool=_lasting_id(path / "id"))

    def add(self, start: Start) -> Entry:
        run = RunId.of(start.job)
        order = Order(
            start=start,
            kernel=self.boot.kernel,
            directory=job_directory.new_path(run.job),
            cookie=secrets.token_hex(16).upper(),
        )
        path = self._runs / quote(f"{run.job}-{run.number}-{run.uid}", safe="")
        path.mkdir(mode=0o700, exist_ok=True)
        (path / "order.new").write_bytes(msgspec.json.encode(order))
        (path / "order.new").rename(path / "order")
        return Entry(path, order)

    def load(self) -> list[Entry]:
        entries = []
        for path in sorted(self._runs.iterdir()):
            try:
                entries.append(Entry(path, msgspec.json.decode((path / "order").read_bytes(), type=Order)))
            except FileNotFoundError:  # half added, or half removed
                shutil.rmtree(path, ignore_errors=True)
            except (OSError, ValueError, msgspec.DecodeError) as error:
                # Its journal stays, so that a repeated order cannot start the run again.
                log.warning("run_unreadable", path=path, error=str(error))
        return entries


@asynccontextmanager
async def hold_spool(path: Path) -> AsyncIterator[Spool]:
    """Stands by for as long as another mom holds it."""
    await asyncio.to_thread(_make_private, path)
    lock = os.open(path / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        if not _try_lock(lock):
            log.info("standing_by", spool=path)
            while not _try_lock(lock):  # noqa: ASYNC110 (a thread blocked in flock cannot be cancelled)
                await asyncio.sleep(_STANDBY_SECONDS)
        yield Spool(path)
    finally:
        os.close(lock)


def _make_private(path: Path) -> None:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.chmod(0o700)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _lasting_id(path: Path) -> str:
    with path.open("a+") as file:
        file.seek(0)
        if not (value := file.read().strip()):
            file.write(value := secrets.token_hex(16))
            file.flush()
            os.fsync(file.fileno())
    return value
