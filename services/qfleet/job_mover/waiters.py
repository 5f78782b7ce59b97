"""The requests that are waiting for moves to settle. A slow destination must not use up the mover's room."""

import asyncio
from collections import defaultdict

from qfleet_schemas.moves import MoveId

_SECONDS_TO_WAIT = 25
_PER_DESTINATION = 1024


class Waiters:
    def __init__(self) -> None:
        self._latest: defaultdict[str, dict[MoveId, asyncio.Future[object]]] = defaultdict(dict)

    async def wait(self, move: MoveId, driving: asyncio.Task[object]) -> bool:
        """Whether the move has settled. A repeat takes the place of the request that it repeats."""
        waiting = self._latest[move.destination]
        if move in waiting:
            waiting[move].cancel()
        elif len(waiting) >= _PER_DESTINATION:
            return False
        waiting[move] = superseded = asyncio.get_running_loop().create_future()
        try:
            await asyncio.wait(
                [driving, superseded], timeout=_SECONDS_TO_WAIT, return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            if waiting.get(move) is superseded:
                del waiting[move]
        return driving.done()
