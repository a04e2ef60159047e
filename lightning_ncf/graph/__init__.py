"""The causal graph, and the ways users write one down."""

from lightning_ncf.graph.dag import Graph
from lightning_ncf.graph.reading import as_graph

__all__ = ["Graph", "as_graph"]
