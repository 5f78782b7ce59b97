"""A registry's live state, and where it is stored. Add fields to stored rows only with defaults."""

from importlib.resources import files
from typing import Any

from qfleet.runtime.answers import Answers, Receipt
from qfleet.runtime.database import Schema
from qfleet.runtime.storage import Layout, text
from qfleet.runtime.tables import Journal, Table
from qfleet_schemas.feeds import Cursor
from qfleet_schemas.message import Record
from qfleet_schemas.nodes import CloseNode, Node
from qfleet_schemas.settings import ServerInfo

SCHEMA = Schema("node_registry", files(__package__) / "migrations")


class Deletion(Record, frozen=True, kw_only=True):
    """The intent to delete a node, recorded before its batch server is asked to close it."""

    close: CloseNode
    receipt: Receipt


class Source(Record, frozen=True, kw_only=True):
    """How far the cache has followed another server's feed."""

    server: str
    cursor: Cursor


class State:
    def __init__(self, server: ServerInfo) -> None:
        self.server = server
        self.journal = journal = Journal()
        self.answers = Answers(journal)
        self.nodes = Table(journal, Node, lambda node: node.name, self._index)
        self.cache = Table(journal, Node, lambda node: (node.server, node.name), self._index)
        self.deletions = Table(journal, Deletion, lambda deletion: deletion.close.name)
        self.sources = Table(journal, Source, lambda source: source.server)
        self._claims: dict[tuple[str, str], dict[str, Node]] = {}

    def claims_on(self, site: str, name: str) -> list[Node]:
        """Each server's record of the node with this key. More than one is a conflict."""
        return list(self._claims.get((site, name), {}).values())

    def layouts(self) -> list[Layout[Any]]:
        return [
            Layout("nodes", self.nodes, (text("name", "name"),)),
            Layout("cache", self.cache, (text("source", "server"), text("name", "name"))),
            Layout("deletions", self.deletions, (text("name", "close.name"),)),
            Layout("cursors", self.sources, (text("source", "server"),)),
        ]

    def _index(self, before: Node | None, after: Node | None) -> None:
        if before:
            claims = self._claims[before.site, before.name]
            del claims[before.server]
            if not claims:
                del self._claims[before.site, before.name]
        if after:
            self._claims.setdefault((after.site, after.name), {})[after.server] = after
