import codecs
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qfleet.local.bundled import DEFAULT_FLEET
from qfleet.local.errors import LocalError
from qfleet.local.fleet_file import (
    MAX_FILE_BYTES,
    MAX_LOCAL_SERVERS,
    NodePlan,
    ServerPlan,
    parse_plan,
    read_plan,
)
from qfleet_schemas.nodes import Vnode

CLEAN = """\
[servers.east]
site = "lab"
nodes = { e1 = { ncpus = 2 } }

[servers.west]
site = "lab"
index = 7
port = 15002
nodes = { w1 = { mem = "4gb", ngpus = 1, create = false } }
"""
EAST = '[servers.east]\nsite = "lab"\n'
WEST = '[servers.west]\nsite = "lab"\n'


def test_every_field_is_read():
    assert parse_plan(CLEAN.encode()) == (
        ServerPlan(name="east", site="lab", nodes=(NodePlan(name="e1", ncpus=2),)),
        ServerPlan(
            name="west",
            site="lab",
            index=7,
            port=15002,
            nodes=(NodePlan(name="w1", mem=4 * 1024**3, ngpus=1, create=False),),
        ),
    )


def test_a_vnode_has_only_what_is_written():
    (east,) = parse_plan(f'{EAST}nodes.e1.vnodes."e1[0]" = {{ mem = "1KB" }}'.encode())
    assert east.nodes[0].vnodes == (Vnode(name="e1[0]", mem=1024),)


def test_the_default_fleet_has_two_servers():
    assert [server.name for server in read_plan(DEFAULT_FLEET)] == ["east", "west"]


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.rstrip().encode(),
        CLEAN.replace("4gb", " 4 GB").replace('"lab"', '"lab "').encode(),
        ("# salle des machines, 2ème étage\n" + CLEAN).encode("latin-1"),
    ],
    ids=["crlf", "cr", "bom", "utf-16", "no final newline", "spaces and capitals", "latin-1 comment"],
)
def test_a_file_means_the_same_however_it_was_saved(saved):
    assert parse_plan(saved) == parse_plan(CLEAN.encode())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "servers: there are none"),
        (EAST + 'nodes.a.vnodes."a[0]".cpus = 1', 'nodes.a.vnodes."a[0]".cpus: unknown field'),
        (EAST + "nodes.a.vnodes.b = {}\nnodes.b = {}", "already taken by servers.east.nodes.a.vnodes.b"),
        (EAST + "".join(f"nodes.a.vnodes.v{n} = {{}}\n" for n in range(257)), "a node's limit is 256"),
        (EAST + "index =", "line 3"),
        (EAST + EAST, "line 3"),
        (EAST + "\0", "line 3"),
        ("[server.east]", "server: unknown field"),
        ("servers = 3", "servers: expected a table"),
        ("servers.east = 3", "servers.east: expected a table"),
        ("[servers.east]", "servers.east.site: missing"),
        ('[servers."a b"]\nsite = "lab"', "'a b' is not a valid name"),
        ('[servers.east]\nsite = "../x"', "servers.east.site: '../x'"),
        (EAST + "index = 1000", "servers.east.index: expected `int` <= 999; got 1000"),
        (EAST + "port = 0", "servers.east.port"),
        (EAST + 'nodes = ["e1"]', "servers.east.nodes: expected a table"),
        (EAST + "nodes.e1.cpus = 2", "servers.east.nodes.e1.cpus: unknown field; expected ncpus"),
        (EAST + 'nodes.e1.ncpus = "two"', 'servers.east.nodes.e1.ncpus: expected `int`; got "two"'),
        (EAST + "nodes.e1.ncpus = -1", "servers.east.nodes.e1.ncpus"),
        (EAST + "nodes.e1.ncpus = true", "servers.east.nodes.e1.ncpus"),
        (EAST + 'nodes.e1.mem = "lots"', "servers.east.nodes.e1.mem"),
        (EAST + "nodes.e1.mem = 4", 'servers.east.nodes.e1.mem: expected a size in quotes, such as "4gb"'),
        (EAST + 'nodes."a/b" = {}', "servers.east.nodes: 'a/b'"),
        (f"{EAST}index = 1\n{WEST}index = 1", "servers.west.index: index 1 is already taken by servers.east"),
        (
            f"{EAST}nodes.n = {{}}\n{WEST}nodes.n = {{}}",
            "servers.west.nodes.n: node n of site lab is already",
        ),
        pytest.param("a = " + "[" * 5000, "nested too deeply", id="deep"),
        pytest.param("#" * (MAX_FILE_BYTES + 1), "larger than the limit", id="large"),
        pytest.param(
            "".join(f'servers.s{number}.site = "lab"\n' for number in range(MAX_LOCAL_SERVERS + 1)),
            f"limit is {MAX_LOCAL_SERVERS}",
            id="many",
        ),
    ],
)
def test_a_mistake_is_named_by_field_or_line(text, cause):
    with pytest.raises(LocalError, match=re.escape(cause)):
        parse_plan(text.encode())


def test_two_sites_may_each_have_a_node_of_the_same_name():
    text = f'{EAST}nodes.n = {{}}\n[servers.far]\nsite = "campus"\nnodes.n = {{}}'
    assert [server.nodes[0].name for server in parse_plan(text.encode())] == ["n", "n"]


@given(st.integers(0, len(CLEAN)), st.integers(0, 12), st.binary(max_size=6))
def test_a_damaged_file_is_read_or_refused_in_one_line(start, length, filling):
    content = CLEAN.encode()
    try:
        said = repr(parse_plan(content[:start] + filling + content[start + length :]))
    except LocalError as error:
        said = str(error)
    assert "\n" not in said
