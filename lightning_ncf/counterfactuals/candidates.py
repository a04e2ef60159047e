"""The best points found so far for each row, and the draw among those that tie."""

import math

import torch
from torch import Tensor

from lightning_ncf.counterfactuals.problem import INFEASIBLE, Problem

_TIE = 1e-9
# Tied points closer than this in every column are one solution, found twice.
_SAME_PLACE = 0.02


class Candidates:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self.score = torch.full_like(problem.rows, math.inf, dtype=torch.float64)
        self._found: list[tuple[Tensor, Tensor, Tensor]] = []

    def offer(self, rows: Tensor, points: Tensor, score: Tensor) -> None:
        """Shapes [n], [columns, samples, n] and [samples, n]. A row may appear several times."""
        self.score.scatter_reduce_(0, rows, score.amin(dim=0), "amin")
        sample, entry = (score <= self.score[rows] + _TIE).nonzero(as_tuple=True)
        self._found.append((rows[entry], points[:, sample, entry], score[sample, entry]))

    @property
    def unsolved(self) -> Tensor:
        return self.score >= INFEASIBLE

    def best(self) -> Tensor:
        """[columns, rows]: each row's best point. Ties are drawn in proportion to their density
        (Hao et al., 2024, Equation 4), by the Gumbel-max trick."""
        rows, points, score = (torch.cat(each, dim=-1) for each in zip(*self._found, strict=True))
        tied = (score <= self.score[rows] + _TIE).nonzero()[:, 0]
        rows, points, score = rows[tied], points[:, tied], score[tied]
        self._found = [(rows, points, score)]

        merit = torch.zeros_like(score)
        contested = (torch.bincount(rows)[rows] > 1).nonzero()[:, 0]
        if len(contested):
            merit[contested] = self._perturbed_density(rows[contested], points[:, contested])
        top = torch.full_like(self.score, -math.inf).scatter_reduce(0, rows, merit, "amax")
        winners = (merit == top[rows]).nonzero()[:, 0]
        first = torch.full_like(self._problem.rows, len(rows))
        return points[:, first.scatter_reduce(0, rows[winners], winners, "amin")]

    def _perturbed_density(self, rows: Tensor, points: Tensor) -> Tensor:
        random = self._problem.query.random[rows]
        for place in (points / _SAME_PLACE).round().long():
            random = random.at(place)
        gumbel = -(-random.uniform("ties").to(points.device).log()).log()
        return (self._problem.log_density(rows, points[:, None])[0] + gumbel).nan_to_num(-math.inf)
