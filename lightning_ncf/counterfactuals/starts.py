"""Where searches start: moves of one slider, scattered points, and other classes."""

import heapq
import itertools
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor
from torch.quasirandom import SobolEngine
from torch.special import ndtri

from lightning_ncf.counterfactuals.candidates import Candidates
from lightning_ncf.counterfactuals.problem import Points, Problem, along

# Points per row that are read together. This bounds the memory.
_SAMPLES = 16
_MOST_SWITCHINGS = 1024
# Shares of the bound. The far tails are worth a look: there a longer move costs no more.
_STOPS = (-1.0, -0.35, 0.35, 1.0)


def single_moves(problem: Problem, start: Tensor) -> Iterator[Points]:
    stops = problem.bound * start.new_tensor(_STOPS)[:, None]
    return (along(start, column, stops) for column in range(len(problem.sliders)))


def scattered(problem: Problem, start: Tensor, skip: int, count: int) -> Iterator[Points]:
    """Points spread over all sliders. They are the same for every row and every batch."""
    size = len(problem.sliders)
    shares = SobolEngine(size, scramble=True, seed=0).draw(skip + count, dtype=start.dtype)[skip:]
    noise = (2 * ndtri(shares)).clamp(-problem.bound, problem.bound).to(start.device)
    return ([*some.T[..., None], *start[size:, None]] for some in noise.split(_SAMPLES))


def switchings(problem: Problem) -> Iterator[tuple[int, Tensor]]:
    """Ways to switch classes, cheapest first, in rounds that double in size.

    A round is its least weight, and offsets [switches, ways] from the factual classes.
    """
    ways = itertools.islice(_cheapest_first(problem), _MOST_SWITCHINGS)
    size = _SAMPLES
    while group := list(itertools.islice(ways, size)):
        yield group[0][0], torch.tensor([offsets for _, offsets in group]).T
        size *= 2


def _cheapest_first(problem: Problem) -> Iterator[tuple[int, tuple[int, ...]]]:
    widths = [problem.query.scm.variables[name].width for name in problem.switches]
    weights = [problem.weights[name] for name in problem.switches]
    heap: list[tuple[int, tuple[int, ...]]] = sorted((w, (i,)) for i, w in enumerate(weights))
    while heap:
        weight, chosen = heapq.heappop(heap)
        for later in range(chosen[-1] + 1, len(weights)):
            heapq.heappush(heap, (weight + weights[later], (*chosen, later)))
        steps = [range(1, width) if i in chosen else [0] for i, width in enumerate(widths)]
        yield from ((weight, offsets) for offsets in itertools.product(*steps))


def switched(problem: Problem, start: Tensor, offsets: Tensor) -> Iterator[Tensor]:
    size = len(problem.sliders)
    widths = start.new_tensor([problem.query.scm.variables[n].width for n in problem.switches])
    for some in offsets.to(start).split(_SAMPLES, dim=1):
        points = start[:, None].repeat(1, some.shape[1], 1)
        points[size:] = (points[size:] + some[..., None]) % widths[:, None, None]
        yield points


def most_promising(
    problem: Problem, found: Candidates, rows: Tensor, batches: Iterable[Points], keep: int
) -> Tensor:
    """Offer batches of points, and return the best starts among them as [columns, keep, n]."""
    kept: list[tuple[Tensor, Tensor]] = []
    for points in batches:
        reading = problem.read(rows, points)
        found.offer(rows, points, reading.score)
        whole = torch.stack([column.expand_as(reading.distance) for column in points])
        kept.append((whole, reading.promise))
        whole, promise = (torch.cat(each, dim=-2) for each in zip(*kept, strict=True))
        order = promise.argsort(dim=0, stable=True)[:keep]
        kept = [(whole.gather(1, order.expand(len(whole), -1, -1)), promise.gather(0, order))]
    return kept[0][0]
