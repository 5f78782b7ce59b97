"""Waiting for something that may not happen."""

import asyncio
from contextlib import suppress

from qfleet.runtime.service import run_together


async def wait_for_any(*events: asyncio.Event, seconds: float | None) -> None:
    """Returns when one of them is set, or when time runs out."""
    if any(event.is_set() for event in events):
        return
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await run_together(*(event.wait() for event in events))
