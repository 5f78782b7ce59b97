"""A manager's changes to this server's own nodes: creating them, and setting their attributes."""

import re
import secrets
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from qfleet.node_registry import hosts
from qfleet.node_registry.state import State
from qfleet.pbs import attributes
from qfleet.pbs.attributes import COUNT, SIZE, TEXT, Attribute
from qfleet_schemas.errors import Code, QfleetError
from qfleet_schemas.fields import NAME_PATTERN, NODE_NAME_PATTERN
from qfleet_schemas.nodes import Node, NodeEdit, NodesEdited, Overrides
from qfleet_schemas.settings import Edit

MAX_COMMENT_BYTES_PER_HOST = 64 * 1024
"""A host travels whole, in a listing or an offer, so it has to fit in one message."""


def edit_node(state: State, change: NodeEdit, now: float) -> None:
    if change.verb == "create":
        state.nodes.put(_edited(_new_node(state, change.name, now), change.edits))
        return
    node = hosts.find(state, change.name)
    hosts.refuse_if_leaving(state, node)
    edited = _edited(node, change.edits)
    hosts.store(state, edited, now, handover_failure=None)
    if not node.host and edited.offline != node.offline:
        for vnode in hosts.nodes_of(state, node.name)[1:]:
            hosts.store(state, vnode, now, host_offline=edited.offline)
    if edited.comment != node.comment:
        _check_comments(hosts.nodes_of(state, node.mom))


def edit_nodes(state: State, changes: Iterable[NodeEdit], now: float) -> NodesEdited:
    count = 0
    for change in changes:
        try:
            with state.journal.all_or_nothing():
                edit_node(state, change, now)
        except QfleetError:
            break
        count += 1
    return NodesEdited(count=count)


def _new_node(state: State, name: str, now: float) -> Node:
    if not re.match(NODE_NAME_PATTERN, name):
        raise QfleetError(
            Code.BADNDATVAL, f"{name!r} is not a node's name: up to 64 letters, digits and _ . - [ ]"
        )
    if claims := state.ownership.claims_on(state.server.site, name):
        raise QfleetError(Code.NODEEXIST, f"{name} is a node of {claims[0].server}")
    return Node(
        name=name,
        site=state.server.site,
        server=state.server.name,
        uid=secrets.token_hex(12),
        down_reason="its mom has not reported",
        changed=now,
    )


def _check_comments(host: list[Node]) -> None:
    size = len(msgspec.json.encode([node.comment for node in host]))
    if size > MAX_COMMENT_BYTES_PER_HOST:
        raise QfleetError(
            Code.BADATVAL,
            f"comment: {host[0].name} and its vnodes would have {size} bytes of comments; "
            f"the limit is {MAX_COMMENT_BYTES_PER_HOST}",
        )


def _edited(node: Node, edits: Iterable[Edit]) -> Node:
    for edit in edits:
        resource = edit.attribute.lower().removeprefix("resources_available.")
        if edit.operation in ("+=", "-=") and resource in Overrides.__struct_fields__:
            # The step is from the amount on show, which may be the mom's.
            node = replace(
                node, overrides=replace(node.overrides, **{resource: getattr(node.available, resource)})
            )
        node = attributes.apply_edits(node, [edit], _ATTRIBUTES, _READ_ONLY)
    return node


def _offline(present: bool, edit: Edit) -> bool:
    match edit.operation, edit.value.lower():
        case "=" | "+=", "offline":
            return True
        case ("=", "free") | ("-=", "offline"):
            return False
        case "-=", "down":  # only its mom's report ends that
            return present
    raise QfleetError(Code.BADNDATVAL, f"a manager can set offline or free, not {edit.value!r}")


_ATTRIBUTES = {
    "state": Attribute("offline", _offline),
    "comment": Attribute("comment", TEXT),
    "resources_available.cluster": Attribute("cluster", attributes.word(NAME_PATTERN, "a cluster's name")),
    "resources_available.mem": Attribute("overrides.mem", SIZE),
    "resources_available.ncpus": Attribute("overrides.ncpus", COUNT),
    "resources_available.ngpus": Attribute("overrides.ngpus", COUNT),
}
_READ_ONLY = (
    *("Mom", "server", "ntype", "pcpus", "jobs", "pbs_version", "resources_assigned"),
    *("last_state_change_time", "state_reason", "record_age", "handover_to", "vnodes_refused"),
    *("resources_available.arch", "resources_available.host", "resources_available.vnode"),
)
