"""Where a request is to take its job."""

from qfleet.pbs.exec_vnode import parse_exec_vnode
from qfleet.pbs.extend import parse_extend
from qfleet.runtime.bus import BRIEF, Bus
from qfleet.runtime.directory import Directory
from qfleet_schemas import endpoints
from qfleet_schemas.errors import TRY_AGAIN, Code, Error, QfleetError, Unreachable
from qfleet_schemas.job_requests import MoveJob, RunJob
from qfleet_schemas.moves import PlaceJob, Route
from qfleet_schemas.nodes import ListNodes
from qfleet_schemas.settings import Ping, ServerInfo


class Router:
    def __init__(self, bus: Bus, directory: Directory, server: ServerInfo) -> None:
        self._bus = bus
        self._directory = directory
        self._server = server

    async def route(self, request: RunJob | MoveJob) -> Route | Error:
        """A refusal is a value: the request may be a repeat, whose first answer the batch server has."""
        try:
            route = await self._find(request)
            await self._check_destination(self._directory[route.server])
        except QfleetError as refusal:
            if refusal.code in TRY_AGAIN:
                raise
            return refusal.as_reply()
        return route

    async def _find(self, request: RunJob | MoveJob) -> Route:
        if isinstance(request, MoveJob):
            return Route(server=self._directory.resolve(request.server or self._server.name).name)
        address = parse_extend(request.extend).get("on_server")
        named = None if address is None else self._directory.resolve(address, strict=True).name
        if not request.exec_vnode:
            return await self._ask_scheduler(request.job, named)
        mother_superior = parse_exec_vnode(request.exec_vnode)[0].node
        return Route(server=named or await self._owner_of(mother_superior))

    async def _ask_scheduler(self, job: str, server: str | None) -> Route:
        if server:
            await self._check_destination(self._directory[server])
        try:
            return await self._bus.call(
                endpoints.JOB_PLACE, self._server.name, PlaceJob(job=job, server=server)
            )
        except Unreachable as silence:
            raise QfleetError(Code.NOSCHEDULER, f"{silence.detail}; name the vnodes instead") from None

    async def _owner_of(self, node: str) -> str:
        request = ListNodes(site=self._server.site, name=node)
        claims = (await self._bus.call(endpoints.NODE_LIST, self._server.name, request)).nodes
        if not claims:
            raise QfleetError(Code.UNKNODE, f"site {self._server.site} has no node {node}")
        # Of two servers that claim a node, only one hears from its mom.
        return min(claims, key=lambda claim: claim.node.down_reason is not None).node.server

    async def _check_destination(self, destination: ServerInfo) -> None:
        """A job that left for a server that is down could only wait in transit until it came back."""
        if destination.site != self._server.site:
            raise QfleetError(Code.PERM, f"{destination.name} is at another site, {destination.site}")
        if destination != self._server:
            try:
                await self._bus.call(endpoints.SERVER_PING, destination.name, Ping(), BRIEF)
            except Unreachable as silence:
                raise QfleetError(Code.NOSERVER, silence.detail) from None
