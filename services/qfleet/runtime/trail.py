"""Taking a request to whichever server holds its job."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from msgspec.structs import replace

from qfleet.runtime.bus import PATIENT
from qfleet_schemas.errors import Code, QfleetError, Unreachable
from qfleet_schemas.message import Change

Request = TypeVar("Request", bound=Change)
Reply = TypeVar("Reply")


async def follow_trail(
    ask: Callable[[str, Request], Awaitable[Reply]], server: str, request: Request
) -> Reply:
    """Asks each server that the last one names. While a report is late, the trail may run in a circle."""
    clock = asyncio.get_running_loop().time
    deadline, pause = clock() + PATIENT.total, 0.0
    while True:
        try:
            return await ask(server, request)
        except QfleetError as error:
            if error.code is not Code.JOB_MOVED or error.server is None:
                raise
            if clock() > deadline:
                raise Unreachable(
                    server, "no server has news of where the job has gone", maybe_done=False
                ) from None
            server, request = error.server, replace(request, redirects=request.redirects + 1)
        await asyncio.sleep(pause)
        pause = min(2 * pause + 0.005, 0.5)
