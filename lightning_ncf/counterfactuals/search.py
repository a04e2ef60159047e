"""The default solver: which searches run on a problem, and from where."""

import heapq
import itertools
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.quasirandom import SobolEngine
from torch.special import ndtri

from lightning_ncf.counterfactuals.candidates import Candidates
from lightning_ncf.counterfactuals.descent import descend
from lightning_ncf.counterfactuals.problem import Problem
from lightning_ncf.counterfactuals.scan import scan

# These bound the work per row.
_MOST_SWITCHINGS = 1024
_SWITCHINGS_PER_ROUND = 16
_DESCENTS_PER_ROUND = 2
_SCATTERED = 64
_RETRIES = (4, 12)
_POLISHED_SLIDERS = 4

_SHORT_REACH = 0.5


def search(problem: Problem) -> Tensor:
    """The best point found for each row, of shape [columns, rows]."""
    found = Candidates(problem)
    start = problem.start()
    _search_sliders(problem, found, problem.rows, start)
    for weight, offsets in _switchings(problem):
        rows = (found.score >= weight).nonzero()[:, 0]
        if not len(rows):
            break
        _search_switchings(problem, found, rows, start[:, rows], offsets.to(start))
    if len(problem.sliders) > 1:
        _retry_unsolved(problem, found)
        _polish(problem, found)
    return found.best()


def _search_sliders(problem: Problem, found: Candidates, rows: Tensor, start: Tensor) -> None:
    size = len(problem.sliders)
    if size == 0:
        found.offer(rows, start[:, None], problem.read(rows, start[:, None]).score)
    elif size == 1:
        scan(problem, found, rows, start, 0)
    else:
        screened = _best_of(problem, found, rows, _single_moves(problem, start), 1)
        starts = torch.cat([start, start, screened], dim=1)
        reach = start.new_tensor([2 * problem.bound, _SHORT_REACH, _SHORT_REACH])
        descend(problem, found, rows.repeat(3), starts, reach.repeat_interleave(len(rows)))


def _single_moves(problem: Problem, start: Tensor) -> Iterator[Tensor]:
    stops = torch.linspace(-problem.bound, problem.bound, 7, dtype=start.dtype, device=start.device)
    for column in range(len(problem.sliders)):
        points = start[:, None].repeat(1, len(stops), 1)
        points[column] = stops[:, None]
        yield points


def _scattered(problem: Problem, start: Tensor, skip: int, count: int) -> Iterator[Tensor]:
    """Points spread over all sliders. They are the same for every row and every batch."""
    engine = SobolEngine(len(problem.sliders), scramble=True, seed=0).fast_forward(skip)
    for _ in range(count // 16):
        noise = 2 * ndtri(engine.draw(16, dtype=start.dtype)).T.to(start.device)
        points = start[:, None].repeat(1, 16, 1)
        points[: len(noise)] = noise.clamp(-problem.bound, problem.bound)[..., None]
        yield points


def _best_of(
    problem: Problem, found: Candidates, rows: Tensor, batches: Iterator[Tensor], keep: int
) -> Tensor:
    """The most promising starts among batches of points, as [columns, keep · n]."""
    kept: list[tuple[Tensor, Tensor]] = []
    for points in batches:
        reading = problem.read(rows, points)
        found.offer(rows, points, reading.score)
        # A slight violation is cheap to mend, so it must not rule out a near point.
        kept.append((points, (reading.distance + 2 * reading.violation).nan_to_num(torch.inf)))
        points, promise = (torch.cat(each, dim=-2) for each in zip(*kept, strict=True))
        order = promise.argsort(dim=0, stable=True)[:keep]
        kept = [(points.take_along_dim(order[None], 1), promise.take_along_dim(order, 0))]
    return kept[0][0].flatten(1)


def _switchings(problem: Problem) -> Iterator[tuple[int, Tensor]]:
    """Ways to switch classes, cheapest first, in groups: (least weight, [switches, group])."""
    widths = [problem.query.scm.variables[name].width for name in problem.switches]
    weights = [problem.weights[name] for name in problem.switches]

    def ways() -> Iterator[tuple[int, tuple[int, ...]]]:
        heap: list[tuple[int, tuple[int, ...]]] = [(w, (i,)) for i, w in enumerate(weights)]
        heapq.heapify(heap)
        while heap:
            weight, chosen = heapq.heappop(heap)
            for later in range(chosen[-1] + 1, len(weights)):
                heapq.heappush(heap, (weight + weights[later], (*chosen, later)))
            steps = [range(1, width) if i in chosen else [0] for i, width in enumerate(widths)]
            yield from ((weight, offsets) for offsets in itertools.product(*steps))

    cheapest = list(itertools.islice(ways(), _MOST_SWITCHINGS))
    for first in range(0, len(cheapest), _SWITCHINGS_PER_ROUND):
        group = cheapest[first : first + _SWITCHINGS_PER_ROUND]
        yield group[0][0], torch.tensor([offsets for _, offsets in group]).T


def _search_switchings(
    problem: Problem, found: Candidates, rows: Tensor, start: Tensor, offsets: Tensor
) -> None:
    size = len(problem.sliders)
    widths = start.new_tensor([problem.query.scm.variables[n].width for n in problem.switches])
    points = start[:, None].repeat(1, offsets.shape[1], 1)
    points[size:] = (points[size:] + offsets[..., None]) % widths[:, None, None]
    if size > 1:
        starts = _best_of(problem, found, rows, iter([points]), _DESCENTS_PER_ROUND)
    else:
        starts = points.flatten(1)
    _search_sliders(problem, found, rows.repeat(starts.shape[1] // len(rows)), starts)


def _retry_unsolved(problem: Problem, found: Candidates) -> None:
    """Descend from scattered starts: once for all rows, then harder for those still unsolved."""
    rows, skip = problem.rows, 0
    for starts in (1, *_RETRIES):
        base = found.best()[:, rows]
        count = _SCATTERED * starts
        points = _best_of(problem, found, rows, _scattered(problem, base, skip, count), starts)
        descend(problem, found, rows.repeat(starts), points, torch.ones_like(points[0]))
        rows, skip = found.unsolved.nonzero()[:, 0], skip + count
        if not len(rows):
            return


def _polish(problem: Problem, found: Candidates) -> None:
    """Scan the sliders that moved most. This finds the edge of a rounded value and draws ties."""
    size = len(problem.sliders)
    moved = (found.best() - problem.start())[:size].abs()
    rank = moved.argsort(dim=0, descending=True, stable=True).argsort(dim=0)
    chosen = (rank < _POLISHED_SLIDERS) & ((moved > 0) | (size <= _POLISHED_SLIDERS))
    for column in range(size):
        rows = chosen[column].nonzero()[:, 0]
        if len(rows):
            scan(problem, found, rows, found.best()[:, rows], column)
