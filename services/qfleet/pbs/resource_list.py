"""What `-l` asks for: `resource=value,...`."""

from collections.abc import Callable, Mapping
from typing import Any

from qfleet.pbs.durations import parse_duration
from qfleet.pbs.place import parse_place
from qfleet.pbs.select import CHUNK_RESOURCES, parse_select
from qfleet.pbs.values import bad_value, naming, quoted
from qfleet_schemas.errors import Code, QfleetError
from qfleet_schemas.jobs import Chunk, Place

_PARSERS: dict[str, Callable[[str], Any]] = {
    "select": parse_select,
    "place": parse_place,
    "walltime": parse_duration,
    **CHUNK_RESOURCES,
}


def parse_resource_list(text: str) -> dict[str, Any]:
    """Each resource's value, already read."""
    resources = {}
    for term in text.strip().removesuffix(",").split(","):
        name, equals, value = term.partition("=")
        name = name.strip().lower()
        if not name or not equals:
            raise bad_value(term, f"in -l {quoted(text)} is not resource=value")
        if name == "nodes":
            raise QfleetError(
                Code.NOSUP, "-l nodes=N:ppn=C is not supported; write -l select=N:ncpus=C:mpiprocs=C"
            )
        if name not in _PARSERS:
            raise QfleetError(Code.UNKRESC, f"{quoted(name)}; -l takes {', '.join(_PARSERS)}")
        with naming(f"Resource_List.{name}"):
            resources[name] = _PARSERS[name](value.strip())
    return resources


def layout(resources: Mapping[str, Any], lines: Mapping[str, int | None]) -> tuple[tuple[Chunk, ...], Place]:
    """A job's chunks and their placement. `lines` says which directive asked for each resource."""

    def source(name: str) -> str:
        return "the command line" if lines[name] is None else f"line {lines[name]}"

    job_wide = {name: value for name, value in resources.items() if name in CHUNK_RESOURCES}
    if "select" not in resources:
        if "place" in resources:
            raise QfleetError(Code.PLACENOSELECT, f"{source('place')} gives place alone")
        return (Chunk(**job_wide),), Place(arrangement="pack")
    if job_wide:
        name = next(iter(job_wide))
        raise QfleetError(Code.INVALJOBRESC, f"{name} (from {source(name)}); move it into select")
    return resources["select"], resources.get("place", Place())
