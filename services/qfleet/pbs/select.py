"""Select statements: `[count:]resource=value:...`, with `+` between kinds of chunk."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from qfleet.pbs.sizes import format_size, parse_size
from qfleet.pbs.values import bad_value, naming, parse_integer, quoted
from qfleet_schemas.errors import Code, QfleetError
from qfleet_schemas.fields import MAX_BYTES, MAX_CHUNKS, MAX_COUNT, NODE_NAME_PATTERN
from qfleet_schemas.jobs import MAX_CHUNK_KINDS, Chunk

MAX_MPIPROCS = 4096

_JOB_WIDE = frozenset({"walltime", "place", "select"})


def _parse_node_name(text: str) -> str:
    if not re.match(NODE_NAME_PATTERN, text):
        raise bad_value(text, "is not a node's name")
    return text


_parse_count = partial(parse_integer, lowest=0, highest=MAX_COUNT)

CHUNK_RESOURCES: dict[str, Callable[[str], Any]] = {
    "ncpus": _parse_count,
    "mem": parse_size,
    "ngpus": _parse_count,
    "mpiprocs": partial(parse_integer, lowest=0, highest=MAX_MPIPROCS),
    "ompthreads": _parse_count,
    "host": _parse_node_name,
    "vnode": _parse_node_name,
}
"""What a chunk may ask for, and how each value is read."""


def parse_select(text: str) -> tuple[Chunk, ...]:
    if text.count("+") >= MAX_CHUNK_KINDS:
        raise bad_value(text, f"has more than {MAX_CHUNK_KINDS} kinds of chunk")
    chunks = tuple(map(_parse_chunk, text.split("+")))
    if sum(chunk.count for chunk in chunks) > MAX_CHUNKS:
        raise bad_value(text, f"asks for more than {MAX_CHUNKS} chunks")
    if sum(chunk.count * chunk.mem for chunk in chunks) > MAX_BYTES:
        raise bad_value(text, f"asks for more than {format_size(MAX_BYTES)} of memory")
    return chunks


def format_select(chunks: Iterable[Chunk]) -> str:
    return "+".join(map(_format_chunk, chunks))


def _parse_chunk(text: str) -> Chunk:
    # Splitting no further than a count and every resource once keeps a huge text cheap to refuse.
    terms = text.split(":", len(CHUNK_RESOURCES) + 1)
    fields: dict[str, Any] = {}
    if "=" not in terms[0]:
        with naming("the number of chunks"):
            fields["count"] = parse_integer(terms.pop(0), 1, MAX_CHUNKS)
    for term in terms:
        name, equals, value = term.partition("=")
        name = name.strip().lower()
        if not name or not equals:
            raise bad_value(term, f"in {quoted(text)} is not resource=value")
        if name in _JOB_WIDE:
            raise bad_value(name, f"belongs to the whole job, not to a chunk; write -l {name}=...")
        if name not in CHUNK_RESOURCES:
            raise QfleetError(Code.UNKRESC, f"{quoted(name)}; a chunk takes {', '.join(CHUNK_RESOURCES)}")
        if name in fields:
            raise QfleetError(Code.DUPRESC, name)
        with naming(name):
            fields[name] = CHUNK_RESOURCES[name](value.strip())
    return Chunk(**fields)


def _format_chunk(chunk: Chunk) -> str:
    values = {name: getattr(chunk, name) for name in CHUNK_RESOURCES}
    values |= {"mem": format_size(chunk.mem) if chunk.mem else None, "ngpus": chunk.ngpus or None}
    terms = (f"{name}={value}" for name, value in values.items() if value is not None)
    return ":".join((str(chunk.count), *terms))
