"""Requests that were sent without waiting for an answer, which JetStream holds until a service has them.

A message is acknowledged only once its handler has decided it. Repeats are caught by their token in
PostgreSQL, not by the stream, where one sender's message id could suppress another's.
"""

import asyncio
from contextlib import suppress

from nats.aio.msg import Msg
from nats.errors import Error as NatsError
from nats.js import JetStreamContext, api

from qfleet.runtime.bus import Bus
from qfleet.runtime.logs import Log
from qfleet.runtime.permissions import stream_name
from qfleet.runtime.responder import Handler, answer
from qfleet_schemas import subjects
from qfleet_schemas.endpoints import Endpoint, Reply, Request
from qfleet_schemas.errors import TRY_AGAIN, Error

log = Log(__name__)

MAX_QUEUED = 100_000
MAX_QUEUED_BYTES = 32 * 1024 * 1024
_MAX_IN_HAND = 256
_CONSUMER = "worker"


async def consume(
    bus: Bus,
    server: str,
    endpoint: Endpoint[Request, Reply],
    handler: Handler[Request, Reply],
    opened: asyncio.Event,
) -> None:
    """Handles the queue for ever, making it anew if it is lost. Sets `opened` after the first attempt."""

    async def handle(message: Msg) -> None:
        sender = subjects.sender_of(message.subject)
        reply = await answer(endpoint, handler, bus.sender.site, sender, message.data)
        with suppress(NatsError):  # an unacknowledged message comes again
            if isinstance(reply, Error) and reply.code in TRY_AGAIN:
                await message.nak(delay=1)
                return
            await message.ack()
        if isinstance(reply, Error):
            log.warning("queued_request_refused", sender=sender, error=reply.message)

    async with asyncio.TaskGroup() as handlers:
        while True:
            try:
                queue = await _provision(bus, server, endpoint.operation)
                opened.set()
                try:
                    while True:
                        for message in await queue.fetch(1, timeout=5):
                            handlers.create_task(handle(message))
                finally:
                    await queue.unsubscribe()
            except TimeoutError:
                pass  # idle, or the stream has gone, which looks the same
            except NatsError as error:
                log.warning("queue_trouble", error=str(error))
                await asyncio.sleep(1)
            opened.set()


async def _provision(bus: Bus, server: str, operation: str) -> JetStreamContext.PullSubscription:
    jetstream, stream = bus.connection.jetstream(), stream_name(server)
    await jetstream.add_stream(
        name=stream,
        subjects=[subjects.send(subjects.ANY_SENDER, server, operation)],
        retention=api.RetentionPolicy.WORK_QUEUE,
        discard=api.DiscardPolicy.NEW,
        max_msgs=MAX_QUEUED,
        max_bytes=MAX_QUEUED_BYTES,
        duplicate_window=0.1,
    )
    await jetstream.add_consumer(
        stream,
        durable_name=_CONSUMER,
        ack_policy=api.AckPolicy.EXPLICIT,
        ack_wait=10,
        max_ack_pending=_MAX_IN_HAND,
    )
    return await jetstream.pull_subscribe_bind(_CONSUMER, stream)
