"""Tells the node registry what this node offers, and that its mom is alive."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

import psutil

from qfleet import __version__
from qfleet.mom.waiting import wait_for_any
from qfleet.runtime.bus import BRIEF, Bus, Patience
from qfleet.runtime.config import MomConfig
from qfleet.runtime.logs import Log
from qfleet_schemas.endpoints import NODE_REPORT
from qfleet_schemas.errors import Code, QfleetError, Unreachable
from qfleet_schemas.nodes import Hardware, ReportNode

log = Log(__name__)

_BEAT_SECONDS = 5.0
_RETRY_SECONDS = 1.0
_FAREWELL = Patience(total=1, while_absent=0)


def measure_hardware(config: MomConfig) -> Hardware:
    gpus = len(list(Path("/dev").glob("nvidia[0-9]*")))
    return Hardware(
        ncpus=len(os.sched_getaffinity(0)) if config.ncpus is None else config.ncpus,
        mem=psutil.virtual_memory().total if config.mem is None else config.mem,
        ngpus=gpus if config.ngpus is None else config.ngpus,
        pcpus=os.cpu_count() or 1,
        version=__version__,
    )


class Heartbeat:
    def __init__(self, bus: Bus, server: str, hardware: Hardware) -> None:
        self._bus, self._server, self._hardware = bus, server, hardware
        self._woken = asyncio.Event()

    def wake(self) -> None:
        """Brings the next report forward if the last was refused or unanswered."""
        self._woken.set()

    async def beat(self) -> None:
        trouble: Code | None = None
        while True:
            self._woken.clear()
            try:
                await self._bus.call(NODE_REPORT, self._server, ReportNode(hardware=self._hardware), BRIEF)
            except QfleetError as error:
                if error.code != trouble:
                    log.info("report_waiting", server=self._server, cause=str(error))
                trouble = error.code
                pause = _RETRY_SECONDS if isinstance(error, Unreachable) else _BEAT_SECONDS
                await wait_for_any(self._woken, seconds=pause)
            else:
                trouble = None
                await asyncio.sleep(_BEAT_SECONDS)

    async def say_farewell(self) -> None:
        report = ReportNode(hardware=self._hardware, stopping=True)
        with suppress(QfleetError):
            await self._bus.call(NODE_REPORT, self._server, report, _FAREWELL)
