"""A counterfactual query in tensors, and its solution."""

import enum
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lightning_ncf.counterfactuals.distances import DISTANCES, Distance
from lightning_ncf.counterfactuals.naturalness import Naturalness
from lightning_ncf.scm.attributes import AttributeSCM, concatenate, take
from lightning_ncf.scm.conditionals import Ordered
from lightning_ncf.scm.randomness import RowRandom
from lightning_ncf.scm.variables import Values

# Rows per pass through the mechanisms: their hidden layers then fit the processor's cache.
_BLOCK = 1536


class Status(enum.IntEnum):
    direct = 0
    backtracked = 1
    infeasible = 2
    unnatural = 3


@dataclass(frozen=True)
class Query:
    """Rows with their abducted noise, and the values that some variables must take.

    `held` has the changed variables, and the fixed ones at their factual values.
    """

    scm: AttributeSCM
    factual: Values
    noise: Values
    held: Values
    random: RowRandom
    naturalness: Naturalness
    distance: Distance = DISTANCES["mechanism"]

    def __len__(self) -> int:
        return len(self.random)

    def __getitem__(self, rows: Tensor | slice) -> "Query":
        return replace(
            self,
            factual=take(self.factual, rows),
            noise=take(self.noise, rows),
            held=take(self.held, rows),
            random=self.random[rows],
        )

    @property
    def device(self) -> torch.device:
        return next(iter(self.factual.values())).device

    @property
    def nodes(self) -> tuple[str, ...]:
        """The held variables and all their ancestors: the paper's G."""
        return self.scm.graph.with_ancestors(self.held)

    def predict(self, held: Values) -> Values:
        blocks = [slice(first, first + _BLOCK) for first in range(0, max(1, len(self)), _BLOCK)]
        return concatenate(
            [
                self.scm.predict(take(self.factual, rows), take(self.noise, rows), take(held, rows))
                for rows in blocks
            ]
        )

    def do_within_nodes(self) -> Values:
        """What do() gives the variables of `nodes`, without the cost of their descendants."""
        nodes = self.nodes
        outside = {name: value for name, value in self.factual.items() if name not in nodes}
        values = self.scm.predict(self.factual, self.noise, outside | self.held)
        return {name: values[name] for name in nodes}

    def is_untouched(self, values: Values, part: tuple[str, ...]) -> Tensor:
        """Rows in which a part and its parents are as they were. However unusual, they stand."""
        names = {name for node in part for name in (node, *self.scm.graph.parents(node))}
        return torch.stack([values[name] == self.factual[name] for name in names]).all(dim=0)

    def is_natural(self, values: Values, part: tuple[str, ...]) -> Tensor:
        verdicts = [self.naturalness.holds(self.scm[name](values), values[name]) for name in part]
        return torch.stack(verdicts).all(dim=0)

    def is_allowed(self, values: Values) -> Tensor:
        verdicts = [
            self.is_untouched(values, part) | self.is_natural(values, part)
            for part in self.scm.graph.independent_parts(self.held)
        ]
        return torch.stack(verdicts).all(dim=0)

    def noise_near(self, name: str, conditional: Ordered, value: Tensor, own: Tensor) -> Tensor:
        """The noise that gives a value; within a cell, the natural one nearest to `own`."""
        if not self.scm.variables[name].has_cells:
            return conditional.noise_at(value)
        inside = self.naturalness.bound - 1e-3
        return conditional.noise_near(value, own.clamp(-inside, inside))

    def distance_to(self, values: Values) -> Tensor:
        distance = self.distance
        total = torch.zeros(len(self), dtype=torch.float64, device=self.device)
        for name, weight in distance.weights(self.scm.graph, self.nodes).items():
            variable, value, before = self.scm.variables[name], values[name], self.factual[name]
            conditional = self.scm[name](values)
            if isinstance(conditional, Ordered):
                noise = self.noise_near(name, conditional, value, self.noise[name])
                new = distance.level(distance.coordinate(variable, value, noise))
                old = distance.level(distance.coordinate(variable, before, self.noise[name]))
                cost = distance.cost(new - old).masked_fill(self.is_untouched(values, (name,)), 0)
            else:
                cost = (value != before).to(total.dtype)
            total += weight * cost
        return total


@dataclass(frozen=True)
class Solution:
    """Per row: every variable's value, a `Status` and the distance.

    For an infeasible row the values are the closest attempt, and no answer.
    """

    values: Values
    status: Tensor
    distance: Tensor

    @classmethod
    def join(cls, chunks: list["Solution"]) -> "Solution":
        return cls(
            concatenate([chunk.values for chunk in chunks]),
            torch.cat([chunk.status for chunk in chunks]),
            torch.cat([chunk.distance for chunk in chunks]),
        )

    def status_names(self) -> np.ndarray:
        return np.array([status.name for status in Status], dtype=object)[self.status.cpu().numpy()]

    def __getitem__(self, rows: Tensor | slice) -> "Solution":
        return Solution(take(self.values, rows), self.status[rows], self.distance[rows])
