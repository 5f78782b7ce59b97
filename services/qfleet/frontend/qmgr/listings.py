"""What `list` and `print` write. `print` gives only what a manager can set, as statements that set it."""

from collections.abc import Iterator, Mapping, Sequence

from qfleet.frontend.attributes.queues import queue_attributes
from qfleet.frontend.attributes.values import Attributes, those_set
from qfleet.pbs.qmgr_tokens import quote
from qfleet.pbs.sizes import format_size
from qfleet.pbs.values import quoted
from qfleet_schemas.errors import Code, QfleetError
from qfleet_schemas.nodes import Node
from qfleet_schemas.settings import ServerStatus

_COUNTS = ("total_jobs", "state_count")
_SOMETIMES_ABSENT = {
    "server": ("managers", "acl_roots", "default_queue", "comment"),
    "queue": (
        *("queue_type", "priority", "resources_default.walltime"),
        *(f"resources_max.{resource}" for resource in ("mem", "ncpus", "ngpus", "walltime")),
    ),
    "node": (
        *("pcpus", "jobs", "comment", "resources_available.arch", "resources_available.cluster"),
        *("state_reason", "record_age", "handover_to", "vnodes_refused"),
    ),
}


def check_attributes(object_type: str, attributes: Attributes, wanted: Sequence[str]) -> None:
    """An attribute that is merely unset shows nothing, but a mistyped one is refused."""
    known = (*attributes, *_SOMETIMES_ABSENT[object_type])
    for name in wanted:
        if not any(_is_wanted(attribute, [name]) for attribute in known):
            nor = ", nor the name of one" if object_type == "server" else ""
            raise QfleetError(Code.NOATTR, f"{quoted(name)} is not an attribute of a {object_type}{nor}")


def listing(object_type: str, name: str, attributes: Attributes, wanted: Sequence[str]) -> Iterator[str]:
    yield f"{object_type.capitalize()} {name}"
    for attribute, value in attributes.items():
        if _is_wanted(attribute, wanted):
            yield f"    {attribute} = {value}"
    yield ""


def server_script(status: ServerStatus, wanted: Sequence[str]) -> Iterator[str]:
    settings = status.settings
    if not wanted:
        yield from _banner("Create queues and set their attributes.")
        for name in settings.queues:
            yield from queue_script(status, name, wanted)
    yield from _banner("Set server attributes.")
    values = {
        "scheduling": settings.scheduling,
        "default_queue": settings.default_queue,
        "comment": settings.comment,
        "job_history_enable": True,
    }
    yield from _assignments("server", those_set(values), wanted)
    # A new server has a default queue, so the lack of one has to be said.
    if settings.default_queue is None and _is_wanted("default_queue", wanted):
        yield "unset server default_queue"
    for attribute, entries in (("acl_roots", settings.acl_roots), ("managers", settings.managers)):
        if _is_wanted(attribute, wanted):
            for position, entry in enumerate(entries):
                yield f"set server {attribute} {'+=' if position else '='} {quote(entry)}"


def queue_script(status: ServerStatus, name: str, wanted: Sequence[str]) -> Iterator[str]:
    values = {key: value for key, value in queue_attributes(status, name).items() if key not in _COUNTS}
    return _definition("queue", name, values, wanted)


def node_script(node: Node, wanted: Sequence[str]) -> Iterator[str]:
    """What the mom reports is left out: set by a manager, it would no longer follow the hardware."""
    overrides = node.overrides
    values = {
        "state": "offline" if node.offline else "free",
        "resources_available.cluster": node.cluster,
        "resources_available.mem": None if overrides.mem is None else format_size(overrides.mem),
        "resources_available.ncpus": overrides.ncpus,
        "resources_available.ngpus": overrides.ngpus,
        "comment": node.comment,
    }
    if node.host:  # its mom creates it, so only what a manager has set is to be restored
        settings = those_set(values | {"state": "offline" if node.offline else None})
        return _assignments(f"node {node.name}", settings, wanted)
    return _definition("node", node.name, those_set(values), wanted)


def _definition(object_type: str, name: str, values: Attributes, wanted: Sequence[str]) -> Iterator[str]:
    yield from _banner(f"Create and define {object_type} {name}")
    yield f"create {object_type} {name}"
    yield from _assignments(f"{object_type} {name}", values, wanted)


def _assignments(subject: str, values: Mapping[str, object], wanted: Sequence[str]) -> Iterator[str]:
    for attribute, value in values.items():
        if _is_wanted(attribute, wanted):
            yield f"set {subject} {attribute} = {quote(str(value))}"


def _banner(text: str) -> tuple[str, ...]:
    return "#", f"# {text}", "#"


def _is_wanted(attribute: str, wanted: Sequence[str]) -> bool:
    """`resources_max` stands for each of its resources."""
    spellings = (attribute.lower(), attribute.lower().partition(".")[0])
    return not wanted or any(name.lower() in spellings for name in wanted)
