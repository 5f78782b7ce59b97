"""The watch on moms. When each was last heard is kept only in memory, on this process's own clock."""

import asyncio
import time
from functools import partial

from qfleet.node_registry import reports
from qfleet.node_registry.state import State
from qfleet.runtime.writer import Writer

SECONDS_UNTIL_DOWN = 20
_SECONDS_BETWEEN_CALLS = 2


class RollCall:
    def __init__(self, state: State, writer: Writer) -> None:
        self._state = state
        self._writer = writer
        self._last_heard: dict[str, float] = {}

    def expect(self, mom: str) -> None:
        """Gives a mom its full time anew: it has just reported, or has had no chance to."""
        self._last_heard[mom] = time.monotonic()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_CALLS)
            cut_off = time.monotonic() - SECONDS_UNTIL_DOWN
            if silent := [mom for mom, heard in self._last_heard.items() if heard < cut_off]:
                for mom in silent:
                    del self._last_heard[mom]
                self._writer.post(
                    partial(reports.mark_silent, self._state, silent, SECONDS_UNTIL_DOWN, time.time())
                )
