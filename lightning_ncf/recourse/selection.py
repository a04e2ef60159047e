"""Choose a few of each row's candidates: the cheapest, the nearest, and others unlike them."""

import torch
from torch import Tensor

from lightning_ncf.recourse.problem import Problem

# In units of cost: the bother of one more change, and the worth of a unit away from the others.
_BOTHER, _VARIETY = 0.5, 0.3
# Options that change the same features in the same way must be this share of their cost apart.
_LEAST_GAP = 0.25
_LAST_RESORT = 1e9


def choose(problem: Problem, rows: Tensor, actions: Tensor) -> Tensor:
    """The positions of the chosen candidates, in the order of the rows and then of cost."""
    if not len(rows):
        return rows
    space, everyone = problem.space, torch.arange(len(problem))
    slots = _slots(rows, len(problem))
    is_open, actions, factual = slots >= 0, actions[slots], problem.factual[:, None]
    changed = space.changed(actions, factual)
    dislike = -problem.constraints.log_weights(actions).where(changed, 0).sum(dim=-1)
    cost = space.cost(actions, factual)
    # Which way each number goes, and which level is taken.
    kind = torch.where(space.is_levelled, actions, (actions - factual).sign()).nan_to_num()
    gap, is_alike = torch.full_like(cost, torch.inf), torch.zeros_like(is_open)
    picks = []
    for turn in range(problem.settings.options):
        score = cost + dislike
        if turn:
            score = score + _BOTHER * changed.sum(dim=-1) - _VARIETY * gap + _LAST_RESORT * is_alike
        if turn == 1:
            nearest = (space.distance(actions, factual) + dislike).where(slots >= 0, torch.inf)
            score[everyone, nearest.argmin(dim=1)] = -torch.inf
        top, pick = score.where(is_open, torch.inf).min(dim=1)
        picks.append(pick.where(top < torch.inf, -1))
        apart = space.cost(actions, actions[everyone, pick, None])
        same_kind = (kind == kind[everyone, pick, None]).all(dim=-1)
        is_open &= ~(same_kind & (apart <= _LEAST_GAP * cost))
        gap, is_alike = gap.minimum(apart), is_alike | same_kind
    picked = torch.stack(picks, dim=1)
    picked = picked.gather(1, cost.gather(1, picked.clamp(min=0)).argsort(dim=1, stable=True))
    return slots.gather(1, picked.clamp(min=0))[picked >= 0]


def _slots(rows: Tensor, count: int) -> Tensor:
    """[count, most candidates]: the positions of each row's candidates, filled up with -1."""
    order, sizes = rows.argsort(stable=True), rows.bincount(minlength=count)
    slots = torch.full([count, int(sizes.max())], -1)
    slots[rows[order], torch.arange(len(rows)) - (sizes.cumsum(0) - sizes)[rows[order]]] = order
    return slots
