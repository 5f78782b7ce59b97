import pytest
from deciding import CONFIG, NOW, update
from msgspec.structs import replace
from refusals import refused

from qfleet.node_registry import cache, own_nodes
from qfleet.node_registry.state import State
from qfleet.runtime.answers import Receipt
from qfleet_schemas.errors import Code
from qfleet_schemas.nodes import Hardware, ListNodes, Node, ReportNode
from qfleet_schemas.settings import Edit, Manage

WEST = CONFIG.directory["west"]
HEARTBEAT = ReportNode(hardware=Hardware(ncpus=4, mem=1024, pcpus=8))


def manage(state, verb, name, *edits):
    edits = tuple(
        Edit(attribute=attribute, operation=operation, value=value) for attribute, operation, value in edits
    )
    request = Manage(token="t", verb=verb, name=name, edits=edits)
    return own_nodes.manage(state, request, Receipt(key="k", fingerprint="f"), "uid", NOW)


def listed(state, live=("east", "west")):
    return [(e.node.server, e.node.name, e.state) for e in cache.list_nodes(state, ListNodes(), live).nodes]


def wests(name):
    return Node(name=name, site="lab", server="west", uid="w", hardware=HEARTBEAT.hardware, changed=NOW)


@pytest.fixture
def state():
    state = State(CONFIG.directory["east"])
    manage(state, "create", "e1")
    own_nodes.take_report(state, "e1", HEARTBEAT, NOW)
    return state


def test_a_node_is_down_until_its_mom_reports_and_again_when_it_falls_silent(state):
    manage(state, "create", "e2")
    assert listed(state) == [("east", "e1", "free"), ("east", "e2", "state-unknown,down")]
    own_nodes.mark_silent(state, ["e1", "deleted"], 20, NOW)
    assert state.nodes["e1"].down_reason == "its mom has not reported for 20 s"


def test_a_heartbeat_without_news_writes_nothing(state):
    state.journal.drain()
    own_nodes.take_report(state, "e1", HEARTBEAT, NOW + 5)
    assert not state.journal.drain().of(state.nodes)


def test_a_managers_settings_outlast_the_moms_reports_until_they_are_unset(state):
    manage(state, "set", "e1", ("resources_available.ncpus", "+=", "2"), ("state", "=", "offline"))
    own_nodes.take_report(state, "e1", HEARTBEAT, NOW)
    assert (state.nodes["e1"].available.ncpus, state.nodes["e1"].states) == (6, ("offline",))
    manage(state, "set", "e1", ("resources_available.ncpus", "unset", ""), ("state", "-=", "offline"))
    assert (state.nodes["e1"].available.ncpus, state.nodes["e1"].states) == (4, ())


def test_the_server_attribute_is_read_only(state):
    with refused(Code.ATTRRO):
        manage(state, "set", "e1", ("server", "=", "west"))


def test_a_busy_node_opens_again_on_a_new_epoch_and_an_idle_one_is_gone_for_good(state):
    first = manage(state, "delete", "e1")
    own_nodes.conclude_deletion(state, first, 1, NOW)
    assert (state.nodes["e1"].epoch, state.nodes["e1"].states) == (2, ())
    second = manage(state, "delete", "e1")
    own_nodes.conclude_deletion(state, first, 0, NOW)
    assert "e1" in state.nodes
    own_nodes.conclude_deletion(state, second, 0, NOW)
    with refused(Code.UNKNODE):
        own_nodes.take_report(state, "e1", HEARTBEAT, NOW)


def test_a_name_that_a_sibling_has_is_refused_and_a_race_shows_as_a_conflict(state):
    cache.take_update(state, WEST, update([wests("w1"), wests("e1")]))
    with refused(Code.NODEEXIST, "w1 is a node of west"):
        manage(state, "create", "w1")
    assert listed(state) == [("east", "e1", "conflict"), ("west", "e1", "conflict"), ("west", "w1", "free")]


def test_a_snapshot_replaces_only_its_own_sources_rows(state):
    cache.take_update(state, WEST, update([wests("w1")]))
    cache.take_update(state, CONFIG.directory["north"], update([replace(wests("n1"), server="east")]))
    cache.take_update(state, WEST, update([wests("w2")], replace=True))
    assert listed(state) == [("east", "e1", "free"), ("north", "n1", "state-unknown"), ("west", "w2", "free")]
