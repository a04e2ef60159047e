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
