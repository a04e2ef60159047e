"""Global search along one ancestor's noise, by branch and bound."""

from typing import NamedTuple

import torch
from torch import Tensor

from lightning_ncf.counterfactuals.bounds import floor_and_doubt
from lightning_ncf.counterfactuals.candidates import TIE, Candidates
from lightning_ncf.counterfactuals.crossings import try_crossings
from lightning_ncf.counterfactuals.problem import Problem, along

# Intervals in the first grid, and in each closer look.
_FIRST, _FIRST_ON_PLATEAUS = 32, 192
_CLOSER, _MOST_LOOKS = 4, 8
# Intervals kept per row after each look. This bounds the work however many basins there are.
_MOST_KEPT = 32
# Once an interval's doubt is below this, its best point is an end or a crossing.
_PLAIN = 2e-4
# Points per reading: their tensors then fit the processor's cache.
_BLOCK = 40_000


class Intervals(NamedTuple):
    """Stretches of the scanned noise. Each field ends in [intervals]."""

    rows: Tensor
    base: Tensor
    ends: Tensor
    # No natural point inside has a lower distance.
    floor: Tensor
    doubt: Tensor

    def at(self, index: Tensor) -> "Intervals":
        return Intervals(*(field.index_select(-1, index) for field in self))

    def where(self, mask: Tensor) -> "Intervals":
        return self.at(mask.nonzero()[:, 0])

    @classmethod
    def join(cls, parts: list["Intervals"]) -> "Intervals":
        return cls(*(torch.cat(fields, dim=-1) for fields in zip(*parts, strict=True)))

    def may_improve(self, found: Candidates) -> Tensor:
        return self.floor < found.score.index_select(0, self.rows) - TIE


def scan(problem: Problem, found: Candidates, rows: Tensor, base: Tensor, column: int) -> None:
    """Vary one column of the `base` points, of shape [columns, n], over its whole range."""
    found.offer(rows, base[:, None], problem.read(rows, base[:, None]).score)
    count = _FIRST_ON_PLATEAUS if problem.query.distance.has_plateaus else _FIRST
    # One grid for all rows, so a mechanism that sees no row's own values runs only once.
    grid = problem.bound * (2 * _fractions(count, base) - 1)
    plain = []
    for _ in range(_MOST_LOOKS):
        intervals = _look(problem, found, rows, base, column, grid)
        alive, doubtful = intervals.may_improve(found), intervals.doubt > _PLAIN
        plain.append(intervals.where(alive & ~doubtful))
        intervals = _best_of_each_row(intervals.where(alive & doubtful))
        if not len(intervals.rows):
            break
        rows, base = intervals.rows, intervals.base
        grid = torch.lerp(intervals.ends[0], intervals.ends[1], _fractions(_CLOSER, base))
    intervals = Intervals.join(plain)
    intervals = _best_of_each_row(intervals.where(intervals.may_improve(found)))
    if len(intervals.rows):
        try_crossings(problem, found, intervals.rows, intervals.base, column, intervals.ends)


def _fractions(count: int, like: Tensor) -> Tensor:
    return torch.linspace(0, 1, count + 1, dtype=like.dtype, device=like.device)[:, None]


def _look(
    problem: Problem, found: Candidates, rows: Tensor, base: Tensor, column: int, grid: Tensor
) -> Intervals:
    """Offer the grid's points, [samples, n or 1], and return the intervals that may beat them."""
    size, parts = _BLOCK // len(grid), []
    for first in range(0, len(rows), size):
        block = slice(first, first + size)
        samples = grid if grid.shape[1] == 1 else grid[:, block]
        points = along(base[:, block], column, samples)
        reading = problem.read(rows[block], points)
        found.offer(rows[block], points, reading.score)
        floor, doubt = floor_and_doubt(problem, reading)
        # Entry by entry, so that a row's order of intervals is the same in any batch.
        entry, step = (floor < found.score.index_select(0, rows[block])).T.nonzero(as_tuple=True)
        flat = step * floor.shape[1] + entry
        samples = samples.expand_as(reading.distance)
        parts.append(
            Intervals(
                rows[block].index_select(0, entry),
                base[:, block].index_select(1, entry),
                torch.stack([samples[step, entry], samples[1:][step, entry]]),
                floor.flatten().index_select(0, flat),
                doubt.flatten().index_select(0, flat),
            )
        )
    return Intervals.join(parts)


def _best_of_each_row(intervals: Intervals) -> Intervals:
    if not len(intervals.rows) or torch.bincount(intervals.rows).max() <= _MOST_KEPT:
        return intervals
    crowded = torch.bincount(intervals.rows)[intervals.rows] > _MOST_KEPT
    order = crowded.nonzero()[:, 0]
    order = order[intervals.floor[order].argsort(stable=True)]
    rows, by_row = intervals.rows[order].sort(stable=True)
    rank = torch.arange(len(rows), device=rows.device) - torch.searchsorted(rows, rows)
    return intervals.at(torch.cat([(~crowded).nonzero()[:, 0], order[by_row][rank < _MOST_KEPT]]))
