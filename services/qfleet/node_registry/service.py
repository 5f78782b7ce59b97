"""The registry's shell: its endpoints, the feeds that it follows, and its watch on moms."""

import asyncio
import secrets
import time
from functools import partial

from qfleet.node_registry import cache, own_nodes
from qfleet.node_registry.state import SCHEMA, State
from qfleet.runtime.access import Access
from qfleet.runtime.answers import Receipt
from qfleet.runtime.bus import FOREVER
from qfleet.runtime.database import Connection, lead
from qfleet.runtime.errands import Errands
from qfleet.runtime.feed_log import Update
from qfleet.runtime.feeds import Follower, Publisher
from qfleet.runtime.logs import Log
from qfleet.runtime.responder import Responder
from qfleet.runtime.service import Context, run_together
from qfleet.runtime.tables import Commit
from qfleet.runtime.writer import Writer
from qfleet_schemas import endpoints
from qfleet_schemas.errors import Code, QfleetError
from qfleet_schemas.identity import Sender
from qfleet_schemas.message import Done
from qfleet_schemas.nodes import CloseNode, ListNodes, LocateNodes, Node, NodeOwners, NodePage, ReportNode
from qfleet_schemas.settings import Manage, ServerInfo, Settings

log = Log(__name__)

SECONDS_UNTIL_DOWN = 20
_SECONDS_BETWEEN_ROLL_CALLS = 2
_SECONDS_TO_AWAIT_CLOSING = 10


async def serve(context: Context) -> None:
    await lead(SCHEMA, context.database_url, lambda connection: _Registry(context, connection).run())


class _Registry:
    def __init__(self, context: Context, connection: Connection) -> None:
        self._context = context
        self._bus = context.bus
        self._access = Access(context.config, context.server.site)
        self._state = state = State(context.server)
        self._writer = Writer(connection, state.journal, state.answers, state.layouts(), self._announce)
        self._feed = Publisher(context.bus, endpoints.NODE_FEED)
        self._deletions = Errands()
        self._peers: dict[str, Follower[Node]] = {}
        self._settings: Settings | None = None
        self._last_heard: dict[str, float] = {}

    async def run(self) -> None:
        server = self._context.server
        await self._writer.load()
        self._peers = {
            peer.name: self._follower(peer) for peer in self._context.config.servers if peer != server
        }
        for node in self._state.nodes.values():
            self._feed.put(node.name, node)
            self._last_heard[node.name] = time.monotonic()
        async with Responder(self._bus, server.name) as responder:
            await self._feed.open(responder)
            await responder.serve(endpoints.NODE_MANAGE, self._manage)
            await responder.serve(endpoints.NODE_REPORT, self._take_report)
            await responder.serve(endpoints.NODE_LIST, self._list)
            await responder.serve(endpoints.NODE_LOCATE, self._locate)
            await self._bus.flush()
            for node in [node for node in self._state.nodes.values() if node.down_reason]:
                await self._bus.wake(node.name)
            for deletion in self._state.deletions.values():
                self._start_deleting(deletion.close)
            self._context.ready()
            await run_together(
                self._writer.run(),
                self._writer.purge_forever(),
                self._feed.beat_forever(),
                self._deletions.run(),
                self._call_the_roll(),
                Follower(self._bus, endpoints.SETTINGS_FEED, server, self._take_settings).run(),
                *(peer.run() for peer in self._peers.values()),
            )

    def _follower(self, peer: ServerInfo) -> Follower[Node]:
        def apply(update: Update[Node]) -> None:
            self._writer.post(partial(cache.take_update, self._state, peer, update))

        source = self._state.sources.get(peer.name)
        return Follower(self._bus, endpoints.NODE_FEED, peer, apply, cursor=source.cursor if source else None)

    def _take_settings(self, update: Update[Settings]) -> None:
        for settings in update.rows:
            self._settings = settings

    async def _announce(self, commit: Commit) -> None:
        created = []
        for name, (before, after) in commit.of(self._state.nodes).items():
            if node := after or before:
                self._feed.put(name, node, gone=after is None)
            if after and (before is None or before.uid != after.uid):
                created.append(name)
            if not (before and after and before.states == after.states):
                log.info(
                    "node_changed" if after else "node_deleted", node=name, states=after and after.states
                )
        await self._feed.broadcast()
        for name in created:
            await self._bus.wake(name)

    async def _manage(self, sender: Sender, request: Manage) -> Done:
        receipt = Receipt.of(sender, request)

        def decide() -> Done | CloseNode:
            caller = self._access.caller(sender, request.user, self._settings or Settings())
            if not caller.manager and self._settings is None:
                raise QfleetError(Code.SVRDOWN, "the batch server has not yet said who its managers are")
            caller.require_manager("change nodes")
            return own_nodes.manage(self._state, request, receipt, secrets.token_hex(12), time.time())

        while isinstance(
            reply := await self._writer.decide_once(receipt, Done | CloseNode, decide), CloseNode
        ):
            done, _ = await asyncio.wait([self._start_deleting(reply)], timeout=_SECONDS_TO_AWAIT_CLOSING)
            if not done:
                raise QfleetError(Code.SVRDOWN, f"the deletion of {request.name} awaits the batch server")
        return reply

    def _start_deleting(self, close: CloseNode) -> asyncio.Task[object]:
        async def delete() -> None:
            closed = await self._bus.call(endpoints.NODE_CLOSE, self._context.server.name, close, FOREVER)
            await self._writer.decide(
                partial(own_nodes.conclude_deletion, self._state, close, closed.jobs, time.time())
            )

        return self._deletions.start(close, delete)

    async def _take_report(self, sender: Sender, report: ReportNode) -> Done:
        self._last_heard[sender.place] = time.monotonic()
        return await self._writer.decide(
            lambda: own_nodes.take_report(self._state, sender.place, report, time.time())
        )

    async def _list(self, _: Sender, request: ListNodes) -> NodePage:
        live = {self._context.server.name, *(name for name, peer in self._peers.items() if peer.live)}
        return await self._writer.decide(partial(cache.list_nodes, self._state, request, live))

    async def _locate(self, _: Sender, request: LocateNodes) -> NodeOwners:
        look_up = partial(cache.owners_of, self._state, request.names)
        if not request.refresh and len(owners := await self._writer.decide(look_up)) == len({*request.names}):
            return NodeOwners(owners=owners)
        server = self._context.server
        siblings = [
            peer.name for peer in self._context.config.directory.of_site(server.site) if peer != server
        ]
        answered = await asyncio.gather(*(self._peers[name].refresh(1.5) for name in siblings))
        silent = tuple(name for name, heard in zip(siblings, answered, strict=True) if not heard)
        return NodeOwners(owners=await self._writer.decide(look_up), silent=silent)

    async def _call_the_roll(self) -> None:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_ROLL_CALLS)
            cut_off = time.monotonic() - SECONDS_UNTIL_DOWN
            if silent := [name for name, heard in self._last_heard.items() if heard < cut_off]:
                for name in silent:
                    del self._last_heard[name]
                self._writer.post(
                    partial(own_nodes.mark_silent, self._state, silent, SECONDS_UNTIL_DOWN, time.time())
                )
