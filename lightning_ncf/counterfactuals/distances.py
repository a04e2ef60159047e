"""How far a counterfactual world is from the factual one (Hao et al., 2024, Section 4.3)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor
from torch.special import ndtr

from lightning_ncf.errors import named
from lightning_ncf.graph import Graph
from lightning_ncf.scm.variables import Variable

# For the sparse distance, a probability that shifts by less than this has not moved.
_UNMOVED = 1e-4


@dataclass(frozen=True)
class Distance:
    """Σ weight · cost(level(c*) - level(c)) over the changed variables and their ancestors.

    The coordinate c is a variable's noise, or its value in standard deviations. A nominal
    variable adds its weight if it changes class.
    """

    on_noise: bool
    cost: Callable[[Tensor], Tensor]
    # Whole regions cost the same, so ties are the rule and a search must be finer to draw them.
    has_plateaus: bool = False
    # The steepest slope of a cost in its variable's noise, where that is smooth.
    steepest: float = 0.0

    def coordinate(self, variable: Variable, value: Tensor, noise: Tensor) -> Tensor:
        return noise if self.on_noise else value / variable.std

    def level(self, coordinate: Tensor) -> Tensor:
        return ndtr(coordinate) if self.on_noise else coordinate

    def weights(self, graph: Graph, nodes: Sequence[str]) -> dict[str, int]:
        """Earlier causes weigh more, since their changes spread."""
        if not self.on_noise:
            return dict.fromkeys(nodes, 1)
        return {node: 1 + len(graph.descendants(node).intersection(nodes)) for node in nodes}


DISTANCES = {
    "mechanism": Distance(on_noise=True, cost=Tensor.abs, steepest=1 / math.sqrt(2 * math.pi)),
    "sparse": Distance(True, lambda shift: (shift.abs() > _UNMOVED).to(shift.dtype), True),
    "perception": Distance(on_noise=False, cost=Tensor.abs),
}


def distance_named(name: str) -> Distance:
    return named(DISTANCES, name, "The distance")
