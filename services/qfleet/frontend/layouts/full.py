"""Every attribute of jobs, queues, servers or nodes: as blocks of text, or as one JSON document."""

import json
from collections.abc import Iterable, Iterator

from qfleet import __version__
from qfleet.frontend.attributes.values import Attributes, CpusByJob, Value

Entries = Iterable[tuple[str, Attributes]]

_FIRST_LINE, _LATER_LINES = 79, 70


def attribute_blocks(title: str, entries: Entries, *, fold: bool) -> Iterator[str]:
    for label, attributes in entries:
        yield f"{title}: {label}"
        for name, value in attributes.items():
            line = _printable(f"    {name} = {value}")
            if fold and len(line) > _FIRST_LINE:
                yield line[:_FIRST_LINE]
                for start in range(_FIRST_LINE, len(line), _LATER_LINES):
                    yield f"\t{line[start : start + _LATER_LINES]}"
            else:
                yield line
        yield ""


def json_document(key: str, entries: Entries, server: str, now: float) -> Iterator[str]:
    """Written an entry at a time, so that a long listing is never whole in memory. `key` is always there."""
    yield "{"
    yield f'\t"timestamp":\t{int(now)},'
    yield f'\t"pbs_version":\t{json.dumps(__version__)},'
    yield f'\t"pbs_server":\t{json.dumps(server)},'
    yield f'\t"{key}":\t{{'
    previous = None
    for label, attributes in entries:
        if previous:
            yield f"{previous},"
        previous = _member(label, _nested(attributes), "\t\t")
    if previous:
        yield previous
    yield "\t}"
    yield "}"


def _printable(line: str) -> str:
    """A path may hold a newline, which must not begin a line of the listing."""
    if line.isprintable():
        return line
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)


_Tree = dict[str, "str | _Tree"]


def _nested(attributes: Attributes) -> _Tree:
    """`Resource_List.mem` becomes `mem` inside `Resource_List`. The leaves are JSON text."""
    tree: _Tree = {}
    groups: dict[str, _Tree] = {}
    for name, value in attributes.items():
        group, dot, resource = name.partition(".")
        if dot:
            tree[group] = groups.setdefault(group, {})
            groups[group][resource] = _json_value(value)
        else:
            tree[name] = _json_value(value)
    return tree


def _json_value(value: Value) -> str:
    if isinstance(value, str | bool):
        return json.dumps(str(value))
    return json.dumps(list(value)) if isinstance(value, CpusByJob) else f"{value:d}"


def _member(name: str, content: "str | _Tree", indent: str) -> str:
    if not isinstance(content, str):
        inner = indent + "\t"
        members = ",\n".join([_member(key, value, inner) for key, value in content.items()])
        content = f"{{\n{members}\n{indent}}}"
    return f"{indent}{json.dumps(name)}:\t{content}"
