"""What qmgr can change on a server and its queues."""

import re
from functools import partial

from msgspec.structs import replace

from qfleet.batch_server.state import State
from qfleet.pbs import attributes
from qfleet.pbs.attributes import BOOLEAN, COUNT, DURATION, SIZE, TEXT, Attribute
from qfleet.pbs.values import parse_bool
from qfleet_schemas.errors import Code, QfleetError
from qfleet_schemas.fields import MAX_QUEUE_NAME, QUEUE_NAME_PATTERN, USER_NAME_PATTERN
from qfleet_schemas.identity import Sender
from qfleet_schemas.jobs import JobState
from qfleet_schemas.message import Done
from qfleet_schemas.settings import MAX_QUEUES, Edit, Manage, ManageServer, Queue, ServerStatus

_SERVER_READ_ONLY = ("server_state", "total_jobs", "state_count", "pbs_version")
_QUEUE_READ_ONLY = ("total_jobs", "state_count")


def manage_server(state: State, sender: Sender, request: ManageServer) -> Done:
    state.caller(sender, request.user).require_manager("change the server")
    access_list = attributes.list_of(partial(_access_entry, state))
    settable = {
        "scheduling": Attribute("scheduling", BOOLEAN),
        "default_queue": Attribute("default_queue", TEXT),
        "managers": Attribute("managers", access_list),
        "acl_roots": Attribute("acl_roots", access_list),
        "comment": Attribute("comment", TEXT),
    }
    edits = [edit for edit in request.edits if not _asks_for_history(edit)]
    settings = attributes.apply_edits(state.settings, edits, settable, _SERVER_READ_ONLY)
    if settings.default_queue is not None and settings.default_queue not in settings.queues:
        raise QfleetError(Code.UNKQUE, settings.default_queue)
    state.stored_settings.put(settings)
    return Done()


def manage_queue(state: State, sender: Sender, request: Manage) -> Done:
    state.caller(sender, request.user).require_manager("change queues")
    name, settings = request.name, state.settings
    queues = dict(settings.queues)
    if request.verb == "create":
        queues[name] = _new_queue(name, queues)
    elif name not in queues:
        raise QfleetError(Code.UNKQUE, name)

    if request.verb == "delete":
        if jobs := sum(state.occupancy.counts[name, job_state] for job_state in JobState):
            raise QfleetError(Code.OBJBUSY, f"queue {name} has {jobs} job(s)")
        del queues[name]
    else:
        queues[name] = attributes.apply_edits(
            queues[name], request.edits, _QUEUE_ATTRIBUTES, _QUEUE_READ_ONLY
        )
        if queues[name].enabled and queues[name].queue_type is None:
            raise QfleetError(Code.QUENOEN, "set its queue_type first")
    default_queue = settings.default_queue if settings.default_queue in queues else None
    state.stored_settings.put(replace(settings, queues=queues, default_queue=default_queue))
    return Done()


def server_status(state: State) -> ServerStatus:
    counts: dict[str, dict[JobState, int]] = {name: {} for name in state.settings.queues}
    for (queue, job_state), count in state.occupancy.counts.items():
        if count:
            counts[queue][job_state] = count
    return ServerStatus(
        server=state.name, settings=state.settings, counts=counts, fleet=tuple(state.directory)
    )


def _new_queue(name: str, queues: dict[str, Queue]) -> Queue:
    if name in queues:
        raise QfleetError(Code.QUEEXIST, name)
    if len(name) > MAX_QUEUE_NAME:
        raise QfleetError(Code.QUENBIG, f"the limit is {MAX_QUEUE_NAME} characters")
    if not re.match(QUEUE_NAME_PATTERN, name):
        raise QfleetError(Code.BADATVAL, "a queue's name is a letter, then letters, digits, _ or -")
    if len(queues) >= MAX_QUEUES:
        raise QfleetError(Code.IVALREQ, f"a server has at most {MAX_QUEUES} queues")
    return Queue(name=name)


def _queue_type(text: str) -> str:
    if text and "execution".startswith(text.lower()):
        return "Execution"
    code = Code.NOSUP if text and "route".startswith(text.lower()) else Code.BADATVAL
    raise QfleetError(code, f"the only type is Execution, not {text!r}")


def _access_entry(state: State, entry: str) -> str:
    user, host = entry.rsplit("@", 1) if "@" in entry else (entry, "*")
    if not re.match(USER_NAME_PATTERN, user):
        raise QfleetError(Code.BADATVAL, f"{user!r} is not a user's name")
    if host != "*" and host not in state.directory:
        raise QfleetError(Code.BADHOST, f"write {user}@* or {user}@SERVER; the fleet has no server {host!r}")
    return entry


def _asks_for_history(edit: Edit) -> bool:
    """History is always kept, so switching it on is granted and changes nothing."""
    if edit.attribute.lower() != "job_history_enable":
        return False
    if edit.operation != "=" or not parse_bool(edit.value):
        raise QfleetError(Code.NOSUP, "job history cannot be switched off")
    return True


_QUEUE_ATTRIBUTES = {
    "queue_type": Attribute("queue_type", attributes.single(_queue_type)),
    "enabled": Attribute("enabled", BOOLEAN),
    "started": Attribute("started", BOOLEAN),
    "Priority": Attribute("priority", attributes.integer(-1024, 1023)),
    "resources_max.mem": Attribute("resources_max.mem", SIZE),
    "resources_max.ncpus": Attribute("resources_max.ncpus", COUNT),
    "resources_max.ngpus": Attribute("resources_max.ngpus", COUNT),
    "resources_max.walltime": Attribute("resources_max.walltime", DURATION),
    "resources_default.walltime": Attribute("default_walltime", DURATION),
}
