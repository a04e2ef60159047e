"""Scans through the best point: they find the steps and plateaus that a descent cannot see."""

import torch
from torch import Tensor

from lightning_ncf.counterfactuals.candidates import Candidates
from lightning_ncf.counterfactuals.problem import Problem
from lightning_ncf.counterfactuals.scan import scan

_SCANNED = 3
_ROUNDS_WITH_STEPS = 4


def polish(problem: Problem, found: Candidates) -> None:
    """Scan each row's most moved sliders."""
    improving = torch.ones_like(problem.rows, dtype=torch.bool)
    for _ in range(_ROUNDS_WITH_STEPS if problem.has_cells else 1):
        before = found.score.clone()
        chosen = _most_moved(problem, found.best()) & improving
        for column in chosen.any(dim=1).nonzero()[:, 0].tolist():
            rows, bases = _bases(problem, found.best(), chosen, column)
            scan(problem, found, rows, bases, column)
        improving = found.score < before - 1e-4


def _most_moved(problem: Problem, point: Tensor) -> Tensor:
    """A mask [sliders, rows]."""
    moved = (point - problem.start())[: len(problem.sliders)].abs().round(decimals=9)
    return moved.argsort(dim=0, descending=True, stable=True).argsort(dim=0) < _SCANNED


def _bases(problem: Problem, point: Tensor, chosen: Tensor, column: int) -> tuple[Tensor, Tensor]:
    """The point itself, and the point with another chosen slider one level up or down.

    A whole step in one variable seldom pays until a second one makes up for it.
    """
    all_rows = [chosen[column].nonzero()[:, 0]]
    bases = [point[:, all_rows[0]]]
    for other, name in enumerate(problem.sliders):
        variable = problem.query.scm.variables[name]
        rows = (chosen[column] & chosen[other]).nonzero()[:, 0]
        if other == column or not variable.is_stepped or not len(rows):
            continue
        values = problem.read(rows, point[:, None, rows]).values
        conditional = problem.query.scm[name](values)
        for step in (-1, 1):
            noise = conditional.noise_at(variable.snap(values[name] + step))
            all_rows.append(rows)
            bases.append(point[:, rows])
            bases[-1][other] = noise[0].clamp(-problem.bound, problem.bound)
    return torch.cat(all_rows), torch.cat(bases, dim=1)
