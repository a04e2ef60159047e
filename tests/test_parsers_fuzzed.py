"""Whatever the input, a parser gives the right result or an InputError."""

import csv
import gzip
import math
from contextlib import suppress

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_ncf.api.changes import FromColumn, Relative, parse_change
from lightning_ncf.config.loading import dump_config, load_config
from lightning_ncf.config.recourse import RecourseSettings
from lightning_ncf.data_modules.idx import read_idx, write_idx
from lightning_ncf.errors import InputError
from lightning_ncf.graph import Graph, as_graph
from lightning_ncf.recourse.rule_parser import parse_rule
from lightning_ncf.recourse.space import FeatureSpace
from lightning_ncf.tables import read_table, write_csv

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pydot")
seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def made_of(words, most=12):
    """Text from a format's own tokens, which gets further into a parser than random letters."""
    tokens = st.sampled_from([*words.split(), " ", "\n", "\0", "é"])
    return st.lists(tokens, max_size=most).map("".join)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzzed")


def assert_causes_first(graph):
    assert graph.nodes and all(graph.nodes)
    assert all(graph.nodes.index(a) < graph.nodes.index(b) for a, b in graph.edges)


@seeded
@given(st.permutations("abcdefgh"), st.sets(st.tuples(*[st.integers(0, 7)] * 2)), st.data())
def test_a_graph_agrees_with_networkx(names, pairs, data):
    edges = [(names[i], names[j]) for i, j in pairs if i < j]
    graph, peer = Graph(edges, names), nx.DiGraph(edges)
    peer.add_nodes_from(names)
    assert graph.nodes == tuple(nx.lexicographical_topological_sort(peer))
    assert all(graph.descendants(name) == nx.descendants(peer, name) for name in names)
    held = data.draw(st.sets(st.sampled_from(names), min_size=1))
    nodes = graph.with_ancestors(held)
    assert set(nodes) == held.union(*(nx.ancestors(peer, name) for name in held))
    links = nx.empty_graph(nodes)
    links.add_edges_from((a, b) for a, b in edges if b in nodes and a not in held)
    assert list(map(set, graph.independent_parts(held))) == list(nx.connected_components(links))


@seeded
@given(st.lists(made_of("a b c -> <- - > ,", 6), max_size=3) | made_of("a b -> / . ~"))
def test_edges(source):
    with suppress(InputError):
        assert_causes_first(as_graph(source))


GRAPH_FILES = {
    "g.dot": ("digraph { a -> b %s }", 'a b c -> -- { } [ ] = ; " dir back < > /* // # : node'),
    "g.gml": (
        'graph [ directed 1 node [ id 0 label "a" ] %s ]',
        'node[id\t1\tlabel\t"b"] edge[source\t0\ttarget\t1] node edge id label [ ] 0 1.5 "a" " &#',
    ),
    "g.csv": ("cause,effect\na,b\n%s", 'a b c , ; " 1 1.5 NA true'),
}


@pytest.mark.parametrize("name", GRAPH_FILES)
@seeded
@given(data=st.data())
def test_graph_files(folder, name, data):
    frame, words = GRAPH_FILES[name]
    (folder / name).write_text(frame % data.draw(made_of(words, 8)), encoding="utf-8")
    try:
        assert_causes_first(as_graph(folder / name))
    except InputError as error:
        assert name in str(error)


@seeded
@given(made_of("a b = + - * @ 1 .5 e nan inf", 6))
def test_changes(text):
    with suppress(InputError):
        name, change = parse_change(text, ["a", "a=b"])
        assert name and name in text
        if isinstance(change, Relative):
            assert math.isfinite(change.factor + change.offset)
        else:
            assert change.name if isinstance(change, FromColumn) else change


@seeded
@given(made_of("a = + - * @ <", 5).map(str.strip).filter(bool), st.integers(-9, 9))
def test_any_name_can_be_changed(name, amount):
    assert parse_change(f"{name}={amount}", [name]) == (name, str(amount))
    assert parse_change(f"{name}*={amount}", [name]) == (name, Relative(factor=amount))


KEYS = "seed graph data data.table extends variables variables.n1 evaluation.change wandb.name"
YAML = (
    "[ ] { } , :\t : -\t ? &a *a <<:\t !!set !!bool\t ' \" ~ ~x = 0x 0b _ 1 99999999999 e .inf "
    '.nan n1 n2 -> type levels ordinal null yes 2024-13-01 "\\ud800" "\\U99999999"'
)


@settings(seeded, max_examples=400)
@given(st.sampled_from(KEYS.split()), made_of(YAML, 6).map(lambda text: text.replace("\t", " ")))
def test_overrides(folder, key, text):
    try:
        config = load_config("toy1", [f"{key}={text}"])
    except InputError:
        return
    (folder / "c.yaml").write_text(dump_config(config), encoding="utf-8")
    assert load_config(folder / "c.yaml") == config


