"""One independent part of a query, as a function of the ancestors that may move."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_ncf.counterfactuals.query import Query
from lightning_ncf.scm.conditionals import Nominal, normal_log_density
from lightning_ncf.scm.variables import Values

# Answers stay this far inside each limit, so that rounding cannot push them out.
MARGIN = 1e-7
# The score of a point that breaks a limit starts here, above any distance.
INFEASIBLE = 1e6


class Node(NamedTuple):
    """What one mechanism yields at a point. Natural means |noise| ≤ bound and excess ≤ 0."""

    value: Tensor
    coordinate: Tensor | None
    noise: Tensor | None
    excess: Tensor | None


@dataclass(frozen=True)
class Reading:
    """A problem at some points. Each tensor ends in the points' own [samples, rows]."""

    values: Values
    nodes: dict[str, Node]
    # Per ordered variable: its level minus the factual level, and the weighted cost of that.
    shifts: list[Tensor]
    costs: list[Tensor]
    # Natural where each (reading, low, high) has low ≤ reading ≤ high.
    limits: list[tuple[Tensor, float, float]]
    distance: Tensor
    violation: Tensor

    @property
    def score(self) -> Tensor:
        """Lower is better: the distance if natural, and otherwise how far from natural."""
        broken = self.violation + 1e-4 * self.distance + INFEASIBLE
        return torch.where(self.violation <= 0, self.distance, broken).nan_to_num(2 * INFEASIBLE)


class Problem:
    """Minimise the distance over points, subject to every mechanism being natural.

    A point has one column per free ancestor: the noise of each ordered one (`sliders`), then the
    class of each nominal one (`switches`). A held variable's noise follows by inversion, so the
    change is always met exactly. Points have shape [columns, samples, rows].
    """

    def __init__(self, query: Query, part: tuple[str, ...]) -> None:
        self.query, self.part = query, part
        variables = query.scm.variables
        free = [name for name in part if name not in query.held]
        self.sliders = [name for name in free if not variables[name].is_nominal]
        self.switches = [name for name in free if variables[name].is_nominal]
        self.columns = {name: i for i, name in enumerate(self.sliders + self.switches)}
        self.weights = query.distance.weights(query.scm.graph, query.nodes)
        self.bound = query.naturalness.bound - MARGIN
        self.ordered = [name for name in part if not variables[name].is_nominal]
        self.anchors = {
            name: query.distance.coordinate(variables[name], query.factual[name], query.noise[name])
            for name in self.ordered
        }
        self._levels = {name: query.distance.level(at) for name, at in self.anchors.items()}
        needed = {name for node in part for name in (node, *query.scm.graph.parents(node))}
        self._held = [name for name in query.held if name in needed]
        self.rows = torch.arange(len(query), device=query.device)

    def start(self) -> Tensor:
        """[columns, rows]: the factual noise, brought within the bound, and the factual classes."""
        noise = [self.query.noise[name].clamp(-self.bound, self.bound) for name in self.sliders]
        return torch.stack(noise + [self.query.factual[name] for name in self.switches])

    def node(self, name: str, values: Values, own: Tensor, rows: Tensor, snap: bool = True) -> Node:
        """`own` is the node's column of the points or, if it is held, its value."""
        query = self.query
        conditional = query.scm[name](values)
        if isinstance(conditional, Nominal):
            return Node(own, None, None, query.naturalness.excess(conditional, own))
        variable = conditional.variable
        if name in self.columns:
            value, noise = conditional.value(own) if snap else conditional.latent(own), own
        else:
            value, noise = own, query.noise_near(name, conditional, own, query.noise[name][rows])
        return Node(
            value,
            query.distance.coordinate(variable, value, noise),
            None if name in self.columns else noise,
            query.naturalness.excess(conditional, value),
        )

    def read(self, rows: Tensor, points: Tensor) -> Reading:
        values = {name: self.query.held[name][rows] for name in self._held}
        nodes, shifts, costs, limits = {}, [], [], []
        distance = violation = points.new_zeros(()).expand(points.shape[1:])
        for name in self.part:
            own = points[self.columns[name]] if name in self.columns else values[name]
            node = nodes[name] = self.node(name, values, own, rows)
            values[name] = node.value
            if node.coordinate is None:
                cost = (own != self.query.factual[name][rows]).to(points.dtype)
                distance = distance + self.weights[name] * cost
            else:
                shifts.append(self.query.distance.level(node.coordinate) - self._levels[name][rows])
                costs.append(self.weights[name] * self.query.distance.cost(shifts[-1]))
                distance = distance + costs[-1]
            if node.noise is not None:
                limits.append((node.noise, -self.bound, self.bound))
                violation = violation + (node.noise.abs() - self.bound).relu()
            if node.excess is not None:
                limits.append((node.excess, -INFEASIBLE, -MARGIN))
                violation = violation + (node.excess + MARGIN).relu()
        return Reading(values, nodes, shifts, costs, limits, distance, violation)

    def log_density(self, rows: Tensor, points: Tensor) -> Tensor:
        """Of the whole part, with sliders measured in noise as the searches space them."""
        values = self.read(rows, points).values
        total = normal_log_density(points[: len(self.sliders)]).sum(dim=0)
        for name in self.part:
            if name not in self.sliders:
                total = total + self.query.scm[name].log_prob(values)
        return total

    def values_at(self, point: Tensor) -> Values:
        """The free ancestors' values at one point per row. One that did not move keeps its bits."""
        values = self.read(self.rows, point[:, None]).values
        settled = {}
        for name in self.columns:
            value, before = values[name][0], self.query.factual[name]
            unmoved = (value - before).abs() < 1e-10 * self.query.scm.variables[name].std
            settled[name] = torch.where(unmoved, before, value)
        return settled
