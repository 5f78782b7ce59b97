"""Carrying scripts and environments over the bus, in pieces when they are large."""

import hashlib
from collections.abc import AsyncIterator

from qfleet.runtime.bus import PATIENT, Bus, Patience
from qfleet_schemas.blobs import (
    INLINE_BYTES,
    MAX_BLOB_BYTES,
    PIECE_BYTES,
    Blob,
    GetPieces,
    JobFiles,
    PutPieces,
)
from qfleet_schemas.endpoints import BLOB_GET, BLOB_PUT
from qfleet_schemas.errors import Code, QfleetError


def digest_of(piece: bytes) -> str:
    return hashlib.sha256(piece).hexdigest()


async def upload(bus: Bus, server: str, user: str | None, content: bytes) -> Blob:
    """Puts what cannot travel inline, and gives the `Blob` that stands for the content."""
    if len(content) > MAX_BLOB_BYTES:
        raise QfleetError(Code.JOBSCRIPTMAXSIZE, f"{len(content)} bytes; the limit is {MAX_BLOB_BYTES}")
    if len(content) <= INLINE_BYTES:
        return Blob(data=content)
    digests = []
    for offset in range(0, len(content), PIECE_BYTES):
        piece = content[offset : offset + PIECE_BYTES]
        await bus.call(BLOB_PUT, server, PutPieces(user=user, pieces=(piece,)))
        digests.append(digest_of(piece))
    return Blob(pieces=tuple(digests))


async def piece_pages(
    bus: Bus, server: str, job: str, files: JobFiles, patience: Patience = PATIENT
) -> AsyncIterator[tuple[bytes, ...]]:
    """A job's pieces in order, a message's worth at a time, each checked against its hash."""
    start = 0
    while start < len(files.digests):
        page = await bus.call(BLOB_GET, server, GetPieces(job=job, start=start), patience)
        expected = files.digests[start : start + len(page.pieces)]
        if not page.pieces or tuple(map(digest_of, page.pieces)) != expected:
            raise QfleetError(Code.SYSTEM, f"the stored script or environment of {job} is damaged")
        yield page.pieces
        start += len(page.pieces)


async def download(
    bus: Bus, server: str, job: str, files: JobFiles, patience: Patience = PATIENT
) -> tuple[bytes, bytes]:
    """A job's script and environment."""
    pieces = [piece async for page in piece_pages(bus, server, job, files, patience) for piece in page]
    return b"".join(pieces[: len(files.script)]), b"".join(pieces[len(files.script) :])