@seeded
@given(
    st.dictionaries(st.integers(0, 35), st.sampled_from([0, 1, 2, 8, 9, 12, 13, 255]), max_size=3),
    st.sampled_from([36, 36, 36, 35, 24, 12, 7, 3]),
    st.booleans(),
)
def test_idx_files(folder, damage, length, compressed):
    write_idx(np.arange(6, dtype="i4").reshape(2, 3), folder / "whole")
    content = bytes(damage.get(i, byte) for i, byte in enumerate((folder / "whole").read_bytes()))
    path = folder / ("a.gz" if compressed else "a")
    path.write_bytes((gzip.compress if compressed else bytes)(content[:length]))
    with suppress(InputError):
        write_idx(read_idx(path), folder / "again")
        assert (folder / "again").read_bytes() == content[:length]


@settings(seeded, max_examples=400)
@given(
    st.sampled_from(["", "x\n", "x,y\n", "x,y\n1,2.5\n3,4.5\n", "x;y\n1;2,5\n3;4,5\n"]),
    made_of("x 1 2.5 1,5 1.234 , , ; \" ' = NA Infinity true Total \ufeff", 10),
    st.sampled_from([(), ["x"]]),
)
def test_text_tables(folder, start, rest, columns):
    (folder / "t.csv").write_text(start + rest, encoding="utf-8")
    try:
        assert set(columns) <= set(read_table(folder / "t.csv", columns))
    except InputError as error:
        assert "t.csv" in str(error)


@settings(seeded, max_examples=60)
@given(
    st.lists(st.tuples(st.integers(-5000, 5000), st.none() | st.floats(-1e9, 1e9)), max_size=4),
    st.sampled_from([",.", "\t.", ";,"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_rows_past_the_probed_ones_are_read_exactly(folder, rows, marks, quoting):
    table = pd.DataFrame([(1, 0.5)] * 100 + rows, columns=["n", "x"])
    path = folder / "t.csv"
    table.to_csv(path, index=False, sep=marks[0], decimal=marks[1], quoting=quoting, na_rep="NA")
    pd.testing.assert_frame_equal(read_table(path), table, check_exact=True)


@seeded
@given(
    st.lists(
        made_of("= + - @ ' \" , ; a 1", 4).filter(lambda t: t.strip() and "\0" not in t), min_size=1
    )
)
def test_any_text_is_written_as_text_and_read_back(folder, texts):
    write_csv(pd.DataFrame({"n": 1, "text": texts}), folder / "t.csv")
    read = read_table(folder / "t.csv", ["n"])["text"]
    assert [text.lstrip(" ") for text in read] == [text.lstrip(" ") for text in texts]


@pytest.fixture(scope="module")
def space():
    table = pd.DataFrame({"a": np.arange(30) / 7, "b": np.arange(30), "kind": ["u", "v", "w"] * 10})
    return FeatureSpace.of(table, RecourseSettings())


RULE_WORDS = "a b kind old( ( ) < <= == + - * / 0 2 1e999 1e-320 'u' ' ` true not and or if then"


@settings(seeded, max_examples=400)
@given(st.sampled_from(["", "a < ", "kind == ", "if a < 1 then ", "(b"]), made_of(RULE_WORDS, 6))
def test_rules(space, start, rest):
    values = torch.ones(1, 3, dtype=torch.float64)
    with suppress(InputError):
        assert parse_rule(start + rest, space).breach(values, values, values[0]).isfinite()


def joined(parts, words):
    both = st.tuples(parts, st.sampled_from(words), parts).map(" ".join)
    return both | both.map("({})".format)


SUMS = st.recursive(
    st.sampled_from(["a", "b", "-a", "3", "2 * b", "a / 2"]),
    lambda s: joined(s, "+-"),
    max_leaves=3,
)
RULES = st.recursive(
    st.tuples(SUMS, st.sampled_from(["<", "<=", "==", "!=", ">"]), SUMS).map(" ".join),
    lambda rules: joined(rules, ["and", "or"]) | rules.map("not {}".format),
    max_leaves=4,
)


@seeded
@given(RULES, st.integers(-3, 3), st.integers(-3, 3))
def test_a_rule_means_what_it_does_in_python(space, text, a, b):
    try:
        rule = parse_rule(text, space)
    except InputError as error:
        assert "names no feature" in str(error)
        return
    values = torch.tensor([[a, b, 0]], dtype=torch.float64)
    holds = rule.breach(values, values, torch.ones(3)).item() == 0
    assert holds == eval(text, {"a": a, "b": b})
