"""The small regressions that fit and test a mechanism outside of gradient descent."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.special import gammaincc

_BINS = 16
# A false alarm costs only the time to train a network that is then pruned.
_FALSE_ALARM_RATE = 0.05


def minimise(objective: Callable[[], Tensor], parameters: list[Tensor], steps: int = 40) -> None:
    """L-BFGS, in place."""
    optimiser = torch.optim.LBFGS(
        parameters, max_iter=steps, tolerance_change=1e-8, line_search_fn="strong_wolfe"
    )

    def closure() -> Tensor:
        optimiser.zero_grad()
        loss = objective()
        loss.backward()
        return loss

    with torch.inference_mode(False):
        optimiser.step(closure)
    optimiser.zero_grad()


def penalised_gram(design: Tensor, penalty: Tensor | float) -> Tensor:
    gram = design.T @ design
    # The relative term keeps one-hot and repeated columns solvable at any scale.
    return gram + (penalty + 1e-11 * gram.diag()).diag()


def principal_directions(columns: Tensor, most: int | None = None) -> Tensor:
    """Orthonormal columns that span what the given ones do, the strongest first."""
    sizes, directions = torch.linalg.eigh(columns.T @ columns)
    kept = (sizes > 1e-10 * max(1.0, float(sizes.sum()))).nonzero()[:, 0].flip(0)[:most]
    return columns @ (directions[:, kept] / sizes[kept].sqrt())


def unexplained(columns: Tensor, basis: Tensor) -> Tensor:
    """What is left after a regression on orthonormal columns."""
    return columns - basis @ (basis.T @ columns)


def has_pattern(residual: Tensor, features: Tensor, basis: Tensor) -> bool:
    """Whether the residuals' mean, spread or skew follows the orthonormal basis or any feature."""
    rows = len(residual)
    standard = (residual - residual.mean()) / residual.std().clamp(min=1e-300)
    moments = torch.stack([standard.clamp(-3, 3) ** power for power in (1, 2, 3)], dim=1)
    moments = (moments - moments.mean(dim=0)) / moments.std(dim=0).clamp(min=1e-300)
    tests = [(basis.shape[1], (basis.T @ moments).square().sum(dim=0))]
    bins = torch.arange(rows, device=residual.device) * _BINS // rows
    for feature in features.T:
        sums = moments.new_zeros(_BINS, 3).index_add_(0, bins, moments[feature.argsort()])
        tests.append((_BINS - 1, sums.square().sum(dim=0) * _BINS / rows))
    chances = torch.cat([gammaincc(chi.new_tensor(count / 2), chi / 2) for count, chi in tests])
    return bool(chances.min() < _FALSE_ALARM_RATE / len(chances))
