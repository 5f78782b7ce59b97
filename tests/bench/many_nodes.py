"""10,000 nodes on three servers. They are records without moms, all created at east by one qmgr script."""

import asyncio
import json
import os
import re
import subprocess
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import asyncpg
from figures import Figure, timed

from qfleet.local.home import LocalHome
from qfleet.local.programs import launcher_command
from qfleet.local.sessions import owner_sessions
from qfleet.testing.throwaway import throwaway_fleet
from qfleet_schemas.errors import Unreachable
from qfleet_schemas.settings import Edit

SERVERS = ("east", "west", "north")
FLEET = "".join(f'[servers.{name}]\nsite = "lab"\n' for name in SERVERS)
NAMES = [f"node{number:05}" for number in range(10_000)]
REGISTRY = "node-registry"
FLEETS = 3
CHANGES = 100


def measure():
    samples = defaultdict(list)
    for _ in range(FLEETS):
        with throwaway_fleet(FLEET, in_containers=False) as fleet:
            asyncio.run(sample(fleet, samples))
    yield Figure("10,000 nodes, from qmgr's start to three caches", samples["create"], " s", at_most=5)
    yield Figure("One change, from its request to three caches", samples["change"], " ms", at_most=20)
    yield Figure("A wiped cache, from the registry's start to full", samples["rebuild"], " s", at_most=5)
    yield Figure("Peak memory (RSS), largest registry", samples["memory"], " MB", at_most=200)
    yield Figure("`qfleet nodes --json`", samples["nodes"], " s")
    yield Figure("`qfleet pbsnodes -a`", samples["pbsnodes"], " s")


async def sample(fleet, samples):
    home = LocalHome(fleet.home)
    async with owner_sessions(home, home.read_config()) as sessions:
        session = sessions["east"]
        samples["create"].append(await create(fleet, session))
        samples["nodes"].append(timed(fleet.run, "nodes", "--json"))
        samples["pbsnodes"].append(timed(fleet.run, "pbsnodes", "-a"))
        samples["change"] += [1000 * await change(session, name) for name in NAMES[:CHANGES]]
        peaks = [peak_megabytes(fleet, server) for server in SERVERS]
        seconds, peak = await rebuild(fleet, session)
        samples["rebuild"].append(seconds)
        samples["memory"].append(max(peak, *peaks))


async def create(fleet, session):
    """Feeds keep their order, so a cache that has the last node has them all."""
    script = "".join(f"create node {name}\n" for name in NAMES)
    began = time.perf_counter()
    fleet.run("qmgr", input=script)
    await asyncio.gather(*(await_node(session, server, NAMES[-1]) for server in SERVERS))
    seconds = time.perf_counter() - began
    for server in SERVERS:
        check_is_full(fleet, server)
    return seconds


async def change(session, name):
    began = time.perf_counter()
    await session.manage_node("set", name, [Edit(attribute="comment", value="changed")])
    await asyncio.gather(*(await_node(session, server, name, "changed") for server in SERVERS))
    return time.perf_counter() - began


async def rebuild(fleet, session):
    fleet.kill(REGISTRY, "west")
    connection = await asyncpg.connect(fleet.database_url("west"))
    await connection.execute("TRUNCATE node_registry.cache, node_registry.cursors")
    await connection.close()
    began = time.perf_counter()
    registry = await asyncio.create_subprocess_exec(
        *(*launcher_command(), "serve", REGISTRY, "--server", "west"),
        env=os.environ | {"QFLEET_HOME": str(fleet.home)},
        stderr=subprocess.DEVNULL,
    )
    try:
        await await_node(session, "west", NAMES[-1])
        seconds = time.perf_counter() - began
        check_is_full(fleet, "west")
        return seconds, peak_megabytes(fleet, "west")
    finally:
        registry.terminate()
        await registry.wait()


async def await_node(session, server, name, comment=""):
    """A registry answers only with what it has committed."""
    async with asyncio.timeout(60):
        while True:
            with suppress(Unreachable):
                if any(row.node.comment == comment for row in await session.list_nodes(at=server, name=name)):
                    return
            await asyncio.sleep(0.001)


def check_is_full(fleet, server):
    assert [node["name"] for node in json.loads(fleet.run("nodes", "--at", server, "--json").stdout)] == NAMES


def peak_megabytes(fleet, server):
    status = Path(f"/proc/{fleet.pid(REGISTRY, server)}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024 / 1e6
