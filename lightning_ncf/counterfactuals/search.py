"""The default solver: which searches run on a problem, and from where."""

import torch
from torch import Tensor

from lightning_ncf.counterfactuals import starts
from lightning_ncf.counterfactuals.candidates import TIE, Candidates
from lightning_ncf.counterfactuals.descent import descend
from lightning_ncf.counterfactuals.polish import polish
from lightning_ncf.counterfactuals.problem import Problem
from lightning_ncf.counterfactuals.scan import scan

_SHORT_REACH, _MIDDLE_REACH = 0.5, 1.2
# Scattered points that are read for each one that is descended from.
_SCATTERED = 32
# These bound the descents and scans per row.
_SINGLES = 3
_SWITCHINGS_PER_ROUND = 3
_RETRIES = (4, 16)


def search(problem: Problem) -> Tensor:
    """The best point found for each row, of shape [columns, rows]."""
    found = Candidates(problem)
    start = problem.start()
    _move_sliders(problem, found, problem.rows, start[:, None])
    for weight, offsets in starts.switchings(problem):
        rows = (found.score >= weight - TIE).nonzero()[:, 0]
        if not len(rows):
            break
        _switch_classes(problem, found, rows, start[:, rows], offsets)
    if len(problem.sliders) > 1:
        _retry_unsolved(problem, found)
        # A descent's reach only shrinks, so a second one often gets further.
        descend(problem, found, problem.rows, found.best()[:, None], [_MIDDLE_REACH])
        if not problem.is_smooth:
            polish(problem, found)
    return found.best()


def _move_sliders(problem: Problem, found: Candidates, rows: Tensor, points: Tensor) -> None:
    """Search from each of the points [columns, samples, n], keeping its classes."""
    if not problem.sliders:
        found.offer(rows, points, problem.read(rows, points).score)
        return
    rows, start = rows.repeat(points.shape[1]), points.flatten(1)
    if len(problem.sliders) == 1:
        scan(problem, found, rows, start, 0)
    else:
        _descend_from_around(problem, found, rows, start)


def _scan_edges(problem: Problem, found: Candidates, rows: Tensor, start: Tensor) -> None:
    """Of two sliders, one usually keeps its factual noise or ends on its bound."""
    for column in (0, 1):
        bases = start[:, None].repeat(1, 3, 1)
        bases[1 - column, 1:] = start.new_tensor([[-problem.bound], [problem.bound]])
        scan(problem, found, rows.repeat(3), bases.flatten(1), column)


def _descend_from_around(problem: Problem, found: Candidates, rows: Tensor, start: Tensor) -> None:
    scattered = starts.scattered(problem, start, 0, _SCATTERED)
    points = [start[:, None], starts.most_promising(problem, found, rows, scattered, 1)]
    reaches = [_SHORT_REACH, _MIDDLE_REACH]
    if len(problem.sliders) == 2:
        _scan_edges(problem, found, rows, start)
    else:
        singles = starts.single_moves(problem, start)
        points += [start[:, None], starts.most_promising(problem, found, rows, singles, _SINGLES)]
        reaches += [2 * problem.bound, *[_SHORT_REACH] * _SINGLES]
    descend(problem, found, rows, torch.cat(points, dim=1), reaches)


def _switch_classes(
    problem: Problem, found: Candidates, rows: Tensor, start: Tensor, offsets: Tensor
) -> None:
    batches = starts.switched(problem, start, offsets)
    if len(problem.sliders) > 1:
        points = starts.most_promising(problem, found, rows, batches, _SWITCHINGS_PER_ROUND)
        _move_sliders(problem, found, rows, points)
    else:
        for points in batches:
            _move_sliders(problem, found, rows, points)


def _retry_unsolved(problem: Problem, found: Candidates) -> None:
    skip = _SCATTERED
    for keep in _RETRIES:
        rows = found.unsolved.nonzero()[:, 0]
        if not len(rows):
            return
        batches = starts.scattered(problem, found.best()[:, rows], skip, _SCATTERED * keep)
        points = starts.most_promising(problem, found, rows, batches, keep)
        descend(problem, found, rows, points, [_MIDDLE_REACH] * keep)
        skip += _SCATTERED * keep
