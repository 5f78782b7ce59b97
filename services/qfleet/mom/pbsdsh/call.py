"""One call of `pbsdsh`: starts its tasks, passes on their output, and reports how they ended."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence

from qfleet.mom.pbsdsh.caller import Caller
from qfleet.mom.pbsdsh.options import Options
from qfleet.mom.pbsdsh.plan import Plan
from qfleet.mom.pbsdsh.sister import Sister
from qfleet.runtime.bus import Bus
from qfleet_schemas.errors import QfleetError
from qfleet_schemas.fields import PAGE_BYTES
from qfleet_schemas.tasks import OpenCall, TaskEnded, TaskSpec, TaskWrote

LOST = 255
"""The exit status for a task that has none of its own."""

_BYTES_UNDER_WAY = 8 * 1024 * 1024

_Step = Callable[[Sister, Sequence[TaskSpec]], Awaitable[None]]


class Call:
    def __init__(self, bus: Bus, caller: Caller, options: Options, plan: Plan, opening: OpenCall) -> None:
        self._caller, self._options, self._plan = caller, options, plan
        self._by_host: dict[str, list[TaskSpec]] = defaultdict(list)
        for host, task in plan:
            self._by_host[host].append(task)
        budget = min(PAGE_BYTES, _BYTES_UNDER_WAY // max(len(self._by_host), 1))
        self._sisters = {host: Sister(bus, host, opening, budget) for host in self._by_host}
        self._about_to_detach = options.detach
        self._status = 0

    async def carry_out(self) -> int:
        """Gives the highest of the tasks' exit statuses."""
        for_all = self._one_by_one if self._options.in_turn else self._all_at_once
        if self._options.detach:
            await for_all(self._start)
            await self._caller.detach(self._status)
            self._about_to_detach = False
            await self._all_at_once(self._follow)
        else:
            await for_all(self._start, self._follow)
        return self._status

    async def end(self) -> None:
        await asyncio.gather(*(sister.end() for sister in self._sisters.values()))

    async def _one_by_one(self, *steps: _Step) -> None:
        for host, task in self._plan:
            await self._take(steps, self._sisters[host], [task])

    async def _all_at_once(self, *steps: _Step) -> None:
        async with asyncio.TaskGroup() as hosts:
            for host, tasks in self._by_host.items():
                hosts.create_task(self._take(steps, self._sisters[host], tasks))

    async def _take(self, steps: Sequence[_Step], sister: Sister, tasks: Sequence[TaskSpec]) -> None:
        try:
            for step in steps:
                await step(sister, tasks)
        except QfleetError as failure:
            self._status = LOST
            for number in sorted(sister.awaited):
                await self._say(f"task 0x{number:08X} failed on {sister.host}: {failure.detail or failure}")
            sister.awaited.clear()

    async def _start(self, sister: Sister, tasks: Sequence[TaskSpec]) -> None:
        await sister.start(tasks)
        if self._options.verbose:
            for task in tasks:
                await self._say(
                    f"spawned task 0x{task.number:08X} on logical node {task.line} ({sister.host})"
                )

    async def _follow(self, sister: Sister, _: Sequence[TaskSpec]) -> None:
        while sister.awaited:
            for event in await sister.read():
                if isinstance(event, TaskWrote):
                    await self._caller.write(event.stream, event.data)
                else:
                    await self._report(event, sister.host)

    async def _report(self, ended: TaskEnded, host: str) -> None:
        status, note = ended.result.exit_status, ended.result.note
        self._status = max(self._status, status if 0 <= status <= LOST else LOST)
        if status or self._options.verbose:
            await self._say(
                f"task 0x{ended.number:08X} exit status {status} on {host}" + (note and f": {note}")
            )

    async def _say(self, text: str) -> None:
        await self._caller.say(text, at_once=self._about_to_detach)
