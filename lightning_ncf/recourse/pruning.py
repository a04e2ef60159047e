"""Make accepted changes smaller. Every step is judged, so a change never stops being accepted.

Each function takes one accepted action for each of the problem's rows.
"""

import torch
from torch import Tensor

from lightning_ncf.recourse.problem import Problem

_MOST_HALVINGS, _MOST_PASSES = 40, 4


def log_odds(probability: Tensor) -> Tensor:
    return probability.logit(eps=1e-12)


def keep_the_useful(problem: Problem, actions: Tensor) -> Tensor:
    """Rank the changes by what each gains alone for its cost, and keep as few as will do."""
    start = problem.settle(problem.factual)
    changed = problem.space.changed(actions, start)
    rows, columns = changed.nonzero().unbind(-1)
    alone = start[rows]
    alone[torch.arange(len(rows)), columns] = actions[rows, columns]
    gain = log_odds(problem[rows].judge_option(alone).probability)
    gain -= log_odds(problem.judge_option(start).probability)[rows]
    worth = torch.full_like(actions, -torch.inf)
    worth[rows, columns] = gain / (problem.space.costs(actions, start)[rows, columns] + 0.5)
    rank = worth.argsort(dim=-1, descending=True, stable=True).argsort(dim=-1)
    # Counting up, not bisecting: the changes at the end of the order do harm.
    enough, count = changed.sum(dim=-1), 1
    while len(open_rows := (enough > count).nonzero()[:, 0]):
        tried = actions.where(rank < count, start)[open_rows]
        enough[open_rows[problem[open_rows].judge_option(tried).accepted]] = count
        count += 1 + count // 3
    return actions.where(rank < enough[:, None], start)


def pull_back(problem: Problem, actions: Tensor, moving: Tensor) -> Tensor:
    """Bisect between the row and the action, in the `moving` cells, to the decision boundary."""
    good, bad = actions.clone(), problem.settle(problem.factual).where(moving, actions)
    rows = torch.arange(len(actions))
    for _ in range(_MOST_HALVINGS):
        middle = problem[rows].settle((good[rows] + bad[rows]) / 2)
        is_new = _differs(problem, middle, good[rows]) & _differs(problem, middle, bad[rows])
        rows, middle = rows[is_new], middle[is_new]
        if not len(rows):
            break
        accepted = problem[rows].judge_option(middle).accepted
        good[rows[accepted]], bad[rows[~accepted]] = middle[accepted], middle[~accepted]
    return good


def is_graded(problem: Problem) -> Tensor:
    """The features that can go part of the way."""
    return torch.tensor([not feature.is_nominal for feature in problem.space.features])


def prune(problem: Problem, actions: Tensor) -> Tensor:
    """Undo each change that is needless, and shorten the others, the dearest first."""
    actions, rows = actions.clone(), torch.arange(len(actions))
    for _ in range(_MOST_PASSES):
        before = actions[rows]
        actions[rows] = _shorten_each(problem[rows], _undo_each(problem[rows], before))
        # One change's going may have made another needless.
        rows = rows[_differs(problem, actions[rows], before)]
    while len(rows):
        before = actions[rows]
        actions[rows] = _undo_each(problem[rows], before)
        rows = rows[_differs(problem, actions[rows], before)]
    return actions


def _differs(problem: Problem, a: Tensor, b: Tensor) -> Tensor:
    return problem.space.changed(a, b).any(dim=-1)


def _dearest_first(costs: Tensor) -> list[tuple[Tensor, Tensor]]:
    """For each place in the order: the rows with so many changes, and a mask of that change."""
    ordered, order = costs.sort(dim=-1, descending=True, stable=True)
    places = [(column > 0).nonzero()[:, 0] for column in ordered.unbind(-1)]
    features = torch.arange(costs.shape[-1])
    return [(rows, order[rows, k, None] == features) for k, rows in enumerate(places) if len(rows)]


def _undo_each(problem: Problem, actions: Tensor) -> Tensor:
    actions, start = actions.clone(), problem.settle(problem.factual)
    for rows, cell in _dearest_first(problem.space.costs(actions, start)):
        tried = start[rows].where(cell, actions[rows])
        accepted = problem[rows].judge_option(tried).accepted
        actions[rows[accepted]] = tried[accepted]
    return actions


def _shorten_each(problem: Problem, actions: Tensor) -> Tensor:
    actions, start = actions.clone(), problem.settle(problem.factual)
    for rows, cell in _dearest_first(problem.space.costs(actions, start) * is_graded(problem)):
        # Most changes are as short as can be, and one step back shows it.
        step = cell * (start[rows] - actions[rows]).sign() / problem.space.ticks
        tried = problem[rows].settle(actions[rows] + step).where(cell, actions[rows])
        has_room = problem[rows].judge_option(tried).accepted
        rows = rows[has_room]
        actions[rows] = pull_back(problem[rows], tried[has_room], cell[has_room])
    return actions
