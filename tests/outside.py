"""An outside program: bare nats-py and JSON, with nothing of qfleet's."""

import json
import secrets
from contextlib import asynccontextmanager

import nats


class Program:
    def __init__(self, connection, key, errors):
        self.connection = connection
        self.key = key
        self.errors = errors

    def subject(self, rest):
        return f"{self.key['subject_prefix']}.{rest}"

    async def call(self, server, operation, message):
        payload = message if isinstance(message, bytes) else json.dumps(message).encode()
        reply = await self.connection.request(self.subject(f"call.{server}.{operation}"), payload, timeout=60)
        return json.loads(reply.data)


@asynccontextmanager
async def program(key):
    errors = []

    async def note(error):
        errors.append(str(error))

    connection = await nats.connect(
        key["nats_url"], nkeys_seed=key["seed_file"], inbox_prefix=key["inbox_prefix"], error_cb=note
    )
    try:
        yield Program(connection, key, errors)
    finally:
        await connection.close()


def run_job(job, **fields):
    return {"type": "RunJob", "token": secrets.token_hex(8), "job": job, **fields}
