"""The causal graph."""

import heapq
from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter

from lightning_ncf.errors import InputError, listing

MAX_NODES = 500
MAX_EDGES = 10_000
MAX_NAME_LENGTH = 1000


class Graph:
    """A directed acyclic graph of named variables. `nodes` lists causes before their effects."""

    def __init__(self, edges: Iterable[Sequence[str]], nodes: Iterable[str] = ()) -> None:
        # Sorted, so that the order in which edges were written never changes a result.
        self.edges: tuple[tuple[str, str], ...] = tuple(sorted({(a, b) for a, b in edges}))
        names = sorted({*nodes, *(name for edge in self.edges for name in edge)})
        _check_size(names, self.edges)
        self._parents: dict[str, tuple[str, ...]] = dict.fromkeys(names, ())
        for cause, effect in self.edges:
            self._parents[effect] += (cause,)
        self.nodes: tuple[str, ...] = _causes_first(self._parents)
        self._ancestors: dict[str, set[str]] = {}
        for node in self.nodes:
            parents = self._parents[node]
            self._ancestors[node] = set(parents).union(*(self._ancestors[p] for p in parents))

    def __repr__(self) -> str:
        return f"Graph({[f'{cause} -> {effect}' for cause, effect in self.edges]})"

    def parents(self, node: str) -> tuple[str, ...]:
        return self._parents[node]

    def descendants(self, node: str) -> set[str]:
        return {other for other in self.nodes if node in self._ancestors[other]}

    def with_ancestors(self, nodes: Iterable[str]) -> tuple[str, ...]:
        """The given nodes and all their ancestors, causes first."""
        found = {other for node in nodes for other in (node, *self._ancestors[node])}
        return tuple(node for node in self.nodes if node in found)

    def independent_parts(self, held: Iterable[str]) -> list[tuple[str, ...]]:
        """Split held nodes and their ancestors into groups that share no free ancestor."""
        held = set(held)
        nodes = self.with_ancestors(held)
        part = {node: {node} for node in nodes}
        for node in nodes:
            joined = part[node].union(*(part[p] for p in self.parents(node) if p not in held))
            part |= dict.fromkeys(joined, joined)
        groups = {id(part[node]): part[node] for node in nodes}.values()
        return [tuple(node for node in nodes if node in group) for group in groups]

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


def _check_size(names: Sequence[str], edges: Sequence[tuple[str, str]]) -> None:
    if not 0 < len(names) <= MAX_NODES:
        raise InputError(f"The graph has {len(names):,} variables; it must have 1 to {MAX_NODES}.")
    if len(edges) > MAX_EDGES:
        raise InputError(f"The graph has {len(edges):,} edges; the limit is {MAX_EDGES:,}.")
    for name in names:
        if not 0 < len(name) <= MAX_NAME_LENGTH:
            raise InputError(
                f"The name {name!r:.80} in the graph must have 1 to {MAX_NAME_LENGTH:,} characters."
            )


def _causes_first(parents: dict[str, tuple[str, ...]]) -> tuple[str, ...]:
    """Among the nodes that could come next, always the first by name."""
    sorter, order = TopologicalSorter(parents), []
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = " -> ".join(error.args[1])
        raise InputError(f"The graph has a cycle: {cycle}. Remove one edge.") from None
    ready: list[str] = []
    while sorter.is_active():
        for node in sorter.get_ready():
            heapq.heappush(ready, node)
        order.append(heapq.heappop(ready))
        sorter.done(order[-1])
    return tuple(order)
