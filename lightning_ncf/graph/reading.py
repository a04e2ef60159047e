"""Graphs from edges, objects and files. Libraries are imported only for the form that is given."""

import io
import os
import re
from contextlib import redirect_stdout
from itertools import pairwise
from pathlib import Path
from typing import Any

from lightning_ncf.errors import InputError
from lightning_ncf.graph.dag import Graph

MAX_FILE_BYTES = 1_000_000
# pydot needs a second for each thousand edges.
MAX_DOT_BYTES = 100_000
_DOT_SUFFIXES = (".dot", ".gv")
_DOT_STRINGS_AND_COMMENTS = r'"(?:\\.|[^"\\])*+"?|/\*.*?(?:\*/|\Z)|(?://|#)[^\n]*'


def as_graph(source: Any) -> Graph:
    """Read edges such as "a -> b", (cause, effect) pairs, a DiGraph, or a DOT, GML or CSV file."""
    if isinstance(source, Graph):
        return source
    if isinstance(source, str) and "->" in source:
        return as_graph([source])
    if isinstance(source, str | os.PathLike):
        return _read_graph(Path(source))
    if not isinstance(source, list | tuple | set):
        return _from_networkx(source)
    chains = [_parse_chain(entry) for entry in source]
    return Graph(
        [edge for chain in chains for edge in pairwise(chain)],
        [name for chain in chains for name in chain],
    )


def _from_networkx(source: Any) -> Graph:
    import networkx as nx

    if not isinstance(source, nx.Graph):
        raise InputError("Give the graph as a list of edges such as 'a -> b', a DiGraph or a file.")
    if not source.is_directed():
        raise InputError("The graph's edges have no direction. Give a directed graph.")
    return Graph([(str(a), str(b)) for a, b in source.edges()], map(str, source.nodes))


def _parse_chain(entry: Any) -> list[str]:
    """'a -> b -> c' is two edges; a lone name is a variable with none."""
    if isinstance(entry, str):
        names = [name.strip() for name in entry.split("->")]
        if all(names) and "<-" not in entry:
            return names
    elif isinstance(entry, list | tuple) and len(entry) == 2:
        return [str(name) for name in entry]
    raise InputError(f"Cannot read the edge {entry!r:.200}. Write it as 'cause -> effect'.")


def _read_graph(path: Path) -> Graph:
    # Unlike Path's, this test also answers for a name that no file could have.
    if not os.path.isfile(path):  # noqa: PTH113
        raise InputError(
            f"The graph file {path!s:.500} does not exist. Write edges as 'cause -> effect'."
        )
    suffix = path.suffix.lower()
    limit = MAX_DOT_BYTES if suffix in _DOT_SUFFIXES else MAX_FILE_BYTES
    if path.stat().st_size > limit:
        raise InputError(
            f"{path} is over {limit:,} bytes, too large for a graph in this format. "
            "Save only the edges, as a CSV file with the columns cause and effect."
        )
    source = _read_drawing(path) if suffix in (*_DOT_SUFFIXES, ".gml") else _read_edge_table(path)
    try:
        return as_graph(source)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _read_drawing(path: Path) -> Any:
    import networkx as nx

    try:
        text = path.read_text(encoding="utf-8-sig")
        return nx.parse_gml(text) if path.suffix.lower() == ".gml" else _parse_dot(text)
    # Both parsers let nearly any kind of error through on a damaged file.
    except Exception as error:
        raise InputError(f"Cannot read the graph in {path}: {str(error)[:300]}") from error


def _parse_dot(text: str) -> Any:
    import networkx as nx
    import pydot

    # networkx drops nested edges without a word, and each level doubles pydot's time.
    body = re.sub(_DOT_STRINGS_AND_COMMENTS, "", text, flags=re.DOTALL).partition("{")[2]
    nested = ValueError("subgraphs are not read. Put all edges at the top level of one graph.")
    if "{" in re.sub(r"\{[^{}>]*\}", "", body):
        raise nested
    with redirect_stdout(io.StringIO()) as printed:
        graphs = pydot.graph_from_dot_data(text)
    if not graphs:
        raise ValueError(f"it is not valid DOT. {printed.getvalue().splitlines()[-1]}")
    if graphs[0].get_subgraphs():
        raise nested
    graph = nx.nx_pydot.from_pydot(graphs[0])
    for cause, effect, direction in graph.edges(data="dir", default="forward"):
        if direction.strip('"') != "forward":
            raise ValueError(f"{cause} -> {effect} has dir={direction}. Write cause -> effect.")
    return graph


def _read_edge_table(path: Path) -> list[tuple[str, str]]:
    from lightning_ncf.tables import read_table

    edges = read_table(path, ["cause", "effect"])[["cause", "effect"]]
    if edges.isna().any(axis=None):
        row = edges.isna().any(axis=1).argmax() + 1
        raise InputError(f"{path}: edge {row} lacks its cause or its effect. Fill in both.")
    return list(edges.astype(str).itertuples(index=False, name=None))
