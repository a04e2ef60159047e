import networkx as nx
import pytest

from lightning_ncf.errors import InputError
from lightning_ncf.graph import as_graph

EDGES = (("a", "b c"), ("b c", "d"))
FILES = {
    "graph.dot": 'digraph { a -> "b c" -> d }',
    "graph.gml": "\n".join(nx.generate_gml(nx.DiGraph(EDGES))),
    "graph.csv": "cause,effect\na,b c\nb c,d\n",
}


@pytest.mark.parametrize(
    "source", [["b c -> d", "a->b c"], "a -> b c -> d", EDGES, nx.DiGraph(EDGES)]
)
def test_every_spelling_gives_the_same_graph(source):
    graph = as_graph(source)
    assert (graph.edges, graph.nodes) == (EDGES, ("a", "b c", "d"))


@pytest.mark.parametrize("name", FILES)
def test_files_are_read_or_named(tmp_path, name):
    path = tmp_path / name
    path.write_text(FILES[name])
    assert as_graph(path).edges == EDGES
    path.write_text("not { a graph")
    with pytest.raises(InputError, match=name):
        as_graph(path)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a -> {b -> c}", "subgraphs"),
        ("a -> b } digraph { b -> c", "subgraphs"),
        ("a -> b [dir=back]", "dir=back"),
        ("a -> b -> c -> a", "cycle: a -> b -> c -> a"),
    ],
)
def test_dot_that_would_be_misread_is_refused(tmp_path, body, message):
    (tmp_path / "g.dot").write_text(f"digraph {{ {body} }}")
    with pytest.raises(InputError, match=f"g.dot.*{message}"):
        as_graph(tmp_path / "g.dot")


def test_dot_may_group_effects_and_hold_braces_in_text(tmp_path):
    (tmp_path / "g.dot").write_text('digraph { /* {{ */ a -> {b c} [label="{{"] // {\n }')
    assert as_graph(tmp_path / "g.dot").edges == (("a", "b"), ("a", "c"))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (["a -> b", "b -> a"], "cycle: a -> b -> a"),
        (["a ->"], "Cannot read the edge"),
        (["a <- b"], "Cannot read the edge"),
        ([], "0 variables"),
        (nx.Graph(EDGES), "no direction"),
        (3, "list of edges"),
        ("absent.dot", "does not exist"),
    ],
)
def test_bad_graphs_are_refused(source, message):
    with pytest.raises(InputError, match=message):
        as_graph(source)
