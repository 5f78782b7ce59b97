"""Which server a mom answers to.

Any other server would order the runs in the spool stopped and forgotten. So the configuration names only
a spool's first owner, and the owner changes only while the spool holds no run.
"""

import asyncio
import os
from pathlib import Path

from qfleet.runtime.logs import Log

log = Log(__name__)


class Owner:
    """`name` cannot change while `settled` is held, so whoever takes on work from the owner holds that."""

    def __init__(self, path: Path, configured: str) -> None:
        self._path, self.settled = path, asyncio.Lock()
        if not path.exists():
            self._store(configured)
        self.name = path.read_text().strip()

    def change_to(self, server: str) -> None:
        """Has no effect unless the next mom would know of it too."""
        try:
            self._store(server)
        except OSError as error:
            log.warning("owner_not_stored", server=server, error=str(error))
        else:
            log.info("owner_changed", was=self.name, now=server)
            self.name = server

    def _store(self, server: str) -> None:
        new = self._path.with_suffix(".new")
        with new.open("w") as file:
            print(server, file=file, flush=True)
            os.fsync(file.fileno())
        new.rename(self._path)
