"""What a registry puts on its feed: its own nodes, and as lasting tombstones, its traces."""

from qfleet.node_registry.state import State
from qfleet.runtime.feed_log import FeedLog
from qfleet.runtime.tables import Commit
from qfleet_schemas.nodes import Node


def put_all(feed: FeedLog[Node], state: State) -> None:
    for name, node in state.nodes.items():
        feed.put(name, node)
    for key, trace in state.traces.items():
        feed.put(key, trace, gone=True, lasting=True)


def put_commit(feed: FeedLog[Node], state: State, commit: Commit) -> None:
    for name, (before, after) in commit.of(state.nodes).items():
        if node := after or before:
            feed.put(name, node, gone=after is None)
    for key, (_, trace) in commit.of(state.traces).items():
        if trace:
            feed.put(key, trace, gone=True, lasting=True)
