"""The mom as a service."""

from qfleet.mom.heartbeat import Heartbeat
from qfleet.mom.owner import Owner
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
from qfleet_schemas.identity import Role
from qfleet_schemas.runs import Start


async def serve(context: Context) -> None:
    bus, site, node = context.bus, context.bus.sender.site, context.bus.sender.place
    config = _config_of(context, node)
    raise_file_limit()

    async def download(start: Start) -> tuple[bytes, bytes]:
        return await blobs.download(bus, owner.name, start.job.id, start.files, FOREVER)

    def on_wake(delivery: Delivery) -> None:
        if subjects.sender_of(delivery.subject).role is Role.NODE_REGISTRY:
            heartbeat.wake()
        table.changed.set()

    async with hold_spool(context.home.spool(site, node)) as spool:
        owner = Owner(spool.owner_file, config.server, context.config.directory)
        table = RunTable(spool, download)
        heartbeat = Heartbeat(
            bus, owner, config, is_vacant=lambda: not table.reports(), ask_owner=table.changed.set
        )
        try:
            await table.recover()
            async with bus.listening(subjects.wake(subjects.any_sender_of(site), node), on_wake):
                await bus.flush()
                context.ready()
                await run_together(heartbeat.beat(), keep_in_sync(bus, owner, table))
        finally:
            await table.close()
            await heartbeat.say_farewell()


def _config_of(context: Context, node: str) -> MomConfig:
    for config in context.config.moms:
        if (config.node, config.server) == (node, context.server.name):
            return config
    raise QfleetError(Code.UNKNODE, f"{context.home.config_file} has no mom {node} of {context.server.name}")
