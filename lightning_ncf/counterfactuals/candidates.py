"""The best points found so far for each row, and the draw among those that tie."""

import math

import torch
from torch import Tensor

from lightning_ncf.counterfactuals.problem import INFEASIBLE, Points, Problem

# About the precision of a point found on a kink or a limit.
TIE = 1e-7
# Tied points closer than this in every column are one solution, found twice.
_SAME_PLACE = 0.02


class Candidates:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self.score = torch.full_like(problem.rows, math.inf, dtype=torch.float64)
        self._found: list[tuple[Tensor, Tensor, Tensor]] = []

    def offer(self, rows: Tensor, points: Points, score: Tensor) -> None:
        """`rows` is [n] and `score` is [samples, n]. A row may appear several times."""
        self.score.scatter_reduce_(0, rows, score.amin(dim=0), "amin")
        sample, entry = (score <= self.score.index_select(0, rows) + TIE).nonzero(as_tuple=True)
        kept = torch.stack([column.expand_as(score)[sample, entry] for column in points])
        self._found.append((rows.index_select(0, entry), kept, score[sample, entry]))

    @property
    def unsolved(self) -> Tensor:
        return self.score >= INFEASIBLE

    def best(self) -> Tensor:
        """[columns, rows]: each row's best point. Ties are drawn in proportion to their density
        (Hao et al., 2024, Equation 4), by the Gumbel-max trick."""
        rows, points, score = (torch.cat(each, dim=-1) for each in zip(*self._found, strict=True))
        tied = (score <= self.score.index_select(0, rows) + TIE).nonzero()[:, 0]
        rows, points, score = rows[tied], points.index_select(1, tied), score[tied]
        self._found = [(rows, points, score)]

        best = points.index_select(1, self._least_of_each_row(rows, score))
        elsewhere = (points - best.index_select(1, rows)).abs_().amax(dim=0) > _SAME_PLACE
        if elsewhere.any():
            contested = torch.bincount(rows[elsewhere], minlength=len(self.score)) > 0
            rows, points = rows[contested[rows]], points[:, contested[rows]]
            drawn = self._least_of_each_row(rows, -self._perturbed_density(rows, points))
            best[:, contested] = points[:, drawn[contested]]
        return best

    def _least_of_each_row(self, rows: Tensor, keys: Tensor) -> Tensor:
        """For each row that has entries, the position of the first with the least key."""
        least = torch.full_like(self.score, math.inf).scatter_reduce_(0, rows, keys, "amin")
        winners = (keys == least.index_select(0, rows)).nonzero()[:, 0]
        first = torch.full_like(self._problem.rows, len(rows))
        return first.scatter_reduce_(0, rows.index_select(0, winners), winners, "amin")

    def _perturbed_density(self, rows: Tensor, points: Tensor) -> Tensor:
        random = self._problem.query.random[rows]
        for place in (points / _SAME_PLACE).round().long():
            random = random.at(place)
        gumbel = -(-random.uniform("ties").to(points.device).log()).log()
        return (self._problem.log_density(rows, points[:, None])[0] + gumbel).nan_to_num(-math.inf)
