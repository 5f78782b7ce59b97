"""Locks on files, which the kernel drops when their holder dies."""

import asyncio
import fcntl

from qfleet.runtime.logs import Log

log = Log(__name__)

_SECONDS_BETWEEN_TRIES = 0.25


def try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


async def stand_by_for_lock(descriptor: int) -> None:
    if not try_lock(descriptor):
        log.info("standing_by")
        while not try_lock(descriptor):  # noqa: ASYNC110 - a thread blocked in flock cannot be cancelled
            await asyncio.sleep(_SECONDS_BETWEEN_TRIES)
