"""Every request and feed, with who serves it and who may use it.

NATS permissions, the handlers' own checks and the AsyncAPI document all derive from this table. An
endpoint is public if one of its callers is a `Right`; the others are between qfleet's own services.
"""

from dataclasses import dataclass
from types import UnionType
from typing import Any, Generic, TypeVar

from qfleet_schemas import blobs, claims, handover, job_requests, moves, nodes, runs, settings, tasks
from qfleet_schemas.feeds import FeedPage, ReadFeed, Row
from qfleet_schemas.identity import Right, Role
from qfleet_schemas.jobs import Job
from qfleet_schemas.message import Done, Message

Request = TypeVar("Request", bound=Message)
Reply = TypeVar("Reply", bound=Message)


@dataclass(frozen=True, eq=False)
class Endpoint(Generic[Request, Reply]):
    """Callers must be of the server's own site, unless it is `fleet_wide`."""

    operation: str
    service: Role
    request: type[Request]
    reply: Any
    callers: tuple[Role | Right, ...]
    fleet_wide: bool = False
    queued: bool = False

    @property
    def public(self) -> bool:
        return any(isinstance(caller, Right) for caller in self.callers)


@dataclass(frozen=True, eq=False)
class Feed(Generic[Row]):
    """Whoever may call `changes` may also hear the broadcasts."""

    noun: str
    changes: Endpoint[ReadFeed, FeedPage[Row]]


ENDPOINTS: list[Endpoint[Any, Any]] = []
FEEDS: list[Feed[Any]] = []


def _call(
    operation: str,
    service: Role,
    request: type[Request],
    reply: type[Reply] | UnionType,
    *callers: Role | Right,
    fleet_wide: bool = False,
    queued: bool = False,
) -> Endpoint[Request, Reply]:
    ENDPOINTS.append(Endpoint(operation, service, request, reply, callers, fleet_wide, queued))
    return ENDPOINTS[-1]


def _feed(
    noun: str, service: Role, row: type[Row], *followers: Role | Right, fleet_wide: bool = False
) -> Feed[Row]:
    page: Any = FeedPage
    FEEDS.append(
        Feed(noun, _call(f"{noun}.changes", service, ReadFeed, page[row], *followers, fleet_wide=fleet_wide))
    )
    return FEEDS[-1]


_BATCH, _REGISTRY, _MOVER = Role.BATCH_SERVER, Role.NODE_REGISTRY, Role.JOB_MOVER
_SCHEDULER, _FRONTEND, _MOM = Role.SCHEDULER, Role.FRONTEND, Role.MOM
_OWNERS = (_FRONTEND, Right.SUBMIT)
_READERS = (_FRONTEND, Right.SUBMIT, Right.RUN, Right.WATCH)

JOB_SUBMIT = _call("job.submit", _BATCH, job_requests.SubmitJob, job_requests.JobSubmitted, *_OWNERS)
JOB_DELETE = _call("job.delete", _BATCH, job_requests.DeleteJob, Done, *_OWNERS, _BATCH)
JOB_HOLD = _call("job.hold", _BATCH, job_requests.HoldJob, Done, *_OWNERS, _BATCH)
JOB_RELEASE = _call("job.release", _BATCH, job_requests.ReleaseJob, Done, *_OWNERS, _BATCH)
JOB_ALTER = _call("job.alter", _BATCH, job_requests.AlterJob, Done, *_OWNERS, _BATCH)
JOB_LIST = _call(
    "job.list", _BATCH, job_requests.ListJobs, job_requests.JobPage, *_READERS, _SCHEDULER, _MOVER
)
JOB_EXPLAIN = _call("job.explain", _SCHEDULER, job_requests.ExplainJobs, job_requests.Explanations, *_READERS)
JOB_MOVE = _call("job.move", _MOVER, job_requests.MoveJob, job_requests.JobMoved, *_OWNERS)
JOB_RUN: Endpoint[job_requests.RunJob, job_requests.JobStarted | job_requests.RunAccepted] = _call(
    "job.run",
    _MOVER,
    job_requests.RunJob,
    job_requests.JobStarted | job_requests.RunAccepted,
    *(_FRONTEND, _SCHEDULER, Right.RUN),
    queued=True,
)
JOB_RECLAIM = _call("job.reclaim", _BATCH, moves.ReclaimJob, Done, _FRONTEND)
JOB_PLACE = _call("job.place", _SCHEDULER, moves.PlaceJob, moves.Route, _MOVER)
JOB_START = _call("job.start", _BATCH, moves.StartJobs, moves.StartRefusals, _SCHEDULER)
JOB_REPORT = _call("job.report", _BATCH, moves.ReportJobs, moves.ReportsTaken, _BATCH)

