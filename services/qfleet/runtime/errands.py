"""Background work that must be seen through, with at most one task for each thing to be done."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable

from qfleet.runtime.service import cancel_and_wait


class Errands:
    """`run` owns the tasks: it raises if one of them does, and cancels them all when it ends."""

    def __init__(self) -> None:
        self._tasks: dict[Hashable, asyncio.Task[object]] = {}
        self._again: set[Hashable] = set()
        self._failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def start(self, key: Hashable, errand: Callable[[], Awaitable[object]]) -> asyncio.Task[object]:
        """One that is under way runs once more, since it may have looked before the cause of this call."""
        self._again.add(key)
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(self._see_through(key, errand))
        return self._tasks[key]

    async def run(self) -> None:
        try:
            await self._failure
        finally:
            await cancel_and_wait(list(self._tasks.values()))

    async def _see_through(self, key: Hashable, errand: Callable[[], Awaitable[object]]) -> None:
        try:
            while key in self._again and not self._failure.done():
                self._again.remove(key)
                await errand()
        except Exception as error:
            if not self._failure.done():
                self._failure.set_exception(error)
        finally:
            del self._tasks[key]
