"""Global search along one ancestor's noise, by branch and bound."""

import torch
from torch import Tensor

from lightning_ncf.counterfactuals.candidates import Candidates
from lightning_ncf.counterfactuals.problem import Problem, Reading

# Intervals in the first grid, and in each closer look. The last spacing is 5e-5 of noise.
_FIRST, _FIRST_ON_PLATEAUS = 24, 192
_CLOSER, _LOOKS = 6, 5
# Intervals kept per row after each look. This bounds the work however many basins there are.
_MOST_KEPT = 6


def scan(problem: Problem, found: Candidates, rows: Tensor, base: Tensor, column: int) -> None:
    """Vary one column of the `base` points, of shape [columns, n], over its whole range."""
    grid = _first_grid(problem, rows, column)
    fractions = torch.linspace(0, 1, _CLOSER + 1, dtype=grid.dtype, device=grid.device)[:, None]
    for look in range(_LOOKS + 1):
        if len(base) == 1:
            points = grid[None]
        else:
            points = base[:, None].repeat(1, len(grid), 1)
            points[column] = grid
        reading = problem.read(rows, points)
        found.offer(rows, points, reading.score)
        if look == _LOOKS:
            return
        floor = _least_distance(reading)
        promising = _may_be_natural(reading) & (floor < found.score[rows] - 1e-9)
        interval, entry = promising.nonzero(as_tuple=True)
        kept = _best_of_each_row(rows[entry], floor[interval, entry])
        interval, entry = interval[kept], entry[kept]
        if not len(entry):
            return
        rows, base = rows[entry], base[:, entry]
        grid = torch.lerp(grid[interval, entry], grid[interval + 1, entry], fractions)


def _first_grid(problem: Problem, rows: Tensor, column: int) -> Tensor:
    """[samples, n]: even steps through the factual noise, where the optimum often lies."""
    count = _FIRST_ON_PLATEAUS if problem.query.distance.has_plateaus else _FIRST
    bound, step = problem.bound, 2 * problem.bound / count
    factual = problem.query.noise[problem.sliders[column]][rows].clamp(-bound, bound)
    offsets = torch.arange(count + 2, dtype=factual.dtype, device=factual.device)[:, None]
    offsets = offsets - ((factual + bound) / step).floor() - 1
    return (factual + step * offsets).clamp(-bound, bound)


def _slack(samples: Tensor) -> Tensor:
    """How far a smooth curve may stray from each chord: twice what its second differences say."""
    bend = samples.diff(n=2, dim=0).abs_()
    bend = torch.cat([bend[:1], bend, bend[-1:]])
    return torch.maximum(bend[:-1], bend[1:]).mul_(0.25)


def _least_distance(reading: Reading) -> Tensor:
    """A floor under the distance in each interval."""
    left, right = reading.distance[:-1], reading.distance[1:]
    for shift, cost in zip(reading.shifts, reading.costs, strict=True):
        if shift.shape == reading.distance.shape:
            # Where a shift changes sign, its cost touches zero between the samples.
            crosses = shift[:-1] * shift[1:] < 0
            left, right = left - cost[:-1] * crosses, right - cost[1:] * crosses
    return torch.minimum(left, right) - _slack(reading.distance)


def _may_be_natural(reading: Reading) -> Tensor:
    possible = torch.ones_like(reading.distance[1:], dtype=torch.bool)
    for samples, low, high in reading.limits:
        samples = samples.expand_as(reading.distance)
        slack = _slack(samples)
        possible &= torch.minimum(samples[:-1], samples[1:]) - slack <= high
        possible &= torch.maximum(samples[:-1], samples[1:]) + slack >= low
    return possible


def _best_of_each_row(rows: Tensor, floor: Tensor) -> Tensor:
    crowded = torch.bincount(rows)[rows] > _MOST_KEPT
    order = crowded.nonzero()[:, 0]
    order = order[floor[order].argsort(stable=True)]
    order = order[rows[order].argsort(stable=True)]
    rank = torch.arange(len(order), device=rows.device) - torch.searchsorted(rows[order], rows[order])
    return torch.cat([(~crowded).nonzero()[:, 0], order[rank < _MOST_KEPT]])
