"""Which server a mom answers to."""

import asyncio
from pathlib import Path

from qfleet.runtime.directory import Directory
from qfleet.runtime.logs import Log

log = Log(__name__)


class Owner:
    """`name` cannot change while `settled` is held, so whoever takes on work from the owner holds that."""

    def __init__(self, path: Path, configured: str, servers: Directory) -> None:
        self._path, self.settled = path, asyncio.Lock()
        remembered = path.read_text(errors="replace").strip() if path.exists() else configured
        self.name = remembered if remembered in servers else configured

    def change_to(self, server: str) -> None:
        log.info("owner_changed", was=self.name, now=server)
        self.name = server
        try:
            self._path.write_text(f"{server}\n")
        except OSError as error:  # the next mom will be redirected again
            log.warning("owner_not_stored", error=str(error))
