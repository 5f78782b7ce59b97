"""Servers and queues, and the qmgr requests that change them."""

from typing import Annotated, Literal

from msgspec import Meta, field

from qfleet_schemas.fields import (
    DEFAULT_PORT,
    MAX_SERVERS,
    Count,
    Name,
    Priority,
    QueueName,
    Seconds,
    Serial,
    Size,
    Text,
)
from qfleet_schemas.jobs import JobState
from qfleet_schemas.message import Change, Message, Record

MAX_QUEUES = 200

AccessList = Annotated[tuple[Annotated[str, Meta(max_length=200)], ...], Meta(max_length=200)]


class ServerInfo(Record, frozen=True, kw_only=True):
    """A member of the fleet. `index` is the last three digits of its job numbers."""

    name: Name
    site: Name
    index: Annotated[int, Meta(ge=0, lt=MAX_SERVERS)]
    port: Annotated[int, Meta(ge=1, le=65535)] = DEFAULT_PORT


class Limits(Record, frozen=True, kw_only=True, omit_defaults=True):
    """The most that one job may ask for."""

    mem: Size | None = None
    ncpus: Count | None = None
    ngpus: Count | None = None
    walltime: Seconds | None = None


class Queue(Record, frozen=True, kw_only=True):
    """An `enabled` queue takes jobs; a `started` one lets schedulers run them."""

    name: QueueName
    queue_type: Literal["Execution"] | None = None
    enabled: bool = False
    started: bool = False
    priority: Priority = 0
    resources_max: Limits = Limits()
    default_walltime: Seconds | None = None


class Settings(Record, frozen=True, kw_only=True):
    """All that qmgr sets on a server, its queues included. `managers` are `user@server` or `user@*`."""

    scheduling: bool = True
    default_queue: QueueName | None = None
    managers: AccessList = ()
    acl_roots: AccessList = ()
    comment: Text = ""
    queues: Annotated[dict[QueueName, Queue], Meta(max_length=MAX_QUEUES)] = field(default_factory=dict)


class Edit(Record, frozen=True, kw_only=True):
    """One attribute in qmgr's terms, such as `resources_max.walltime = 01:00:00`."""

    attribute: Text
    operation: Literal["=", "+=", "-=", "unset"] = "="
    value: Text = ""


Edits = Annotated[tuple[Edit, ...], Meta(max_length=200)]


class Manage(Change, frozen=True, kw_only=True):
    """Creates, edits or deletes the queue or node `name`. All edits take effect, or none."""

    verb: Literal["create", "set", "delete"]
    name: Text
    edits: Edits = ()


class ManageServer(Change, frozen=True, kw_only=True):
    """Edits the server's own attributes. All edits take effect, or none."""

    edits: Edits


class GetServer(Message, frozen=True):
    """Asks for a server's settings and job counts."""


class ServerStatus(Message, frozen=True, kw_only=True):
    """`counts` are of the unfinished jobs that the server holds, by queue and state."""

    server: Name
    settings: Settings
    counts: Annotated[dict[QueueName, dict[JobState, Serial]], Meta(max_length=MAX_QUEUES)]
    fleet: Annotated[tuple[ServerInfo, ...], Meta(max_length=MAX_SERVERS)]
