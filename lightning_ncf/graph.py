"""The causal graph, and the ways users write one down."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Any

import networkx as nx

from lightning_ncf.errors import InputError, listing

MAX_NODES = 500


class Graph:
    """A directed acyclic graph of named variables. `nodes` lists causes before their effects."""

    def __init__(self, edges: Iterable[Sequence[str]], nodes: Iterable[str] = ()) -> None:
        self._graph = nx.DiGraph()
        self._graph.add_edges_from(edges)
        self._graph.add_nodes_from(nodes)
        if not 0 < len(self._graph) <= MAX_NODES:
            raise InputError(
                f"The graph has {len(self._graph)} variables; it must have 1 to {MAX_NODES}."
            )
        if not nx.is_directed_acyclic_graph(self._graph):
            cycle = [cause for cause, _ in nx.find_cycle(self._graph)]
            raise InputError(
                f"The graph has a cycle: {' -> '.join([*cycle, cycle[0]])}. Remove one edge."
            )
        # Sorted, so that the order in which edges were written never changes a result.
        self.nodes: tuple[str, ...] = tuple(nx.lexicographical_topological_sort(self._graph))
        self.edges: tuple[tuple[str, str], ...] = tuple(sorted(self._graph.edges))
        self._parents = {node: tuple(sorted(self._graph.pred[node])) for node in self.nodes}

    def __repr__(self) -> str:
        return f"Graph({[f'{cause} -> {effect}' for cause, effect in self.edges]})"

    def parents(self, node: str) -> tuple[str, ...]:
        return self._parents[node]

    def descendants(self, node: str) -> set[str]:
        return nx.descendants(self._graph, node)

    def with_ancestors(self, nodes: Iterable[str]) -> tuple[str, ...]:
        """The given nodes and all their ancestors, causes first."""
        found = {other for node in nodes for other in (node, *nx.ancestors(self._graph, node))}
        return tuple(node for node in self.nodes if node in found)

    def independent_parts(self, held: Iterable[str]) -> list[tuple[str, ...]]:
        """Split held nodes and their ancestors into groups that share no free ancestor."""
        held = set(held)
        nodes = self.with_ancestors(held)
        links = nx.Graph()
        links.add_nodes_from(nodes)
        links.add_edges_from(
            (p, node) for node in nodes for p in self.parents(node) if p not in held
        )
        return [tuple(n for n in nodes if n in part) for part in nx.connected_components(links)]

    def without(self, node: str | None) -> "Graph":
        return Graph(
            [edge for edge in self.edges if node not in edge], [n for n in self.nodes if n != node]
        )

    def require(self, names: Iterable[str], role: str) -> None:
        for name in names:
            if name not in self._parents:
                raise InputError(
                    f"Unknown variable {name!r} in {role}. The variables are {listing(self.nodes)}."
                )


def as_graph(source: Any) -> Graph:
    """Read edges such as "a -> b", (cause, effect) pairs, a DiGraph, or a DOT, GML or CSV file."""
    if isinstance(source, Graph):
        return source
    if isinstance(source, nx.Graph):
        if not source.is_directed():
            raise InputError("The graph's edges have no direction. Give a directed graph.")
        return Graph([(str(a), str(b)) for a, b in source.edges()], map(str, source.nodes))
    if isinstance(source, str) and "->" in source:
        return as_graph([source])
    if isinstance(source, str | PathLike):
        return _read_graph(Path(source))
    if not isinstance(source, list | tuple | set):
        raise InputError("Give the graph as a list of edges such as 'a -> b', a DiGraph or a file.")
    chains = [_parse_chain(entry) for entry in source]
    return Graph(
        [edge for chain in chains for edge in pairwise(chain)],
        [name for chain in chains for name in chain],
    )


def _parse_chain(entry: Any) -> list[str]:
    """'a -> b -> c' is two edges; a lone name is a variable with none."""
    if isinstance(entry, str):
        names = [name.strip() for name in entry.split("->")]
        if all(names) and "<-" not in entry:
            return names
    elif isinstance(entry, list | tuple) and len(entry) == 2:
        return [str(name) for name in entry]
    raise InputError(f"Cannot read the edge {entry!r}. Write it as 'cause -> effect'.")


def _read_graph(path: Path) -> Graph:
    if not path.is_file():
        raise InputError(f"The graph file {path} does not exist.")
    suffix = path.suffix.lower()
    if suffix not in {".dot", ".gv", ".gml"}:
        return _read_edge_table(path)
    try:
        text = path.read_text(encoding="utf-8-sig")
        graph = nx.parse_gml(text) if suffix == ".gml" else _parse_dot(text)
    except (nx.NetworkXError, ValueError) as error:
        raise InputError(f"Cannot read the graph in {path}: {error}") from error
    return as_graph(graph)


def _parse_dot(text: str) -> nx.Graph:
    import pydot

    graphs = pydot.graph_from_dot_data(text)
    if not graphs:
        raise ValueError("it is not valid DOT.")
    if graphs[0].get_subgraphs():
        # networkx would leave their edges out without a word.
        raise ValueError("subgraphs are not read. Move their edges to the top level.")
    return nx.nx_pydot.from_pydot(graphs[0])


def _read_edge_table(path: Path) -> Graph:
    from lightning_ncf.tables import read_table

    edges = read_table(path, ["cause", "effect"])[["cause", "effect"]]
    if edges.isna().any(axis=None):
        row = edges.isna().any(axis=1).argmax() + 1
        raise InputError(f"{path}: edge {row} lacks its cause or its effect. Fill in both.")
    return Graph(edges.astype(str).itertuples(index=False, name=None))
