"""Batched minimisation of a sum of hinges, the linear programme in each step of `descent`."""

import torch
from torch import Tensor

_ITERATIONS = 14
# Makes the minimum unique, and keeps a direction that changes nothing at rest.
_RIDGE = 1e-6


def minimise_hinges(lines: Tensor, kinks: Tensor, rising: Tensor, falling: Tensor) -> Tensor:
    """argmin over x of Σ max(rising · r, -falling · r), where r = lines · x - kinks.

    A primal-dual interior-point method with Mehrotra's corrector, as used for quantile regression
    (Portnoy and Koenker, 1997). A line may carry several hinges: `lines` is [n, lines, size], and
    the rest are [hinges, n, lines]. Returns [n, size].
    """
    x = lines.new_zeros(len(lines), lines.shape[-1])
    ridge = _RIDGE * torch.eye(x.shape[-1], dtype=x.dtype, device=x.device)
    # r = over - under. The slope in use lies between -falling and rising, `up` and `down` from each.
    slope = (rising.clamp(max=1) - falling.clamp(max=1)) / 2
    up, down = rising - slope, falling + slope
    over, under = (-kinks).relu() + 1 / up.clamp(min=1), kinks.relu() + 1 / down.clamp(min=1)

    for _ in range(_ITERATIONS):
        weight = 1 / (over / up + under / down)
        normal = lines.mT @ (lines * weight.sum(dim=0)[..., None]) + ridge
        factor = torch.linalg.cholesky_ex(normal).L
        drift = over - under + kinks - (lines @ x[..., None])[..., 0]
        over_goal, under_goal = -over * up, -under * down
        for corrected in (False, True):
            pull = over_goal / up - under_goal / down + drift
            force = lines.mT @ (weight * pull - slope).sum(dim=0)[..., None] - _RIDGE * x[..., None]
            move = torch.cholesky_solve(force, factor).nan_to_num(0, 0, 0)
            turn = weight * ((lines @ move)[..., 0] - pull)
            d_over, d_under = (over_goal + over * turn) / up, (under_goal - under * turn) / down
            primal = _longest_step(d_over / over, d_under / under)
            dual = _longest_step(-turn / up, turn / down)
            new = (over + primal * d_over, under + primal * d_under, up - dual * turn)
            new_down = down + dual * turn
            if not corrected:
                gap = _mean(over * up + under * down)
                goal = (_mean(new[0] * new[2] + new[1] * new_down) / gap) ** 3 * gap / 2
                goal = goal.clamp(min=1e-11)
                over_goal = over_goal + goal + d_over * turn
                under_goal = under_goal + goal - d_under * turn
        (over, under, up), down = new, new_down
        x, slope = x + primal[0] * move[..., 0], slope + dual * turn
    return x


def _mean(terms: Tensor) -> Tensor:
    return terms.mean(dim=(0, 2), keepdim=True)


def _longest_step(first: Tensor, second: Tensor) -> Tensor:
    """The step, at most 1, that keeps two positive tensors positive, given their relative moves."""
    steepest = torch.minimum(first, second).amin(dim=(0, 2), keepdim=True)
    return 0.999 / (-steepest).clamp(min=0.999)
