"""Local search over many ancestors at once, by sequential linear programming."""

import math

import torch
from torch import Tensor

from lightning_ncf.counterfactuals.candidates import Candidates
from lightning_ncf.counterfactuals.moves import best_move
from lightning_ncf.counterfactuals.problem import Node, Problem, Reading

_STEPS = 24
# A natural point has settled once a step changes its distance by less than this share.
_SETTLED = 2e-4
_LEAST_REACH = 5e-4


def descend(
    problem: Problem, found: Candidates, rows: Tensor, points: Tensor, reaches: list[float]
) -> None:
    """Improve the sliders of the points [columns, samples, n]. Each sample has a first reach.

    Each step linearises the mechanisms and prices each term by its secant over the reach. A long
    reach thus sees that a move far into a tail costs little more than a short one, and a short
    reach converges on the local optimum.
    """
    size, bound = len(problem.sliders), problem.bound
    reach = points.new_tensor(reaches).repeat_interleave(len(rows)).expand(size, -1)
    rows, point = rows.repeat(len(reaches)), points.flatten(1)
    move, before = torch.zeros_like(reach), torch.full_like(reach[0], math.inf)
    for step in range(_STEPS + 1):
        reading = problem.read(rows, point[:, None])
        found.offer(rows, point[:, None], reading.score)
        distance = reading.distance[0]
        unsettled = (reading.violation[0] > 0) | ((distance - before).abs() > _SETTLED * distance)
        kept = (unsettled & (distance < found.score[rows] * _leeway(step))).nonzero()[:, 0]
        if step == _STEPS or not len(kept):
            return
        rows, point, before = rows[kept], point[:, kept], distance[kept]
        reach, previous = reach[:, kept], move[:, kept]

        low = torch.maximum(-reach, -bound - point[:size])
        high = torch.minimum(reach, bound - point[:size])
        nodes = _nodes_at(reading, kept)
        move = best_move(problem, rows, point, nodes, low, high)
        point[:size] = (point[:size] + move).clamp(-bound, bound)
        reach = _next_reach(reach, move, previous).clamp(_LEAST_REACH, 2 * bound * 0.75**step)


def _leeway(step: int) -> float:
    """A start is dropped once its distance is this many times the best of its row."""
    return math.inf if step < 2 else 1 + 0.7**step


def _next_reach(reach: Tensor, move: Tensor, previous: Tensor) -> Tensor:
    """A slider that turns back has overshot; one that keeps to its full reach needs more."""
    pressing = move.abs() > 0.99 * reach
    return reach * torch.where(move * previous < -1e-12, 0.35, torch.where(pressing, 1.2, 0.6))


def _nodes_at(reading: Reading, kept: Tensor) -> dict[str, Node]:
    def take(field: Tensor) -> Tensor:
        return field.expand_as(reading.distance)[0].index_select(0, kept)

    return {
        name: Node(take(value), *(None if field is None else take(field) for field in rest))
        for name, (value, *rest) in reading.nodes.items()
    }
