"""Decisions about this server's own nodes: qmgr's changes, and what their moms report."""

import re
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from qfleet.node_registry.state import Deletion, State
from qfleet.pbs import attributes
from qfleet.pbs.attributes import COUNT, SIZE, TEXT, Attribute
from qfleet.runtime.answers import Receipt
from qfleet_schemas.errors import Code, QfleetError
from qfleet_schemas.fields import NAME_PATTERN, NODE_NAME_PATTERN
from qfleet_schemas.message import Done
from qfleet_schemas.nodes import CloseNode, Node, Overrides, ReportNode
from qfleet_schemas.settings import Edit, Manage


def manage(state: State, request: Manage, receipt: Receipt, uid: str, now: float) -> Done | CloseNode:
    """A deletion only begins here: its provisional answer is the request to close the node."""
    if request.verb == "create":
        state.nodes.put(_edited(_new_node(state, request.name, uid, now), request.edits))
        return Done()
    node = _find(state, request.name)
    if node.closing:
        raise QfleetError(Code.RESCBUSY, f"{node.name} is being deleted")
    if request.verb == "set":
        _store(state, _edited(node, request.edits), now)
        return Done()
    close = CloseNode(name=node.name, uid=node.uid, epoch=node.epoch)
    _store(state, node, now, closing=True)
    state.deletions.put(Deletion(close=close, receipt=receipt))
    return close


def conclude_deletion(state: State, close: CloseNode, jobs: int, now: float) -> None:
    """Deletes the closed node, or opens it again if `jobs` remain on it."""
    deletion = state.deletions.get(close.name)
    if deletion is None or deletion.close != close:
        return
    state.deletions.delete(close.name)
    if jobs:
        _store(state, state.nodes[close.name], now, closing=False, epoch=close.epoch + 1)
        busy = QfleetError(Code.OBJBUSY, f"node {close.name} has {jobs} running job(s)")
        state.answers.record(deletion.receipt, busy.as_reply())
    else:
        state.nodes.delete(close.name)
        state.answers.record(deletion.receipt, Done())


def take_report(state: State, name: str, report: ReportNode, now: float) -> Done:
    down_reason = "its mom has stopped" if report.stopping else None
    _store(state, _find(state, name), now, hardware=report.hardware, down_reason=down_reason)
    return Done()


def mark_silent(state: State, names: Iterable[str], seconds: float, now: float) -> None:
    for node in filter(None, map(state.nodes.get, names)):
        if node.down_reason is None:
            _store(state, node, now, down_reason=f"its mom has not reported for {seconds:g} s")


def _new_node(state: State, name: str, uid: str, now: float) -> Node:
    if not re.match(NODE_NAME_PATTERN, name):
        raise QfleetError(
            Code.BADNDATVAL, f"{name!r} is not a node's name: up to 64 letters, digits and _ . - [ ]"
        )
    if claims := state.claims_on(state.server.site, name):
        raise QfleetError(Code.NODEEXIST, f"{name} is a node of {claims[0].server}")
    site, server = state.server.site, state.server.name
    return Node(
        name=name, site=site, server=server, uid=uid, down_reason="its mom has not reported", changed=now
    )


def _find(state: State, name: str) -> Node:
    if name in state.nodes:
        return state.nodes[name]
    if claims := state.claims_on(state.server.site, name):
        raise QfleetError(Code.UNKNODE, f"{name} is a node of {claims[0].server}", server=claims[0].server)
    raise QfleetError(Code.UNKNODE, name)


def _store(state: State, node: Node, now: float, **changes: Any) -> None:
    """A heartbeat that brings no news costs no write."""
    stored, node = state.nodes[node.name], replace(node, **changes)
    if node != stored:
        state.nodes.put(node if node.states == stored.states else replace(node, changed=now))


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
    *(
        "Mom",
        "server",
        "ntype",
        "pcpus",
        "jobs",
        "pbs_version",
        "resources_assigned",
        "last_state_change_time",
    ),
    *("resources_available.arch", "resources_available.host", "resources_available.vnode"),
)
