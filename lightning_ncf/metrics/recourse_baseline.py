"""The point estimate of Wachter et al. (2017), for all rows at once.

Adam minimises d(x, x*) − λ·log f(x*) over the encoding, with one-hots relaxed to the simplex. Each
row has its own λ, which grows while its rounded point is rejected and shrinks while it is accepted,
so the point keeps to the boundary. Halfway, its categories are settled and only numbers move on.
The answer is the nearest accepted point of the whole path.
"""

from typing import Literal

import torch
from torch import Tensor

from lightning_ncf.recourse.classifiers import ModuleClassifier
from lightning_ncf.recourse.space import FeatureSpace

# "cost" is Wachter's own: L1 in units of the MAD. "distance" is L2, which proximity measures.
Objective = Literal["cost", "distance"]

LEARNING_RATES = (0.003, 0.01, 0.03, 0.1)
_STEPS, _WEIGHT_STEP, _WEIGHT_RANGE = 500, 1.04, (1e-3, 1e5)


def point_estimates(
    classifier: ModuleClassifier,
    factual: Tensor,
    threshold: float,
    objective: Objective,
    learning_rate: float | Tensor,
    starts: int,
    seed: int,
) -> Tensor:
    """[rows, starts, features], NaN where none was accepted. The first start is the row itself,
    and the others are random. The learning rate is one for all, or one a row."""
    space, rows = classifier.space, factual.repeat_interleave(starts, dim=0)
    origin, measure = space.encode(rows), getattr(space, objective)
    weights, movable = _columns(space, rows)
    # Ranges are those of the training rows, unless the row lies outside them already.
    low, high = origin.clamp(max=0), origin.clamp(min=1)
    point = torch.rand(origin.shape, generator=torch.Generator().manual_seed(seed))
    point[::starts] = origin[::starts]
    point = _projected(point, space).where(movable, origin).requires_grad_()
    optimiser = torch.optim.Adam([point], lr=1)
    rates = torch.as_tensor(learning_rate).expand(len(factual)).repeat_interleave(starts)[:, None]
    inputs, pull = classifier.inputs(rows), torch.ones(len(rows))
    best, least = torch.full_like(rows, torch.nan), torch.full((len(rows),), torch.inf).double()
    held = origin
    for step in range(_STEPS):
        if step == _STEPS // 2:
            found = least.isfinite()[:, None]
            held = space.encode(best.where(found, rows))
            movable[:, len(space.numeric) :] &= ~found
            point.data = held.where(found, point.data)
        move = point - origin
        far = (move.abs() * weights).sum(-1) if objective == "cost" else move.norm(dim=-1)
        with classifier.evaluating():
            log_f = classifier.log_forward(inputs + move.to(inputs) @ classifier.lift).cpu()
        (point.grad,) = torch.autograd.grad((far - pull * log_f).sum(), point)
        with torch.no_grad():
            before = point.clone()
            optimiser.step()
            # Smaller steps in the second half settle the point onto the boundary.
            point.copy_(before.lerp(point, rates * min(1, 2.05 - 2 * step / _STEPS)))
            point.copy_(_projected(point.clamp(low, high), space).where(movable, held))
            rounded = space.decode(point, rows)
            accepted = classifier.probability(rounded) >= threshold
            size = measure(rows, rounded).where(accepted, torch.inf)
            best, least = rounded.where((size < least)[:, None], best), size.minimum(least)
            pull = (pull * _WEIGHT_STEP ** (1 - 2 * accepted.float())).clamp(*_WEIGHT_RANGE)
    return best.unflatten(0, (len(factual), starts))


def tuned_rate(
    classifier: ModuleClassifier, factual: Tensor, threshold: float, objective: Objective
) -> float:
    """The learning rate that solves the most of these rows, and then at the least objective."""
    rates = torch.tensor(LEARNING_RATES).repeat_interleave(len(factual))
    rows = factual.repeat(len(LEARNING_RATES), 1)
    points = point_estimates(classifier, rows, threshold, objective, rates, 1, 0)[:, 0]
    shape = (len(LEARNING_RATES), len(factual))
    failures = points.isnan().all(dim=-1).view(shape).sum(dim=1)
    sizes = getattr(classifier.space, objective)(rows, points).view(shape).sum(dim=1)
    return min(zip(failures.tolist(), sizes.tolist(), LEARNING_RATES, strict=True))[-1]


def _columns(space: FeatureSpace, rows: Tensor) -> tuple[Tensor, Tensor]:
    """For each column of the encoding: the cost of a unit step, and in which rows it may move."""
    weights, numbers = torch.full((space.width,), 0.5), len(space.numeric)
    weights[:numbers] = (space.span / space.mad)[space.numeric]
    known = ~space.is_missing(rows)
    movable = torch.zeros(len(rows), space.width, dtype=torch.bool)
    movable[:, :numbers] = known[:, space.numeric]
    for j, block in zip(space.levelled, space.blocks.values(), strict=True):
        movable[:, block] = known[:, j, None]
    return weights, movable


def _projected(point: Tensor, space: FeatureSpace) -> Tensor:
    """With each one-hot at its nearest point on the simplex."""
    point = point.clone()
    for block in space.blocks.values():
        sums = point[:, block].sort(descending=True).values.cumsum(dim=-1)
        shift = ((sums - 1) / torch.arange(1, sums.shape[-1] + 1)).amax(dim=-1, keepdim=True)
        point[:, block] = (point[:, block] - shift).clamp(min=0)
    return point
