"""One independent part of a query, as a function of the ancestors that may move."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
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
_WORST = 1e300

# [columns, samples, rows], or a list of columns that broadcast to [samples, rows].
Points = Tensor | Sequence[Tensor]


def along(base: Tensor, column: int, noise: Tensor) -> list[Tensor]:
    """The points [columns, n], with one column replaced by samples of its noise."""
    return [noise if i == column else each[None] for i, each in enumerate(base)]


class Node(NamedTuple):
    """What one mechanism yields at a point. Natural means |noise| ≤ bound and excess ≤ 0."""

    value: Tensor
    coordinate: Tensor | None
    noise: Tensor | None
    excess: Tensor | None


class Term(NamedTuple):
    """An ordered variable's share of the distance is weight · cost, where cost is of the shift."""

    weight: int
    shift: Tensor
    cost: Tensor


class Limit(NamedTuple):
    """Natural means |signal| ≤ edge if `two_sided`, and signal ≤ edge if not."""

    signal: Tensor
    edge: float
    two_sided: bool
    # The most that the distance changes per unit of the signal.
    leverage: float = 0.0

    def overshoot(self) -> Tensor:
        return (self.signal.abs() if self.two_sided else self.signal) - self.edge


@dataclass(frozen=True)
class Reading:
    """A problem at some points. Each tensor broadcasts to the distance's [samples, rows]."""

    values: Values
    nodes: dict[str, Node]
    terms: list[Term]
    limits: list[Limit]
    distance: Tensor

    @cached_property
    def violation(self) -> Tensor:
        total = torch.zeros_like(self.distance)
        for limit in self.limits:
            total += limit.overshoot().relu_()
        return total

    @cached_property
    def score(self) -> Tensor:
        """Lower is better: the distance if natural, and otherwise mainly how far from natural."""
        penalty = self.violation.sign().mul_(INFEASIBLE).add_(self.violation, alpha=1e4)
        return penalty.add_(self.distance).nan_to_num_(_WORST, _WORST)

    @property
    def promise(self) -> Tensor:
        """Like the score, but a slight violation, being cheap to mend, counts for little."""
        return (self.distance + 2 * self.violation).nan_to_num(_WORST, _WORST)


class Problem:
    """Minimise the distance over points, subject to every mechanism being natural.

    A point has one column per free ancestor: the noise of each ordered one (`sliders`), then the
    class of each nominal one (`switches`). A held variable's noise follows by inversion, so the
    change is always met exactly.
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
        self.has_cells = any(variables[name].has_cells for name in self.sliders)
        self.is_smooth = not self.has_cells and not query.distance.has_plateaus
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
        value = noise = own
        if name in self.columns:
            value = conditional.value(own) if snap else conditional.latent(own)
        if variable.has_cells:
            noise = query.noise_near(name, conditional, value, query.noise[name][rows])
        elif name not in self.columns:
            noise = conditional.noise_at(value)
        return Node(
            value,
            query.distance.coordinate(variable, value, noise),
            None if name in self.columns else noise,
            query.naturalness.excess(conditional, value),
        )

    def held_at(self, rows: Tensor) -> Values:
        return {name: self.query.held[name].index_select(0, rows) for name in self._held}

    def read(self, rows: Tensor, points: Points) -> Reading:
        measure = self.query.distance
        values = self.held_at(rows)
        nodes, terms, limits = {}, [], []
        samples = max(len(column) for column in points)
        distance = points[0].new_zeros(samples, len(rows))
        for name in self.part:
            own = points[self.columns[name]] if name in self.columns else values[name]
            node = nodes[name] = self.node(name, values, own, rows)
            values[name] = node.value
            if node.coordinate is None:
                distance.add_(own != self.query.factual[name][rows], alpha=self.weights[name])
            else:
                shift = measure.level(node.coordinate) - self._levels[name].index_select(0, rows)
                terms.append(Term(self.weights[name], shift, measure.cost(shift)))
                distance.add_(terms[-1].cost, alpha=self.weights[name])
            if node.noise is not None:
                leverage = self.weights[name] * measure.steepest
                limits.append(Limit(node.noise, self.bound, two_sided=True, leverage=leverage))
            if node.excess is not None:
                limits.append(Limit(node.excess, -MARGIN, two_sided=False))
        return Reading(values, nodes, terms, limits, distance)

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
