"""Global search along one ancestor's noise, by branch and bound."""

from typing import NamedTuple

import torch
from torch import Tensor

from lightning_ncf.counterfactuals.candidates import TIE, Candidates
from lightning_ncf.counterfactuals.crossings import try_crossings
from lightning_ncf.counterfactuals.problem import Problem, Reading, along

# Intervals in the first grid, and in each closer look.
_FIRST, _FIRST_ON_PLATEAUS = 32, 192
_CLOSER, _MOST_LOOKS = 6, 7
# Intervals kept per row after each look. This bounds the work however many basins there are.
_MOST_KEPT = 8
# Once an interval's slack is below this, its best point is an end or a crossing.
_STRAIGHT = 5e-4
# The secant method copes with a limit that bends more than the distance may.
_LIMIT_SLACK_WEIGHT = 0.05
# Points per reading: their tensors then fit the processor's cache.
_BLOCK = 40_000


class Intervals(NamedTuple):
    """Stretches of the scanned noise. Each field ends in [intervals]."""

    rows: Tensor
    base: Tensor
    ends: Tensor
    # No natural point inside has a lower distance.
    floor: Tensor
    slack: Tensor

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
    straight = []
    for _ in range(_MOST_LOOKS):
        intervals = _look(problem, found, rows, base, column, grid)
        alive, bent = intervals.may_improve(found), intervals.slack > _STRAIGHT
        straight.append(intervals.where(alive & ~bent))
        intervals = _best_of_each_row(intervals.where(alive & bent))
        if not len(intervals.rows):
            break
        rows, base = intervals.rows, intervals.base
        grid = torch.lerp(intervals.ends[0], intervals.ends[1], _fractions(_CLOSER, base))
    intervals = Intervals.join(straight)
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
        floor, slack = _floor_and_slack(reading, problem.query.distance.has_plateaus)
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
                slack.flatten().index_select(0, flat),
            )
        )
    return Intervals.join(parts)


def _floor_and_slack(reading: Reading, has_plateaus: bool) -> tuple[Tensor, Tensor]:
    """Per interval: a floor under the distance of its natural points, and how far from straight
    the problem is there. Masks are kept as floats, which torch handles several times faster."""
    left, right = reading.distance[:-1].clone(), reading.distance[1:].clone()
    bend = torch.zeros_like(reading.distance[2:])
    for weight, shift, cost in reading.terms:
        if _varies(shift):
            # Where a shift changes sign, its cost touches zero between the samples.
            crosses = (shift[:-1] * shift[1:]).sign_().clamp_(max=0)
            left.addcmul_(cost[:-1], crosses, value=weight)
            right.addcmul_(cost[1:], crosses, value=weight)
            bend.add_(_bend(shift), alpha=weight)
    slack = _slack(bend)
    floor = torch.minimum(left, right, out=left)
    if not has_plateaus:
        floor -= slack
    for limit in reading.limits:
        if _varies(limit.signal):
            own_slack = _slack(_bend(limit.signal))
            slack.add_(own_slack, alpha=_LIMIT_SLACK_WEIGHT)
            nearest = _nearest_to_natural(limit.signal, limit.two_sided)
            overshoot = nearest.sub_(own_slack).sub_(limit.edge)
        else:
            overshoot = limit.overshoot()
        floor.add_(overshoot.relu_(), alpha=1e30)
    return floor, slack


def _varies(samples: Tensor) -> bool:
    return samples.dim() == 2 and len(samples) > 1


def _bend(samples: Tensor) -> Tensor:
    return (samples[:-2] + samples[2:]).sub_(samples[1:-1], alpha=2).abs_()


def _slack(bend: Tensor) -> Tensor:
    """How far a smooth curve may stray from each chord: twice what its second differences say."""
    bend = torch.cat([bend[:1], bend, bend[-1:]])
    return torch.maximum(bend[:-1], bend[1:]).mul_(0.25)


def _nearest_to_natural(signal: Tensor, two_sided: bool) -> Tensor:
    least = torch.minimum(signal[:-1], signal[1:])
    if not two_sided:
        return least
    return torch.maximum(least, torch.maximum(signal[:-1], signal[1:]).neg_(), out=least)


def _best_of_each_row(intervals: Intervals) -> Intervals:
    if not len(intervals.rows) or torch.bincount(intervals.rows).max() <= _MOST_KEPT:
        return intervals
    crowded = torch.bincount(intervals.rows)[intervals.rows] > _MOST_KEPT
    order = crowded.nonzero()[:, 0]
    order = order[intervals.floor[order].argsort(stable=True)]
    rows, by_row = intervals.rows[order].sort(stable=True)
    rank = torch.arange(len(rows), device=rows.device) - torch.searchsorted(rows, rows)
    return intervals.at(torch.cat([(~crowded).nonzero()[:, 0], order[by_row][rank < _MOST_KEPT]]))
