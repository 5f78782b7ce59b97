"""Feeds: a writer's committed changes, numbered so that a follower can tell what it has missed."""

from typing import Annotated, Generic, TypeVar

from msgspec import Meta

from qfleet_schemas.fields import Serial, Uid
from qfleet_schemas.message import Message, Record

Row = TypeVar("Row")

MAX_ROWS_PER_PAGE = 2000


class Cursor(Record, frozen=True, kw_only=True):
    """A place in a feed. Each start of a writer is a new `incarnation`, numbered afresh."""

    incarnation: Uid
    number: Serial


class RowChange(Record, Generic[Row], frozen=True, kw_only=True):
    """The latest form of one row. A tombstone is `gone`, and carries the row's last form."""

    key: Annotated[str, Meta(max_length=128)]
    row: Row
    gone: bool = False


class ReadFeed(Message, frozen=True, kw_only=True):
    """Asks for the changes since `cursor`. While paging through a snapshot, pass its first page's `head`."""

    cursor: Cursor | None = None
    snapshot_head: Serial = 0


class FeedPage(Message, Generic[Row], frozen=True, kw_only=True, tag="FeedPage"):
    """The changes numbered above `after`, up to `through`. The writer has reached `head`.

    A `snapshot` page begins a set of rows that replaces all earlier ones once `through` reaches
    `head`. A broadcast with no changes is a heartbeat.
    """

    incarnation: Uid
    after: Serial
    through: Serial
    head: Serial
    snapshot: bool = False
    changes: Annotated[tuple[RowChange[Row], ...], Meta(max_length=MAX_ROWS_PER_PAGE)] = ()
