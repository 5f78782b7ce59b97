"""Scripts and environments: private to their owner, and stored as pieces named by their hash."""

from typing import Annotated

from msgspec import Meta

from qfleet_schemas.fields import JobId, UserName
from qfleet_schemas.message import Message, Record

PIECE_BYTES = 256 * 1024
INLINE_BYTES = 64 * 1024
MAX_PIECES = 64
MAX_BLOB_BYTES = MAX_PIECES * PIECE_BYTES

Digest = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}$(?!\n)", description="SHA-256 of one piece")]
Digests = Annotated[tuple[Digest, ...], Meta(max_length=MAX_PIECES + 1)]
Piece = Annotated[bytes, Meta(max_length=PIECE_BYTES)]
Pieces = Annotated[tuple[Piece, ...], Meta(max_length=2 * MAX_PIECES + 2)]


class Blob(Record, frozen=True, kw_only=True):
    """The content is the `pieces`, which were put beforehand, followed by `data`."""

    pieces: Annotated[tuple[Digest, ...], Meta(max_length=MAX_PIECES)] = ()
    data: Annotated[bytes, Meta(max_length=INLINE_BYTES)] = b""


class JobFiles(Record, frozen=True, kw_only=True):
    """Names a job's stored blobs. The environment is `NAME=value` entries, each ended by a NUL."""

    script: Digests
    environment: Digests

    @property
    def digests(self) -> tuple[str, ...]:
        return self.script + self.environment


class PutPieces(Message, frozen=True, kw_only=True):
    """Stores pieces for a request that follows within half an hour. Needs no token."""

    user: UserName | None = None
    pieces: Pieces


class GetPieces(Message, frozen=True, kw_only=True):
    """Asks for a job's pieces from position `start` of its script and environment taken together."""

    job: JobId
    start: Annotated[int, Meta(ge=0, le=2 * MAX_PIECES + 2)] = 0


class PiecePage(Message, frozen=True, kw_only=True):
    """As many of the pieces as fit in a message."""

    pieces: Pieces
