"""Following the other registries' feeds into the cache, and knowing which of them are silent."""

import asyncio
import time
from functools import partial

from qfleet.node_registry import cache
from qfleet.node_registry.state import State
from qfleet.runtime.bus import Bus
from qfleet.runtime.feed_log import Update
from qfleet.runtime.feeds import Follower
from qfleet.runtime.service import run_together
from qfleet.runtime.writer import Writer
from qfleet_schemas.endpoints import NODE_FEED
from qfleet_schemas.nodes import ListNodes, LocateNodes, Node, NodeOwners, NodePage
from qfleet_schemas.settings import ServerInfo

_SECONDS_TO_LOCATE = 1.5
_SECONDS_BETWEEN_NOTES = 5


class Peers:
    """Made once the state is loaded, since each feed is taken up at its stored cursor."""

    def __init__(self, bus: Bus, state: State, writer: Writer) -> None:
        self._state = state
        self._writer = writer
        self._followers = {
            peer.name: Follower(
                bus, NODE_FEED, peer, partial(self._apply, peer), cursor=cache.resume_from(state, peer.name)
            )
            for peer in state.fleet
            if peer != state.server
        }
        writer.post(partial(cache.drop_former_servers, state))

    async def run(self) -> None:
        await run_together(self._note_who_is_heard(), *(peer.run() for peer in self._followers.values()))

    async def answers(self, server: str, seconds: float) -> bool:
        """If so, the next decision sees all that the server had committed before this call."""
        return server in self._followers and await self._followers[server].refresh(seconds)

    async def list_nodes(self, request: ListNodes) -> NodePage:
        silent = [name for name, peer in self._followers.items() if not peer.live]
        return await self._writer.decide(partial(cache.list_nodes, self._state, request, silent, time.time()))

    async def locate(self, request: LocateNodes) -> NodeOwners:
        names, here = set(request.names), self._state.server
        look_up = partial(cache.owners_of, self._state, names)
        if not request.refresh and (owners := await self._writer.decide(look_up)).keys() == names:
            return NodeOwners(owners=owners)
        siblings = [peer.name for peer in self._state.fleet.of_site(here.site) if peer != here]
        answered = await asyncio.gather(*(self.answers(name, _SECONDS_TO_LOCATE) for name in siblings))
        silent = tuple(name for name, heard in zip(siblings, answered, strict=True) if not heard)
        return NodeOwners(owners=await self._writer.decide(look_up), silent=silent)

    def _apply(self, peer: ServerInfo, update: Update[Node]) -> None:
        self._writer.post(partial(cache.take_update, self._state, peer, update, time.time()))

    async def _note_who_is_heard(self) -> None:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_NOTES)
            now = time.time()
            if heard := {name: now - peer.silent_for for name, peer in self._followers.items() if peer.live}:
                self._writer.post(partial(cache.note_heard, self._state, heard))