MOVE_PROBE = _call("move.probe", _BATCH, moves.Probe, Done, _MOVER)
MOVE_FORWARD: Endpoint[moves.Forward, moves.Departure] = _call(
    "move.forward", _MOVER, moves.Forward, moves.Departure, _MOVER
)
MOVE_DEPART: Endpoint[moves.Depart, moves.Departure] = _call(
    "move.depart", _BATCH, moves.Depart, moves.Departure, _MOVER
)
MOVE_OFFER: Endpoint[moves.GetOffer, moves.Offer | moves.Cancel | Done] = _call(
    "move.offer", _BATCH, moves.GetOffer, moves.Offer | moves.Cancel | Done, _MOVER
)
MOVE_ARRIVE = _call("move.arrive", _BATCH, moves.Offer, moves.Verdict, _MOVER)
MOVE_CANCEL = _call("move.cancel", _BATCH, moves.Cancel, moves.Verdict, _MOVER)
MOVE_SETTLE = _call("move.settle", _BATCH, moves.Verdict, Done, _MOVER)
MOVE_LIST = _call("move.list", _BATCH, moves.ListMoves, moves.OpenMoves, _MOVER)

CLAIM_TAKE = _call("claim.take", _BATCH, claims.ClaimNodes, claims.NodesGranted, _BATCH)
CLAIM_RELEASE = _call("claim.release", _BATCH, claims.ReleaseNodes, Done, _BATCH)
CLAIM_DROP = _call("claim.drop", _BATCH, claims.DropClaims, Done, _FRONTEND)

BLOB_PUT = _call("blob.put", _BATCH, blobs.PutPieces, Done, *_OWNERS, _MOVER)
BLOB_GET = _call("blob.get", _BATCH, blobs.GetPieces, blobs.PiecePage, _MOVER, _MOM)
SHARE_GET = _call("share.get", _BATCH, runs.GetShare, runs.Share, _MOM)
RUN_SYNC = _call("run.sync", _BATCH, runs.SyncRuns, runs.RunOrders, _MOM)

# Moms serve these, so a node's name stands in the place of a server's.
TASK_OPEN = _call("task.open", _MOM, tasks.OpenCall, tasks.Ticket, _MOM)
TASK_START = _call("task.start", _MOM, tasks.StartTasks, Done, _MOM)
TASK_READ = _call("task.read", _MOM, tasks.ReadTasks, tasks.TaskEvents, _MOM)
TASK_END = _call("task.end", _MOM, tasks.EndCalls, Done, _MOM)

SERVER_STATUS = _call("server.status", _BATCH, settings.GetServer, settings.ServerStatus, *_READERS)
SERVER_MANAGE = _call("server.manage", _BATCH, settings.ManageServer, Done, _FRONTEND)
QUEUE_MANAGE = _call("queue.manage", _BATCH, settings.Manage, Done, _FRONTEND)

NODE_MANAGE = _call("node.manage", _REGISTRY, settings.Manage, Done, _FRONTEND)
NODE_LIST = _call("node.list", _REGISTRY, nodes.ListNodes, nodes.NodePage, *_READERS, fleet_wide=True)
NODE_LOCATE = _call("node.locate", _REGISTRY, nodes.LocateNodes, nodes.NodeOwners, _MOVER)
NODE_REPORT = _call("node.report", _REGISTRY, nodes.ReportNode, Done, _MOM)
NODE_EDIT = _call("node.edit", _REGISTRY, nodes.EditNodes, nodes.NodesEdited, _FRONTEND)
HANDOVER_BEGIN = _call("handover.begin", _REGISTRY, handover.HandOver, handover.HandoverStatus, _FRONTEND)
HANDOVER_CANCEL = _call(
    "handover.cancel", _REGISTRY, handover.CancelHandover, handover.HandoverStatus, _FRONTEND
)
HANDOVER_OFFER = _call("handover.offer", _REGISTRY, handover.OfferHost, handover.HostVerdict, _REGISTRY)
NODE_CLOSE = _call("node.close", _BATCH, nodes.CloseNode, nodes.NodeClosed, _REGISTRY)
LOAD_LIST = _call("load.list", _BATCH, nodes.ListLoads, nodes.LoadPage, *_READERS)

NODE_FEED = _feed("node", _REGISTRY, nodes.Node, _REGISTRY, _BATCH, Right.WATCH, fleet_wide=True)
JOB_FEED = _feed("job", _BATCH, Job, _SCHEDULER, Right.WATCH)
LOAD_FEED = _feed("load", _BATCH, nodes.NodeLoad, _SCHEDULER, Right.WATCH)
SETTINGS_FEED = _feed("settings", _BATCH, settings.Settings, _SCHEDULER, _REGISTRY, _MOVER)
OUTCOME_FEED = _feed("outcome", _BATCH, job_requests.RunOutcome, Right.RUN, Right.WATCH)

SCALE_OPERATIONS = ("nodes.add", "nodes.delete")
"""The subjects that `Right.SCALE` lets a key publish."""
