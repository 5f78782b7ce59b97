"""Requests that were sent without waiting for an answer, which JetStream holds until a service has them.

A message is acknowledged only once its handler has decided it. Repeats are caught by their token in
PostgreSQL, not by the stream, where one sender's message id could suppress another's.
"""

import asyncio
import secrets
from contextlib import suppress

from nats.errors import Error as NatsError
from nats.js import api

from qfleet.runtime.bus import Bus
from qfleet.runtime.connection import Delivery
from qfleet.runtime.logs import Log
from qfleet.runtime.permissions import stream_name
from qfleet.runtime.responder import Handler, answer
from qfleet_schemas import subjects
from qfleet_schemas.endpoints import Endpoint, Reply, Request
from qfleet_schemas.errors import TRY_AGAIN, Error

log = Log(__name__)

MAX_QUEUED = 100_000
MAX_QUEUED_BYTES = 32 * 1024 * 1024
_MAX_IN_HAND = 2048
_CONSUMER = "worker"
_SECONDS_PER_PULL = 5
_PULL = b'{"batch": 1, "expires": %d}' % (_SECONDS_PER_PULL * 10**9)
_ACKNOWLEDGE, _COME_AGAIN = b"+ACK", b'-NAK {"delay": %d}' % (2 * 10**9)


async def consume(
    bus: Bus,
    server: str,
    endpoint: Endpoint[Request, Reply],
    handler: Handler[Request, Reply],
    opened: asyncio.Event,
) -> None:
    """Handles the queue for ever, making it anew if it is lost. Sets `opened` after the first attempt."""

    async def handle(delivery: Delivery) -> None:
        sender = subjects.sender_of(delivery.subject)
        reply = await answer(endpoint, handler, bus.sender.site, sender, delivery.payload)
        undecided = isinstance(reply, Error) and reply.code in TRY_AGAIN
        await bus.send(delivery.reply, _COME_AGAIN if undecided else _ACKNOWLEDGE)
        if isinstance(reply, Error) and not undecided:
            log.warning("queued_request_refused", sender=sender, error=reply.message)

    # nats-py's own fetch takes a sender's `Status` header for the server's, and fails on it.
    def receive(delivery: Delivery) -> None:
        if delivery.reply:
            task = handlers.create_task(handle(delivery))
            in_hand.add(task)
            task.add_done_callback(in_hand.discard)
            delivered.set()

    delivered = asyncio.Event()
    in_hand: set[asyncio.Task[None]] = set()
    inbox = f"{subjects.inbox(bus.sender)}.{secrets.token_hex(12)}"
    async with asyncio.TaskGroup() as handlers, bus.listening(inbox, receive):
        while True:
            try:
                await _provision(bus, server, endpoint.operation)
            except NatsError as error:
                log.warning("queue_trouble", error=str(error))
            opened.set()
            with suppress(TimeoutError):  # idle, or the stream has gone, which looks the same
                while True:
                    if len(in_hand) >= _MAX_IN_HAND:
                        await asyncio.wait(in_hand, return_when=asyncio.FIRST_COMPLETED)
                    delivered.clear()
                    await bus.send(
                        f"$JS.API.CONSUMER.MSG.NEXT.{stream_name(server)}.{_CONSUMER}", _PULL, inbox
                    )
                    async with asyncio.timeout(_SECONDS_PER_PULL):
                        await delivered.wait()


async def _provision(bus: Bus, server: str, operation: str) -> None:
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
        max_ack_pending=MAX_QUEUED,  # those that must wait for a server that is down hold up no others
    )
