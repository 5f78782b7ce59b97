"""The mover stores nothing: what is in transit, it learns from its batch server."""

import asyncio
from functools import partial

from qfleet.job_mover.driver import Driver
from qfleet.job_mover.routing import Router
from qfleet.runtime import work_queue
from qfleet.runtime.bus import FOREVER
from qfleet.runtime.errands import Errands
from qfleet.runtime.responder import Responder
from qfleet.runtime.service import Context, run_together
from qfleet_schemas import endpoints
from qfleet_schemas.errors import Code, QfleetError
from qfleet_schemas.identity import Sender
from qfleet_schemas.job_requests import JobMoved, JobStarted, MoveJob, RunAccepted, RunJob
from qfleet_schemas.moves import Depart, Departed, ListMoves, MoveId

_SECONDS_BETWEEN_SWEEPS = 5
_SECONDS_TO_AWAIT_A_VERDICT = 25


async def serve(context: Context) -> None:
    await _Mover(context).run()


class _Mover:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._bus = context.bus
        self._server = context.server.name
        self._router = Router(context.bus, context.config.directory, context.server)
        self._driver = Driver(context.bus)
        self._moves = Errands()

    async def run(self) -> None:
        queue_opened = asyncio.Event()

        async def sweep_when_open() -> None:
            await queue_opened.wait()
            self._context.ready()
            await self._sweep_forever()

        async with Responder(self._bus, self._server) as responder:
            await responder.serve(endpoints.JOB_RUN, self._run_job)
            await responder.serve(endpoints.JOB_MOVE, self._move_job)
            await run_together(
                self._moves.run(),
                work_queue.consume(
                    self._bus, self._server, endpoints.JOB_RUN, self._run_queued, queue_opened
                ),
                sweep_when_open(),
            )

    async def _run_job(self, sender: Sender, request: RunJob) -> JobStarted | RunAccepted:
        return _as_run_reply(await self._carry_out(sender, request, wait=request.wait))

    async def _run_queued(self, sender: Sender, request: RunJob) -> JobStarted | RunAccepted:
        return _as_run_reply(await self._carry_out(sender, request, wait=False))

    async def _move_job(self, sender: Sender, request: MoveJob) -> JobMoved:
        reply = await self._carry_out(sender, request, wait=True)
        assert isinstance(reply, JobMoved)
        return reply

    async def _carry_out(
        self, sender: Sender, request: RunJob | MoveJob, *, wait: bool
    ) -> Departed | JobStarted | JobMoved:
        """Settling replaces `Departed` with the outcome under the same token, so asking again fetches it."""
        depart = Depart(sender=sender, request=request, route=await self._router.route(request))
        while isinstance(
            reply := await self._bus.call(endpoints.MOVE_DEPART, self._server, depart), Departed
        ):
            move = self._drive(reply.move)
            if not wait:
                break
            settled, _ = await asyncio.wait([move], timeout=_SECONDS_TO_AWAIT_A_VERDICT)
            if not settled:
                raise QfleetError(Code.SVRDOWN, f"{reply.move.job} is in transit to {reply.move.destination}")
        return reply

    def _drive(self, move: MoveId) -> asyncio.Task[object]:
        return self._moves.start(move, partial(self._driver.drive, move))

    async def _sweep_forever(self) -> None:
        """Takes up the moves that a dead mover began, and those whose departure we never heard of."""
        while True:
            for move in (await self._bus.call(endpoints.MOVE_LIST, self._server, ListMoves(), FOREVER)).moves:
                self._drive(move)
            await asyncio.sleep(_SECONDS_BETWEEN_SWEEPS)


def _as_run_reply(reply: Departed | JobStarted | JobMoved) -> JobStarted | RunAccepted:
    if isinstance(reply, Departed):
        return RunAccepted(job=reply.move.job, server=reply.move.destination)
    assert isinstance(reply, JobStarted)
    return reply
