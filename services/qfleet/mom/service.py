"""The mom as a service."""

from qfleet.mom.heartbeat import Heartbeat, measure_hardware
from qfleet.mom.run_table import RunTable
from qfleet.mom.spool import hold_spool
from qfleet.mom.supervisor import raise_file_limit
from qfleet.mom.sync import keep_in_sync
from qfleet.runtime import blobs
from qfleet.runtime.bus import FOREVER
from qfleet.runtime.config import MomConfig
from qfleet.runtime.connection import Delivery
from qfleet.runtime.service import Context, run_together
from qfleet_schemas import subjects
from qfleet_schemas.errors import Code, QfleetError
from qfleet_schemas.runs import Start


async def serve(context: Context) -> None:
    bus, server = context.bus, context.server.name
    site, node = bus.sender.site, bus.sender.place
    heartbeat = Heartbeat(bus, server, measure_hardware(_config_of(context, node)))
    raise_file_limit()

    async def download(start: Start) -> tuple[bytes, bytes]:
        return await blobs.download(bus, server, start.job.id, start.files, FOREVER)

    def on_wake(_: Delivery) -> None:
        heartbeat.wake()
        table.changed.set()

    async with hold_spool(context.home.spool(site, node)) as spool:
        table = RunTable(spool, download)
        try:
            await table.recover()
            async with bus.listening(subjects.wake(subjects.any_sender_of(site), node), on_wake):
                await bus.flush()
                context.ready()
                await run_together(heartbeat.beat(), keep_in_sync(bus, server, table))
        finally:
            await table.close()
            await heartbeat.say_farewell()


def _config_of(context: Context, node: str) -> MomConfig:
    for config in context.config.moms:
        if (config.node, config.server) == (node, context.server.name):
            return config
    raise QfleetError(Code.UNKNODE, f"{context.home.config_file} has no mom {node} of {context.server.name}")
